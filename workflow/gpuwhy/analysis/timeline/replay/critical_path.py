"""The critical path, with each nanosecond of it given to one cause."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from gpuwhy.analysis.ordering import pick
from gpuwhy.analysis.timeline.causes.blocking_sync import readbacks
from gpuwhy.analysis.timeline.model.call_roles import ALLOCATIONS, SYNCS
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.analysis.timeline.model.dependencies import HELD_NS, Link, collective_rows
from gpuwhy.analysis.timeline.replay import loops
from gpuwhy.analysis.timeline.replay.graph import Family, Graph, Replay
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Ints, Work


class Part(IntEnum):
    """The first five are GPU work; in the rest, the critical path is not on the GPU."""

    kernel = 0
    transfer = 1
    pageable_copy = 2
    page_faults = 3  # in a kernel, or on the host
    collective_wait = 4
    host_work = 5
    blocking_sync = 6
    allocation = 7
    launch_overhead = 8
    stream_dependency = 9
    one_off = 10
    unexplained = 11  # work that started late, or a wait that went on, for a reason that the trace does not hold
    missing = 12  # where records are lost


@dataclass(frozen=True)
class CriticalPath:
    """Consecutive pieces, in order, from the window's start to its end."""

    start: Ints
    end: Ints
    part: Ints
    inside: Ints  # the nanoseconds of each that lie in the window
    node: Ints  # the call or the work that each belongs to
    in_gap: Flags  # whether the piece lies before that call, not in it
    links: Ints  # the edges between streams that the path takes

    def passes_through(self, graph: Graph) -> Flags:
        """For each of the graph's nodes, whether the path spends time in it."""
        found = np.zeros(graph.nodes, bool)
        found[self.node[~self.in_gap]] = True
        return found

    def totals(self) -> dict[str, int]:
        sums = np.zeros(len(Part), np.int64)
        np.add.at(sums, self.part, self.inside)
        return {part.name: int(sums[part]) for part in Part}


def critical_path(graph: Graph, replay: Replay) -> CriticalPath:
    model, costs = graph.model, graph.model.costs
    calls, works = model.events.calls, model.events.works
    positions = loops.path_to(graph.finish, graph.source, replay.via)
    edge, node = graph.order[positions], graph.target[positions]
    family = np.repeat(np.arange(len(Family), dtype=np.int8), np.diff(graph.offsets))[edge]
    # Each edge is cut into pieces. Their ends are held within the edge, so that the pieces add up whatever the skew.
    end = np.clip(np.minimum.accumulate(replay.time[node][::-1])[::-1], 0, model.window.end)
    cutter = _Cutter(end)

    on_gpu = np.flatnonzero((family > Family.THREAD) & (family < Family.FINISH))
    work = node[on_gpu] - graph.first_work
    in_collective = family[on_gpu] == Family.PEER
    cutter.limit[on_gpu] -= np.where(in_collective, end[on_gpu], costs.duration[work])
    call = np.where(family <= Family.THREAD, node, UNKNOWN)
    launch = np.where(family[on_gpu] == Family.LAUNCH, works.launch[work], UNKNOWN)
    call[on_gpu] = launch
    owner = np.where(call >= 0, call, node)

    called = np.flatnonzero(call >= 0)
    call = call[called]
    has_gap = family[called] != Family.WAIT
    in_gaps = {
        Part.one_off: costs.fixed_gap - model.lost_gap - model.faults.in_gap,
        Part.missing: model.lost_gap,
        Part.page_faults: model.faults.in_gap,
        Part.host_work: costs.host_work,
    }
    for part, cost in in_gaps.items():
        rows = np.flatnonzero((cost > 0)[call] & has_gap)
        cutter.cut(called[rows], cost[call[rows]], part, in_gap=True)
    # Dispatch needs a piece of its own only before a call of another part.
    call_part = call_parts(model)[call]
    stalled = (costs.fixed_own > 0)[call]
    rows = np.flatnonzero(((call_part != Part.launch_overhead) | stalled) & has_gap)
    cutter.cut(called[rows], costs.dispatch[call[rows]], Part.launch_overhead, in_gap=True)
    cutter.cut(called[stalled], model.one_offs.in_call[call[stalled]], Part.one_off)
    cutter.cut(called[stalled], model.unseen_wait[call[stalled]], Part.unexplained)

    lag_part = np.full(len(edge), Part.launch_overhead, np.int8)
    lag_part[called] = call_part
    links = edge[family == Family.LINK] - graph.offsets[Family.LINK]
    lag_part[np.flatnonzero(family == Family.LINK)[model.links.link[links] != Link.RESOURCE]] = Part.stream_dependency
    lag_part[family == Family.FINISH] = Part.unexplained
    staging = on_gpu[model.staged[work]]
    lag_part[staging] = Part.pageable_copy
    explained = end.copy()
    explained[on_gpu] = (
        HELD_NS + pick(calls.end, launch, 0) - pick(calls.start, launch, 0) + pick(costs.dispatch, launch, 0)
    )
    explained[staging] = end[staging]
    cutter.cut(np.arange(len(edge), dtype=np.int32), explained, lag_part)
    cutter.cut(on_gpu, end[on_gpu], Part.unexplained, of_work=True)
    cutter.limit = end
    faulted = np.flatnonzero(model.faults.in_work[work])
    cutter.cut(on_gpu[faulted], model.faults.in_work[work[faulted]], Part.page_faults, of_work=True)
    cutter.cut(
        on_gpu, end[on_gpu], np.where(in_collective, Part.collective_wait, work_parts(model)[work]), of_work=True
    )

    ends, parts, in_gap, nodes = cutter.pieces(owner, node)
    starts = np.concatenate([[0], ends[:-1]])[: len(ends)]
    spans = model.window.spans
    inside = ends - starts if len(spans) == 1 else spans.overlap(starts, ends)
    return CriticalPath(starts, ends, parts, inside, nodes, in_gap, links)


def call_parts(model: Model) -> Ints:
    calls = model.events.calls
    part = np.full(len(calls), Part.launch_overhead, np.int8)
    part[calls.has_role(*SYNCS) | model.blocks] = Part.blocking_sync
    part[calls.has_role(*ALLOCATIONS) | model.renewals.calls] = Part.allocation
    part[model.calls_of(model.staged)] = Part.pageable_copy
    return part


def work_parts(model: Model) -> Ints:
    works = model.events.works
    part = np.full(len(works), Part.kernel, np.int8)
    part[(works.kind == Work.COPY) | (works.kind == Work.MEMSET) | collective_rows(model.trace, works)] = Part.transfer
    part[readbacks(model)] = Part.blocking_sync
    part[model.staged] = Part.pageable_copy
    part[works.kind == Work.MISSING] = Part.missing
    return part


class _Cutter:
    """Cuts pieces off the fronts of the path's edges. Most edges lack most kinds of piece, so a cut names its own."""

    def __init__(self, end: Ints) -> None:
        self.at = np.concatenate([[0], end[:-1]])[: len(end)]
        self.limit = end.copy()
        self._count = np.zeros(len(end), np.int8)
        self._cuts: list[tuple[Ints, Ints, Ints, Part | Ints, bool, bool]] = []

    def cut(self, edges: Ints, length: Ints, part: Part | Ints, in_gap: bool = False, of_work: bool = False) -> None:
        at = self.at[edges]
        until = np.minimum(at + length, self.limit[edges])
        if not (real := until > at).all():
            edges, until, part = edges[real], until[real], part if isinstance(part, Part) else part[real]
        self._cuts.append((edges, self._count[edges], until, part, in_gap, of_work))
        self.at[edges] = until
        self._count[edges] += 1

    def pieces(self, owner: Ints, node: Ints) -> tuple[Ints, Ints, Flags, Ints]:
        first: Ints = np.cumsum(self._count) - self._count
        ends, parts, gaps, nodes = (
            np.zeros(int(self._count.sum()), kind) for kind in (np.int64, np.int8, bool, np.int32)
        )
        for edges, rank, until, part, in_gap, of_work in self._cuts:
            places = first[edges] + rank
            ends[places], parts[places], gaps[places] = until, part, in_gap
            nodes[places] = (node if of_work else owner)[edges]
        return ends, parts, gaps, nodes
