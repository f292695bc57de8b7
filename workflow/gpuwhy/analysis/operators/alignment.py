"""Match the GPU work of two processes that ran the same program. Their clocks have nothing in common."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from gpuwhy.analysis import repetitions
from gpuwhy.analysis.enclosing import NVTX, Enclosing, unnumbered
from gpuwhy.analysis.spans import Spans
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.trace import UNKNOWN, Ints, Trace, column, columns

# Where two orders part, they are joined again at the next place where this many launches agree; the longest first.
CONTEXTS = (32, 8, 3)


@dataclass(frozen=True)
class Launches:
    """The GPU work that the repetitions launched, in the order of its calls."""

    work: Ints  # rows of `trace.work`
    process: Ints
    thread: Ints
    start: Ints  # of the call
    end: Ints
    repetition: Ints
    windows: Spans


def launches(trace: Trace) -> Launches:
    calls, work, windows = columns(trace.calls), columns(trace.work), repetitions.marked(trace)
    call = ordering.launching_calls(calls, work)
    rows = np.flatnonzero(call >= 0)
    rows = rows[windows.holds(calls["start"][call[rows]])]
    rows = rows[np.lexsort((work["start"][rows], calls["start"][call[rows]]))]
    process, thread, start, end = (calls[name][call[rows]] for name in ("process", "thread", "start", "end"))
    return Launches(rows, process, thread, start, end, windows.position(start), windows)


def range_names(trace: Trace) -> set[str]:
    names = column(trace.ranges, "name")[np.isin(column(trace.ranges, "style"), NVTX)]
    return {unnumbered(trace.strings[name]) for name in np.unique(names)}


def tokens(trace: Trace, launched: Launches, ranges: Collection[str]) -> list[tuple[str, str]]:
    """Each launch's kernel, and the innermost of those ranges around it."""
    names, within = column(trace.ranges, "name"), [""] * len(launched.work)
    place = cache(lambda name: unnumbered(trace.strings[name]))
    for moments, rows in Enclosing(trace, NVTX).all_around(launched.process, launched.thread, launched.start):
        for moment, name in zip(moments.tolist(), names[rows].tolist(), strict=True):
            if not within[moment] and place(name) in ranges:
                within[moment] = place(name)
    kernels = (kernel_name(trace.strings[name]) for name in column(trace.work, "name")[launched.work])
    return list(zip(kernels, within, strict=True))


def match(ours: Sequence[Hashable], theirs: Sequence[Hashable], labels: Sequence[Hashable]) -> list[int]:
    """For each of our tokens, the position of theirs that it is, or UNKNOWN.

    Ours may repeat parts of theirs, skip parts, and have parts of its own. A token with no context in common is
    matched only if all of theirs that equal it have one label, so that the choice can't matter.
    """

    @cache
    def places(length: int) -> dict[tuple[Hashable, ...], list[int]]:
        found = defaultdict(list)
        for j in range(len(theirs) - length + 1):
            found[tuple(theirs[j : j + length])].append(j)
        return found

    @cache
    def is_unambiguous(token: Hashable) -> bool:
        return len({labels[j] for j in places(1).get((token,), ())}) == 1

    def rejoin(i: int, j: int) -> int:
        for length in (*CONTEXTS, *[1] * is_unambiguous(ours[i])):
            if found := places(length).get(tuple(ours[i : i + length])):
                return found[bisect_left(found, j) % len(found)]
        return UNKNOWN

    matched, j = [], 0
    for i, token in enumerate(ours):
        at = j if j < len(theirs) and theirs[j] == token else rejoin(i, j)
        matched.append(at)
        j = j if at == UNKNOWN else at + 1
    return matched
