"""A product has a size that is no multiple of 8, so the library falls back to a slow kernel."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpuwhy.analysis.pytorch.operator import Operator
from gpuwhy.analysis.timeline.cause import faster_kernels, Cause, Predicted
from gpuwhy.analysis.timeline.causes import unfused_attention
from gpuwhy.analysis.timeline.kernels import products, times
from gpuwhy.analysis.timeline.model.costs import Costs
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.pytorch.arithmetic import row_lengths

PADDED_TO = 64  # a multiple of 8 gets the fast kernels, and one of 64 fills their tiles too


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model, peaks = graph.model, graph.model.peaks
    if not (model.pytorch and peaks and peaks.has_tensor_cores):
        return
    order, old = times.order_of(model), times.Times.of(model, costs)
    is_tf32 = order.named(products.TF32) & peaks.has_tf32
    width = np.where(is_tf32, 4, 2)
    # A kernel's name says to how many elements its rows must be aligned.
    named = [order.named(rf"align{count}(?!\d)") for count in (1, 2, 4)]
    aligned = np.select([*named, order.named("fp16_sgemm")], [1, 2, 4, 1], products.ALIGNED_BYTES) * width
    slow = order.is_any("P") & (is_tf32 | order.named(products.HALF)) & (aligned < products.ALIGNED_BYTES)
    # A sequence's odd length is SDPA's to deal with, and an image's is that of channels-last.
    slow &= (unfused_attention.find(model).group < 0) & ((order.operator >= 0) | ("T" not in order.letters))
    if not slow.any():
        return
    gpu = old.gpu.copy()
    for arithmetic, chosen in (("fp16", slow & ~is_tf32), ("tf32", slow & is_tf32)):
        if chosen.any():
            reached = products.misaligned_share(peaks, aligned) * peaks.flops[arithmetic]
            flops = np.where(order.flops > 0, order.flops, old.gpu * reached / 1e9)
            fast = products.time_ns(order, peaks, arithmetic, flops, order.bytes / width, np.ones(len(order)))
            gpu[chosen] = np.minimum(fast, old.gpu)[chosen]

    gains = Counter[int]()
    for at in np.flatnonzero(slow):
        gains.update(dict.fromkeys(_odd_sizes(order.operator_at(at), width[at]), old.gpu[at] - gpu[at]))
    sizes = [size for size, gain in gains.most_common(3) if 10 * gain >= max(gains.values())]
    odd = " and ".join(map(str, sizes))
    seen = f"Matrix products with a size of {odd}" if sizes else "Matrix products with a size that is no multiple of 8"
    padded = [(size, -(-size // PADDED_TO) * PADDED_TO) for size in sizes]
    yield Predicted(
        times.saved_ns(graph, costs, times.Times(gpu, old.host)),
        f"{seen} run on slow kernels, in {times.amount(model, slow)}.",
        times.site(model, slow),
        "\n".join(f"size = {new}  # was {size}: a vocabulary, a width or a count of classes" for size, new in padded)
        or f"size = -(-size // {PADDED_TO}) * {PADDED_TO}  # a vocabulary, a width or a count of classes",
        f"Pad {' and '.join(f'{size} to {new}' for size, new in padded)}." if sizes else None,
    )


def _odd_sizes(op: Operator, width: int) -> set[int]:
    return {length for length in row_lengths(op) if length * width % products.ALIGNED_BYTES}


CAUSE = Cause(
    label="Odd sizes",
    colour="#8c9bd9",
    scope="kernel",
    fix=f"Pad that size to a multiple of {PADDED_TO}. A trace with shapes names it.",
    predict=predict,
    claim=faster_kernels("Products with rows that are not aligned to 16 bytes run on slow kernels."),
)
