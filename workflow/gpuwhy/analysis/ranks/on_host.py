"""Let a replay see the collectives that run on the host, as Gloo's do.

Each becomes a piece of work, with a call that launches it and a call that waits for it, just as one on a GPU has. A
trace does not record that wait. It is the silence of the launching thread in which the collective ends.
"""

import re
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.enclosing import NVTX
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.model import pauses
from gpuwhy.analysis.timeline.model.columns import Calls, Ranges
from gpuwhy.formats.traces import trace as tables
from gpuwhy.formats.traces.collectives import ON_HOST
from gpuwhy.formats.traces.ordering import last_at_or_before, pick
from gpuwhy.formats.traces.trace import Flags, Ints, Style, Trace, Work, column

DEVICE = -2  # of that work, which no GPU is
_ASKS = re.compile(r"c10d::")
_NAMES = ("[a collective on the host]", "[its launch]", "EventSynchronize", "[the edge of a pause]")
# A collective's record is closed by its own thread, which may get to that after the waiting thread has woken. On
# busy cores that takes a few time slices.
LATEST_RECORD_NS = 20_000_000


def with_collectives(trace: Trace) -> Trace:
    ranges = Ranges.of(trace, [*NVTX, Style.OPERATOR])
    is_shared = ranges.named(ON_HOST.match)
    if not is_shared.any():
        return trace
    shared, others = ranges.take(is_shared), ranges.take(~is_shared)
    shared = shared.take(np.argsort(shared.start, kind="stable"))
    launched, thread = _launches(shared, others)
    calls = Calls.of(trace)
    # The backend's own threads copy to and from the GPU, and their silences are no work of the program's.
    own = ~np.isin(calls.thread, np.setdiff1d(shared.thread, thread))
    driving = others.take(np.isin(others.thread, [*thread, *_outermost_thread(others)]))
    waited_from, waited_to, waiter, ends = _waits(shared, launched, driving, calls.take(own))

    work, launch, wait, edge = range(len(trace.strings), len(trace.strings) + len(_NAMES))
    ids = max(column(table, "correlation").max(initial=0) for table in (trace.calls, trace.work))
    ids = ids + 1 + np.arange(len(shared))
    process = {"process": shared.process[0]}
    launches = {"start": launched, "end": launched, "thread": thread, "correlation": ids, "name": launch}
    waits = {"start": waited_from, "end": waited_to, "thread": waiter, "name": wait}
    done = {"start": shared.start, "end": ends, "device": DEVICE, "correlation": ids, "name": work}
    done |= {"stream": DEVICE - _lanes(shared), "kind": Work.KERNEL}
    # The profiler's cost is taken evenly from the gap between two calls, so a pause gets a gap of its own.
    paused = driving.take(driving.named(pauses.is_pause))
    edges = np.r_[paused.start, paused.end]
    stops = {"start": edges, "end": edges, "thread": np.tile(paused.thread, 2), "name": edge}
    added = [tables.table(tables.CALLS, process | each) for each in (launches, waits, stops)]
    return replace(
        trace,
        strings=[*trace.strings, *_NAMES],
        calls=tables.stacked([tables.rows(trace.calls, own), *added]),
        work=tables.stacked([trace.work, tables.table(tables.WORK, process | done)]),
    )


def operating(trace: Trace) -> Ranges:
    """The operators that compute."""
    ranges = Ranges.of(trace, [Style.OPERATOR])
    return ranges.take(_computes(ranges))


def _computes(ranges: Ranges) -> Flags:
    return ranges.named(lambda name: name.startswith("aten::"))


def _lanes(shared: Ranges) -> Ints:
    """Collectives that overlap are on different lanes, as work on one stream can't overlap."""
    ends: list[int] = []
    lanes = []
    for start, end in zip(shared.start.tolist(), shared.end.tolist(), strict=True):
        lanes.append(next((lane for lane, busy_to in enumerate(ends) if busy_to <= start), len(ends)))
        ends[lanes[-1] : lanes[-1] + 1] = [end]
    return np.array(lanes)


def _outermost_thread(ranges: Ranges) -> Ints:
    """That of the longest range, which is the one that runs the steps."""
    return ranges.thread[np.argsort(ranges.start - ranges.end)[:1]]


def _launches(shared: Ranges, others: Ranges) -> tuple[Ints, Ints]:
    """When each collective was asked for, and by which thread. It may have queued since."""
    asks = others.take(others.named(_ASKS.match))
    asks = asks.take(np.argsort(asks.start, kind="stable"))
    if len(asks) == len(shared) and (asks.start <= shared.start).all():
        return asks.start, asks.thread
    last = last_at_or_before((), asks.start, (), shared.start)
    usual = np.r_[_outermost_thread(others), shared.thread][0]
    return pick(asks.start, last, shared.start), pick(asks.thread, last, usual)


def _waits(shared: Ranges, launched: Ints, ranges: Ranges, calls: Calls) -> tuple[Ints, Ints, Ints, Ints]:
    """The start, end and thread of each wait, and each collective's true end.

    A wait is a silence outside all compute, calls and pauses. It ends with its collective, since what follows in the
    same silence is the program's own work.
    """
    calls, ends = calls.take(np.isin(calls.thread, ranges.thread)), shared.end.copy()
    times = np.r_[ranges.start, ranges.end, calls.start, calls.end]
    order = np.argsort(times, kind="stable")
    times, thread = times[order], np.r_[ranges.thread, ranges.thread, calls.thread, calls.thread][order]
    occupied = ranges.take(_computes(ranges) | ranges.named(pauses.is_pause))
    busy = Spans.union(np.r_[occupied.start, calls.start], np.r_[occupied.end, calls.end])
    silent = np.flatnonzero(~busy.holds(times[:-1]) & (np.diff(times) > 0))
    begun, broken = times[silent], times[silent + 1]
    waits: dict[int, tuple[int, int]] = {}
    for row, (start, end) in enumerate(zip(shared.start.tolist(), shared.end.tolist(), strict=True)):
        near = np.arange(np.searchsorted(broken, max(end - LATEST_RECORD_NS, start + 1)), np.searchsorted(begun, end))
        length = np.minimum(broken[near], end) - np.maximum(begun[near], start)
        length *= length > end - broken[near]
        if length.any():
            at = int(near[length.argmax()])
            ends[row] = min(end, broken[at])
            since, until = waits.get(at, (int(begun[at]), 0))
            waits[at] = max(since, int(launched[row]) + 1), max(until, int(ends[row]))
    since_ns, until_ns = np.array(list(waits.values()), np.int64).reshape(-1, 2).T
    return since_ns, until_ns, thread[silent[list(waits)] + 1], ends
