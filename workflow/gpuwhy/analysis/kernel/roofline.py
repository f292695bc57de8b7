"""Where a launch lies under the GPU's roofs, at the clocks that it ran at."""

from dataclasses import dataclass

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.description import Traffic, Work, matrix_paths
from gpuwhy.analysis.kernel.grid import SCHEDULERS
from gpuwhy.analysis.kernel.kernel import Kernel

L1_CYCLE_BYTES = 128  # in each SM
_FUSED = {"fp16": ("hfma", 4), "fp32": ("ffma", 2), "fp64": ("dfma", 2)}  # each instruction, and its operations


@dataclass(frozen=True)
class Slope:
    level: str
    peak_bytes_per_s: float
    bytes_per_s: float
    flops_per_byte: float
    instructions_per_byte: float


@dataclass(frozen=True)
class Roofline:
    flops_per_s: float  # all precisions together
    peak_flops_per_s: dict[str, float]  # for each precision that the launch uses
    instructions_per_s: float  # a warp's: the measure of work for a kernel with no floating point
    peak_instructions_per_s: float
    slopes: list[Slope]


def roofline(kernel: Kernel, work: Work, traffic: list[Traffic]) -> Roofline | None:
    """None where the profile did not count the operations."""
    if not work.flops or not (seconds := kernel.get(m.DURATION) / 1e9):
        return None
    hertz = kernel.get("sm__cycles_elapsed.avg.per_second", kernel.get(m.CYCLES) / seconds)
    peaks = {
        precision: flops * kernel.get(f"sm__sass_thread_inst_executed_op_{name}_pred_on.sum.peak_sustained") * hertz
        for precision, (name, flops) in _FUSED.items()
        if work.flops.get(precision)
    }
    if used := [path for path in matrix_paths(kernel) if kernel[f"{path}.sum"]]:
        peaks["matrix"] = min(filter(None, (kernel.get(f"{p}.sum.peak_sustained") for p in used)), default=0) * hertz
    flops = sum(work.flops.values()) + (work.matrix_flops or 0)
    instructions = work.instructions or 0
    slopes = [
        Slope(each.level, peak, each.bytes / seconds, flops / each.bytes, instructions / each.bytes)
        for each in traffic
        if each.bytes and (peak := _peak(kernel, each, seconds, hertz))
    ]
    peaks = {name: peak for name, peak in peaks.items() if peak}
    return Roofline(flops / seconds, peaks, instructions / seconds, kernel.get(m.SMS) * SCHEDULERS * hertz, slopes)


def _peak(kernel: Kernel, traffic: Traffic, seconds: float, hertz: float) -> float:
    if traffic.level == "dram":
        stated = kernel.get("dram__bytes.sum.peak_sustained") * kernel.get("dram__cycles_elapsed.avg.per_second")
        share = kernel.get(m.DRAM_THROUGHPUT) / 100
        return stated or ((traffic.bytes or 0) / seconds / share if share > 0.05 else 0)
    if traffic.level == "l2":
        a_cycle = kernel.get("derived__lts__lts2xbar_bytes.sum.peak_sustained")
        slices = kernel.get("device__attribute_num_l2s_per_fbp") * kernel.get("device__attribute_num_fbps")
        return (a_cycle or slices * m.SECTOR_BYTES) * kernel.get("lts__cycles_elapsed.avg.per_second")
    return kernel.get(m.SMS) * L1_CYCLE_BYTES * hertz
