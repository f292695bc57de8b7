"""A matrix product runs as scalar multiply-adds, on a GPU that has matrix units."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from gpuwhy.analysis.kernel import calibration, traffic, waits
from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.kernel.rules.rule import BANDWIDTH, Found, Share
from gpuwhy.analysis.kernel.traffic import ratio
from gpuwhy.units import percent

_TENSOR = f"sm__pipe_tensor_cycles_active{m.ACTIVE}"
NEEDS = (m.INSTRUCTIONS, m.per_cycle("ffma"), m.L2_READ, m.GRID, m.BLOCK, "device__attribute_compute_capability_major")
SAVING_NEEDS = (m.SMS,)
# This fix is a rewrite, in less precision, so any of these comes first where it saves nearly as much.
PARENTS = (
    "uncoalesced_access",
    "bank_conflicts",
    "small_grid",
    "tail_effect",
    "theoretical_occupancy",
    "achieved_occupancy",
)
WATCH = {_TENSOR: "up", m.INSTRUCTIONS: "down"}
RIVAL = BANDWIDTH
LABEL = "unused tensor cores"
FIX = "Use cuBLAS, CUTLASS or wmma, with TF32, half or bfloat16 inputs where their precision is enough."
_FIX_BEFORE_AMPERE = "Use cuBLAS, CUTLASS or wmma, with half inputs where their precision is enough."

LEAST_SHARE = 0.08  # of the instructions
LEAST_REUSE = 0.75  # multiply-adds a byte that reaches the SM. A product of a matrix and a vector has 0.25
MOST_REUSE = 40  # that of tiles of 128 by 256 halves: more is a table, or a polynomial
# What tells a product from a convolution, whose outputs share all but the edge of their inputs.
LEAST_DEPTH = 30  # multiply-adds an output. A filter of 5 by 5, or of 3 by 3 by 3, has fewer
SURE_DEPTH = 1000  # no filter of a usual size has this many
LEAST_FETCHED = 6  # bytes that reach the SM, for a byte of output. A convolution fetches its output's worth and a rim
TILED_OUTPUTS = 12  # a thread with this many, and few loads, holds a tile of a thin product
# The fix is taken to be a plain wmma kernel, not a tuned library. These are its costs for one tile, on an H100.
TILE = 16**3
TILE_WAVEFRONTS = 40
REUSED_TILE_WAVEFRONTS = 20  # a kernel that keeps operands in registers keeps fragments there too
TILE_INSTRUCTIONS = 25
TILE_TENSOR_CYCLES = 8
WARP_INSTRUCTIONS = 30
WORD_BYTES = 4
_ADDRESS = re.compile(r"\[(R\d+)[^\]+]*(?:\+(-?0x[0-9a-f]+))?\]")
_FLOATS = frozenset(["FADD", "FMUL", "FFMA", "FMNMX", "FSETP", "FSEL", "MUFU"])
_CARRIES = frozenset(["MOV", "PRMT", "F2F", "I2F", "I2FP", "SHF"])


def _products(kernel: Kernel) -> dict[int, float]:
    """By offset, the multiply-adds that accumulate the product of two loaded values."""
    loaded: set[str] = set()
    found = {}
    for step in [*kernel.steps, *kernel.steps]:  # twice, for what a loop loads ahead
        each = step.instruction
        if each.opcode in ("FFMA", "FFMA2", "HFMA2") and len(each.operands) >= 4:
            a, b, c = (operand.strip("-|").split(".")[0] for operand in each.operands[1:4])
            if a != b and a in loaded and b in loaded and c not in loaded:
                found[each.offset] = step.count("thread_inst_executed_true") or step.count() * m.WARP_THREADS
        carries = each.opcode in _CARRIES or each.mnemonic.startswith(("HADD2.F32", "IMAD.MOV", "IMAD.U32"))
        if (each.loads and each.space != "constant") or (carries and each.reads & loaded):
            loaded |= each.writes
        else:
            loaded -= each.writes
    return found


def apply(kernel: Kernel, parents: Mapping[str, float]) -> Found | None:
    if not kernel.has_matrix_units or kernel.get(_TENSOR) > 1:
        return None
    products = _products(kernel)
    count = sum(products.values()) if kernel.steps else _guessed(kernel)
    share = count / m.WARP_THREADS / kernel[m.INSTRUCTIONS]
    if share < LEAST_SHARE or count < LEAST_REUSE * kernel[m.L2_READ] or not _is_product(kernel, count):
        return None
    tiles = count / TILE
    # What is then done with the product, such as a softmax, stays.
    other = kernel.executed(lambda each: each.opcode in _FLOATS and each.offset not in products)
    functions = ratio(kernel.executed(lambda each: each.opcode == "MUFU"), kernel.executed(waits.is_special))

    def fixed(demand: Demand) -> Demand:
        # Conflicts and scattered loads are other causes, and stay.
        scattered = max(kernel.get(m.SECTORS) - kernel.get(m.IDEAL_SECTORS), 0)
        each = REUSED_TILE_WAVEFRONTS if _operand_loads(kernel) < count / 4 else TILE_WAVEFRONTS
        stored = kernel.get(m.sectors("global", "st"))  # a fragment is stored a sector at a time
        wavefronts = tiles * each + stored + traffic.shared_wavefronts(kernel)[1] + scattered
        kept = ratio(tiles * TILE_INSTRUCTIONS + kernel.warps * WARP_INSTRUCTIONS + other, kernel[m.INSTRUCTIONS])
        fewer = demand.with_instructions(kept).with_busy(
            xu=demand.busy_ns.get("xu", 0) * max(kept, functions),
            l1=min(wavefronts * traffic.wavefront_ns(kernel), demand.busy_ns.get("l1", 0)),
            tensor=tiles * TILE_TENSOR_CYCLES * calibration.cycle_ns(kernel) / demand.sms,
        )
        return replace(fewer, trips=min(demand.trips, tiles + kernel.warps))

    return Found(
        f"{percent(min(share, 1))} of the instructions executed {'are' if kernel.steps else 'look like'} a matrix "
        "product's multiply-adds, and none runs on the tensor cores.",
        Share(min(share, 1), "a product's multiply-adds", "instructions executed"),
        fixed,
        blame=lambda step: products.get(step.instruction.offset, 0),
        blamed="multiply-adds",
        fix=_FIX_BEFORE_AMPERE if kernel.capability < (8, 0) else None,
    )


def _is_product(kernel: Kernel, count: float) -> bool:
    """Whether `count` multiply-adds reuse their operands as a product's do, and not as a sliding window's."""
    threads, stores = kernel[m.GRID] * kernel[m.BLOCK], kernel.find(m.sectors("global", "st"))
    outputs = max((stores or 0) * m.SECTOR_BYTES / WORD_BYTES, threads)
    fetched = kernel[m.L2_READ] / WORD_BYTES
    # A block that makes n by n outputs uses each half that it loads at most n / 2 times. Blocks on one SM share some.
    if count < LEAST_DEPTH * outputs or count > 2 * fetched * math.sqrt(outputs / kernel[m.GRID]) or _slides(kernel):
        return False
    if outputs >= TILED_OUTPUTS * threads and _operand_loads(kernel) < count / 4:
        return True
    staged = kernel.get(m.SHARED_LOADS) > waits.loads(kernel, "global")
    aligned = 0 < kernel.get(m.SECTORS) < 1.05 * kernel.get(m.IDEAL_SECTORS)  # a window that slides is mostly not
    known = stores is not None and bool(kernel.steps or staged or aligned)
    return fetched >= LEAST_FETCHED * outputs and (known or count >= SURE_DEPTH * outputs)


def _slides(kernel: Kernel) -> bool:
    """Whether a warp loads a run of elements, and then the same run one element on."""
    runs = set()
    for step in kernel.steps:
        each = step.instruction
        width = each.bytes_per_thread or 0
        dense = step.count("thread_inst_executed_true") * width / m.SECTOR_BYTES
        if each.opcode == "LDG" and dense <= step.count(m.SECTORS) < 1.6 * dense and (at := _ADDRESS.search(each.text)):
            runs.add((at[1], int(at[2] or "0", 16), width))
    return any((base, offset + width, width) in runs for base, offset, width in runs if width <= WORD_BYTES)


def _guessed(kernel: Kernel) -> float:
    """Without the instructions, a product is multiply-adds with few other floats, and with loads that feed them."""
    fused = kernel.operations("ffma")
    fed = _operand_loads(kernel) >= fused / 16 and fused <= MOST_REUSE * kernel[m.L2_READ]
    return fused if fed and kernel.operations("fadd", "fmul") < 0.1 * fused else 0.0


def _operand_loads(kernel: Kernel) -> float:
    return (waits.loads(kernel, "global") + kernel.get(m.SHARED_LOADS)) * m.WARP_THREADS
