"""Registers, shared memory or the block's size leave an SM too few warps to hide latency."""

from collections.abc import Mapping
from dataclasses import replace

from gpuwhy.analysis.kernel import grid
from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.kernel.rules.rule import Found, Share
from gpuwhy.units import size

NEEDS = (*grid.NEEDS, m.BLOCK_LIMITS["registers"], m.BLOCK_LIMITS["shared memory"])
SAVING_NEEDS = (m.ACHIEVED,)
WATCH = {m.THEORETICAL: "up", m.ACHIEVED: "up", m.ELIGIBLE: "up"}
LABEL = "low theoretical occupancy"
FIX = "Use fewer registers or less shared memory, whichever is short, or choose a block size that fills an SM."

MOST_OCCUPANCY = 0.8


def apply(kernel: Kernel, parents: Mapping[str, float]) -> Found | None:
    if not 0 < (share := kernel[m.THEORETICAL] / 100) <= MOST_OCCUPANCY:
        return None
    limits = kernel.limited_by

    def fixed(demand: Demand) -> Demand:
        launched = kernel.warps / demand.sms
        if launched <= demand.slots:  # the grid has no more warps to give an SM
            return demand
        more = replace(demand, slots=min(kernel.most_warps, launched), schedulers=1)
        return more.scaled(blocks=min(kernel.block_warps / grid.USUAL_BLOCK_WARPS, 1) if "blocks" in limits else 1)

    why = {
        "registers": f"{kernel[m.REGISTERS]:.0f} registers a thread" if kernel.has(m.REGISTERS) else "its registers",
        "shared memory": f"{size(kernel.get('launch__shared_mem_per_block_allocated', _shared_bytes(kernel)))} of "
        "shared memory a block",
    }
    causes = dict.fromkeys(why.get(limit, f"blocks of {kernel[m.BLOCK]:,.0f} threads") for limit in limits)
    return Found(
        f"With {' and '.join(causes)}, an SM holds {kernel.theoretical_warps:.0f} warps of {kernel.most_warps:.0f}.",
        Share(1 - share, "warp slots that can't be used", "an SM's warp slots"),
        fixed,
    )


def _shared_bytes(kernel: Kernel) -> float:
    return sum(kernel.get(f"launch__shared_mem_per_block_{part}") for part in ("static", "dynamic", "driver"))
