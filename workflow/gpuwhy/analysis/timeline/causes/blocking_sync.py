"""The host waits for the GPU, so the GPU then waits for the host."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.cause import (
    LESS_IDLE,
    SAME_GPU_TIME,
    Cause,
    Claim,
    Expected,
    Predicted,
)
from gpuwhy.analysis.timeline.model.call_roles import ALLOCATIONS, SYNCS, Role
from gpuwhy.analysis.timeline.model.costs import NEVER, Costs, Model
from gpuwhy.analysis.timeline.model.dependencies import STAGED_BYTES
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.formats.names import call_name
from gpuwhy.formats.traces.trace import Direction, Flags, Ints
from gpuwhy.units import counted

NEXT_CALLS = 3  # a copy that is followed this soon by a wait is what the host waits for
ADJACENT_SHARE = 0.25  # instances with less than this share of their length between them are steps of one loop


def readbacks(model: Model) -> Flags:
    """Small copies to the host that the host waits for. They are the wait's reason, and go with it."""
    calls, works = model.events.calls, model.events.works
    waits = np.concatenate([[0], np.cumsum(model.syncs)])
    rows = np.flatnonzero((works.direction == Direction.TO_HOST) & (works.bytes <= STAGED_BYTES) & (works.launch >= 0))
    found = np.zeros(len(works), bool)
    found[rows] = waits[np.minimum(works.launch[rows] + NEXT_CALLS, len(calls))] > waits[works.launch[rows]]
    return found


def closers(model: Model) -> Ints:
    """The waits that end the range's instances. What is timed must finish, so no fix removes them.

    The exception is a range that is one step of a loop and ends by reading a value back.
    """
    calls, spans = model.events.calls, model.window.spans
    if model.window.name is None:
        return np.zeros(0, np.int64)
    reads = model.events.calls_of(readbacks(model))
    # For each call, the next mark or launch on its thread: a wait is a closer if that is a mark.
    stops = np.flatnonzero(calls.has_role(Role.MARK) | (model.events.launches & ~reads & ~model.syncs))
    rows = np.flatnonzero(model.syncs & model.call_inside)
    stop = stops[np.minimum(np.searchsorted(stops, rows), len(stops) - 1)]
    closing = (calls.role[stop] == Role.MARK) & (stop > rows)
    rows, stop = rows[closing], stop[closing]

    instance = spans.position(calls.start[rows])
    between = np.append(spans.start[1:] - spans.end[:-1], np.iinfo(np.int64).max)
    in_loop = (between < ADJACENT_SHARE * (spans.end - spans.start))[instance] | (calls.end[stop] < spans.end[instance])
    ends_reading = np.isin(stop, stop[reads[rows] | reads[np.maximum(rows - 1, 0)]])
    is_last = np.roll(stop, -1) != stop
    is_last[-1:] = True
    kept: Ints = rows[is_last & ~(in_loop & ends_reading & (calls.role[rows] != Role.DEVICE_SYNC))]
    return kept


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model = graph.model
    calls = model.events.calls
    # A large pageable copy can't be made asynchronous, and a free's wait goes with the free: those are other causes.
    other = calls.has_role(*ALLOCATIONS) | model.events.calls_of(model.staged)
    freed = model.syncs & model.call_inside & ~other
    freed[closers(model)] = False
    if model.faults.in_gap.any():  # the host waits so as to touch managed memory that the GPU was using
        launches_before: Ints = np.cumsum(model.events.launches) - model.events.launches
        freed &= ~np.isin(launches_before, launches_before[model.faults.in_gap > 0])
    if not freed.any():
        return
    dropped = readbacks(model) & model.work_inside
    gone = (freed & calls.has_role(*SYNCS)) | model.events.calls_of(dropped)
    # The calls that lead up to a wait go with it, and so does the handling of its value before the next launch.
    matters = model.events.launches | (calls.role != Role.OTHER)
    significant = np.flatnonzero(matters)
    gone = gone[significant[np.minimum(np.cumsum(matters) - matters, len(significant) - 1)]]
    dispatch = np.where(np.roll(gone, 1), np.minimum(costs.dispatch, model.usual_gap_ns), costs.dispatch)
    fixed = replace(
        costs,
        waits=costs.waits & ~freed,
        own=np.where(gone, 0, np.where(freed, model.usual_call_ns, costs.own)),
        dispatch=np.where(gone, 0, dispatch),
        submit=np.where(dropped, NEVER, costs.submit),
        queue=np.where(dropped, np.minimum(costs.queue, 0), costs.queue),
        duration=np.where(dropped, 0, costs.duration),
    )
    tally = np.bincount(calls.name[freed])
    names = sorted((-int(tally[name]), call_name(model.trace.strings[name])) for name in np.flatnonzero(tally))
    waits = " and ".join(f"{counted(-count, 'time')} in {name}" for count, name in names[:2])
    yield Predicted(graph.replay(fixed).saved_ns, f"The host waits for the GPU {waits}.")


CAUSE = Cause(
    label="Synchronisation",
    colour="#ec7f73",
    scope="host",
    fix="Wait less often: keep the value on the GPU, read it back every so many steps, or drop the synchronisation.",
    predict=predict,
    claim=Claim(
        "The host waits for the GPU, which then idles until the next launch.",
        [Expected("api.calls", "down", roles=(*SYNCS, Role.BLOCKING_COPY)), LESS_IDLE, SAME_GPU_TIME],
    ),
    calls=lambda model: model.syncs,
    work=readbacks,
    is_wait=True,
    precedence=20,
)
