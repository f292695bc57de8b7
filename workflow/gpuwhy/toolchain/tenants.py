"""Other processes on the GPU."""

import os
import threading
import time
from contextvars import copy_context
from typing import Self

from gpuwhy.toolchain import gpu, keeper
from gpuwhy.toolchain.process import comes_true

_WATCH_S = 0.1  # asking takes under a millisecond
_POLL_S = 0.05
MOST_IDLE_PERCENT = 5
# NVML averages the GPU's use over up to a second, so a process that has just ended may still show in it.
_USE_LINGERS_S = 1.2


def count() -> int:
    """Call it when no process of ours is on the GPU. One in another container is not listed, but shows as use."""
    deadline = time.monotonic() + _USE_LINGERS_S
    while not (listed := gpu.processes()) and gpu.busy_percent() > MOST_IDLE_PERCENT:
        if time.monotonic() > deadline:
            return 1
        time.sleep(_POLL_S)
    return len(listed)


def wait_for_none(most_s: float) -> bool:
    return comes_true(lambda: not count(), most_s)


class Watch:
    """While its `with` block runs, `most` is the largest number of others that were on the GPU at once."""

    def __init__(self, waits: bool = True) -> None:
        """Unless it `waits` for the GPU's use to fade, it misses a tenant that NVML does not list."""
        self.most, self._waits = 0, waits
        self._ours: set[int] = set()
        self._listed: set[int] = set()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=copy_context().run, args=[self._watch], daemon=True)

    def __enter__(self) -> Self:
        self.most = count() if self._waits else len(gpu.processes())
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        self._thread.join()

    @property
    def saw_ours(self) -> bool:
        return bool(self._listed & self._ours)

    def _watch(self) -> None:
        while not self._ended.wait(_WATCH_S):
            if (listed := set(gpu.processes())) <= self._listed:
                continue
            self._listed |= listed
            self._ours |= {process.pid for process in keeper.descendants(os.getpid())}
            listed &= set(gpu.processes())  # one of ours may have ended before it was looked for
            # In a container NVML may give the host's numbers, and then any of ours could be among them.
            self.most = max(
                self.most, len(listed - self._ours) if listed & self._ours else len(listed) - len(self._ours)
            )
