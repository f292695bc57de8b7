"""The grid has too few blocks to fill the GPU."""

from collections.abc import Mapping
from dataclasses import replace

from gpuwhy.analysis.kernel import grid
from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.kernel.rules.rule import Found, Share
from gpuwhy.units import counted

NEEDS = grid.NEEDS
SAVING_NEEDS = (m.ACHIEVED,)
WATCH = {m.GRID: "up", m.WAVES: "up", m.ACHIEVED: "up"}
OF_ONE_SHAPE = True
LABEL = "too few blocks"
FIX = "Split the work over more blocks, or run other kernels beside this one."

MOST_WAVES = 0.8


def apply(kernel: Kernel, parents: Mapping[str, float]) -> Found | None:
    if not 0 < grid.waves(kernel) <= MOST_WAVES:
        return None
    blocks, sms = round(kernel[m.GRID]), round(kernel[m.SMS])

    def fixed(demand: Demand) -> Demand:
        # Uneven rounds are the tail's doing, but SMs with no block at all are this cause's.
        spread = min(demand.spread * max(sms / blocks, 1), 1)
        return replace(demand, slots=kernel.theoretical_warps, spread=spread, schedulers=1)

    return Found(
        f"The grid has {counted(blocks, 'block')}, and the {sms} SMs hold {grid.wave(kernel):,} at once.",
        Share(1 - grid.waves(kernel), "places for a block that stay empty", "places on the GPU"),
        fixed,
    )
