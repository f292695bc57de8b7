"""Warps or blocks take unequal times, or are too short, so slots that could hold warps stand empty."""

from collections.abc import Mapping
from dataclasses import replace

from gpuwhy.analysis.kernel import grid
from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.kernel.occupancy import LEAST_GAP
from gpuwhy.analysis.kernel.rules.rule import Found, Share
from gpuwhy.analysis.kernel.traffic import ratio
from gpuwhy.units import percent

NEEDS = (*grid.NEEDS, m.ACHIEVED)
PARENTS = ("small_grid", "tail_effect")
WATCH = {m.ACHIEVED: "up", m.SM_CYCLES: "up"}
LABEL = "low achieved occupancy"
FIX = "Give each warp and block a similar amount of work, and make very short blocks do more."

LEAST_SPREAD = 0.8  # ncu's achieved occupancy leaves out an SM with no warp at all, so idle SMs are a second sign
USUAL_FILL = 0.92  # warps of equal work still finish apart


def apply(kernel: Kernel, parents: Mapping[str, float]) -> Found | None:
    theoretical, achieved = kernel[m.THEORETICAL], kernel[m.ACHIEVED]
    even = grid.evenness(kernel)
    spread = ratio(kernel.get(m.SM_CYCLES), kernel.get("sm__cycles_active.max")) or 1.0
    if theoretical - achieved > LEAST_GAP:
        summary = f"A busy SM has {achieved:.1f}% of its warp slots in use, where {theoretical:.1f}% would fit."
        local = Share(1 - achieved / theoretical, "theoretical less achieved occupancy", "theoretical occupancy")
    elif spread / even < LEAST_SPREAD:
        summary = f"The average SM is busy for {percent(spread)} of the time that the busiest one is."
        local = Share(1 - spread, "the mean SM's idle time", "the busiest SM's time")
    else:
        return None

    def fixed(demand: Demand) -> Demand:
        # What the grid's size explains stays, as the parents' part; unless blocks are too unequal to run in waves.
        rest = grid.evened(demand, even)
        if grid.waves(kernel) > 1 and rest.spread * rest.fill < 0.5:
            rest = demand
        better = replace(
            demand,
            spread=demand.spread / rest.spread,
            fill=demand.fill / min(rest.fill / USUAL_FILL, 1),
            schedulers=max(demand.schedulers, min(demand.slots / grid.SCHEDULERS, 1)),
        )
        blocks_limit = "blocks" in kernel.limited_by and "warps" not in kernel.limited_by
        return better.scaled(blocks=1 if blocks_limit else min(kernel.block_warps / grid.USUAL_BLOCK_WARPS, 1))

    return Found(summary, local, fixed)
