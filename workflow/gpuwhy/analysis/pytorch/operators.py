"""A trace's operators, joined to a window's calls and GPU work."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuwhy.analysis.pytorch.arithmetic import demand
from gpuwhy.analysis.pytorch.operator import Operator
from gpuwhy.analysis.timeline.model.columns import Calls
from gpuwhy.analysis.timeline.model.events import Events
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.linking import BACKWARD
from gpuwhy.formats.traces.nesting import Nesting
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import INPUTS, UNKNOWN, Flags, Ints, Trace, columns, per_text

Pattern = str | re.Pattern[str]


def distinct(*keys: Ints) -> tuple[Ints, Ints]:
    """The first row of each different combination of some columns' values, and which of those each row has."""
    which = ordering.codes(keys[0])
    for key in keys[1:]:
        which = ordering.codes(ordering.codes(which, key))
    first = np.full(int(which.max(initial=-1)) + 1, len(which))
    np.minimum.at(first, which, np.arange(len(which)))
    return first, which


class Moments(NamedTuple):
    """In the trace's own clock."""

    process: Ints
    thread: Ints
    time: Ints

    @staticmethod
    def of(calls: Calls, rows: Ints, origin: int = 0) -> "Moments":
        """A call is timed by another clock than what is around it, and may stick out a little at either end."""
        start, end = (pick(edge, rows, 0) for edge in (calls.start, calls.end))
        middle = start + (end - start) // 2 + origin
        return Moments(pick(calls.process, rows, UNKNOWN), pick(calls.thread, rows, UNKNOWN), middle)


class Operators:
    """Rows are those of the trace's table. Times count from `origin`, as those of `events` do."""

    def __init__(self, trace: Trace, events: Events, origin: int) -> None:
        self.trace, self.events, self.origin = trace, events, origin
        self._table, _, self._texts = trace.program()
        self.process, self.thread, self.parent, self.forward = (
            self._table[key] for key in ("process", "thread", "parent", "forward")
        )
        self.start, self.end = self._table["start"] - origin, self._table["end"] - origin
        self._nesting = Nesting(self._table)

    def __len__(self) -> int:
        return len(self.parent)

    def __getitem__(self, row: int | np.integer) -> Operator:
        return self.kinds[int(self.kind[row])]

    @cached_property
    def call_moments(self) -> Moments:
        return Moments.of(self.events.calls, np.arange(len(self.events.calls)), self.origin)

    @cached_property
    def work_moments(self) -> Moments:
        return self.launches_of(np.arange(len(self.events.works)))

    def launches_of(self, rows: Ints) -> Moments:
        """When some work was launched, even where that was before the window."""
        works = self.events.works.take(rows)
        moments = Moments.of(self.events.calls, works.launch, self.origin)
        if len(early := np.flatnonzero((works.launch < 0) & (works.correlation > 0))):
            calls = Calls.of(self.trace)
            found = ordering.matching(
                (calls.process,), calls.correlation, (works.process[early],), works.correlation[early]
            )
            for whole, part in zip(moments, Moments.of(calls, found), strict=True):
                whole[early[found >= 0]] = part[found >= 0]
        return moments

    @cached_property
    def of_call(self) -> Ints:
        return self._nesting.innermost(*self.call_moments) if self else np.full(len(self.events.calls), UNKNOWN)

    @cached_property
    def of_work(self) -> Ints:
        return self._nesting.innermost(*self.work_moments) if self else np.full(len(self.events.works), UNKNOWN)

    @cached_property
    def _distinct(self) -> tuple[Ints, list[Operator]]:
        keys = [self._table[key] for key in ("name", *INPUTS)]
        first, kind = distinct(*keys)
        rows = zip(*(key[first].tolist() for key in keys), strict=True)
        return kind, [Operator.of(*(self._texts[code] for code in row)) for row in rows]

    @property
    def kind(self) -> Ints:
        """For each operator, its position in `kinds`."""
        return self._distinct[0]

    @property
    def kinds(self) -> list[Operator]:
        return self._distinct[1]

    @property
    def has_shapes(self) -> bool:
        return bool(self._table["shapes"].any())

    def each(self, of: Callable[[Operator], Any], dtype: type = bool) -> NDArray[Any]:
        """A function of each operator, which is called once for each kind."""
        return np.array([of(kind) for kind in self.kinds], dtype)[self.kind]

    def named(self, pattern: Pattern) -> Flags:
        return per_text(self._texts, self._table["name"], re.compile(pattern).search, bool)

    def nearest(self, wanted: Flags) -> Ints:
        """For each operator, itself if it is wanted, or else the innermost wanted one around it."""
        return self._nesting.nearest(wanted)

    def outermost(self, wanted: Flags) -> Ints:
        return self.nearest(wanted & (pick(self.nearest(wanted), self.parent, UNKNOWN) < 0))

    @cached_property
    def is_backward(self) -> Flags:
        return self.nearest(self.named(BACKWARD)) >= 0

    @cached_property
    def flops(self) -> NDArray[np.float64]:
        """0 where they are unknown."""
        return self.each(lambda op: getattr(demand(op), "flops", 0), float)

    @cached_property
    def bytes(self) -> NDArray[np.float64]:
        return self.each(lambda op: getattr(demand(op), "bytes", 0), float)

    def works(self, operators: Flags) -> Flags:
        """The work whose innermost operator is one of these."""
        return np.append(operators, False)[self.of_work]

    def calls(self, operators: Flags) -> Flags:
        return np.append(operators, False)[self.of_call]

    def total(self, per_work: NDArray[Any]) -> NDArray[Any]:
        """For each operator, the sum over the work that it launched itself."""
        return np.bincount(self.of_work + 1, per_work, len(self) + 1)[1:]

    def calls_under(self, pattern: Pattern) -> Flags:
        """The calls inside any operator, range or Python frame with such a name."""
        around = self._ranges(pattern)
        return around.innermost(*self.call_moments) >= 0 if around else np.zeros(len(self.events.calls), bool)

    def work_under(self, pattern: Pattern) -> Flags:
        around = self._ranges(pattern)
        return around.innermost(*self.work_moments) >= 0 if around else np.zeros(len(self.events.works), bool)

    def _ranges(self, pattern: Pattern) -> Nesting | None:
        ranges = columns(self.trace.ranges)
        chosen = per_text(self.trace.strings, ranges["name"], re.compile(pattern).search, bool)
        return Nesting(ranges, chosen) if chosen.any() else None
