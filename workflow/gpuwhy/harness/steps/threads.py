"""Follow which thread takes the steps. PyTorch's profiler must be started and stopped on one."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

SEVERAL = "the program's steps run on several threads, which can't be traced. Let one thread take them for this trial"


class Threads:
    def __init__(self) -> None:
        self._latest, self._changes, self._is_held = threading.current_thread(), 0, False

    def can_follow(self) -> bool:
        """At a step. Threads may come one after another, as where each streams the tokens of one answer."""
        before, self._latest = self._latest, threading.current_thread()
        self._changes += before is not self._latest
        return before is self._latest or not (self._is_held or before.is_alive())

    def await_new(self, most: int) -> Iterator[None]:
        """If they do. A new one has the most steps left."""
        changes = self._changes
        for _ in range(most * bool(changes)):
            if changes == self._changes:
                yield

    @contextmanager
    def held(self) -> Iterator[None]:
        self._is_held = True
        yield
        self._is_held = False
