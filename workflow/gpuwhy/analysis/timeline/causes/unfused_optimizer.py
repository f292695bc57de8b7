"""The optimizer's step runs as many kernels, each of which passes over the parameters or their state."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.timeline.cause import Cause, Predicted, fewer_kernels
from gpuwhy.analysis.timeline.kernels import times
from gpuwhy.analysis.timeline.model.columns import Ranges
from gpuwhy.analysis.timeline.model.costs import Costs, Model
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.formats.traces.trace import UNKNOWN, Flags

STEP = re.compile(r"Optimizer\.step#(\w+)\.")
UPDATE = re.compile("[ecsf]+")  # in the letters of `KernelOrder`
# With no ranges, Adam is known by its first average and its last division.
AVERAGE, DIVISION = "(?i:lerp)", r"addcdiv|PointwiseOpScalarListFunctor.*divides"

LEAST_KERNEL_NS = 1_300  # one that moves next to nothing, as traced on an H100
# The fused kernel's time, as a share of the separate ones'.
FUSED = {"Adam": 0.42, "AdamW": 0.37, "SGD": 0.65}
# These have no fused kernel for CUDA. Their foreach kernels move as many bytes as those for each parameter.
FOREACH = ("Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")
# What is left of the host's time after the first launch. The walk through the parameters before that stays.
FUSED_HOST, FOREACH_HOST = 0.05, 0.2


@dataclass(frozen=True)
class Found:
    own: Flags  # for each position of the kernels' order: whether it is an optimizer's
    updates: list[tuple[str, slice]]  # each step that could be fused: its optimizer, and its positions


@times.once
def find(model: Model) -> Found:
    order = times.order_of(model)
    own, updates = np.zeros(len(order), bool), list[tuple[str, slice]]()
    steps = Ranges.of(model.trace)
    steps = steps.take(steps.named(STEP.match))
    process, thread, launched = order.launch
    for row in np.argsort(-steps.start):  # Where one optimizer wraps another, the inner comes first.
        during = (launched >= steps.start[row]) & (launched < steps.end[row]) & (process == steps.process[row])
        inside = np.flatnonzero(during)
        # A closure, as Lightning passes, puts the whole forward and backward pass inside the step.
        is_backward = order.is_backward[inside] | (thread[inside] != steps.thread[row])
        inside = inside[inside > inside[is_backward].max(initial=-1)]
        if len(inside) and not own[inside].any():
            own[inside] = True
            runs = list(UPDATE.finditer(order.letters, inside[0], inside[-1] + 1))
            if runs and not re.search("[FC]", order.letters[inside[0] : inside[-1] + 1]):
                updates.insert(0, (STEP.findall(steps.text(row))[0], slice(*runs[-1].span())))
    if not len(steps) and (divides := order.named(DIVISION)).any():
        averages = order.named(AVERAGE)
        for run in UPDATE.finditer(order.letters):
            first, last = (np.flatnonzero(kind[slice(*run.span())]) + run.start() for kind in (averages, divides))
            if len(first) and len(last) and first[0] < last[-1]:
                updates.append(("Adam", slice(max(first[0] - 1, run.start()), last[-1] + 1)))
                own[updates[-1][1]] = True
    fusible = [
        (name, at) for name, at in updates if name in FUSED or (name in FOREACH and "f" not in order.letters[at])
    ]
    return Found(own | order.is_any("Ff"), fusible)


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model = graph.model
    if not model.pytorch or not (updates := find(model).updates):
        return
    order, old = times.order_of(model), times.Times.of(model, costs)
    group, gpu_ns, host_ns = np.full(len(order), UNKNOWN), [], []
    for number, (name, at) in enumerate(updates):
        group[at] = number
        gpu_ns.append(LEAST_KERNEL_NS + np.maximum(old.gpu[at] - LEAST_KERNEL_NS, 0).sum() * FUSED.get(name, 1))
        host_ns.append(old.host[at][0] + (FUSED_HOST if name in FUSED else FOREACH_HOST) * old.host[at][1:].sum())
    name, at = max(updates, key=lambda update: old.gpu[update[1]].sum())
    how = "with a pass for each operation" if "f" in order.letters[at] else "one at a time"
    yield Predicted(
        times.saved_ns(graph, costs, old.merged(group, np.array(gpu_ns), np.array(host_ns))),
        f"{name} updates the parameters {how}, in {times.amount(model, group >= 0)}.",
        times.site(model, group >= 0),
        f"optimizer = torch.optim.{name}(model.parameters(), lr=lr, {'fused' if name in FUSED else 'foreach'}=True)",
        None if name in FUSED else "Pass `foreach=True`, so that each kernel updates many parameters.",
        apply="fused_optimizer",
    )


CAUSE = Cause(
    label="Unfused optimizer",
    colour="#9c755f",
    scope="host",
    fix="Pass `fused=True`, so that one kernel does the whole update for many parameters.",
    predict=predict,
    claim=fewer_kernels("The optimizer launches many kernels, and each passes over the parameters or their state."),
    changes=times.kernels_at(lambda model: find(model).own),
    doubt=0.25,
)
