"""What a matrix product's kernel is, by its name, and how long it would take in another arithmetic.

The shares of a card's peaks are those of cuBLAS on an H100, in the development pairs of benchmarks/pytorch_pairs.
"""

from math import ceil

import numpy as np

from gpuwhy.analysis.cards import Peaks
from gpuwhy.analysis.pytorch.arithmetic import product_sizes
from gpuwhy.analysis.pytorch.operator import Operator
from gpuwhy.analysis.timeline.kernels.order import KernelOrder
from gpuwhy.formats.traces.trace import Flags, Floats

TF32 = r"tf32|tensorop_s168\d(gemm|fprop|[dw]grad)_(?!f16|bf16)|ampere_s1688gemm_\d|nvjet_(sm\d+_)?sss"
FP32 = r"sgemm|f32f32_f32f32|^Cijk_[^_]+_[^_]+_S|scudnn|(grouped_direct|_engine)\w*<float"  # unless HALF fits too
HALF = r"f16|fp16|half|Half|BFloat16|bfloat16|nvjet_(sm\d+_)?[th]s|_h\d+gemm|^Cijk_[^_]+_[^_]+_[BH]"
ALIGNED_BYTES = 16

LEAST_NS = 2_000
OF_ARITHMETIC, OF_BANDWIDTH = 0.78, 0.85
UNHIDDEN = 0.2  # of the shorter of the two times, for arithmetic and for memory
FP32_OF_PEAK = 0.68
FLOPS_PER_ELEMENT = 1_000  # moved, in a product of unknown shape
# From Hopper on, only new instructions reach the peak. They need aligned rows, and TF32's need a forward pass's layout.
NEW_INSTRUCTIONS = ("H1", "H2", "H8", "GH", "B", "GB")
TF32_BACKWARD_OF_PEAK = 0.42
# By the bytes to which rows are aligned. Older cards have no faster instructions to lose, and keep twice the share.
MISALIGNED_OF_PEAK = {2: 0.12, 4: 0.25, 8: 0.33}
# Memory is the limit for a batch of small matrices, as in attention. These two were fitted to 120 such on an H200.
TILE, MISALIGNED_OF_BANDWIDTH = 64, 0.6


def is_fp32(order: KernelOrder) -> Flags:
    """Products and convolutions on float32 that leave the tensor cores idle."""
    # The operator that replays a graph has inputs of its own, which say nothing of the kernels in it.
    has_dtype = (order.each(lambda op: op.dtype(0) is not None) > 0) & ~order.in_graph
    by_dtype = has_dtype & (order.each(lambda op: op.dtype(0) == "float32") > 0)
    by_name = order.named(FP32) & ~order.named(HALF) & ~has_dtype
    return np.asarray(order.is_any("PV") & (by_dtype | by_name) & ~order.named(TF32))


def in_float32(order: KernelOrder) -> Flags:
    """Products and convolutions on float32, with TF32 or without."""
    return is_fp32(order) | (order.is_any("PV") & order.named(TF32))


def misaligned_share(peaks: Peaks, aligned_bytes: Floats) -> Floats:
    share = np.select([aligned_bytes == size for size in MISALIGNED_OF_PEAK], list(MISALIGNED_OF_PEAK.values()), 1.0)
    return np.asarray(np.minimum(share * (1 if peaks.model.startswith(NEW_INSTRUCTIONS) else 2), OF_ARITHMETIC))


def tiled_elements(op: Operator) -> float:
    """Of a product's three matrices, each rounded up to whole tiles. 0 for a vector, or with no shapes."""
    batch, *sizes = product_sizes(op) or (0, 1, 1, 1)
    m, n, k = (ceil(size / TILE) * TILE for size in sizes)
    return batch * (m * k + k * n + m * n) * (min(sizes) > 1)


def time_ns(
    order: KernelOrder, peaks: Peaks, arithmetic: str, flops: Floats, elements: Floats, share: Floats
) -> Floats:
    """For each position, as if it were a product that reaches at most `share` of the arithmetic's peak."""
    if arithmetic == "tf32" and peaks.model.startswith(NEW_INSTRUCTIONS):
        share = np.where(order.named("_tn_|_TN"), share, np.minimum(share, TF32_BACKWARD_OF_PEAK))
    moved = np.where(elements > 0, elements, flops / FLOPS_PER_ELEMENT) * (4 if arithmetic == "tf32" else 2)
    computing = flops / (np.minimum(share, OF_ARITHMETIC) * peaks.flops[arithmetic]) * 1e9
    moving = moved / (OF_BANDWIDTH * peaks.bytes_s) * 1e9
    return np.asarray(LEAST_NS + np.maximum(computing, moving) + UNHIDDEN * np.minimum(computing, moving))
