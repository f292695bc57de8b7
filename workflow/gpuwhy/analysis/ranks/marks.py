"""Find one rank's steps, and the window that holds them."""

import re
from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline import periods, steps, window
from gpuwhy.analysis.timeline.model.columns import Works
from gpuwhy.analysis.timeline.model.events import gather
from gpuwhy.analysis.timeline.repair.mending import Mended
from gpuwhy.analysis.timeline.window import Window
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import UNKNOWN, Ints, Work, column

_NUMBER = re.compile(r"(\d{1,9})\s*$")


@dataclass(frozen=True)
class Marks:
    window: Window  # one span, up to the end of the work that the last step launched
    bounds: Ints  # on the host, from the window's origin: the first step's start, and each one's end
    marked_by: str | None
    numbers: list[int] | None


def find(mended: Mended, range_name: str | None) -> Marks:
    trace = mended.trace
    works, launched = mended.records.work, mended.records.launched_at
    for name in steps.COUNTED_RANGES if range_name is None else (range_name,):
        if range_name is not None:
            window.choose(trace, name)  # which refuses a name that no range has
        if len(rows := _working(mended, window.instances(trace, name), launched)):
            start, end = (column(trace.ranges, edge)[rows] for edge in ("start", "end"))
            found = [_NUMBER.search(trace.strings[each]) for each in column(trace.ranges, "name")[rows]]
            numbers = [int(each[1]) for each in found if each]
            chosen = _window(works, launched, np.r_[start[0], end], name, rows, np.r_[start, end])
            is_numbered = len(set(numbers)) == len(rows)
            return Marks(chosen, np.r_[start[0], end] - chosen.origin, name, numbers if is_numbered else None)
    if range_name is not None:
        raise GpuwhyError(f'no kernel or collective is launched in "{range_name}"; name the range of a whole step')

    whole = window.choose(trace, None)
    assert whole is not None
    bounds, marked_by = whole.origin + steps.optimizer_ends(trace, whole), steps.OPTIMIZER
    if len(bounds) < 2:
        bounds, marked_by = _periods(mended, whole), steps.REPEATING
    is_found = len(bounds) > 1
    bounds = bounds if is_found else np.array([min(launched.min(), whole.origin), launched.max() + 1])
    chosen = _window(works, launched, bounds, None, bounds[:0], bounds[:0])
    return Marks(chosen, bounds - chosen.origin, marked_by if is_found else None, None)


def _working(mended: Mended, rows: Ints, launched: Ints) -> Ints:
    """The outermost of some ranges, in order, less those at either end that launch nothing, as the profiler's last."""
    start, end = (column(mended.trace.ranges, edge)[rows] for edge in ("start", "end"))
    order = np.lexsort((-end, start))
    order = order[end[order] > np.r_[np.iinfo(np.int64).min, np.maximum.accumulate(end[order])][:-1]]
    times = np.sort(launched[mended.records.work.computes])
    busy = np.flatnonzero(np.searchsorted(times, end[order]) > np.searchsorted(times, start[order]))
    return rows[order[busy[0] : busy[-1] + 1]] if len(busy) else rows[:0]


def _periods(mended: Mended, whole: Window) -> Ints:
    """When the host sets out to launch the first work of each period: the end of its call before."""
    events = gather(mended, whole)
    if not (found := periods.find(events)) or not steps.is_a_step(events, found[1], found[0]):
        return np.zeros(0, np.int64)
    by_start = np.argsort(events.works.start, kind="stable")
    first = by_start[np.minimum(np.searchsorted(events.works.start[by_start], found[1]), len(by_start) - 1)]
    before = pick(events.before_call, events.works.launch[first], UNKNOWN)
    bounds = events.calls.end[before[before >= 0]] if (before >= 0).any() else events.launched_at[first]
    return np.unique(bounds) + whole.origin


def _window(works: Works, launched: Ints, bounds: Ints, name: str | None, rows: Ints, edges: Ints) -> Window:
    origin = int(bounds[0])
    end = int(works.end[(launched < bounds[-1]) & (works.kind != Work.MISSING)].max(initial=bounds[-1]))
    if end - origin > window.LONGEST_NS:
        raise GpuwhyError(window.TOO_LONG)
    return Window(name, origin, Spans(np.zeros(1, np.int64), np.array([end - origin])), rows, edges, len(bounds) - 1)
