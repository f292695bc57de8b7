"""Which range encloses a moment on a thread."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from gpuwhy.analysis import ordering
from gpuwhy.formats.traces.trace import UNKNOWN, Ints, Style, Trace, column

NVTX = (Style.PUSH_POP, Style.START_END)
_NUMBER = re.compile(
    r"""(^.*\S\(\d+\): .*|(?<!\S)\S+\.(?:py|ipynb|cu|cuh|c|cc|cpp|cxx|h|hpp|f90|jl|rs)(?:[:(]|"?, line )\d+)"""
    r"|(?<![A-Za-z\d])\d+(?![A-Za-z\d])"
)


class Enclosing:
    """The ranges of some styles. Its answers are rows of `trace.ranges`, or UNKNOWN."""

    def __init__(self, trace: Trace, styles: Sequence[Style]) -> None:
        rows = np.flatnonzero(np.isin(column(trace.ranges, "style"), styles))
        process, thread, start, end = (
            column(trace.ranges, name)[rows] for name in ("process", "thread", "start", "end")
        )
        group = ordering.codes(process, thread)
        by_time = ordering.order(group, start, -end, name_ranks(trace)[column(trace.ranges, "name")[rows]])
        self._rows, self._threads = rows[by_time], (process[by_time], thread[by_time])
        self._start, self._end = start[by_time], end[by_time]

        # Each range's parent is the nearest earlier one on its thread that ends no sooner.
        self._parent = np.where(ordering.changes(group[by_time]), UNKNOWN, np.arange(len(rows)) - 1)
        self._climb(self._parent, self._end)

    def _climb(self, found: Ints, until: Ints) -> None:
        pending = np.arange(len(found))
        while len(pending := pending[(found[pending] >= 0) & (self._end[found[pending]] < until[pending])]):
            found[pending] = self._parent[found[pending]]

    def innermost(self, process: Ints, thread: Ints, start: Ints, end: Ints | None = None) -> Ints:
        """The innermost range that holds each moment, or the whole of each interval."""
        found = ordering.last_at_or_before(self._threads, self._start, (process, thread), start)
        if len(self._rows):
            self._climb(found, start + 1 if end is None else end)
        return ordering.pick(self._rows, found, UNKNOWN)

    def all_around(self, process: Ints, thread: Ints, time: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Each range around each moment, one level a step: positions of moments, and the rows of their ranges."""
        found = ordering.last_at_or_before(self._threads, self._start, (process, thread), time)
        moments = np.arange(len(time))
        while (found >= 0).any():
            moments, found = moments[found >= 0], found[found >= 0]
            holds = self._end[found] > time[moments]
            yield moments[holds], self._rows[found[holds]]
            found = self._parent[found]


def name_ranks(trace: Trace) -> Ints:
    """Each string's place in alphabetical order: a tie-breaker that does not depend on the order of rows."""
    ranks = np.empty(len(trace.strings), np.int64)
    ranks[sorted(range(len(ranks)), key=trace.strings.__getitem__)] = np.arange(len(ranks))
    return ranks


def unnumbered(name: str) -> str:
    """Ranges called "step 1" and "step 2" are the same place in a program. "conv2d" keeps its digit.

    A file and line, as in `train.py(13): step` or `solver.cu:40`, is a place of its own, and stays whole.
    """
    return _NUMBER.sub(lambda found: found[1] or "#", name)


def places(trace: Trace, rows: Ints) -> tuple[Ints, list[str]]:
    """A code for the unnumbered name of each range, and those names. A row of UNKNOWN has the empty name."""
    names = ordering.pick(column(trace.ranges, "name"), rows, 0)
    used, code = np.flatnonzero(np.bincount(names, minlength=1)), np.zeros(len(trace.strings), np.int64)
    labels, code[used] = np.unique(
        np.array([unnumbered(trace.strings[name]) for name in used], object), return_inverse=True
    )
    return code[names], labels.tolist()


def range_name(trace: Trace, row: int, with_shapes: bool = False) -> str | None:
    if row < 0:
        return None
    name, detail = (trace.strings[trace.ranges[part][row].as_py()] for part in ("name", "detail"))
    return f"{name} {detail}" if with_shapes and detail else name
