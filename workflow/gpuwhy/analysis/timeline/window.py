"""The stretch of a trace that a diagnosis is about."""

from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from gpuwhy.analysis.enclosing import NVTX, unnumbered
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.model.columns import Ranges
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.trace import Flags, Ints, Style, Trace, Work, column
from gpuwhy.units import shortened

RANGES_LISTED = 20
LONGEST_NS = 2**53  # up to here a double holds every nanosecond
TOO_LONG = "its times are over 100 days apart, so some are not real; export it again"


@dataclass(frozen=True)
class Window:
    """Every time in an analysis is counted from `origin`, which is where the window starts in the trace."""

    name: str | None
    origin: int
    spans: Spans
    instances: Ints  # rows of `trace.ranges`
    edges: Ints  # each instance's start, and then each one's end
    repeats: int  # instances one after another: those of several ranks run side by side, and count once

    @property
    def end(self) -> int:
        return int(self.spans.end[-1])

    def touches(self, start: Ints, end: Ints) -> Flags:
        """Which of some work runs in it. With no range, that is all."""
        if self.name is None:
            return np.ones(len(start), bool)
        return self.spans.holds(start) | (self.spans.overlap(start, end) > 0)


def choose(trace: Trace, name: str | None) -> Window | None:
    """All instances of a range, or else the span of GPU work. None where there is neither."""
    rows = np.zeros(0, np.int64)
    if name is not None:
        if not len(rows := instances(trace, name)):
            raise GpuwhyError(_no_such_range(trace, name))
        start, end = column(trace.ranges, "start")[rows], column(trace.ranges, "end")[rows]
        last = max(int(column(table, "end").max(initial=end.max())) for table in (trace.calls, trace.work))
        end = np.where(column(trace.ranges, "unclosed")[rows], last, end)
    elif (seen := column(trace.work, "kind") != Work.MISSING).any():
        start, end = (column(trace.work, edge)[seen] for edge in ("start", "end"))
        start, end = start.min(keepdims=True), end.max(keepdims=True)
    else:
        return None
    times = [column(table, edge) for table in (trace.calls, trace.work) if table.num_rows for edge in ("start", "end")]
    if max(int(t.max()) for t in (*times, start, end)) - min(int(t.min()) for t in (*times, start, end)) > LONGEST_NS:
        raise GpuwhyError(TOO_LONG)
    origin = int(start.min())
    threads = ordering.codes(*(column(trace.ranges, ids)[rows] for ids in ("process", "thread")))
    spans = Spans.union(start - origin, end - origin)
    repeats = max(int(np.bincount(threads).max(initial=0)), len(spans))
    return Window(name, origin, spans, rows, np.concatenate([start, end])[: 2 * len(rows)], repeats)


def instances(trace: Trace, name: str) -> Ints:
    """The name may be bare, `domain:name` as nsys prints it, or what numbered ranges share, as in ProfilerStep."""
    style, names, domains = (column(trace.ranges, part) for part in ("style", "name", "domain"))
    usable = np.isin(style, (Style.PUSH_POP, Style.START_END, Style.OPERATOR, Style.PYTHON))
    positions = {text: position for position, text in enumerate(trace.strings)}
    domain, colon, bare = name.partition(":")
    found = names == positions.get(name, -1)
    if colon and not (usable & found).any():
        found = (names == positions.get(bare, -1)) & (domains == positions.get(domain, -1))
    if not (usable & found).any():
        stem = name.rstrip("# ")
        alike = ((text, at) for text, at in positions.items() if text.startswith(stem.partition("#")[0]))
        found = np.isin(names, [at for text, at in alike if unnumbered(text).rstrip("# _-:") == stem])
    return np.flatnonzero(usable & found)


def _no_such_range(trace: Trace, name: str) -> str:
    known = [trace.strings[position] for position, _ in Counter(Ranges.of(trace, NVTX).name.tolist()).most_common()]
    if not known:
        return f'there is no range "{name}": the trace has no ranges at all; leave out --range'
    listed = list(dict.fromkeys([*get_close_matches(name, known[:5000], n=3), *known]))[:RANGES_LISTED]
    more = (
        f", and {len(known) - len(listed):,} more (`gpuwhy stats --report nvtx_sum`)" if known[RANGES_LISTED:] else ""
    )
    return f'there is no range "{name}". The ranges are: {", ".join(map(shortened, listed))}{more}'
