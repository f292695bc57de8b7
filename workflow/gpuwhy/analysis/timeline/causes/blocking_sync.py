"""The host waits for the GPU, so the GPU then waits for the host."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.pytorch import waits
from gpuwhy.analysis.timeline.cause import LESS_IDLE, SAME_GPU_TIME, Cause, Claim, Expected, Predicted
from gpuwhy.analysis.timeline.causes import pageable_copy
from gpuwhy.analysis.timeline.model.call_roles import ALLOCATIONS, SYNCS, Role
from gpuwhy.analysis.timeline.model.costs import NEVER, Costs, Model
from gpuwhy.analysis.timeline.model.dependencies import STAGED_BYTES, blocking_launches
from gpuwhy.analysis.timeline.model.pauses import Pause
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.replay.removal import dispatch_without
from gpuwhy.analysis.timeline.result import Option
from gpuwhy.formats.names import call_name
from gpuwhy.formats.traces.trace import Direction, Flags, Ints
from gpuwhy.units import counted

NEXT_CALLS = 3  # a copy that is followed this soon by a wait is what the host waits for
MOST_SITES = 6  # that are replayed one by one
MOST_OF_IT = 0.8  # of what removing every wait saves
ADJACENT_SHARE = 0.25  # instances with less than this share of their length between them are steps of one loop


def readbacks(model: Model, directions: tuple[Direction, ...] = (Direction.TO_HOST,)) -> Flags:
    """Small copies that the host waits for. They are the wait's reason, and go with it."""
    calls, works = model.events.calls, model.events.works
    so_far = np.concatenate([[0], np.cumsum(model.syncs)])
    rows = np.flatnonzero(np.isin(works.direction, directions) & (works.bytes <= STAGED_BYTES) & (works.launch >= 0))
    found = np.zeros(len(works), bool)
    found[rows] = so_far[np.minimum(works.launch[rows] + NEXT_CALLS, len(calls))] > so_far[works.launch[rows]]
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
    other = calls.has_role(*ALLOCATIONS) | pageable_copy.callers(model, model.staged | pageable_copy.of_batches(model))
    other |= model.pauses.calls(*Pause) | blocking_launches(model.events)
    freed = model.syncs & model.call_inside & ~other
    freed[closers(model)] = False
    if model.faults.in_gap.any():  # the host waits so as to touch managed memory that the GPU was using
        launches_before: Ints = np.cumsum(model.events.launches) - model.events.launches
        freed &= ~np.isin(launches_before, launches_before[model.faults.in_gap > 0])
    if not freed.any():
        return
    if model.pytorch:
        yield from _by_site(graph, costs, freed)
        return
    tally = np.bincount(calls.name[freed])
    names = sorted((-int(tally[name]), call_name(model.trace.strings[name])) for name in np.flatnonzero(tally))
    where = " and ".join(f"{counted(-count, 'time')} in {name}" for count, name in names[:2])
    fixed = _without(model, costs, freed, readbacks(model) & model.work_inside)
    yield Predicted(graph.replay(fixed).saved_ns, f"The host waits for the GPU {where}.")


def _by_site(graph: Graph, costs: Costs, freed: Flags) -> Iterator[Predicted]:
    """A finding for each site. But where the next wait would undo most of what each saves, one for them together."""
    model = graph.model
    # Without a wait, the GPU's work would hide some of a pause. But that time is the pause's own finding.
    base_ns, costs = graph.replay(costs).saved_ns, replace(costs, paused=np.zeros_like(costs.paused))
    paused_ns = graph.replay(costs).saved_ns - base_ns if model.pauses.kinds else 0
    copies = readbacks(model, (Direction.TO_HOST, Direction.TO_DEVICE))
    syncs = np.flatnonzero(model.syncs)
    awaiter = syncs[np.minimum(np.searchsorted(syncs, model.events.works.launch), len(syncs) - 1)]

    def saved_ns(chosen: list[waits.Site]) -> int:
        calls = np.zeros(len(freed), bool)
        calls[np.concatenate([site.calls for site in chosen])] = True
        fixed = _without(model, costs, calls, copies & calls[awaiter])
        return graph.saved(graph.replay(fixed).saved_ns - paused_ns, fixed, costs if model.pauses.kinds else None)

    of_batches = pageable_copy.callers(model, pageable_copy.after_fetches(model))
    every = waits.sites(model.operators, model.sites, np.flatnonzero(freed), of_batches)
    sites, all_ns = every[:MOST_SITES], saved_ns(every)
    alone = {site: all_ns if len(every) == 1 else saved_ns([site]) for site in sites}
    enough_ns = MOST_OF_IT * (all_ns - base_ns)
    if sum(ns - base_ns for ns in alone.values()) < enough_ns:
        together = every
        for site in sorted(sites, key=alone.__getitem__):  # leave out those that cost nothing, even then
            if (rest := [each for each in together if each is not site]) and saved_ns(rest) - base_ns >= enough_ns:
                together = rest
        listed = ", ".join(_beside(site, together[0]) for site in together[:3])
        more = f", and {len(together) - 3:,} more" if together[3:] else ""
        best = max(together, key=lambda site: alone.get(site, 0))
        yield Predicted(
            saved_ns(together),
            f"The host waits for the GPU in {listed}{more}. Removing them pays most when they go together.",
            site=together[0].site,
            code="\n".join(dict.fromkeys(site.reason.code for site in together[:2])),
            fix=" ".join(dict.fromkeys(site.reason.fix for site in together[:2])),
            options=(
                Option(
                    f"Remove only {best.in_words()}.", best.reason.code, alone.get(best, 0), apply=best.reason.apply
                ),
            ),
            all_sites_ns=all_ns,
        )
        sites = [site for site in sites if site not in together]
    for site in sites:
        times = counted(site.count, "time")
        summary = (
            f"The host waits for the GPU in {site.in_words()}, {times} in the trace. The GPU then waits for the host."
        )
        reason = site.reason
        yield Predicted(
            alone[site], summary, site.site, reason.code, reason.fix, all_sites_ns=all_ns, apply=reason.apply
        )


def _beside(site: waits.Site, first: waits.Site) -> str:
    """The finding has the site of the first."""
    where = f" in {site.site}" * (site.site not in (None, first.site))
    return f"{site.in_words()} ({counted(site.count, 'time')}{where})"


def _without(model: Model, costs: Costs, freed: Flags, dropped: Flags) -> Costs:
    """The costs with some waits removed, and some small copies."""
    calls = model.events.calls
    gone = (freed & calls.has_role(*SYNCS)) | model.events.calls_of(dropped)
    # The calls that lead up to a wait go with it, and so does the handling of its value before the next launch.
    matters = model.events.launches | (calls.role != Role.OTHER)
    significant = np.flatnonzero(matters)
    gone = gone[significant[np.minimum(np.cumsum(matters) - matters, len(significant) - 1)]]
    dispatch = dispatch_without(model, costs, gone)
    if not model.pytorch:
        dispatch = np.where(np.roll(gone, 1), np.minimum(dispatch, model.usual_gap_ns), dispatch)
    return replace(
        costs,
        waits=costs.waits & ~freed,
        own=np.where(gone, 0, np.where(freed, model.usual_call_ns, costs.own)),
        dispatch=dispatch,
        submit=np.where(dropped, NEVER, costs.submit),
        queue=np.where(dropped, np.minimum(costs.queue, 0), costs.queue),
        duration=np.where(dropped, 0, costs.duration),
    )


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
