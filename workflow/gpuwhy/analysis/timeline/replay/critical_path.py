"""The critical path, with each nanosecond of it given to one cause."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.analysis.timeline.model.dependencies import HELD_NS, Link
from gpuwhy.analysis.timeline.replay import loops
from gpuwhy.analysis.timeline.replay.graph import Family, Graph, Replay
from gpuwhy.formats.names import is_collective
from gpuwhy.formats.traces.ordering import changes, pick
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Ints, Work

_OF_EDGES = ("launch_overhead", "stream_dependency", "collective_wait")  # the replay itself gives these their time
# Those that take a part of the path. The time of any other stays with the kernels or the host's work that hold it.
CAUSES = {
    name: cause
    for name, cause in causes.load().items()
    if cause.calls or cause.work or cause.gap_ns or name in _OF_EDGES
}
# What a piece of the path can be. Each piece holds its part's position here. `unexplained` is work that started late,
# or a wait that went on, for a reason that the trace does not hold. `missing` is where records are lost.
PARTS = ("kernel", "transfer", *CAUSES, "one_off", "unexplained", "missing")
CODE = {part: code for code, part in enumerate(PARTS)}
SCOPE = {"kernel": "kernel", "transfer": "transfer"} | {name: cause.scope for name, cause in CAUSES.items()}
OFF_GPU = [part for part in PARTS if SCOPE.get(part, "host") == "host"]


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
        sums = np.zeros(len(PARTS), np.int64)
        np.add.at(sums, self.part, self.inside)
        return dict(zip(PARTS, sums.tolist(), strict=True))

    def is_of(self, *parts: str) -> Flags:
        found: Flags = reduce(np.logical_or, (self.part == CODE[part] for part in parts))
        return found

    def runs(self, start: int, end: int) -> Iterator[tuple[int, int, str]]:
        """The pieces that overlap a stretch, with neighbours of one part joined: each one's start, end and part."""
        rows = np.flatnonzero((self.end > start) & (self.start < end))
        opens = changes(self.part[rows])
        first, last = rows[opens], rows[np.roll(opens, -1)]
        parts = (PARTS[code] for code in self.part[first])
        return zip(self.start[first].tolist(), self.end[last].tolist(), parts, strict=True)


def critical_path(graph: Graph, replay: Replay) -> CriticalPath:
    cutter, links = _cut(graph, replay)
    edges, parts, in_gap, nodes = cutter.pieces()
    starts, ends, spans = edges[:-1], edges[1:], graph.model.window.spans
    inside = ends - starts if len(spans) == 1 else spans.overlap(starts, ends)
    return CriticalPath(starts, ends, parts, inside, nodes, in_gap, links)


def _cut(graph: Graph, replay: Replay) -> tuple["_Cutter", Ints]:
    """The path's edges, cut by cause; and those of them that lead from one stream to another."""
    model, costs = graph.model, graph.model.costs
    calls, works = model.events.calls, model.events.works
    positions = loops.path_to(graph.finish, graph.source, replay.via)
    edge, node = graph.order[positions], graph.target[positions]
    family = np.repeat(np.arange(len(Family), dtype=np.int8), np.diff(graph.offsets))[edge]
    # Each edge is cut into pieces. Their ends are held within the edge, so that the pieces add up whatever the skew.
    end = np.clip(np.minimum.accumulate(replay.time[node][::-1])[::-1], 0, model.window.end)

    on_gpu = np.flatnonzero((family > Family.THREAD) & (family < Family.FINISH))
    work = node[on_gpu] - graph.first_work
    in_collective = family[on_gpu] == Family.PEER
    call = np.where(family <= Family.THREAD, node, UNKNOWN)
    launch = np.where(family[on_gpu] == Family.LAUNCH, works.launch[work], UNKNOWN)
    call[on_gpu] = launch
    cutter = _Cutter(end, np.where(call >= 0, call, node), node)
    cutter.limit[on_gpu] -= np.where(in_collective, end[on_gpu], costs.duration[work])

    called = np.flatnonzero(call >= 0).astype(np.int32)
    call = call[called]
    has_gap = family[called] != Family.WAIT
    for part, cost in _gap_parts(model):
        if cost.any():
            rows = np.flatnonzero((cost > 0)[call] & has_gap)
            cutter.cut(called[rows], cost[call[rows]], CODE[part], in_gap=True)
    # Dispatch needs a piece of its own only before a call of another part.
    call_part = call_parts(model)[call]
    stalled = (costs.fixed_own > 0)[call]
    rows = np.flatnonzero(((call_part != CODE["launch_overhead"]) | stalled) & has_gap)
    cutter.cut(called[rows], costs.dispatch[call[rows]], CODE["launch_overhead"], in_gap=True)
    cutter.cut(called[stalled], model.one_offs.in_call[call[stalled]], CODE["one_off"])
    cutter.cut(called[stalled], model.unseen_wait[call[stalled]], CODE["unexplained"])

    lag_part = np.full(len(edge), CODE["launch_overhead"], np.int8)
    lag_part[called] = call_part
    crossing = np.flatnonzero(family == Family.LINK)
    links = edge[crossing] - graph.offsets[Family.LINK]
    lag_part[crossing[model.links.link[links] != Link.RESOURCE]] = CODE["stream_dependency"]
    lag_part[family == Family.FINISH] = CODE["unexplained"]
    staging = on_gpu[model.staged[work]]
    lag_part[staging] = CODE["pageable_copy"]
    explained = end.copy()
    explained[on_gpu] = (
        HELD_NS + pick(calls.end, launch, 0) - pick(calls.start, launch, 0) + pick(costs.dispatch, launch, 0)
    )
    explained[staging] = end[staging]
    cutter.cut(np.arange(len(edge), dtype=np.int32), explained, lag_part)
    cutter.cut(on_gpu, end[on_gpu], CODE["unexplained"], of_work=True)
    cutter.limit = end
    faulted = np.flatnonzero(model.faults.in_work[work])
    cutter.cut(on_gpu[faulted], model.faults.in_work[work[faulted]], CODE["page_faults"], of_work=True)
    cutter.cut(
        on_gpu, end[on_gpu], np.where(in_collective, CODE["collective_wait"], work_parts(model)[work]), of_work=True
    )
    return cutter, links


def _gap_parts(model: Model) -> Iterator[tuple[str, Ints]]:
    """What fills the gap before each call, in turn, apart from dispatch. The narrowest cause takes its share first."""
    yield "one_off", model.costs.fixed_gap - model.lost_gap - model.faults.in_gap
    yield "missing", model.lost_gap
    left = model.faults.in_gap + model.costs.paused + model.costs.host_work
    for name, cause in reversed(CAUSES.items()):
        if cause.gap_ns and (wanted := cause.gap_ns(model)).any():
            taken = np.minimum(wanted, left)
            left -= taken
            yield name, taken


def call_parts(model: Model) -> Ints:
    part = np.full(len(model.events.calls), CODE["launch_overhead"], np.int8)
    for name, cause in CAUSES.items():
        if cause.calls:
            part[cause.calls(model)] = CODE[name]
    return part


def work_parts(model: Model) -> Ints:
    works = model.events.works
    part = np.full(len(works), CODE["kernel"], np.int8)
    part[(works.kind == Work.COPY) | (works.kind == Work.MEMSET) | works.named(is_collective)] = CODE["transfer"]
    for name, cause in CAUSES.items():
        if cause.work:
            part[cause.work(model)] = CODE[name]
    part[works.kind == Work.MISSING] = CODE["missing"]
    return part


class _Cutter:
    """Cuts pieces off the fronts of the path's edges. Most edges lack most kinds of piece, so a cut names its own."""

    def __init__(self, end: Ints, owner: Ints, node: Ints) -> None:
        """A piece belongs to its edge's `owner`, or where it is `of_work`, to the `node` that the edge leads to."""
        self._owner, self._node = owner, node
        self.at = np.concatenate([[0], end[:-1]])[: len(end)]
        self.limit = end.copy()
        self._count = np.zeros(len(end), np.int8)
        self._cuts: list[tuple[Ints, Ints, Ints, int | Ints, bool, bool]] = []

    def cut(self, edges: Ints, length: Ints, part: int | Ints, in_gap: bool = False, of_work: bool = False) -> None:
        at = self.at[edges]
        until = self.limit[edges]
        np.minimum(until, at + length, out=until)
        if not (real := until > at).all():
            edges, until, part = edges[real], until[real], part if isinstance(part, int) else part[real]
        self._cuts.append((edges, self._count[edges], until, part, in_gap, of_work))
        self.at[edges] = until
        self._count[edges] += 1

    def pieces(self) -> tuple[Ints, Ints, Flags, Ints]:
        """The moments between them, from 0 on; and each one's part, whether it is in a gap, and its node.

        It gives up each cut as it goes, since a long path's take much memory.
        """
        first: Ints = np.cumsum(self._count, dtype=np.int32) - self._count
        count = int(self._count.sum())
        del self.at, self.limit
        moments = np.zeros(count + 1, np.int64)
        parts, gaps, nodes = (np.zeros(count, kind) for kind in (np.int8, bool, np.int32))
        while self._cuts:
            edges, rank, until, part, in_gap, of_work = self._cuts.pop()
            places = first[edges] + rank
            moments[1:][places], parts[places], gaps[places] = until, part, in_gap
            nodes[places] = (self._node if of_work else self._owner)[edges]
        return moments, parts, gaps, nodes
