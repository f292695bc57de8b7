"""What a launch asks of the GPU, and how long that takes.

A kernel can't finish before its busiest unit does, nor before its warps have waited out their own dependencies. A fix
is a changed Demand. Its time is found the same way as the kernel's own, so it stops at whichever ceiling comes next.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

LATENCY = "latency"


@dataclass(frozen=True)
class Unit:
    label: str
    group: str  # units of one group serve the same requests in a pipeline, so only the busiest counts
    attainable: float  # the share of its peak that a kernel bound by it alone reaches
    in_sm: bool  # an idle SM leaves its part of this unit unused


UNITS = {
    "dram": Unit("DRAM bandwidth", "memory", 0.93, False),
    "l2": Unit("L2 throughput", "memory", 0.95, False),
    "crossbar": Unit("the SMs' links to L2", "memory", 0.95, True),
    "l1": Unit("L1 and shared memory throughput", "l1", 1.0, True),
    "issue": Unit("the instruction issue rate", "compute", 0.98, True),
    "fp64": Unit("the FP64 pipe", "compute", 0.98, True),
    "fma": Unit("the FMA pipe", "compute", 0.98, True),
    "alu": Unit("the integer pipe", "compute", 0.98, True),
    "xu": Unit("the special-function pipe", "compute", 0.98, True),
    "lsu": Unit("the load and store pipe", "l1", 0.98, True),
    "tensor": Unit("tensor-core throughput", "compute", 0.95, True),
    "sm": Unit("another unit of the SM", "compute", 0.98, True),
    "atomics": Unit("the queue of atomics at their addresses", "atomics", 1.0, False),
    "blocks": Unit("the rate of starting blocks", LATENCY, 1.0, False),
}
PIPES = ("issue", "fp64", "fma", "alu", "xu", "lsu", "tensor", "sm")

# One round trip with no queue, as measured on an H100. In nanoseconds they differ little between GPUs.
L1_NS, L2_NS, DRAM_NS = 20.0, 140.0, 330.0
LOADED_LATENCY = 0.8  # a trip to a saturated memory takes this much longer, before any queue builds in the SM
BEST_OVERLAP = 4.0  # the exponent that joins two equal limits to 1.19 times either


def label(ceiling: str) -> str:
    return UNITS[ceiling].label if ceiling in UNITS else "latency"


@dataclass(frozen=True)
class Demand:
    busy_ns: Mapping[str, float]  # by unit: how long the launch's work keeps it busy, at its peak rate

    # Warps' time with no queues, summed over the launch.
    compute_ns: float = 0.0  # issuing, and waiting for results inside the SM
    trips: float = 0.0  # waits for global or local memory
    loads_per_trip: float = 1.0
    l2_share: float = 0.0  # of the sectors loaded, those that come from L2 or beyond
    dram_share: float = 0.0  # and those that come from DRAM
    exposed: float = 1.0  # what a trip costs this kernel, over its nominal length
    barriers: float = 0.0  # time at barriers, over all other time
    turnaround_ns: float = 0.0  # slots standing empty between one block and the next

    sms: float = 1.0
    slots: float = 1.0  # the warps that a busy SM holds
    block_warps: float = 1.0
    spread: float = 1.0  # the SMs' mean busy time, over the busiest one's
    schedulers: float = 1.0  # of a busy SM's schedulers, the share that have a warp to run
    fill: float = 1.0  # of a busy SM's slots, the share that unequal warps and blocks leave in use
    start_ns: float = 0.0  # starting and ending the launch
    overlap: float = BEST_OVERLAP  # 1 where limits add up; the higher, the more they hide each other

    def scaled(self, **factors: float) -> Self:
        """With some units' work multiplied, as in `scaled(dram=0.5)`."""
        if unknown := factors.keys() - UNITS.keys():
            raise ValueError(f'there is no unit "{min(unknown)}"; choose from: {", ".join(UNITS)}')
        return replace(self, busy_ns={unit: ns * factors.get(unit, 1.0) for unit, ns in self.busy_ns.items()})

    def with_busy(self, **busy_ns: float) -> Self:
        return replace(self, busy_ns={**self.busy_ns, **busy_ns})

    def with_instructions(self, factor: float, *but: str) -> Self:
        """With every kind of instruction multiplied alike, but for some pipes."""
        fewer = self.scaled(**{pipe: factor for pipe in PIPES if pipe not in but})
        return replace(fewer, compute_ns=self.compute_ns * factor)

    @property
    def trip_ns(self) -> float:
        """A trip ends with the slowest of its loads."""
        from_l2, from_dram = (
            1 - math.pow(1 - min(s, 1), self.loads_per_trip) for s in (self.l2_share, self.dram_share)
        )
        return L1_NS + (L2_NS - L1_NS) * max(from_l2, from_dram) + (DRAM_NS - L2_NS) * from_dram

    def _usable(self, name: str) -> float:
        unit = UNITS[name]
        share = unit.attainable * (self.schedulers if unit.group == "compute" else 1)
        return share * self.spread if unit.in_sm else share

    def limits_ns(self, time_ns: float) -> dict[str, float]:
        """The least time that each ceiling allows, for a launch that loads the memory as one of `time_ns` would."""
        limits = {name: ns / self._usable(name) for name, ns in self.busy_ns.items()}
        load = min(max(limits.get("dram", 0), limits.get("l2", 0)) / max(time_ns, 1), 1)
        memory_ns = self.trips * self.trip_ns * self.exposed * (1 + LOADED_LATENCY * load)
        held_ns = (self.compute_ns + memory_ns) * (1 + self.barriers) / self.fill + self.turnaround_ns
        return limits | {LATENCY: held_ns / (self.sms * max(self.slots, 1) * self.spread)}

    @property
    def time_ns(self) -> float:
        time_ns: float = math.inf
        for _ in range(8):  # the time sets the memory's load, which lengthens the time; a few rounds settle it
            groups: dict[str, float] = {}
            for name, ns in self.limits_ns(time_ns).items():
                group = UNITS[name].group if name in UNITS else name
                groups[group] = max(groups.get(group, 0.0), ns)
            top = max(*groups.values(), 1.0)
            time_ns = top * math.pow(sum(math.pow(ns / top, self.overlap) for ns in groups.values()), 1 / self.overlap)
        return self.start_ns + time_ns

    @property
    def ceiling(self) -> str:
        """The limit that matters most."""
        limits = self.limits_ns(self.time_ns - self.start_ns)
        return max(limits, key=limits.__getitem__)
