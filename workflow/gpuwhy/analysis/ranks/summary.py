"""Boil one rank's trace down to a `Rank`: its graph, its collectives, and what each cause's fix would change."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpuwhy.analysis.pytorch.operator import Shape
from gpuwhy.analysis.ranks import marks, on_host, parts
from gpuwhy.analysis.ranks.rank import Edges, Fixed, Found, Packed, Rank, Spent
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline import causes, steps
from gpuwhy.analysis.timeline.details import limits
from gpuwhy.analysis.timeline.model.costs import UNTIMED, Costs, Model, Timed
from gpuwhy.analysis.timeline.model.events import gather
from gpuwhy.analysis.timeline.model.pauses import Pause
from gpuwhy.analysis.timeline.repair.mending import mend
from gpuwhy.analysis.timeline.replay.baseline import Baseline
from gpuwhy.analysis.timeline.replay.graph import Graph, Saved
from gpuwhy.formats.traces.ordering import last_at_or_before, pick
from gpuwhy.formats.traces.schemas import DIMENSIONS
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Floats, Ints, Trace, Work, column, integers

STRENGTHS = (0.0, 0.6, 1.0, 1.6, 3.0, 5.0)  # of the profiler's cost, as multiples of its estimate: a timing picks one
MOST_SHAPES = 20
_DRAWN_PAUSES = {"data_loading": (Pause.FETCHING, Pause.FREEING), "garbage_collection": (Pause.COLLECTING,)}


@dataclass(frozen=True)
class Settings:
    range_name: str | None = None
    strength: float = 1.0
    tries_strengths: bool = False
    timed: tuple[tuple[int | None, Timed], ...] = ()  # by rank


class _RankGraph(Graph):
    def in_order(self, costs: Costs) -> Ints:
        return self.weights(costs)[self.order]


def summarise(trace: Trace, file: str, process: int, rank: int | None, settings: Settings) -> Rank:
    """`trace` is of one process."""
    on_gpu, mended = trace.work.num_rows > 0, mend(trace)
    if (hosted := on_host.with_collectives(mended.trace)) is not mended.trace:
        mended = replace(mended, trace=hosted)
    marked = marks.find(mended, settings.range_name)
    model, bounds = Model(mended, marked.window, gather(mended, marked.window)), marked.bounds
    model.steps = steps.Count(len(bounds) - 1, marked.marked_by)
    calls, works = model.events.calls, model.events.works
    rows, facts = parts.located(trace, model)
    is_shared = np.isin(np.arange(len(works)), rows)
    # What a collective takes is known only once all ranks are. Until then, a rank's graph holds its own time alone.
    model.costs = replace(model.costs, duration=np.where(is_shared, 0, model.costs.duration))
    graph = _RankGraph(model, keeps_costs=True)
    timed = dict(settings.timed).get(rank, UNTIMED)
    costs = Baseline(graph, None, settings.strength, timed).costs
    weight = graph.in_order(costs)

    call_step = np.searchsorted(bounds, calls.end, "left") - 1
    work_step = np.searchsorted(bounds, model.events.launched_at, "right") - 1
    is_kernel = works.computes & ~is_shared
    compute = _compute(model, is_kernel, on_gpu)
    is_backward = parts.in_backward(model, on_gpu)
    without = _without_each_kind(model, costs, is_shared, on_gpu)
    count, step_ends = len(bounds) - 1, _step_ends(graph, bounds)
    leads_to = _leading_to(model, rows)
    others = [Baseline(graph, None, each, timed).costs for each in STRENGTHS * settings.tries_strengths]

    def by_step(step: Ints, values: Ints | Floats | Flags) -> Floats:
        return np.bincount(step + 1, values, count + 2)[1:-1].astype(float)

    def total(each: Costs) -> Floats:
        in_calls = each.fixed_gap + each.paused + each.host_work + each.dispatch + each.own * ~each.waits
        return by_step(call_step, in_calls) + by_step(work_step, each.duration + np.maximum(each.queue, 0))

    def of_edges(of_calls: Ints, of_works: Ints) -> Packed:
        return Packed.of(np.r_[of_calls, of_works, UNKNOWN, UNKNOWN][graph.target])

    ends = np.r_[calls.end, works.end, 0, 0]
    sizes, largest = _sizes(trace, model, bounds)
    return Rank(
        file=file,
        process=process,
        rank=rank,
        world_size=trace.tables().about["world_size"][0].as_py(),
        source=trace.source,
        gpus=trace.gpus if on_gpu else (),
        on_gpu=on_gpu,
        origin=marked.window.origin,
        marked_by=marked.marked_by,
        numbers=marked.numbers,
        done=np.maximum.accumulate([ends[nodes].max() for nodes in step_ends]),
        edges=Edges(
            nodes=graph.nodes,
            source=graph.source,
            target=graph.target,
            weight=Packed.of(weight),
            step=of_edges(call_step, work_step),
            part=of_edges(leads_to, pick(leads_to, works.launch, UNKNOWN)),
            spent=[Packed.of(weight - graph.in_order(each)) for each in without],
            by_strength=[Packed.of(graph.in_order(each)) for each in others],
            step_ends=step_ends,
        ),
        parts=parts.described(model, rows, facts, bounds, is_backward, compute),
        found=list(_found(graph, costs, weight, on_gpu)),
        spent=np.array([total(costs) - total(each) for each in without]),
        kernels=by_step(work_step, is_kernel).astype(np.int64),
        sizes=sizes,
        largest=largest,
        compute=compute,
        backward=parts.backward_spans(model, is_kernel & is_backward, on_gpu),
        on_host=_on_host(model, on_gpu),
        damage=[*limits.damage(model)] if on_gpu else [],
    )


def _found(graph: _RankGraph, costs: Costs, weight: Ints, on_gpu: bool) -> Iterator[Found]:
    already_ns = graph.replay(costs).saved_ns

    def change(new: Costs) -> Packed:
        return Packed.of(graph.in_order(new) - weight)

    def fixed(saved: int) -> Fixed:
        assert isinstance(saved, Saved)
        instead_of = change(saved.instead_of) if saved.instead_of else None
        return Fixed(change(saved.fixed), instead_of, saved - already_ns)

    for name, cause in causes.load().items():
        # With no GPU, a replay would take the model's arithmetic for host work. It can tell only the pauses.
        for each in cause.predict(graph, costs) if on_gpu or (cause.on_cpu and cause.on_cpu.apply) else ():
            if isinstance(each.saved_ns, Saved):
                options = [option for option in each.options if isinstance(option.saved_ns, Saved)]
                fixes = [fixed(fix.saved_ns) for fix in (each, *options)]  # type: ignore[attr-defined]
                bare = tuple(replace(option, saved_ns=0) for option in options)
                yield Found(name, replace(each, saved_ns=0, all_sites_ns=0, options=bare), fixes)


def _without_each_kind(model: Model, costs: Costs, is_shared: Flags, on_gpu: bool) -> list[Costs]:
    """In the order of `Spent`."""
    paused, calls = model.pauses, model.events.calls
    none = np.zeros(len(calls), np.int64)
    fetching, collecting = (
        sum((costs.paused - paused.without(costs.paused, kind) for kind in kinds), none)
        for kinds in _DRAWN_PAUSES.values()
    )
    operating = none
    if not on_gpu:
        ranges = on_host.operating(model.trace).since(model.window.origin)
        begun = pick(calls.end, model.events.before_call, 0)
        busy = Spans.union(ranges.start, ranges.end).without(model.pauses.spans(*Pause)).overlap(begun, calls.start)
        share = np.minimum(busy / np.maximum(model.costs.host_work + model.costs.dispatch, 1), 1)
        operating = (share * (costs.host_work + costs.dispatch)).astype(np.int64)
        # With no launches to lead to, none of the host's time is dispatch.
        costs = replace(costs, host_work=costs.host_work + costs.dispatch, dispatch=none)
    without = {
        Spent.LOADER: replace(costs, paused=costs.paused - fetching),
        Spent.COLLECTION: replace(costs, paused=costs.paused - collecting),
        Spent.HOST_WORK: replace(costs, paused=fetching + collecting, host_work=operating, fixed_gap=none),
        Spent.DISPATCH: replace(costs, dispatch=none, own=np.where(costs.waits, costs.own, np.minimum(costs.own, 0))),
        Spent.KERNELS: replace(
            costs,
            host_work=costs.host_work - operating,
            duration=np.zeros_like(costs.duration),
            queue=np.where(is_shared, costs.queue, np.minimum(costs.queue, 0)),
        ),
    }
    return [without[kind] for kind in Spent]


def _waiting(model: Model) -> Spans:
    calls = model.events.calls
    return Spans.union(calls.start[model.syncs], calls.end[model.syncs])


def _compute(model: Model, is_kernel: Flags, on_gpu: bool) -> Spans:
    if on_gpu:
        return Spans.union(model.events.works.start[is_kernel], model.events.works.end[is_kernel])
    return model.window.spans.without(_waiting(model), model.pauses.spans(*Pause))


def _on_host(model: Model, on_gpu: bool) -> dict[str, Spans]:
    calls, work_ns = model.events.calls, model.costs.host_work
    found = {cause: spans for cause, kinds in _DRAWN_PAUSES.items() if len(spans := model.pauses.spans(*kinds))}
    if on_gpu:
        begun = pick(calls.end, model.events.before_call, 0)
        working = Spans.union(begun[work_ns > 0], calls.start[work_ns > 0])
        found["host_work"] = working.without(model.pauses.spans(*Pause))
        found["blocking_sync"] = _waiting(model)
    return found


def _step_ends(graph: Graph, bounds: Ints) -> list[Ints]:
    """For each bound: the start, the last call up to it, and the last work of each stream that was launched by then."""
    calls = graph.model.events.calls
    last = [np.full(len(bounds), graph.nodes - 1), last_at_or_before((), calls.end, (), bounds)]
    for lane in graph.model.lanes:
        work = lane.launched_before(bounds)
        is_real = graph.model.events.works.kind[work] != Work.MISSING
        last.append(np.where((work >= 0) & is_real, graph.first_work + work, UNKNOWN))
    return [nodes[nodes >= 0] for nodes in np.array(last).T]


def _leading_to(model: Model, rows: Ints) -> Ints:
    """For each call: which of some work it launches, or is on the way to from the launch before; or UNKNOWN."""
    events = model.events
    launching = np.full(len(events.calls) + 1, UNKNOWN)
    launching[events.works.launch[rows]] = np.arange(len(rows))
    launching[-1] = UNKNOWN
    stops = np.append(events.launches | model.syncs, True)
    found: Ints = launching[np.flatnonzero(stops)[np.cumsum(stops) - stops]]
    return found[:-1]


def _elements(shapes: tuple[Shape, ...]) -> float:
    return sum(math.prod(map(float, shape)) for shape in shapes if shape)


def _sizes(trace: Trace, model: Model, bounds: Ints) -> tuple[Floats, list[dict[str, str]]]:
    operators, count = model.operators, len(bounds) - 1
    if not operators.has_shapes:
        work, calls = trace.tables().work, trace.tables().calls
        launched = pick(column(calls, "start_ns"), integers(work["call"], UNKNOWN), column(work, "start_ns"))
        step = np.searchsorted(bounds, launched - model.window.origin, "right")
        threads = np.prod([column(work, key) for key in DIMENSIONS], 0, float)
        return np.bincount(step, threads, count + 2)[1:-1].astype(float), [{}] * count
    step = np.searchsorted(bounds, operators.start, "right") - 1
    elements = operators.each(lambda op: _elements(op.shapes), float)
    if trace.work.num_rows:
        spent_ns = operators.total(model.costs.duration)
    else:
        outermost = operators.outermost(operators.named("^aten::")) == np.arange(len(operators))
        spent_ns = (operators.end - operators.start) * outermost
    elements = elements * (spent_ns > 0)
    largest = []
    for each in range(count):
        weights = np.bincount(operators.kind[step == each], spent_ns[step == each], 1)
        shapes: dict[str, str] = {}
        # By name, the one with the largest inputs: that is the same operator on every rank, whatever the timing.
        top = [operators.kinds[kind] for kind in np.argsort(-weights)[:MOST_SHAPES] if weights[kind]]
        for name in dict.fromkeys(op.name for op in top):
            inputs = max((op.shapes for op in top if op.name == name), key=lambda it: (_elements(it), it))
            shapes[name] = " ".join(f"[{'×'.join(map(str, shape))}]" for shape in inputs if shape)
        largest.append(shapes)
    return np.bincount(step + 1, elements, count + 2)[1:-1].astype(float), largest
