"""How a grid falls on the SMs, if its blocks all take as long."""

import math
from dataclasses import replace

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.kernel import Kernel

NEEDS = (m.GRID, m.BLOCK, m.SMS, m.THEORETICAL, (m.THEORETICAL_WARPS, "device__attribute_max_warps_per_multiprocessor"))
USUAL_BLOCK_WARPS = 8
SCHEDULERS = 4  # in an SM


def wave(kernel: Kernel) -> int:
    """How many blocks the GPU holds at once."""
    return max(round(kernel.theoretical_warps / kernel.block_warps) * round(kernel.get(m.SMS)), 1)


def waves(kernel: Kernel) -> float:
    return kernel.get(m.GRID) / wave(kernel)


def evenness(kernel: Kernel) -> float:
    """The share of the slots' time that whole rounds of blocks leave in use. Under one wave, a round is one an SM."""
    rounds = waves(kernel) if waves(kernel) > 1 else kernel.get(m.GRID) / max(kernel.get(m.SMS), 1)
    return rounds / math.ceil(rounds) if rounds else 1.0


def evened(demand: Demand, even: float) -> Demand:
    """Without the loss that an `evenness` explains. It shows first as idle SMs, and then as empty slots."""
    spread = min(demand.spread / even, 1)
    return replace(demand, spread=spread, fill=min(demand.fill * demand.spread / spread / even, 1))
