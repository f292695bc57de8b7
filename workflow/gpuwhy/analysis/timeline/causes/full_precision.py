"""Products or convolutions run in float32, on a card whose tensor cores are many times as fast."""

from collections.abc import Iterator

import numpy as np

from gpuwhy.analysis.cards import Peaks
from gpuwhy.analysis.pytorch.arithmetic import family, row_lengths
from gpuwhy.analysis.pytorch.operator import Operator
from gpuwhy.analysis.timeline.cause import Cause, Predicted, faster_kernels
from gpuwhy.analysis.timeline.causes import unfused_attention, unfused_optimizer
from gpuwhy.analysis.timeline.kernels import products, times
from gpuwhy.analysis.timeline.kernels.order import KernelOrder
from gpuwhy.analysis.timeline.kernels.times import Times
from gpuwhy.analysis.timeline.model.costs import Costs, Model
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Option
from gpuwhy.formats.traces.trace import Flags, Floats

# TF32 is one line and hardly changes the numbers, so it comes first if it gains this share of what autocast does.
TF32_FIRST = 0.6
LEAST_CHANNELS = 16  # with fewer inputs to each output, cuDNN often leaves the tensor cores idle whatever it may use

# What is left of a kernel's time under autocast, on an H100. The first pattern that fits its name counts.
LEFT = {
    r"fmha_cutlass\w*_f32": unfused_attention.UNDER_AUTOCAST,
    r"conv_depthwise|max_pool|index": 1.0,
    r"upsample": 1.4,  # it stays in float32, so what it takes and what it gives are cast
    # PyTorch gives cuDNN no batch norm in bfloat16, and its own kernels are slow unless the images are channels-last.
    r"bn_(fw_tr|bw)_1C11|bn_fw_inf\w*NCHW": 1.35,
    r"batchnorm_|bn_fw_inf": 0.8,
    r"[Gg]elu|silu|clamp|threshold|hard|sigmoid|dropout|CatArray|nchwToNhwc|nhwcToNchw": 0.55,
    r"reduce_kernel": 0.8,
}
CONVOLUTION_LEFT, TF32_OF_FP32_CONVOLUTION = 0.5, 0.35
# Of small operators. In a convolutional network, all between the convolutions is cast. A transformer's sums are not.
IN_CONVOLUTIONAL_LEFT, IN_TRANSFORMER_LEFT = 0.55, 0.9
ATTENTION_TIMES = 1.25  # softmax stays in float32, so attention's scores are cast there and back
MOVING_SHARE = 0.06  # of a product's time, where its shapes are unknown
SLOWEST_OF_BANDWIDTH = 0.08  # some of cuDNN's kernels for float32 are far slower, and none for bfloat16 was
CASTS_BYTES = 0.6  # of those that a product moves in float32
CASTS_HOST = 1.2  # launches' worth of the host's time, for each product or convolution

TF32_CODE = 'torch.set_float32_matmul_precision("high")  # once, at the start'
CUDNN_CODE = "torch.backends.cudnn.allow_tf32 = True"
AUTOCAST_CODE = """with torch.autocast("cuda", dtype=torch.{dtype}):
    loss = model(batch)  # the forward pass and the loss{note}"""


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model, peaks = graph.model, graph.model.peaks
    if not (model.pytorch and peaks and peaks.has_tensor_cores):
        return
    order, old = times.order_of(model), Times.of(model, costs)
    fp32, is_product = products.is_fp32(order), order.is_any("P")
    tf32 = products.in_float32(order) & ~fp32
    # cuDNN uses TF32 unasked, in convolutions and RNNs. With no operators, its products pass for the program's own.
    is_unnamed = order.in_graph | (not model.operators)
    own = np.where(is_unnamed, "V" not in order.letters, order.each(lambda op: family(op.name) == "product") > 0)
    has_chosen = (tf32 & is_product & own).any()
    if not (fp32 | tf32).any():
        return

    fixes = []
    convolutions = fp32 & (order.each(_channels) >= LEAST_CHANNELS) & (not tf32.any())
    if peaks.has_tf32 and not has_chosen and (chosen := fp32 & is_product | convolutions).any():
        gpu = np.where(convolutions, old.gpu * TF32_OF_FP32_CONVOLUTION, _products_ns(order, peaks, "tf32", old.gpu))
        saved_ns = times.saved_ns(graph, costs, Times(np.where(chosen, gpu, old.gpu), old.host))
        fix = "Allow TF32, which rounds a product's inputs to about three decimal digits."
        fixes.append(Option(fix, TF32_CODE + f"\n{CUDNN_CODE}" * bool(convolutions.any()), saved_ns, apply="tf32"))
    if not (order.is_any("PV") & order.named(products.HALF) & ~fp32 & ~tf32).any():  # or else autocast is on already
        dtype, note = ("bfloat16", "") if peaks.has_bf16 else ("float16", "; training needs torch.amp.GradScaler too")
        saved_ns = times.saved_ns(graph, costs, _autocast(model, peaks, old, fp32, convolutions))
        fix = f"Run the forward pass under {dtype} autocast, and check that the model's results hold."
        fixes.append(Option(fix, AUTOCAST_CODE.format(dtype=dtype, note=note), saved_ns, apply="bf16"))
    if not fixes:
        return
    idle_ns = graph.replay(costs).saved_ns
    if has_chosen:  # Whoever turned TF32 on has chosen their precision, so autocast is no finding, only an option.
        fix = "Keep it so, unless the model can do with less precision."
        yield Predicted(idle_ns, "Matrix products run in TF32.", fix=fix, options=tuple(fixes))
        return
    if fixes[0].saved_ns - idle_ns < TF32_FIRST * (fixes[-1].saved_ns - idle_ns):
        fixes.reverse()
    of_cudnn = tf32 | (fp32 & ~is_product)
    if old.gpu[fp32 & is_product].sum() >= old.gpu[of_cudnn].sum():
        summary = f"Matrix products run in FP32, without tensor cores: {times.amount(model, fp32 & is_product)}."
    else:
        summary = f"Convolutions run on float32 tensors: {times.amount(model, of_cudnn)}."
    first, others = fixes[0], tuple(each for each in fixes[1:] if each.saved_ns > idle_ns)
    site, unlisted = times.site(model, fp32 | tf32), tuple(each for each in fixes[1:] if each not in others)
    yield Predicted(first.saved_ns, summary, site, first.code, first.fix, others, unlisted, apply=first.apply)


def _channels(op: Operator) -> int:
    weight = op.shape(1 + op.name.endswith("backward")) if "convolution" in op.name else ()
    return weight[1] if len(weight) > 1 else 0


def _products_ns(order: KernelOrder, peaks: Peaks, arithmetic: str, spent: Floats) -> Floats:
    width = 4 if arithmetic == "tf32" else 2
    aligned = order.each(lambda op: width * np.gcd.reduce([products.ALIGNED_BYTES // width, *row_lengths(op)]))
    flops = np.where(order.flops > 0, order.flops, spent * products.FP32_OF_PEAK * peaks.flops["fp32"] / 1e9)
    share = products.misaligned_share(peaks, aligned)
    elements = np.maximum(order.bytes / 4, order.each(products.tiled_elements) * order.share)
    elements /= np.where((aligned > 0) & (aligned < products.ALIGNED_BYTES), products.MISALIGNED_OF_BANDWIDTH, 1)
    return np.minimum(products.time_ns(order, peaks, arithmetic, flops, elements, share), spent)


def _autocast(model: Model, peaks: Peaks, old: Times, fp32: Flags, without_tensor_cores: Flags) -> Times:
    order = times.order_of(model)
    is_product, is_convolution = order.is_any("P"), order.is_any("V") & ~order.named("conv_depthwise")
    is_convolutional = old.gpu[is_convolution].sum() > old.gpu[is_product].sum()
    others = np.where(order.is_any("esc"), IN_CONVOLUTIONAL_LEFT if is_convolutional else IN_TRANSFORMER_LEFT, 1)
    left = np.select([order.named(pattern) for pattern in LEFT], list(LEFT.values()), others)
    gpu = old.gpu * np.where(unfused_attention.find(model).group >= 0, ATTENTION_TIMES, left)

    moving_ns = order.bytes / peaks.bytes_s * 1e9
    halved = old.gpu * CONVOLUTION_LEFT * np.where(without_tensor_cores, TF32_OF_FP32_CONVOLUTION, 1)
    slowest = np.maximum(moving_ns / 2 / SLOWEST_OF_BANDWIDTH, order.flops / peaks.flops["fp32"] * 1e9 / 2)
    gpu = np.where(is_convolution, np.where(slowest > 0, np.minimum(halved, slowest), halved), gpu)
    faster = np.where(fp32, _products_ns(order, peaks, "fp16", old.gpu), old.gpu * CONVOLUTION_LEFT)
    gpu = np.where(is_product, faster + CASTS_BYTES * np.where(moving_ns > 0, moving_ns, MOVING_SHARE * old.gpu), gpu)

    casts = np.where(order.operator >= 0, order.share, 1) * order.is_any("PV")
    return Times(
        np.where(unfused_optimizer.find(model).own, old.gpu, gpu), old.host + CASTS_HOST * old.host.mean() * casts
    )


CAUSE = Cause(
    label="Full precision",
    colour="#5b8fc9",
    scope="kernel",
    fix="Allow TF32, or run the forward pass under autocast.",
    predict=predict,
    claim=faster_kernels("Products and convolutions in float32 use the tensor cores slowly, or not at all."),
    changes=times.kernels_at(lambda model: products.in_float32(times.order_of(model))),
    doubt=0.1,
)
