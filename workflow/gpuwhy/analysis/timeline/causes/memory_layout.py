"""Images are stored channel by channel, and the tensor cores want each pixel's channels side by side."""

import math
from collections.abc import Iterator

import numpy as np

from gpuwhy.analysis.pytorch.operator import Operator
from gpuwhy.analysis.timeline.cause import Cause, Predicted, faster_kernels
from gpuwhy.analysis.timeline.kernels import products, times
from gpuwhy.analysis.timeline.kernels.times import Times
from gpuwhy.analysis.timeline.model.costs import Costs, Model
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.formats.traces.trace import Flags

# Kernels that have a faster twin for channels-last, on an H100: the share of the card's bandwidth that the twin
# reaches, and for a trace with no shapes, what is left of the time.
TWINS = {
    r"batch_norm_(collect_statistics|transform_input)_kernel": (0.22, 0.47),
    r"batch_norm_backward_(reduce_|elemt_)?kernel": (0.37, 0.3),
    r"bn_fw_tr_1C11_kernel": (0.54, 0.6),
    r"bn_bw_1C11_kernel": (0.54, 0.42),
    r"conv_depthwise2d_forward_kernel.*(Half|BFloat16)": (0.6, 0.26),
    r"conv_depthwise2d_(backward|grad_weight)_kernel.*(Half|BFloat16)": (0.28, 0.2),
}
LEAST_TWIN_NS = 3_000
DEPTHWISE_OF_FP32 = 0.12  # with a large filter, arithmetic is the limit
OTHER_CONVOLUTIONS_LEFT = 0.7  # those that ran on the layout as it is
# Operators with no kernel for channels-last, whose images are copied there and back: how many times as long they take.
COPYING = {"group_norm": 2.0, "reflection_pad2d": 4.9}
UPSAMPLE_TWIN_NS = 0.025  # for each element of the gradient. The usual kernel can take twelve times as long.


@times.once
def find(model: Model) -> Flags:
    """The kernels that show the layout. A 1-D convolution has transposes too, but no other layout to choose."""
    order = times.order_of(model)
    shows = order.is_any("T") | order.named("conv_depthwise[23]d.*(Half|BFloat16)")
    found: Flags = shows & (order.each(_is_1d) == 0) & (order.each(_is_channels_last) == 0)
    return found


def _is_1d(op: Operator) -> bool:
    return sum(size > 1 for size in op.shape(0)[2:]) == 1


def _is_channels_last(op: Operator) -> bool:
    images = op.strides[op.name.endswith("backward") :][:1]
    return bool(images and images[0][1:2] == (1,))


def _copying_times(op: Operator) -> float:
    return next((factor for name, factor in COPYING.items() if name in op.name), 1.0)


def channels_last(model: Model, old: Times) -> Times:
    order, shows = times.order_of(model), find(model)
    if not shows.any():
        return old
    as_it_is = order.is_any("V") & ~order.named("(?i:nhwc|depthwise|ImplicitGemm)") & (order.each(_is_1d) == 0)
    gpu = old.gpu * np.where(as_it_is & ~order.named(products.TF32), OTHER_CONVOLUTIONS_LEFT, 1)
    for pattern, (of_bandwidth, left) in TWINS.items():
        twin_ns = old.gpu * left
        if peaks := model.peaks:
            computing_s = order.flops * order.is_any("V") / (DEPTHWISE_OF_FP32 * peaks.flops["fp32"])
            needs_s = np.maximum(order.bytes / (of_bandwidth * peaks.bytes_s), computing_s)
            twin_ns = np.where(order.bytes > 0, LEAST_TWIN_NS + needs_s * 1e9, twin_ns)
        gpu = np.where(order.named(pattern), np.minimum(twin_ns, old.gpu), gpu)
    upsampled = order.each(lambda op: math.prod(op.shape(0) or [0])) * order.named("upsample_bilinear2d_backward_out")
    gpu = np.where(upsampled > 0, np.minimum(LEAST_TWIN_NS + UPSAMPLE_TWIN_NS * upsampled, gpu), gpu)
    gpu *= np.maximum(order.each(_copying_times), 1)
    # A transpose is launched from inside cuDNN, so the way to it stays.
    gone = shows & order.is_any("T")
    return Times(np.where(gone, 0, gpu), np.maximum(old.host - gone * model.usual_call_ns / 2, 0))


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model = graph.model
    if not model.pytorch or not (shows := find(model)).any():
        return
    order, old = times.order_of(model), Times.of(model, costs)
    new, seen = channels_last(model, old), []
    if (transposes := shows & order.is_any("T")).any():
        seen.append(f"cuDNN transposes them around each convolution, in {times.amount(model, transposes)}.")
    for what, letter in (("Batch norm", "b"), ("Depthwise convolution", "V")):
        slow = order.is_any(letter) & order.named("|".join(TWINS)) & (new.gpu < old.gpu)
        if slow.any():
            seen.append(f"{what} is slow in this layout, and takes {times.amount(model, slow)}.")
    is_3d = order.each(lambda op: len(op.shape(0)) == 5)[shows].any()
    layout = f"memory_format=torch.channels_last{'_3d' * bool(is_3d)}"
    yield Predicted(
        times.saved_ns(graph, costs, new),
        " ".join(["The images are stored channel by channel (NCHW).", *seen]),
        times.site(model, shows),
        f"model = model.to({layout})\nimages = images.to({layout})  # each batch",
        apply="channels_last",
    )


CAUSE = Cause(
    label="Memory layout",
    colour="#59a14f",
    scope="kernel",
    fix="Store the model and its images channels-last. Their shapes stay as they are.",
    predict=predict,
    claim=faster_kernels("Convolutions and batch norms are slow on images that are stored channel by channel."),
    changes=times.kernels_at(find),
    doubt=0.1,
)
