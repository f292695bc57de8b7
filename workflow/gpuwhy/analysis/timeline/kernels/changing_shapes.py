"""Find the operators whose tensors have other shapes in each step. A CUDA graph needs fixed ones."""

import numpy as np

from gpuwhy.analysis.timeline import whole_steps
from gpuwhy.analysis.timeline.kernels import times
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.formats.traces.trace import Flags, Ints

LEAST_SHARE = 0.2  # of some code's kernels: a few may well belong to a log or a metric


def is_in(model: Model, positions: Flags) -> bool:
    return bool(find(model)[positions].sum() > LEAST_SHARE * positions.sum())


@times.once
def find(model: Model) -> Flags:
    """For each position of the kernels' order. An operator that some steps call more often does not count."""
    order, ops = times.order_of(model), model.operators
    if not (ops.has_shapes and (whole := whole_steps.find(model))):
        return np.zeros(len(order), bool)
    known = (order.operator >= 0) & whole.work[order.work]
    rows, first = np.unique(order.operator[known], return_index=True)
    step = np.unique(whole.step[order.work][known][first], return_inverse=True)[1]

    def differs(group: Ints) -> Flags:
        counts = np.zeros((len(ops.kinds), step.max(initial=0) + 1), np.int32)
        np.add.at(counts, (group, step), 1)
        return np.asarray(np.ptp(counts, axis=1) > 0)[group]

    kind = ops.kind[rows]
    name = np.unique([each.name for each in ops.kinds], return_inverse=True)[1][kind]
    return np.isin(order.operator, rows[differs(kind) & ~differs(name)])
