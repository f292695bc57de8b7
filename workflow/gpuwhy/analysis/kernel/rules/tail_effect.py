"""The last wave of blocks fills only part of the GPU."""

from collections.abc import Mapping

from gpuwhy.analysis.kernel import grid
from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.kernel.rules.rule import Found, Share
from gpuwhy.units import counted

NEEDS = grid.NEEDS
WATCH = {m.SM_CYCLES: "up", m.ACHIEVED: "up"}
OF_ONE_SHAPE = True
LABEL = "a part-filled last wave of blocks"
FIX = "Make the grid a whole number of waves, or use many smaller blocks, so that the last wave matters less."

LEAST_WASTE = 0.05


def apply(kernel: Kernel, parents: Mapping[str, float]) -> Found | None:
    even, blocks, sms = grid.evenness(kernel), round(kernel[m.GRID]), round(kernel[m.SMS])
    if blocks <= sms or 1 - even < LEAST_WASTE:
        return None
    at_once, noun = (grid.wave(kernel), "wave") if grid.waves(kernel) > 1 else (sms, "round")

    return Found(
        f"The {blocks:,} blocks make {counted(blocks // max(at_once, 1), 'full ' + noun)} of {at_once:,}, "
        f"and a last one of {blocks % max(at_once, 1):,}.",
        Share(1 - even, f"places left empty in the last {noun}", f"places in all {noun}s"),
        lambda demand: grid.evened(demand, even),
    )
