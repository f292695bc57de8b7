"""A product has a size that is no multiple of 8, so the library falls back to a slow kernel."""

from collections import Counter
from collections.abc import Iterator
from math import ceil

import numpy as np

from gpuwhy.analysis.pytorch.arithmetic import item_bytes, row_lengths
from gpuwhy.analysis.pytorch.operator import Operator
from gpuwhy.analysis.timeline.cause import Cause, Predicted, faster_kernels
from gpuwhy.analysis.timeline.causes import unfused_attention
from gpuwhy.analysis.timeline.kernels import products, times
from gpuwhy.analysis.timeline.model.costs import Costs, Model
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.formats.traces.trace import Floats

PADDED_TO = 64  # a multiple of 8 gets the fast kernels, and one of 64 fills their tiles too
MOST_NAMED = 3
LEAST_NAMED = 0.1  # of what the worst size costs
USUALLY = "Such a size is usually a vocabulary, a layer's width or a count of classes."


@times.once
def find(model: Model) -> Floats:
    """For each position of the kernels' order, what it would take with aligned sizes. That is infinite for most."""
    order, peaks = times.order_of(model), model.peaks
    aligned_ns = np.full(len(order), np.inf)
    if not (peaks and peaks.has_tensor_cores):
        return aligned_ns
    # A sequence's odd length is SDPA's to deal with, and an image's is that of channels-last.
    ours = order.is_any("P") & (unfused_attention.find(model).group < 0)
    ours &= (order.operator >= 0) | ("T" not in order.letters)
    # A kernel's name says to how many elements its rows must be aligned.
    named = [order.named(pattern) for pattern in (r"align1(?!\d)|fp16_sgemm", "align2", "align4")]
    elements, is_tf32 = np.select(named, [1.0, 2.0, 4.0], np.inf), order.named(products.TF32)
    for arithmetic, width, chosen in (("fp16", 2, order.named(products.HALF) & ~is_tf32), ("tf32", 4, is_tf32)):
        slow = ours & chosen & (elements * width < products.ALIGNED_BYTES)
        if slow.any() and arithmetic in peaks.flops:
            reached = products.misaligned_share(peaks, elements * width) * peaks.flops[arithmetic]
            flops = np.where(order.flops > 0, order.flops, order.total(model.costs.duration) * reached / 1e9)
            fast = products.time_ns(order, peaks, arithmetic, flops, order.bytes / width, np.ones(len(order)))
            aligned_ns[slow] = fast[slow]
    return aligned_ns


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model = graph.model
    if not model.pytorch or not (slow := np.isfinite(find(model))).any():
        return
    order, old, gains = times.order_of(model), times.Times.of(model, costs), Counter[int]()
    gpu = np.minimum(old.gpu, find(model))
    for at in np.flatnonzero(slow):
        gains.update(dict.fromkeys(_odd_sizes(order.operator_at(at)), old.gpu[at] - gpu[at]))
    sizes = [size for size, gain in gains.most_common(MOST_NAMED) if gain >= LEAST_NAMED * max(gains.values())]
    padded = {size: ceil(size / PADDED_TO) * PADDED_TO for size in sizes}
    odd = f"of {' or '.join(map(str, sizes))}" if sizes else "that is no multiple of 8"
    lines = [f"size = {new}  # was {size}" for size, new in padded.items()]
    yield Predicted(
        times.saved_ns(graph, costs, times.Times(gpu, old.host)),
        f"Matrix products with a size {odd} run on slow kernels{times.module(model, slow)}: "
        f"{times.amount(model, slow)}.",
        times.site(model, slow),
        "\n".join(lines) or f"size = math.ceil(size / {PADDED_TO}) * {PADDED_TO}",
        f"Pad {' and '.join(f'{size} to {new}' for size, new in padded.items())}. {USUALLY}" if sizes else None,
    )


def _odd_sizes(op: Operator) -> set[int]:
    return {length for length in row_lengths(op) if length * item_bytes(op.dtype(0)) % products.ALIGNED_BYTES}


CAUSE = Cause(
    label="Odd sizes",
    colour="#8c9bd9",
    scope="kernel",
    fix=f"Pad that size to a multiple of {PADDED_TO}. {USUALLY} A trace with shapes names it.",
    predict=predict,
    claim=faster_kernels("Products with rows that are not aligned to 16 bytes run on slow kernels."),
    changes=times.kernels_at(lambda model: np.isfinite(find(model))),
    doubt=0.1,
)
