"""Operators that do little arithmetic run one after another, and each moves its tensors through memory."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from gpuwhy.analysis.pytorch.operator import Operator
from gpuwhy.analysis.timeline.cause import Cause, Predicted, fewer_kernels
from gpuwhy.analysis.timeline.causes import memory_layout, misaligned_shapes, unfused_optimizer
from gpuwhy.analysis.timeline.kernels import changing_shapes, products, times
from gpuwhy.analysis.timeline.kernels.times import Times
from gpuwhy.analysis.timeline.model.costs import Costs, Model
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Option
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Floats, Ints

FUSIBLE = "ecsrnbSB"  # in the letters of `KernelOrder`
COMPILED = "^(Torch-Compiled Region|CompiledFunction|## Call CompiledFxGraph)"
# The compiler leaves these as they are: recurrent layers, adding up gradients, and clipping them. A metric is a module,
# but no part of the model.
LEFT_EAGER = "^(aten::_cudnn_rnn|torch::autograd::AccumulateGrad|aten::_foreach_)|(^|/)torchmetrics/"
CRITERION = re.compile(r"\w+Loss")  # likewise, where no other module has called it
LEAST_IN_MODULES = 0.1  # of the forward work; with less, the model is not made of modules, or they were not recorded
STATIC_CACHE = 'model.generate(..., cache_implementation="static")  # Hugging Face then compiles the model itself'

# How often a fused chain moves its largest tensor, in the dtype of the products around it. On an H100.
FORWARD_PASSES, BACKWARD_PASSES = 2.5, 4.0
STATISTICS_PASSES = 1.5  # a batch norm in training reads its tensor before it can scale it
OF_BANDWIDTH = 0.88
OF_LONGEST = 0.85  # with no shapes: its time, as a share of its longest kernel's
LEAST_KERNEL_NS = 1_500
# These stay kernels of their own: the casts of parameters and their gradients, and the sums that make those gradients.
APART = re.compile("(?<=[cr])c|(?<=n)n|r(?=c)")
BIAS_SUM, OF_BIAS_SUM = re.compile("(?<=P)r(?!c)"), 2  # with no cast, it is still two: partial sums, and their total
PADDING_TIMES = 1.6  # the compiler copies a product's matrices to pad them
# In a letter for each position: a compiled forward pass, eager forward and backward work, and a compiled backward pass.
EAGER_LOSS = re.compile("(?<=F)f+b+(?=B)")
OF_FUNCTIONS = 0.45  # of their time, what is left once a loss's own functions are compiled
CLEARLY_MORE = 0.03  # of the time that is left
LOSS_FIX = "Compile one function that calls the model and works out the loss."
LOSS_CODE = """@torch.compile{}
def forward_and_loss(model, inputs, targets):
    return criterion(model(inputs), targets)"""
DYNAMIC_FIX = "Its shapes change from step to step, so compile the loss's own functions, for any shape."
DYNAMIC_CODE = "@torch.compile(dynamic=True)  # above each of them"
ALSO_DONE = ("channels_last", "misaligned_shapes")  # by the compiler
NAMED = 4
WORTH_SAYING = 0.05  # of the GPU's time


@dataclass(frozen=True)
class Found:
    eager: Flags  # for each position of the kernels' order: whether compiling the model would take it in
    group: Ints  # likewise, the number of its chain, or UNKNOWN
    kernels: Ints  # for each chain, how many it becomes


@times.once
def out_of_reach(model: Model) -> Flags:
    """The calls that compiling the model leaves alone.

    Those of the loop itself, as where it chooses the next token, can be told only in a trace with stacks.
    """
    events, ops = model.events, model.operators
    is_forward = ~ops.calls(ops.is_backward)
    module = model.sites.module_of_call  # in the backward pass, that of the forward operator
    beside = np.array([not name or bool(CRITERION.fullmatch(name)) for name in model.sites.names])[module]
    forward_work = model.work_inside & events.work_of(is_forward)
    in_model = ~events.work_of(beside) | (ops.work_under(COMPILED) & bool(len(model.sites.frames["start"])))
    is_told = (forward_work & in_model).sum() >= LEAST_IN_MODULES * forward_work.sum()
    return np.asarray(ops.calls_under(LEFT_EAGER) | (beside & is_told))


@times.once
def find(model: Model) -> Found:
    order = times.order_of(model)
    eager = ~_in_compiled_code(model) & ~unfused_optimizer.find(model).own & ~order.in_graph
    eager &= ~model.events.work_of(out_of_reach(model))[order.work] & ~_loss_of_compiled_model(model)
    # With no operators, what stands beside a compiled kernel is taken for what the compiler chose to leave.
    eager &= ~order.is_any("hC") & ("C" not in order.letters or bool(model.operators))
    return _chains(model, eager)


@times.once
def _in_compiled_code(model: Model) -> Flags:
    return np.asarray(model.operators.work_under(COMPILED)[times.order_of(model).work])


@times.once
def _loss_of_compiled_model(model: Model) -> Flags:
    return _between_passes(model, _in_compiled_code(model))


@times.once
def with_loss(model: Model) -> Found | None:
    """What compiling would take in, if the loss were compiled with the model. None where that is of no use."""
    loss = _loss_of_eager_model(model)
    return _chains(model, find(model).eager | loss) if loss.any() and not _changes_alone(model, loss) else None


@times.once
def _loss_of_eager_model(model: Model) -> Flags:
    between = _between_passes(model, find(model).eager)
    return np.asarray(between & ~_in_compiled_code(model) & ~times.order_of(model).in_graph)


@times.once
def _changing_loss(model: Model) -> Flags:
    loss = _loss_of_eager_model(model) | _loss_of_compiled_model(model)
    return loss if loss.any() and _changes_alone(model, loss) else np.zeros_like(loss)


def kernels_beside(model: Model) -> int:
    """Those that are not compiled yet, and that no compiling of the model would take in, even with its loss."""
    order = times.order_of(model)
    taken_in = (with_loss(model) or find(model)).eager | _in_compiled_code(model) | order.in_graph
    return int((~taken_in & ~order.is_any("hC")).sum())


def _changes_alone(model: Model, loss: Flags) -> bool:
    """As with a list of boxes for each image. The model would then be compiled again and again, with its loss."""
    of_model = ~loss & times.order_of(model).is_any("PV")
    return changing_shapes.is_in(model, loss) and not changing_shapes.is_in(model, of_model)


def _between_passes(model: Model, of_model: Flags) -> Flags:
    """The positions between a model's forward and backward pass."""
    order = times.order_of(model)
    kinds = 2 * of_model + order.is_backward
    found = np.zeros(len(order), bool)
    for match in EAGER_LOSS.finditer(np.frombuffer(b"fbFB", np.uint8)[kinds].tobytes().decode()):
        found[slice(*match.span())] = "r" in order.letters[slice(*match.span())]  # or the model has returned its loss
    return found & ~order.is_any("h")


def _chains(model: Model, eager: Flags) -> Found:
    order = times.order_of(model)
    fusible = order.is_any(FUSIBLE) & eager
    opens = fusible & (~np.r_[False, fusible[:-1]] | order.new_pass)
    group = np.where(fusible, np.cumsum(opens) - 1, UNKNOWN)
    apart = [match.start() for match in APART.finditer(order.letters)]
    sums = (match.start() for match in BIAS_SUM.finditer(order.letters))
    apart += OF_BIAS_SUM * [at for at in sums if order.is_backward[at]]
    return Found(eager, group, 1 + np.bincount(group[apart] + 1, minlength=opens.sum() + 1)[1:])


def compiled(model: Model, old: Times, found: Found) -> Times:
    return _compiled(model, old, found, _gains_besides(model, old)) if (found.group >= 0).any() else old


def with_loss_option(model: Model, found: Predicted, saved_ns: Callable[[Found], int], note: str = "") -> Predicted:
    """Beside its last fix, which compiles the model. It is unlisted unless it saves clearly more."""
    if not (both := with_loss(model)):
        return found
    alone = found.options[-1] if found.options else found
    graphs = alone.apply == "cuda_graphs"
    text = f"{LOSS_FIX[:-1]}{', with CUDA graphs' * graphs}.{note}"
    code = LOSS_CODE.format('(mode="reduce-overhead")' * graphs)
    option = Option(text, code, saved_ns(both), apply=f"{alone.apply}+compile_loss")
    if option.saved_ns > alone.saved_ns + CLEARLY_MORE * (model.window.spans.total - alone.saved_ns):
        return replace(found, options=(*found.options, option))
    return replace(found, unlisted=(option,))


def _compiled(model: Model, old: Times, found: Found, besides: dict[str, Floats]) -> Times:
    gpu = old.gpu - sum(besides.values())
    # A compiled model takes the host as long for each launch as an eager one does on average. It just makes fewer.
    launch_ns = old.host[found.eager].mean()
    fused_ns = _fused_ns(model, found.group, gpu) + LEAST_KERNEL_NS * (found.kernels - 1)
    host = np.where(found.eager, launch_ns, old.host)
    return Times(gpu, host).merged(found.group, fused_ns, launch_ns * found.kernels)


def _gains_besides(model: Model, old: Times) -> dict[str, Floats]:
    """By what else the compiler does. None is a loss: its own kernels need no copy in another layout."""
    besides = {
        "stores the images channels-last": memory_layout.channels_last(model, old).gpu,
        "pads odd sizes": PADDING_TIMES * misaligned_shapes.find(model),
    }
    return {what: np.where(find(model).eager, np.maximum(old.gpu - gpu, 0), 0) for what, gpu in besides.items()}


def compile_code(model: Model, options: str = "") -> str:
    """In place: the wrapper that `torch.compile(model)` returns skips `generate()`, and renames a checkpoint's keys."""
    return STATIC_CACHE if model.sites.stacks.generates else f"model.compile({options})"


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    if graph.model.pytorch:
        yield from _of_model(graph, costs)
        yield from _of_loss(graph, costs)


def _of_loss(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model = graph.model
    if (changing := _changing_loss(model)).any():
        yield from _of_functions(graph, costs, changing)
        return
    if not ((found := _chains(model, _loss_of_compiled_model(model))).group >= 0).any():
        return
    order, old, chosen = times.order_of(model), Times.of(model, costs), found.eager
    new = old.merged(found.group, _fused_ns(model, found.group, old.gpu), old.host[chosen].mean() * found.kernels)
    is_graphed = order.in_graph[np.argmax(chosen) - 1]
    # The backward pass still begins with a tensor of ones, and autograd still has to start.
    turns = order.new_pass & chosen
    host = np.where(turns | np.roll(turns, -1), old.host, np.where(chosen & is_graphed, 0, new.host))
    summary = f"The model is compiled, but its loss is not: {times.amount(model, chosen)}."
    site = times.site(model, chosen)
    code = LOSS_CODE.format("  # with the same options as the model")
    yield Predicted(
        times.saved_ns(graph, costs, Times(new.gpu, host)), summary, site, code, LOSS_FIX, apply="compile_loss"
    )


def _of_functions(graph: Graph, costs: Costs, loss: Flags) -> Iterator[Predicted]:
    """Each function is called as often as before. Most of their work, such as matching boxes, has no gradient."""
    model = graph.model
    order, old = times.order_of(model), Times.of(model, costs)
    if (chosen := loss & order.is_any(FUSIBLE) & ~order.is_backward).any():
        new = Times(*(np.where(chosen, OF_FUNCTIONS * each, each) for each in (old.gpu, old.host)))
        summary = f"The loss is worked out in small operators: {times.amount(model, chosen)}."
        saved_ns, site = times.saved_ns(graph, costs, new), times.site(model, chosen)
        yield Predicted(saved_ns, summary, site, DYNAMIC_CODE, DYNAMIC_FIX, apply="compile_functions")


def _of_model(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model = graph.model
    if not (chosen := find(model).group >= 0).any():
        return
    old = Times.of(model, costs)
    gains = _gains_besides(model, old)
    also = " and ".join(what for what, gain in gains.items() if gain.sum() > WORTH_SAYING * old.gpu.sum())

    def saved_ns(found: Found) -> int:
        return times.saved_ns(graph, costs, _compiled(model, old, found, gains))

    of_model = Predicted(
        saved_ns(find(model)),
        f"Small operators{_commonest(model, chosen, old.gpu)} are launched one by one, and each reads and writes "
        f"whole tensors: {times.amount(model, chosen)}.",
        times.site(model, chosen),
        compile_code(model),
        f"{CAUSE.fix} The compiler also {also}." if also else None,
        apply="compile",
    )
    yield with_loss_option(model, of_model, saved_ns)


def _fused_ns(model: Model, group: Ints, gpu: Floats) -> Floats:
    order, chosen = times.order_of(model), group >= 0

    def most(values: Floats | Flags) -> Floats:
        found = np.zeros(group.max() + 1)
        np.maximum.at(found, group[chosen], values[chosen])
        return found

    by_kernels = OF_LONGEST * most(gpu)
    if not model.peaks or not model.operators.has_shapes:
        return by_kernels
    in_half = gpu[order.is_any("PV") & order.named(products.HALF)].sum() > gpu[order.is_any("PV")].sum() / 2
    passes = np.where(most(order.is_backward), BACKWARD_PASSES, FORWARD_PASSES)
    passes += STATISTICS_PASSES * most(order.is_any("b") & order.named("statistics|backward|tr_|bn_bw"))
    moved = most(order.each(_elements)) * (2 if in_half else 4) * passes
    by_shapes = LEAST_KERNEL_NS + moved / (OF_BANDWIDTH * model.peaks.bytes_s) * 1e9
    return np.minimum(np.where(moved > 0, by_shapes, by_kernels), np.bincount(group[chosen], gpu[chosen]))


def _elements(op: Operator) -> int:
    """Those of an index's source are not all read."""
    return 0 if "index" in op.name or "embedding" in op.name else max(map(prod, op.shapes), default=0)


def _commonest(model: Model, chosen: Flags, gpu: Floats) -> str:
    order, spent = times.order_of(model), Counter[str]()
    rows = chosen & (order.operator >= 0)
    by_kind = np.bincount(model.operators.kind[order.operator[rows]], gpu[rows]) if rows.any() else ()
    for op, ns in zip(model.operators.kinds, by_kind, strict=False):
        spent[op.name.removeprefix("aten::").removeprefix("native_").strip("_")] += ns
    names = ", ".join(name for name, _ in (+spent).most_common(NAMED))
    return f" ({names})" if names else ""


CAUSE = Cause(
    label="Unfused operators",
    colour="#76b7b2",
    scope="kernel",
    fix="Compile the model, which makes one kernel of each chain of them. The first step then takes much longer.",
    predict=predict,
    claim=fewer_kernels("Each operator of a chain reads and writes its tensors in memory, and is launched by itself."),
    changes=times.kernels_at(
        lambda model: (find(model).group >= 0) | _loss_of_compiled_model(model) | _changing_loss(model)
    ),
    includes={"compile": ALSO_DONE},
    doubt=0.2,
)
