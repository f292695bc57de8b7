"""A launch's shape, work, traffic and occupancy. What the profile lacks is None, never zero."""

from dataclasses import dataclass

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel import traffic as moved
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.kernel.occupancy import NcuEstimate, ncu_estimate
from gpuwhy.analysis.kernel.rules.rule import Share

WAVEFRONT_BYTES = 128  # 32 banks of 4 bytes
FEW_HALVES = 8  # operations a thread: no more than setting its constants takes
_HALF_FLOPS = {"HADD2": 2, "HMUL2": 2, "HFMA2": 4}
_ACCESSES = ("ld", "st")
_PRECISIONS = {"fp16": "h", "fp32": "f", "fp64": "d"}


@dataclass(frozen=True)
class Shape:
    grid: list[int] | None
    block: list[int] | None
    registers: float | None  # a thread
    shared_bytes: float | None  # a block
    waves: float | None


@dataclass(frozen=True)
class Work:
    threads: float | None
    instructions: float | None  # executed by a warp
    threads_per_instruction: float | None
    flops: dict[str, float]  # by precision, outside the matrix units; a multiply-add is two
    matrix_flops: float | None


@dataclass(frozen=True)
class Traffic:
    level: str  # dram, l2, l1 or shared
    bytes: float | None  # that the level serves to the one above it
    read_bytes: float | None
    write_bytes: float | None
    hit_rate: Share | None = None


@dataclass(frozen=True)
class Occupancy:
    theoretical: Share | None
    achieved: Share | None
    limited_by: list[str]
    blocks_per_sm: dict[str, float]  # what each resource alone allows
    ncu_estimate: NcuEstimate | None


def shape(kernel: Kernel) -> Shape:
    if kernel.launch.kind != "kernel":
        return Shape(None, None, None, None, None)

    def dimensions(part: str) -> list[int] | None:
        names = [f"launch__{part}_dim_{axis}" for axis in "xyz"]
        return [round(kernel[name]) for name in names] if kernel.has(*names) else None

    shared = _total(kernel, *(f"launch__shared_mem_per_block_{part}" for part in ("static", "dynamic")))
    return Shape(dimensions("grid"), dimensions("block"), kernel.find(m.REGISTERS), shared, kernel.find(m.WAVES))


def work(kernel: Kernel) -> Work:
    flops = {
        precision: kernel.operations(f"{p}add", f"{p}mul", f"{p}fma", f"{p}fma")
        for precision, p in _PRECISIONS.items()
        if kernel.has(m.per_cycle(f"{p}fma"))
    }
    flops |= {"fp16": _half_flops(kernel, flops["fp16"])} if "fp16" in flops else {}
    threads = kernel.get(m.GRID) * kernel.get(m.BLOCK) if kernel.launch.kind == "kernel" else 0
    paths = matrix_paths(kernel)
    return Work(
        threads or None,
        kernel.find(m.INSTRUCTIONS),
        kernel.find(m.THREADS_PER_INSTRUCTION),
        flops,
        max((kernel[f"{path}.sum"] for path in paths), default=None),
    )


def _half_flops(kernel: Kernel, counted: float) -> float:
    """Each instruction works on two halves. The compiler also uses them to set constants and to convert."""
    if not kernel.steps:
        return 2 * counted if counted > FEW_HALVES * kernel.warps * m.WARP_THREADS else 0.0
    return sum(
        _HALF_FLOPS.get(each.opcode, 0) * step.count("thread_inst_executed_true")
        for step in kernel.steps
        if "F32" not in (each := step.instruction).modifiers and "-RZ" not in each.operands
    )


def matrix_paths(kernel: Kernel) -> list[str]:
    """ncu's counters of matrix operations. They overlap, by type and by sparsity."""
    names = (name for name in kernel.launch.metrics if name.startswith("sm__ops_path_tensor") and name.endswith(".sum"))
    return sorted(name.removesuffix(".sum") for name in names if kernel.has(name))


def traffic(kernel: Kernel) -> list[Traffic]:
    def level(name: str, read: float | None, write: float | None, hits: str | None = None) -> Traffic:
        total = None if read is None or write is None else read + write
        return Traffic(name, total, read, write, _share(kernel, hits or "", "sectors that hit", "sectors looked up"))

    dram = level("dram", kernel.find(m.DRAM_READ), kernel.find(m.DRAM_WRITE))
    if dram.bytes is None and kernel.has(m.DRAM_RATE, m.DURATION):
        dram = Traffic("dram", kernel[m.DRAM_RATE] * kernel[m.DURATION] / 1e9, None, None)
    in_l1 = [
        _total(kernel, m.sectors("global", each), m.sectors("local", each), scale=m.SECTOR_BYTES) for each in _ACCESSES
    ]
    shared = [
        _total(kernel, f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{each}.sum", scale=WAVEFRONT_BYTES)
        for each in _ACCESSES
    ]
    in_shared = level("shared", shared[0], shared[1])
    if in_shared.bytes is None and kernel.has(m.WAVEFRONTS):
        in_shared = Traffic("shared", moved.shared_wavefronts(kernel)[0] * WAVEFRONT_BYTES, None, None)
    return [
        dram,
        level("l2", kernel.find(m.L2_READ), kernel.find(m.L2_WRITE), "lts__t_sector_hit_rate.pct"),
        level("l1", in_l1[0], in_l1[1], "l1tex__t_sector_hit_rate.pct"),
        in_shared,
    ]


def occupancy(kernel: Kernel) -> Occupancy:
    single = kernel.launch.kind == "kernel"
    return Occupancy(
        _share(kernel, m.THEORETICAL, "warps that fit an SM", "its warp slots") if single else None,
        _share(kernel, m.ACHIEVED, "a busy SM's mean warps", "its warp slots"),
        kernel.limited_by if single else [],
        {name: kernel[metric] for name, metric in m.BLOCK_LIMITS.items() if single and kernel.has(metric)},
        ncu_estimate(kernel),
    )


def _total(kernel: Kernel, *metrics: str, scale: float = 1) -> float | None:
    return scale * sum(kernel[metric] for metric in metrics) if kernel.has(*metrics) else None


def _share(kernel: Kernel, percentage: str, numerator: str, denominator: str) -> Share | None:
    # A rate from two passes of a replay can come out over 100%.
    return Share(min(kernel[percentage] / 100, 1), numerator, denominator) if kernel.has(percentage) else None
