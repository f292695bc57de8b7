"""What is left of a launch's demand when it moves fewer bytes."""

from dataclasses import replace

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.kernel import Kernel

L2_PER_SECTOR = 1.5  # whole lines keep L2's busiest part this much busier than its sector count says (H100)


def ratio(part: float, whole: float) -> float:
    """`part` over `whole`, from 0 to 1; and 1 where there is no whole."""
    return max(min(part / whole, 1.0), 0.0) if whole > 0 else 1.0


def wavefront_ns(kernel: Kernel) -> float:
    """The time for which one wavefront keeps the GPU's L1 caches busy, taken together."""
    counted = kernel.get(m.SHARED_WAVEFRONTS)
    share = kernel.get(f"{m.SHARED_WAVEFRONTS}.pct_of_peak_sustained_elapsed") / 100
    if counted and share > 0.05:  # a smaller share has too few digits in a CSV
        return share * kernel[m.DURATION] / counted
    return kernel[m.DURATION] / kernel[m.CYCLES] / (kernel.get(m.SMS) or 1)


def within(kernel: Kernel, demand: Demand, load_bytes: float, store_bytes: float) -> Demand:
    """No level moves more than the threads ask for. Traffic below that is the caches' doing, and stays."""

    def kept(read: str, write: str, moved_bytes: float) -> float:
        if not kernel.has(read, write):
            return ratio(load_bytes + store_bytes, moved_bytes)
        return ratio(min(kernel[read], load_bytes) + min(kernel[write], store_bytes), kernel[read] + kernel[write])

    dram = kept(m.DRAM_READ, m.DRAM_WRITE, kernel.get(m.DRAM_RATE) * kernel[m.DURATION] / 1e9)
    l2 = kept(m.L2_READ, m.L2_WRITE, kernel.get(m.SECTORS) * m.SECTOR_BYTES)
    fewer = demand.scaled(dram=dram, l2=l2, crossbar=l2)
    if dram < 0.9 and "dram" in demand.busy_ns:  # scattered requests are served slowly, and whole lines are not
        fewer = fewer.with_busy(dram=kernel.get(m.DRAM_THROUGHPUT) / 100 * kernel[m.DURATION] * dram)
    if sectors := kernel.find(f"lts__t_sectors{m.ELAPSED}"):
        by_sectors_ns = sectors / 100 * kernel[m.DURATION] * l2 * L2_PER_SECTOR
        fewer = fewer.with_busy(l2=min(fewer.busy_ns.get("l2", by_sectors_ns), by_sectors_ns))
    return replace(
        fewer,
        l2_share=ratio(kernel.get(m.L2_READ, load_bytes), load_bytes),
        dram_share=ratio(kernel.get(m.DRAM_READ, load_bytes), load_bytes),
    )


def shared_wavefronts(kernel: Kernel) -> tuple[float, float]:
    """All of them, and those that conflicts add. The hardware's own count also takes in L1's fills, so it is second."""
    if kernel.has(m.WAVEFRONTS, m.IDEAL_WAVEFRONTS):
        return kernel[m.WAVEFRONTS], max(kernel[m.WAVEFRONTS] - kernel[m.IDEAL_WAVEFRONTS], 0)
    return kernel.get(m.SHARED_WAVEFRONTS), min(kernel.get(m.CONFLICTS), kernel.get(m.SHARED_WAVEFRONTS))
