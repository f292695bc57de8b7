"""Where in the user's program a moment of the PyTorch profiler's trace is."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuwhy.analysis.enclosing import Enclosing
from gpuwhy.analysis.ordering import pick
from gpuwhy.analysis.spans import Spans
from gpuwhy.formats.traces.kineto import LIBRARY
from gpuwhy.formats.traces.trace import Flags, Ints, Style, Trace, column
from gpuwhy.harness.protocol import REPETITION_RANGE

_FRAME = re.compile(r"(.+)\((\d+)\): (.+)")
_BUILT_IN = re.compile(r"<built-in function (.+)>")


@dataclass(frozen=True)
class Function:
    name: str
    file: str | None  # None for a built-in
    line: int | None  # of its `def`


def function(frame: str) -> Function | None:
    if found := _FRAME.fullmatch(frame):
        return Function(found[3], found[1], int(found[2]))
    return Function(_BUILT_IN.sub(r"\1", frame), None, None) if frame else None


class Site(NamedTuple):
    """Each part is the profiler's own text, or empty."""

    function: str = ""  # the innermost of the user's
    library: str = ""  # the innermost function, below that one, of a library other than PyTorch
    operator: str = ""
    shapes: str = ""
    before: bool = False  # the moment lies before the operator, not in it


class Sites:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        ranges, style = trace.ranges, column(trace.ranges, "style")
        self._start, self._name, self._detail = (column(ranges, name) for name in ("start", "name", "detail"))
        library = (style == Style.PYTHON) & (self._detail > 0) if LIBRARY in trace.strings else style < 0
        self._layers = [
            self._layer(rows) for rows in ((style == Style.PYTHON) & ~library, library, style == Style.OPERATOR)
        ]
        marks = np.flatnonzero(np.array(trace.strings, object)[self._name] == REPETITION_RANGE)
        self.main_thread = int(column(ranges, "thread")[marks[0]]) if len(marks) else 0
        self._process = int(column(ranges, "process")[0]) if ranges.num_rows else 0
        self._slices: dict[int, tuple[Ints, list[Site | None]]] = {}

    def _layer(self, chosen: Flags) -> tuple[Ints, Enclosing]:
        rows = np.flatnonzero(chosen)
        part = replace(self.trace, ranges=self.trace.ranges.take(rows))
        return rows, Enclosing(part, [Style.PYTHON, Style.OPERATOR])

    def at(self, thread: Ints, time: Ints) -> list[Site]:
        def innermost(layer: int, threads: Ints) -> Ints:
            rows, enclosing = self._layers[layer]
            return pick(rows, enclosing.innermost(np.full(len(time), self._process), threads, time), -1)

        user, library, operator = (innermost(layer, thread) for layer in range(3))
        library = np.where(pick(self._start, library, 0) >= pick(self._start, user, 0), library, -1)
        # Autograd's threads run no Python: their work is that of the function which waits in backward().
        user = np.where(user >= 0, user, innermost(0, np.full(len(time), self.main_thread)))
        ids = [*(pick(self._name, rows, 0) for rows in (user, library, operator)), pick(self._detail, operator, 0)]
        text = self.trace.strings
        return [Site(text[a], text[b], text[c], text[d]) for a, b, c, d in np.stack(ids, axis=1).tolist()]

    def time_by_site(self, thread: int, start: int, end: int) -> Counter[Site]:
        """How a thread spent a stretch, outside CUDA calls."""
        if thread not in self._slices:
            self._slices[thread] = self._slice(thread)
        edges, sites = self._slices[thread]
        spent: Counter[Site] = Counter()
        first, last = int(np.searchsorted(edges, start, "right")) - 1, int(np.searchsorted(edges, end))
        for i in range(max(first, 0), min(last, len(sites))):
            if site := sites[i]:
                spent[site] += int(min(edges[i + 1], end) - max(edges[i], start))
        return spent

    def _slice(self, thread: int) -> tuple[Ints, list[Site | None]]:
        """Cut a thread's time wherever its site may change. A slice inside a CUDA call has none."""
        calls, ranges = (
            [column(table, edge)[np.isin(column(table, "thread"), threads)] for edge in ("start", "end")]
            for table, threads in ((self.trace.calls, [thread]), (self.trace.ranges, [thread, self.main_thread]))
        )
        edges = np.unique(np.concatenate([*calls, *ranges]))
        in_call = Spans.union(*calls).overlap(edges[:-1], edges[1:]) > 0
        sites = self.at(np.full(len(in_call), thread), edges[:-1])
        return edges, [None if waits else site for site, waits in zip(sites, in_call, strict=True)]
