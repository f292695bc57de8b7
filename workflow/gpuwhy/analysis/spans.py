"""Arithmetic on sets of time intervals."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpuwhy.formats.traces.trace import Flags, Ints


@dataclass(frozen=True)
class Spans:
    """Disjoint intervals, in order."""

    start: Ints
    end: Ints

    @classmethod
    def union(cls, start: Ints, end: Ints) -> Self:
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(np.maximum(start, end)[order])
        opens = np.ones(len(start), bool)
        opens[1:] = start[1:] > reach[:-1]
        return cls(start[opens], reach[np.roll(opens, -1)])

    def __len__(self) -> int:
        return len(self.start)

    @property
    def total(self) -> int:
        return int((self.end - self.start).sum())

    def before(self, times: Ints) -> Ints:
        """How much of these spans lies before each time."""
        if not len(self):
            return np.zeros(len(times), np.int64)
        if len(self) == 1:
            return np.clip(times - int(self.start[0]), 0, self.total)
        # Interpolation is quick on times that are nearly in order, and with slopes of 0 and 1 it is exact.
        edges, covered = np.empty(2 * len(self)), np.empty(2 * len(self))
        edges[::2], edges[1::2] = self.start - self.start[0], self.end - self.start[0]
        covered[1::2] = np.cumsum(self.end - self.start)
        covered[0], covered[2::2] = 0, covered[1:-1:2]
        before: Ints = np.interp(times - self.start[0], edges, covered).astype(np.int64)
        return before

    def overlap(self, start: Ints, end: Ints) -> Ints:
        """How much of these spans lies inside each of some intervals."""
        return self.before(end) - self.before(start)

    def without(self, *others: "Spans") -> Self:
        every: list[Spans] = [self, *others]
        edges = np.unique(np.concatenate([edge for each in every for edge in (each.start, each.end)]))
        kept = self.holds(edges[:-1])
        for each in others:
            kept &= ~each.holds(edges[:-1])
        return self.union(edges[:-1][kept], edges[1:][kept])

    def position(self, times: Ints) -> Ints:
        """The span that holds each time, or -1."""
        if not len(self):
            return np.full(len(times), -1, np.int64)
        last = np.searchsorted(self.start, times, "right") - 1
        return np.where((last >= 0) & (times < self.end[last]), last, -1)

    def holds(self, times: Ints) -> Flags:
        return self.position(times) >= 0
