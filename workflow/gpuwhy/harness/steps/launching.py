"""How much the profiler slows the host, from the time that it takes to launch the forward and backward passes.

A step's time can't tell that where the GPU hides the host. Yet the host's pace is what limits a fix for the GPU.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from typing import Any

from gpuwhy.harness.steps import module_calls

IDLE_STEPS = 3


class Launching:
    def __init__(self) -> None:
        self.is_timed = False
        self.host_scale: float | None = None  # its time with no profiler, over that with one
        self._modules: Sequence[Any] = ()
        self._seconds = self._untraced_s = self._since_s = 0.0
        self._depth = 0  # checkpointing calls a model inside a backward pass

    def timed(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._count()
        self._depth += 1
        try:
            return function(*args, **kwargs)
        finally:
            self._count()
            self._depth -= 1

    def _count(self) -> None:
        now_s = time.perf_counter()
        self._seconds, self._since_s = self._seconds + (now_s - self._since_s) * bool(self._depth), now_s

    def untraced(self, modules: Sequence[Any], wait_for_gpu: Callable[[], object]) -> Generator[None, None, None]:
        """Each step starts on an idle GPU, so that no launch waits for room in the queue."""
        self._modules = modules
        self._untraced_s = yield from self._usual_s(wait_for_gpu() for _ in range(IDLE_STEPS))

    def traced(self, steps: Iterable[None]) -> Generator[None, None, None]:
        if not self._untraced_s:
            yield from steps
        elif traced_s := (yield from self._usual_s(steps)):
            self.host_scale = self._untraced_s / traced_s

    def _usual_s(self, steps: Iterable[object]) -> Generator[None, None, float]:
        """A step may end inside a model's call."""
        undoings = [module_calls.wrap(each, lambda usual: partial(self.timed, usual)) for each in self._modules]
        each_s, self.is_timed = [], True
        for _ in steps:
            self._seconds, self._since_s = 0.0, time.perf_counter()
            yield
            self._count()
            each_s.append(self._seconds)
        self.is_timed = False
        for undo in undoings:
            undo()
        return statistics.median(each_s)
