"""The critical path, with each nanosecond of it given to one cause."""

import itertools
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from gpuwhy.analysis.ordering import pick
from gpuwhy.analysis.timeline import loops
from gpuwhy.analysis.timeline.causes.blocking_sync import readbacks
from gpuwhy.analysis.timeline.dependencies import HELD_NS, Link
from gpuwhy.analysis.timeline.graph import Family, Graph, Replay
from gpuwhy.analysis.timeline.roles import ALLOCATIONS, SYNCS
from gpuwhy.formats.names import is_collective
from gpuwhy.formats.trace import UNKNOWN, Flags, Ints, Work


class Part(IntEnum):
    """The first four are GPU work; in the rest, the critical path is not on the GPU."""

    kernel = 0
    transfer = 1
    pageable_copy = 2
    collective_wait = 3
    host_work = 4
    blocking_sync = 5
    allocation = 6
    launch_overhead = 7
    stream_dependency = 8
    one_off = 9
    unexplained = 10  # work that started late, for no reason that the trace holds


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

    def totals(self) -> dict[str, int]:
        sums = np.zeros(len(Part), np.int64)
        np.add.at(sums, self.part, self.inside)
        return {part.name: int(sums[part]) for part in Part}


def critical_path(graph: Graph, replay: Replay) -> CriticalPath:
    model, costs = graph.model, graph.model.costs
    calls, works = model.events.calls, model.events.works
    positions = loops.path_to(graph.finish, graph.source, replay.via)
    edge, node = graph.order[positions], graph.target[positions]
    family = np.searchsorted(graph.offsets, edge, "right") - 1
    work = np.where((node >= graph.first_work) & (node < graph.finish), node - graph.first_work, UNKNOWN)
    call = np.where(
        family == Family.LAUNCH, pick(works.launch, work, UNKNOWN), np.where(family <= Family.THREAD, node, UNKNOWN)
    )
    has_gap = np.where(family == Family.WAIT, UNKNOWN, call)

    call_part = np.full(len(calls), Part.launch_overhead, np.int8)
    call_part[calls.has_role(*SYNCS) | model.blocks] = Part.blocking_sync
    call_part[calls.has_role(*ALLOCATIONS)] = Part.allocation
    slow_copy = model.staged
    call_part[model.calls_of(slow_copy)] = Part.pageable_copy
    work_part = np.where(np.isin(works.kind, (Work.COPY, Work.MEMSET)), Part.transfer, Part.kernel)
    names = [n for n in np.flatnonzero(np.bincount(works.name, minlength=1)) if is_collective(model.trace.strings[n])]
    work_part[np.isin(works.name, names)] = Part.transfer
    work_part[readbacks(model)] = Part.blocking_sync
    work_part[slow_copy] = Part.pageable_copy

    # Each edge is cut into pieces. Their ends are held within the edge, so that the pieces add up whatever the skew.
    end = np.clip(np.minimum.accumulate(replay.time[node][::-1])[::-1], 0, model.window.end)
    start = np.concatenate([[0], end[:-1]])[: len(end)]
    on_gpu = np.maximum(end - np.where(family == Family.PEER, end, pick(costs.duration, work, 0)), start)
    cuts = [start]
    for length in (
        *(pick(part, has_gap, 0) for part in (costs.fixed_gap, costs.host_work, costs.dispatch)),
        pick(costs.fixed_own, call, 0),
    ):
        cuts.append(np.minimum(cuts[-1] + length, on_gpu))
    explained = np.where(family == Family.LAUNCH, pick(calls.end - calls.start, call, 0), 0) + HELD_NS
    cuts += [np.where(work >= 0, np.minimum(cuts[-1] + explained, on_gpu), on_gpu), on_gpu, end]

    lag_part = pick(call_part, call, Part.launch_overhead)
    links = edge[family == Family.LINK] - graph.offsets[Family.LINK]
    lag_part[family == Family.LINK] = np.where(
        model.links.link[links] == Link.RESOURCE, Part.launch_overhead, Part.stream_dependency
    )
    gpu_part = np.where(family == Family.PEER, Part.collective_wait, pick(work_part, work, Part.unexplained))
    parts: list[Part | Ints] = [
        Part.one_off,
        Part.host_work,
        Part.launch_overhead,
        Part.one_off,
        lag_part,
        Part.unexplained,
        gpu_part,
    ]

    # Rows are edges and columns are pieces, so that flattening keeps the order of time.
    kept = np.flatnonzero(np.stack([b > a for a, b in itertools.pairwise(cuts)], axis=1))
    row, piece = np.divmod(kept, len(parts))
    ends, part = np.empty(len(kept), np.int64), np.empty(len(kept), np.int8)
    for column, value in enumerate(parts):
        here = np.flatnonzero(piece == column)
        ends[here] = cuts[column + 1][row[here]]
        part[here] = value if isinstance(value, Part) else value[row[here]]
    starts = np.concatenate([[0], ends[:-1]])[: len(ends)]
    spans = model.window.spans
    inside = ends - starts if len(spans) == 1 else spans.overlap(starts, ends)
    owner = np.where((piece < 5) & (call[row] >= 0), call[row], node[row])
    return CriticalPath(starts, ends, part, inside, owner, piece < 3, links)
