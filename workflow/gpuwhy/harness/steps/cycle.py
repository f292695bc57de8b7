"""Find a loop's cycle: one long turn in so many, as where a rollout comes before some dozens of updates.

The whole cycle is then the step. A speed-up of the usual turn would overstate the program's.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping
from typing import NamedTuple

LONG, LEAST_PAUSE_S = 2.5, 0.02  # a long turn takes so many usual ones, and so much more than one
LEAST_SHARE = 0.15  # of the time: a pause that takes less is left out, as a checkpoint is
MOST_CYCLE_S = 6.0  # each process runs several, so longer ones would leave no time to try a fix
LEAST_REGULAR, MOST_IRREGULAR = 3, 6  # pauses
LEAST_CALLS = 4  # before the first update, as a multiple of those before the second
LIKE_OPENING = 0.25  # of its time, which holds some of the warm-up


class Opening:
    """The calls of its models that a program makes before its first update. Many of them are a rollout."""

    def __init__(self) -> None:
        self._calls_s: list[list[float]] = [[]]  # when each ended, before the first update and before the second

    def call(self) -> None:
        if len(self._calls_s) <= 2:
            self._calls_s[-1].append(time.monotonic())

    def update(self) -> None:
        """Several optimizers may step with no call between them."""
        if len(self._calls_s) <= 2 and self._calls_s[-1]:
            self._calls_s.append([])

    @property
    def rollout_s(self) -> float:
        """Judged by its later half, since the first calls are slow."""
        first, second, *_ = (*self._calls_s, [])
        if len(self._calls_s) < 2 or len(first) <= LEAST_CALLS * max(len(second), 1):
            return 0.0
        seconds = 2 * (first[-1] - first[len(first) // 2])
        return seconds * (seconds >= LEAST_PAUSE_S)


class Verdict(NamedTuple):
    turns: int = 1  # of a cycle
    is_open: bool = False  # whether further turns may yet show one
    untimed_s: float = 0.0  # a pause whose cycle, if it has one, is too long to time


def judge(turns_s: Mapping[int, float], rollout_s: float, waits_s: float = 0.0) -> Verdict:
    """`turns_s` are the turns' lengths, by their numbers. `rollout_s` is that of the rollout before them, if any.

    `waits_s` is what has been left out of a turn's length, on average. It makes no turn long, but it takes time.
    """
    usual_s = statistics.median_low(turns_s.values())
    least_s = max(LONG * usual_s, usual_s + LEAST_PAUSE_S)
    pauses_s = {number: seconds - usual_s for number, seconds in turns_s.items() if seconds >= least_s}
    turn_s = usual_s + waits_s
    if found := _recurring(pauses_s, rollout_s):
        turns, pause_s = found
        if pause_s >= LEAST_SHARE * (cycle_s := pause_s + turns * turn_s):
            return Verdict(turns) if cycle_s <= MOST_CYCLE_S else Verdict(untimed_s=pause_s)
    longest_s = max([rollout_s, *pauses_s.values()])
    alike = [number for number, seconds in pauses_s.items() if seconds >= longest_s / 2]
    since_s = turn_s * (max(turns_s) - max(alike, default=min(turns_s)))
    if longest_s <= LEAST_SHARE * (longest_s + since_s) or len(alike) >= MOST_IRREGULAR:
        return Verdict()
    return Verdict(is_open=True) if longest_s + since_s < MOST_CYCLE_S else Verdict(untimed_s=longest_s)


def _recurring(pauses_s: dict[int, float], rollout_s: float) -> tuple[int, float] | None:
    """The turns from one pause to the next, and a pause's length.

    A busy machine stalls at random, so pauses must be evenly spaced. Rollouts need not be: updates may stop early.
    """
    sizes = sorted(pauses_s.values())
    ways = [(sizes[-LEAST_REGULAR] / 2, True)] if len(sizes) >= LEAST_REGULAR else []
    for least_s, must_be_even in ways + [(LIKE_OPENING * rollout_s, False)] * bool(rollout_s):
        numbers = [number for number, seconds in pauses_s.items() if seconds >= least_s]
        gaps = [later - number for number, later in zip(numbers, numbers[1:])]
        turns = statistics.median_high(gaps or [1])
        if turns > 1 and (2 * gaps.count(turns) > len(gaps) or not must_be_even):
            return turns, statistics.median(pauses_s[number] for number in numbers)
    return None
