"""A trace's calls, GPU work and ranges, as NumPy columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.model.call_roles import Role, role
from gpuwhy.formats.names import call_name
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Ints, Style, Trace, Work, column, per_text, table


@dataclass(frozen=True)
class _Columns:
    strings: list[str]
    start: Ints
    end: Ints
    process: Ints
    name: Ints

    @classmethod
    def _read(cls, trace: Trace, source: pa.Table, **derived: Ints) -> Self:
        stored = {each.name: column(source, each.name) for each in fields(cls) if each.name in source.column_names}
        return cls(trace.strings, **stored | derived)

    def __len__(self) -> int:
        return len(self.start)

    def take(self, rows: Ints | Flags) -> Self:
        """Rows that are one run, as they mostly are, share the columns' memory. So does a column of one value."""
        chosen = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)
        is_run = len(chosen) and chosen[-1] - chosen[0] == len(chosen) - 1 and ordering.is_sorted(chosen)

        def taken(values: Any) -> Any:
            if is_run:
                return values[chosen[0] : chosen[-1] + 1]
            is_constant = len(chosen) <= len(values) < 2 * len(chosen) and (values == values[0]).all()
            return values[: len(chosen)] if is_constant else values[chosen]

        return replace(self, **{each.name: taken(getattr(self, each.name)) for each in fields(self)[1:]})

    def since(self, origin: int) -> Self:
        """With times that count from `origin`, and no end before its start."""
        return replace(self, start=self.start - origin, end=np.maximum(self.start, self.end) - origin)

    def text(self, row: int | np.integer) -> str:
        return self.strings[int(self.name[row])]

    def named(self, test: Callable[[str], object]) -> Flags:
        """The rows whose name passes a test."""
        return per_text(self.strings, self.name, test, bool)

    def neighbours(self, among: Ints, key: Ints, process: Ints, wanted: Ints) -> Iterator[Ints]:
        """For each wanted key, the nearest of some rows in its process: those before, and then those after."""
        for way in (1, -1):
            found = ordering.last_at_or_before((self.process[among],), key[among] * way, (process,), wanted * way)
            yield ordering.pick(among, found, UNKNOWN)


def edited(source: pa.Table, rows: Ints | Flags | slice = slice(None), **columns: Ints) -> pa.Table:
    """Some rows of a table, with new values for some of their columns."""
    return table(source.schema, {name: column(source, name)[rows] for name in source.column_names} | columns)


@dataclass(frozen=True)
class _OfHost(_Columns):
    thread: Ints

    def on(self, process: int, thread: int) -> Flags:
        return np.asarray((self.process == process) & (self.thread == thread))


@dataclass(frozen=True)
class Calls(_OfHost):
    correlation: Ints
    role: Ints

    @classmethod
    def of(cls, trace: Trace) -> Self:
        return cls._read(trace, trace.calls, role=per_text(trace.strings, column(trace.calls, "name"), role, np.int8))

    def names(self, rows: Ints) -> list[str]:
        return [call_name(self.text(row)) for row in rows]

    def has_role(self, *roles: Role) -> Flags:
        found: Flags = reduce(np.logical_or, (self.role == int(each) for each in roles))
        return found


@dataclass(frozen=True)
class Works(_Columns):
    correlation: Ints
    device: Ints
    stream: Ints
    kind: Ints
    bytes: Ints
    direction: Ints
    pageable: Ints
    fill: Ints
    lane: Ints  # a code for process, device and stream
    launch: Ints  # the call that made it, or UNKNOWN

    @classmethod
    def of(cls, trace: Trace, calls: Calls) -> Self:
        process, device, stream, ids = (column(trace.work, c) for c in ("process", "device", "stream", "correlation"))
        launch = np.where(ids > 0, ordering.matching((calls.process,), calls.correlation, (process,), ids), UNKNOWN)
        return cls._read(trace, trace.work, lane=ordering.codes(process, device, stream), launch=launch)

    @property
    def computes(self) -> Flags:
        """The kernels, and the graphs that were traced whole."""
        found: Flags = (self.kind == Work.KERNEL) | (self.kind == Work.GRAPH)
        return found


@dataclass(frozen=True)
class Ranges(_OfHost):
    style: Ints

    @classmethod
    def of(cls, trace: Trace, styles: Sequence[Style] = tuple(Style)) -> Self:
        ranges = cls._read(trace, trace.ranges)
        return ranges.take(np.isin(ranges.style, styles))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = ("start", "end", "process", "name", "thread", "style")
        return cls(parts[0].strings, *(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def by_thread(self) -> Iterator[tuple[int, int, Spans]]:
        """Each process and thread, with the time that its ranges cover."""
        for process, thread in sorted(set(zip(self.process.tolist(), self.thread.tolist(), strict=True))):
            ours = self.on(process, thread)
            yield process, thread, Spans.union(self.start[ours], self.end[ours])
