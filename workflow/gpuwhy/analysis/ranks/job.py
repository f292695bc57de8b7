"""A job: its ranks, their collectives, the steps that they share, and the replay of them all."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from gpuwhy.analysis.ranks import lateness, matching
from gpuwhy.analysis.ranks.graph import JobGraph, Weights, alone
from gpuwhy.analysis.ranks.matching import Matched
from gpuwhy.analysis.ranks.rank import Rank
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.steps import warm_up_count
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces.trace import Flags, Floats, Ints

MOST_BACKLOG = 0.1  # of the steps


class Job:
    """A rank is its position in `ranks`, and a step its position among those that are diagnosed."""

    def __init__(self, ranks: Sequence[Rank], matched: Matched) -> None:
        self.ranks, self.matched = ranks, matched
        self.numbers = [int(each.rank or 0) for each in ranks]
        shifts = matching.step_shifts(ranks, matched)
        self.first = shifts.max() - shifts  # among each rank's own steps
        self.steps = int(min(each.steps - first for each, first in zip(ranks, self.first, strict=True)))
        if self.steps < 1:
            files = ranks[int(shifts.argmin())].file, ranks[int(shifts.argmax())].file
            raise GpuwhyError("{} and {} have no step in common; record the same steps on every rank".format(*files))
        self.warm_ups = warm_up_count(np.diff(self._traced_ends().max(0)))
        self.first, self.steps = self.first + self.warm_ups, self.steps - self.warm_ups
        self.traced_ends = self._traced_ends()
        self.step = matched.column("step") - self.first[matched.rank]  # of each part
        self.inside: Flags = (self.step >= 0) & (self.step < self.steps)
        self._before_end: Flags = self.step < self.steps
        self._graph = JobGraph(ranks, matched)
        self.weights = Weights([each.edges.weight.values() for each in ranks], matched.transfer_ns, matched.waits)
        self.time_ns = max(self.replay(self.weights), 1)

    def _traced_ends(self) -> Ints:
        ends = [each.done[first : first + self.steps + 1] for each, first in zip(self.ranks, self.first, strict=True)]
        return self.matched.clocks.common(np.arange(len(ends))[:, None], np.array(ends))

    @property
    def traced_ns(self) -> int:
        return int(np.ptp(self.traced_ends.max(0)))

    @property
    def step_numbers(self) -> list[int]:
        first = int(self.first[0])
        return list((self.ranks[0].numbers or range(self.ranks[0].steps))[first : first + self.steps])

    def of_steps(self, values: Sequence[Floats | Ints]) -> Floats:
        """Each rank's figures for its own steps, cut down to the job's."""
        return np.array([each[..., at : at + self.steps] for each, at in zip(values, self.first, strict=True)], float)

    @cached_property
    def pace(self) -> Floats:
        """For each rank and step: its length if collectives took no time."""
        return self.of_steps([alone(*each) for each in zip(self.ranks, self.weights.own, strict=True)])

    def replay(self, weights: Weights) -> int:
        """What the steps take: from when the last rank begins them to when the last is through."""
        ends = self.of_steps([np.stack([each[:-1], each[1:]]) for each in self._graph.step_ends(weights)])
        return round(float(ends[:, 1, -1].max() - ends[:, 0, 0].max()))

    def saved_ns(self, **changed: object) -> int:
        """What the job saves with some of its `Weights` replaced."""
        return max(self.time_ns - self.replay(replace(self.weights, **changed)), 0)  # type: ignore[arg-type]

    def rows(self, rank: int, among: Flags | None = None) -> Ints:
        """A rank's parts in the steps, or among others."""
        first, after = map(int, np.searchsorted(self.matched.rank, [rank, rank + 1]))
        return first + np.flatnonzero((self.inside if among is None else among)[first:after])

    def bounds(self, rank: int) -> Ints:
        """On a rank's own clock: when its steps begin, and when each is through.

        Work that was launched earlier may still run as the first step begins. A little of it counts with that step.
        """
        done = self.ranks[rank].done[self.first[rank] :][: self.steps + 1]
        return np.r_[0, done[1:]] if not self.first[rank] and done[0] <= MOST_BACKLOG * done[-1] else done

    @cached_property
    def own_times(self) -> tuple[Ints, Ints, Ints]:
        """On each part's own clock: its start, the end of its waiting, and its end."""
        start = self.matched.column("start")
        return start, start + self.matched.waiting_ns, self.matched.column("end")

    def communication(self, rank: int) -> Spans:
        return self._from_starts(rank, self.own_times[2])

    def waiting(self, rank: int) -> Spans:
        return self._from_starts(rank, self.own_times[1])

    def _from_starts(self, rank: int, until: Ints) -> Spans:
        rows, begun = self.rows(rank, self._before_end), self.bounds(rank)[0]
        return Spans.union(np.maximum(self.own_times[0][rows], begun), np.maximum(until[rows], begun))

    @cached_property
    def lateness(self) -> "lateness.Lateness":
        return lateness.find(self)
