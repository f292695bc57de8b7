"""How much faster the loop's core runs when it makes the backward pass itself.

Some machines lower the clock of a core that sleeps for part of each step, as the loop's does during a backward pass.
"""

from __future__ import annotations

import statistics
import threading
import time
from collections.abc import Generator
from typing import Any

EACH_S = 0.05  # a sample takes about a 500th of this
SETTLING_S, ALONE_S = 0.3, 0.8  # a core has been seen to need 0.25 s to speed up
LEAST_SAMPLES = 3
_ROUNDS = 1000


class CorePace:
    """It times the same bit of Python between the program's steps: first as they are, and then on one thread.

    A core that only spins is no guide. It may be far quicker than in any step, whatever thread that is on.
    """

    def __init__(self) -> None:
        self._samples_s: list[float] = []
        self._due_s = 0.0

    def sample(self) -> None:
        if time.perf_counter() >= self._due_s:
            _yardstick_s()  # the step has pushed it out of the caches
            self._samples_s.append(_yardstick_s())
            self._due_s = time.perf_counter() + EACH_S

    def busy_scale(self, torch: Any) -> Generator[None, None, float | None]:
        """The time on one thread, over that with two. It yields for each further step that it needs."""
        usual_s, self._samples_s = self._samples_s, []
        if len(usual_s) < LEAST_SAMPLES:
            return None
        self._due_s = time.perf_counter() + SETTLING_S
        end_s = self._due_s + ALONE_S
        with torch.autograd.set_multithreading_enabled(False):
            while time.perf_counter() < end_s or len(self._samples_s) < LEAST_SAMPLES:
                yield
                self.sample()
        return statistics.median(self._samples_s) / statistics.median(usual_s)


def is_main_thread() -> bool:
    """Each thread has its own setting for autograd's threads, and a line after the imports makes only that one's."""
    return threading.current_thread() is threading.main_thread()


def _yardstick_s() -> float:
    start_s, total = time.perf_counter(), 0
    for number in range(_ROUNDS):
        total += number * number
    return time.perf_counter() - start_s
