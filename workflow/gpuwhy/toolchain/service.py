"""A program that runs in the background, with all the processes that it starts."""

import os
import select
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import keeper
from gpuwhy.toolchain.process import comes_true, start_kept

_LOG_BYTES = 64_000
# A profiler starts the program in a group of its own, so the program says who it is.
_SAY_PID = ("sh", "-c", 'echo $$ >"$1"; shift; exec "$@"', "sh")


class Service:
    """Use it in a `with` statement. Leaving the block kills whatever still runs."""

    def __init__(
        self,
        argv: Sequence[str],
        folder: Path,
        *,
        cwd: Path,
        env: Mapping[str, str],
        cpus: Sequence[int] | None = None,
        under: Sequence[str] = (),
    ) -> None:
        """`folder` takes its log. `under` is a profiler's command that runs it, and ends when it does."""
        if sys.platform != "linux":
            raise GpuwhyError("a `server` can be measured only on Linux, where its processes can be followed")
        self._log, self._pid = folder / "server.log", folder / "server.pid"
        self._status: int | None = None
        self._start_ns = time.perf_counter_ns()
        self.wall_ns = self.cpu_ns = 0  # of its whole life, once it has ended
        command = [*under, *_SAY_PID, str(self._pid), *argv]
        with Path(os.devnull).open("rb") as nothing, self._log.open("ab") as log:
            self._keeper = start_kept(command, cwd, env, cpus, (nothing, log, log))
        assert self._keeper.stdin and self._keeper.stdout
        self._input, self._output = self._keeper.stdin, self._keeper.stdout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._input.close()
        _, status, usage = os.wait4(self._keeper.pid, 0)
        self._keeper.returncode = os.waitstatus_to_exitcode(status)
        self._output.close()
        self.wall_ns = time.perf_counter_ns() - self._start_ns
        self.cpu_ns = keeper.cpu_ns(usage)

    def status(self, wait_s: float = 0) -> int | None:
        """The program's exit status, or None while it runs."""
        if self._status is None and select.select([self._output], [], [], wait_s)[0]:
            self._status = int(self._output.readline().partition(b" ")[0] or keeper.CANNOT_START)
        return self._status

    @property
    def log(self) -> str:
        """The end of what it has printed."""
        with self._log.open("rb") as stream:
            stream.seek(max(self._log.stat().st_size - _LOG_BYTES, 0))
            return stream.read().decode(errors="replace")

    def pids(self) -> list[int]:
        return [process.pid for process in keeper.descendants(self._keeper.pid)]

    def is_gone(self) -> bool:
        """Whether the program has started and ended. A profiler gives its status only once it has written a report."""
        return bool(self._leader()) and int(self._leader()) not in self.pids()

    def _leader(self) -> str:
        return self._pid.read_text().strip() if self._pid.exists() else ""

    def _group(self) -> list[int]:
        leader = self._leader()
        return [process.pid for process in keeper.descendants(self._keeper.pid) if str(process.group) == leader]

    def signal(self, name: str) -> None:
        """To the program's process group, as a terminal does: the program may be a script that passes no signal on."""
        for pid in self._group():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.Signals[name])

    def ends_within(self, timeout_s: float, *, all_of_it: bool = False) -> bool:
        """Wait for the program and its process group, or for every process."""
        left = self.pids if all_of_it else self._group
        return comes_true(lambda: self.status() is not None and not left(), timeout_s)
