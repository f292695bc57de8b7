"""Cut the timed steps into repetitions, whose median is the process's figure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Any, NamedTuple


class Epochs(NamedTuple):
    """Of one loader with workers."""

    starts: list[int]  # the steps in which a pass over it began, once the steps had been found
    batches: int  # 0 where it does not say

    def lengths(self) -> dict[int, int]:
        """In steps, by the start that ends each. The first may have been resumed, so only the loader can tell of it."""
        first = {self.starts[0]: max(self.starts[0], self.batches)} if self.batches else {}
        return first | {start: start - before for before, start in zip(self.starts, self.starts[1:]) if start > before}


def means(steps_ns: Sequence[float], count: int, workers: int) -> list[float]:
    """Each is of a run of steps. Workers hand over their batches in bursts, so most steps never wait."""
    size = min(max(len(steps_ns) // count // workers, 1) * workers, len(steps_ns))
    return [fmean(steps_ns[end - size : end]) for end in range(size, len(steps_ns) + 1, size)]


def evened(means_ns: Sequence[float]) -> list[float]:
    """Scaled so that their median is their mean. It would count a cost that only some hold too often, or not at all.

    That mean leaves out the slowest and the quickest fifth, so that one stall of the machine counts for nothing.
    """
    cut = round(len(means_ns) / 5)
    factor = fmean(sorted(means_ns)[cut : len(means_ns) - cut]) / (median(means_ns) or 1)
    return [each * factor for each in means_ns]


def batches_of(loader: Any) -> int:
    try:
        return len(loader)
    except (TypeError, NotImplementedError):
        return 0


def without_epoch_starts(
    steps_ns: Mapping[int, float], loaders: Sequence[Epochs], workers: int
) -> tuple[list[float], float]:
    """The other steps, and what each owes for the wait at an epoch's start. Steps go by their numbers in the program.

    Only some repetitions would hold such a wait, so their median would count it too often or not at all.
    """
    timed = [{start: length for start, length in each.lengths().items() if start in steps_ns} for each in loaders]
    starts = sorted((start, 1 / sum(lengths.values())) for lengths in timed for start in lengths)
    # By early step: the part of its wait that each step owes.
    shares = {each: share for start, share in starts for each in range(start, start + workers) if each in steps_ns}
    if not shares or 2 * len(shares) > len(steps_ns):
        return list(steps_ns.values()), 0.0
    others = [ns for number, ns in steps_ns.items() if number not in shares]
    usual_ns = fmean(others[: len(others) // workers * workers] or others)
    return others, max(sum((steps_ns[number] - usual_ns) * share for number, share in shares.items()), 0.0)
