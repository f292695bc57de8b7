"""Where GPU work ran that the trace has no times for.

Each hole becomes a piece of work that lasts as long as the lost work could have, so that no fix is credited with it.
"""

import re

import numpy as np

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.analysis.timeline.model.columns import Calls
from gpuwhy.analysis.timeline.repair.records import Records
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import UNKNOWN, Columns, Flags, Ints

_LAUNCH = re.compile(r"(cuda|cu|hip).*(Launch(Cooperative)?Kernel|GraphLaunch)")
LONGEST_LAUNCH_NS = 10_000  # a call that takes longer may have handed its work over by then
LAST_MOMENTS_NS = 2_000_000
_LATE = np.iinfo(np.int64).max // 2


def unrecorded(records: Records) -> Columns:
    """A hole for each launch of a kernel or a graph that has no work."""
    calls, work = records.calls, records.work
    rows = _fruitless(records)
    called = np.flatnonzero(records.called)
    if not len(rows) or not len(called):
        return _holes(records, rows[:0], rows[:0], rows[:0], rows[:0])

    # Its stream is taken to be that of the launch before it, or else after it.
    process, at, launched_at = calls.process[rows], calls.start[rows], records.launched_at
    before, after = work.neighbours(called, launched_at, process, at)
    like = np.where(before >= 0, before, after)
    rows, at, like = (values[like >= 0] for values in (rows, at, like))
    lane = work.lane[like]
    ahead = ordering.last_at_or_before((work.lane,), 2 * launched_at, (lane,), 2 * at)
    following = np.where(ahead >= 0, ahead + 1, np.searchsorted(work.lane, lane))
    following = np.where(np.append(work.lane, UNKNOWN)[following] == lane, following, UNKNOWN)

    start = np.maximum(np.minimum(calls.end[rows], at + LONGEST_LAUNCH_NS), pick(work.end, ahead, -_LATE))
    waited = _next_wait_ends(records, calls.process[rows], at)
    end = np.minimum(pick(work.start, following, _LATE), waited)
    in_turn = np.lexsort((at, start, lane))
    ours, theirs = in_turn[:-1], in_turn[1:]
    end[ours] = np.minimum(end[ours], np.where(lane[ours] == lane[theirs], start[theirs], _LATE))
    # Work with no call that comes next is this launch's: only the link between them is lost.
    real = (following < 0) | records.called[following]
    # A trace that stops while the program runs lacks the work of its last launches, and is none the worse for it.
    stopped = _trace_end(records)
    trailing = (following < 0) & (waited == stopped)
    real &= ~trailing | (start[trailing].min(initial=stopped) < stopped - LAST_MOMENTS_NS)
    return _holes(records, like[real], calls.correlation[rows[real]], start[real], end[real])


def unended(records: Records, rows: Ints) -> Columns:
    """A hole from the start of each of these pieces of work, whose ends are unknown."""
    work = records.work
    following = np.where(np.append(work.lane, UNKNOWN)[rows + 1] == work.lane[rows], rows + 1, UNKNOWN)
    waited = _next_wait_ends(records, work.process[rows], records.launched_at[rows])
    end = np.minimum(pick(work.start, following, _LATE), waited)
    return _holes(records, rows, work.correlation[rows], work.start[rows], end)


def _holes(records: Records, like: Ints, correlation: Ints, start: Ints, end: Ints) -> Columns:
    place = {name: getattr(records.work, name)[like] for name in ("process", "device", "stream")}
    return place | {"correlation": correlation, "start": start, "end": np.maximum(start, end)}


def _next_wait_ends(records: Records, process: Ints, times: Ints) -> Ints:
    """When the next wait for the GPU returns, or else when the trace ends."""
    calls = records.calls
    waits = np.flatnonzero(calls.has_role(Role.DEVICE_SYNC, Role.STREAM_SYNC))
    following = ordering.last_at_or_before((calls.process[waits],), -calls.start[waits], (process,), -times)
    return pick(calls.end[waits], following, _trace_end(records))


def _trace_end(records: Records) -> int:
    """Just after its last record."""
    return max(int(table.end.max(initial=-_LATE)) for table in (records.calls, records.work)) + 1


def _fruitless(records: Records) -> Ints:
    """The calls that should have made work, and have none."""
    calls = records.calls
    lacking = calls.named(_LAUNCH.match) & (calls.correlation > 0)
    fruitful = records.work.launch[records.called]
    lacking[fruitful] = False
    if not lacking.any():
        return np.zeros(0, np.int64)
    lacking &= ~_capturing(calls)
    # One launch can be two nested rows, the runtime's and the driver's. Only one of them has the work.
    launches = np.union1d(np.flatnonzero(lacking), fruitful)
    thread = ordering.codes(calls.process[launches], calls.thread[launches])
    start, end = np.split(ordering.paired(np.tile(thread, 2), np.r_[calls.start[launches], calls.end[launches]]), 2)
    by_time = np.lexsort((-end, start))
    launches, start, end = launches[by_time], start[by_time], end[by_time]
    outer = np.flatnonzero(np.r_[True, start[1:] >= np.maximum.accumulate(end)[:-1]])
    found: Ints = launches[outer[np.logical_and.reduceat(lacking[launches], outer)]]
    return found


def _capturing(calls: Calls) -> Flags:
    """The calls made while a graph is captured. They only add its nodes."""
    begins = calls.named(lambda name: "StreamBeginCapture" in name)
    ends = calls.named(lambda name: "StreamEndCapture" in name)
    found = np.zeros(len(begins), bool)
    for process in np.unique(calls.process[begins | ends]):
        ours = calls.process == process
        began, ended = np.sort(calls.start[begins & ours]), np.sort(calls.end[ends & ours])
        # The trace may start or stop in the middle of a capture.
        began = np.r_[calls.start.min(), began] if ended.min(initial=_LATE) < began.min(initial=_LATE) else began
        ended = np.append(ended, calls.end.max())
        found |= ours & Spans.union(began, ended[np.searchsorted(ended, began)]).holds(calls.start)
    return found
