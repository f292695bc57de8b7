"""How much faster the loop's core runs when it is never idle.

Many machines lower the clock of a core that sleeps for part of each step, as the loop's does during a backward pass.
"""

from __future__ import annotations

import statistics
import threading
import time

EACH_S = 0.05  # a sample takes about a 500th of this
SPINNING_S = 0.5  # a core has been seen to need half of this to speed up
LEAST_SAMPLES = 3
_ROUNDS = 1000


class CorePace:
    """It times the same bit of Python, first between the program's steps and then with nothing in between."""

    def __init__(self) -> None:
        self._in_steps_s: list[float] = []
        self._due_s = 0.0

    def sample(self) -> None:
        if time.perf_counter() >= self._due_s:
            _yardstick_s()  # the step has pushed it out of the caches
            self._in_steps_s.append(_yardstick_s())
            self._due_s = time.perf_counter() + EACH_S

    def busy_scale(self) -> float | None:
        """The time on a busy core, over that between the steps."""
        if len(self._in_steps_s) < LEAST_SAMPLES:
            return None
        busy_s, end_s = [], time.perf_counter() + SPINNING_S
        while time.perf_counter() < end_s:
            busy_s.append(_yardstick_s())
        return statistics.median(busy_s[len(busy_s) // 2 :]) / statistics.median(self._in_steps_s)


def is_main_thread() -> bool:
    """Each thread has its own setting for autograd's threads, and a line after the imports makes only that one's."""
    return threading.current_thread() is threading.main_thread()


def _yardstick_s() -> float:
    start_s, total = time.perf_counter(), 0
    for number in range(_ROUNDS):
        total += number * number
    return time.perf_counter() - start_s
