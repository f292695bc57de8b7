"""Cut the timed steps into repetitions, whose median is the process's figure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean


def means(steps_ns: Sequence[float], count: int, workers: int) -> list[float]:
    """Each is of a run of steps. Workers hand over their batches in bursts, so most steps never wait."""
    size = min(max(len(steps_ns) // count // workers, 1) * workers, len(steps_ns))
    return [fmean(steps_ns[end - size : end]) for end in range(size, len(steps_ns) + 1, size)]


def without_epoch_starts(
    steps_ns: Mapping[int, float], starts: Sequence[int], workers: int
) -> tuple[list[float], float]:
    """The other steps, and what each owes for the wait at an epoch's start. Steps go by their numbers in the program.

    Only some repetitions would hold such a wait, so their median would count it too often or not at all.
    """
    lengths = {start: start - before for before, start in zip([0, *starts], starts) if start in steps_ns}
    early = {number for start in lengths for number in range(start, start + workers) if number in steps_ns}
    if not early or 2 * len(early) > len(steps_ns):
        return list(steps_ns.values()), 0.0
    others = [ns for number, ns in steps_ns.items() if number not in early]
    usual_ns = fmean(others[: len(others) // workers * workers] or others)
    return others, max(sum(steps_ns[number] - usual_ns for number in early) / sum(lengths.values()), 0.0)
