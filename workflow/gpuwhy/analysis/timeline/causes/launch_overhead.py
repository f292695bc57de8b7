"""Kernels finish sooner than the host can launch them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.cause import LESS_IDLE, SAME_BYTES, Cause, Claim, Expected, Predicted
from gpuwhy.analysis.timeline.causes import unfused_optimizer, unfused_pointwise
from gpuwhy.analysis.timeline.kernels import changing_shapes, times
from gpuwhy.analysis.timeline.model.call_roles import ALLOCATIONS, Role
from gpuwhy.analysis.timeline.model.costs import Costs, Model
from gpuwhy.analysis.timeline.model.dependencies import HELD_NS
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Option
from gpuwhy.formats.traces.ordering import pick, typical
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Ints
from gpuwhy.units import counted, duration

GRAPH_QUEUE_NS = 130  # between two kernels of a graph, as traced on an H100
REPLAY_NS = 15_000  # PyTorch's way to a graph's launch, with the copy of its input
# What reduce-overhead costs the host, in launches: for each call of a model, and for each launch that it takes in.
# The latter stands for the parameters, which it checks and hands over.
WRAPPER_LAUNCHES, OF_CAPTURED = 12, 0.22
LEAST_IN_LOOP = 30  # launches a step, from one site: fewer may well be straight code
LEAST_CAPTURED = 3  # launches; a graph of fewer costs more than they do

PAD = " The shapes change from step to step, so first pad the inputs to one size."
GRAPH_CODE = """graph = torch.cuda.CUDAGraph()  # after a few warm-up steps
with torch.cuda.graph(graph):
    output = step(static_input){note}
static_input.copy_(batch); graph.replay()  # each step"""


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    """Each run of launches becomes one graph, which costs what one launch does. A wait or host work ends a run."""
    model = graph.model
    ends_run = model.syncs | model.events.calls.has_role(*ALLOCATIONS, Role.MARK, Role.SET_UP, Role.GRAPH_LAUNCH)
    ends_run |= model.events.calls_of(model.staged) | model.set_up.calls | ~model.call_inside
    yield from (_of_pytorch if model.pytorch else _of_cuda)(graph, costs, ends_run)


def _of_cuda(graph: Graph, costs: Costs, ends_run: Flags) -> Iterator[Predicted]:
    model = graph.model
    launches = model.events.calls_of(model.work_inside) & ~ends_run
    absorbed = _runs(model, costs, ends_run, launches)[1]
    if (absorbed & launches).any():
        each, runs_for = _pace(model, costs, launches, ~ends_run)
        cost = f"{counted(int(launches.sum()), 'launch', 'launches')} cost the host {each} each"
        saved_ns = graph.replay(_absorbed(model, costs, absorbed)).saved_ns
        yield Predicted(saved_ns, f"{cost}; the median one runs for {runs_for}.")


def _of_pytorch(graph: Graph, costs: Costs, ends_run: Flags) -> Iterator[Predicted]:
    model, events = graph.model, graph.model.events
    # A copy to or from pageable memory can't be captured, whatever its size.
    ends_run = ends_run | events.calls_of(events.works.pageable > 0)
    fixed, captured = _captured(model, costs, ends_run)
    launches = captured & events.launches
    if not launches.any():
        return
    # With a closure, as under Lightning, the optimizer's step holds the forward and backward pass too.
    updates = events.calls_of(times.order_of(model).works(unfused_optimizer.find(model).own))
    updating = model.operators.calls_under(r"^Optimizer\.step#") & updates
    if _is_graphed(model):
        yield from _beside_graphs(graph, costs, ends_run | updating)
        return
    each, runs_for = _pace(model, costs, launches, captured)
    count = f"each step launches {round(int(launches.sum()) / model.steps.whole):,} kernels"
    count = count if model.steps.marked_by else f"the trace has {int(launches.sum()):,} launches"
    summary = (
        f"The GPU waits for Python: {count}. A launch takes the host {each}, and the median kernel runs for {runs_for}."
    )

    trains = updating & launches
    code = GRAPH_CODE.format(note="  # give Adam capturable=True" if trains.any() else "")

    order = times.order_of(model)
    in_step, in_model = (
        PAD * (changing_shapes.is_in(model, part) and not model.sites.stacks.generates)
        for part in (np.ones(len(order), bool), order.is_any("PV"))
    )

    def saved_ns(found: unfused_pointwise.Found) -> int:
        return graph.replay(_compiled(model, costs, ends_run | trains, found)).saved_ns

    of_step = Predicted(
        graph.replay(fixed).saved_ns,
        summary,
        site=model.sites.of_heaviest_calls(launches),
        code=code,
        fix=f"Capture the step in a CUDA graph, which needs fixed shapes.{in_step}{_of_waits(model, launches)}",
        options=(
            Option(
                "Have `torch.compile` make CUDA graphs. It fuses kernels too, but takes time to compile." + in_model,
                unfused_pointwise.compile_code(model, 'mode="reduce-overhead"'),
                saved_ns(unfused_pointwise.find(model)),
                apply="cuda_graphs",
            ),
        ),
    )
    yield unfused_pointwise.with_loss_option(model, of_step, saved_ns, in_model)


def _beside_graphs(graph: Graph, costs: Costs, ends_run: Flags) -> Iterator[Predicted]:
    """The line that launches the most, of those outside the model. No graph of the model takes it in."""
    model = graph.model
    sites, ops = model.sites, model.operators
    if not len(sites.frames["start"]):
        return
    own = ~ends_run & (sites.inner_of_call == sites.of_call) & (sites.module_of_call <= 0) & ~ops.calls(ops.is_backward)
    own &= ~ops.calls_under(unfused_pointwise.LEFT_EAGER)
    if not (site := sites.of_heaviest_calls(own & model.events.launches)):
        return
    chosen = own & (sites.of_call == sites.names.index(site))
    launches = chosen & model.events.launches
    if (count := round(int(launches.sum()) / model.steps.whole)) < LEAST_IN_LOOP:
        return
    each, runs_for = _pace(model, costs, launches, chosen)
    yield Predicted(
        graph.replay(_absorbed(model, costs, chosen)).saved_ns,
        f"The GPU waits for Python: outside the CUDA graphs, this code launches {count:,} kernels a step. A launch "
        f"takes the host {each}, and the median kernel runs for {runs_for}.",
        site=site,
        code="torch._foreach_lerp_(averages, weights, 1 - decay)  # for example, a moving average of all weights",
        fix="Replace a loop over tensors by `torch._foreach_` calls, or by one operator on a whole batch.",
    )


def _runs(model: Model, costs: Costs, ends_run: Flags, launches: Flags) -> tuple[Ints, Flags]:
    """Each call's run, and the calls that come after their run's first launch."""
    starts = ends_run | (costs.host_work > 0) | (costs.paused > 0) | (model.events.before_call < 0)
    so_far: Ints = np.cumsum(launches) - launches
    return np.cumsum(starts), (so_far > np.maximum.accumulate(np.where(starts, so_far, 0))) & ~ends_run


def _absorbed(model: Model, costs: Costs, calls: Flags) -> Costs:
    """With these calls gone, and their work following on in the graph that an earlier call launches."""
    works, in_graph = model.events.works, model.events.work_of(calls)
    follows = in_graph & (pick(works.launch, model.events.before_work, UNKNOWN) != works.launch)
    return replace(
        costs,
        own=np.where(calls, 0, costs.own),
        dispatch=np.where(calls, 0, costs.dispatch),
        submit=np.where(in_graph, np.minimum(costs.submit, 0), costs.submit),
        queue=np.where(follows & (costs.queue < HELD_NS), np.minimum(costs.queue, GRAPH_QUEUE_NS), costs.queue),
    )


def _captured(model: Model, costs: Costs, ends_run: Flags) -> tuple[Costs, Flags]:
    """The costs with PyTorch's runs captured, and their calls.

    The Python on the way into a run and out of it goes too, and so does each hand-over to autograd's thread and back.
    """
    launches = model.events.calls_of(model.work_inside) & ~ends_run
    run, later = _runs(model, costs, ends_run, launches)
    captured = (np.bincount(run, launches) >= LEAST_CAPTURED)[run] & ~ends_run
    replays = captured & launches & ~later
    fixed = _absorbed(model, costs, captured & ~replays)
    at_edge = replays | (model.call_inside & (pick(captured.astype(np.int8), model.events.before_call, 0) > 0))
    return replace(fixed, dispatch=np.where(at_edge, np.minimum(fixed.dispatch, REPLAY_NS), fixed.dispatch)), captured


def _compiled(model: Model, costs: Costs, ends_run: Flags, found: unfused_pointwise.Found) -> Costs:
    """The compiler's graphs hold only what it is given, and each call of one costs the host something."""
    ops = model.operators
    fused = times.with_times(model, costs, unfused_pointwise.compiled(model, times.Times.of(model, costs), found))
    of_loss = times.calls_at(model, found.eager & ~unfused_pointwise.find(model).eager)
    allocates = model.events.calls.has_role(*ALLOCATIONS) & (model.sites.module_of_call > 0)  # a graph keeps its memory
    ends_run = (ends_run & ~allocates) | (unfused_pointwise.out_of_reach(model) & ~of_loss)
    fixed, captured = _captured(model, fused, ends_run)
    if not (launches := captured & model.events.launches).any():
        return fixed
    launch_ns = int((np.maximum(costs.own, 0) + costs.dispatch)[captured].sum()) / int(launches.sum())
    replays, after = launches & (fixed.own != 0), ~captured & np.append(captured, False)[model.events.before_call]
    model_calls = int((replays & ~ops.calls(ops.is_backward)).sum())
    wrapper_ns = launch_ns * (WRAPPER_LAUNCHES * model_calls + OF_CAPTURED * int(launches.sum()))
    dispatch = np.where(after, fused.dispatch, fixed.dispatch)
    for calls in (replays, after):  # half comes before the forward pass, and half while the GPU has that to do
        dispatch = dispatch + calls * round(wrapper_ns / 2 / max(int(calls.sum()), 1))
    return replace(fixed, dispatch=dispatch)


def _is_graphed(model: Model) -> bool:
    """Whether most of the GPU's time is in graphs already. What is left beside them is what could not be captured."""
    in_graph = model.events.in_graph[model.work_inside]
    spent = model.costs.duration[model.work_inside]
    return bool(in_graph.any() and (in_graph.mean() > 0.5 or 2 * spent[in_graph].sum() > spent.sum()))


def _pace(model: Model, costs: Costs, launches: Flags, calls: Flags) -> tuple[str, str]:
    """What the host spends on a launch, and how long the median one's work runs."""
    each = int((np.maximum(costs.own, 0) + costs.dispatch)[calls].sum()) / int(launches.sum())
    return duration(each), duration(typical(costs.duration[model.events.work_of(launches)], 0))


def _of_waits(model: Model, launches: Flags) -> str:
    start = model.events.calls.start
    launched, waits = np.sort(start[launches]), start[model.syncs & model.call_inside]
    cuts = np.count_nonzero(np.unique(np.searchsorted(launched, waits)))
    where = "a step" if model.steps.marked_by else "the trace"
    if (per_step := round(cuts / model.steps.whole)) > 1:
        return (
            f" A graph can't hold a wait for the GPU, such as `.item()`, and {where} has {per_step:,}: "
            "capture the parts between them, or remove them first."
        )
    return " Keep `.item()` and other waits for the GPU outside it." if cuts else ""


CAUSE = Cause(
    label="Launch overhead",
    colour="#a9cf7c",
    scope="host",
    fix="Launch the kernels as a CUDA graph, or fuse them.",
    predict=predict,
    claim=Claim(
        "The kernels finish sooner than the host can launch them.",
        [Expected("api.calls", "down"), LESS_IDLE, SAME_BYTES],
        left_alone="copy.count",  # fusing leaves fewer kernels
    ),
    includes={"cuda_graphs": ("compile", *unfused_pointwise.ALSO_DONE)},
    precedence=40,
)
