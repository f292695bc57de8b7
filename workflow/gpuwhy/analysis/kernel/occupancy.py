"""The estimate that Nsight Compute gives for achieved occupancy, worked out from the same counters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.kernel import Kernel

LEAST_GAP = 10  # points between theoretical and achieved occupancy
ISSUE_TARGET = 0.6  # instructions a scheduler a cycle: above this, the parent rule gives no weight
LAUNCHES_NAMED = 3
REGISTER_STEP = 8  # a thread gets its registers this many at a time
_SM_HOLDS = ("warps", "blocks", "registers", "shared_memory")


@dataclass(frozen=True)
class Gap:
    launch: str
    name: str | None
    theoretical: float  # as a share; the achieved occupancy is known only for the whole workload
    gap: float


@dataclass(frozen=True)
class NcuEstimate:
    saving: float | None  # None for a workload of several launches
    scope: Literal["local", "global"] | None
    local: float | None = None
    parent_bound: float | None = None  # from issue-slot utilisation
    launches: list[Gap] = field(default_factory=list)  # of a workload of several: those with the largest gaps


def ncu_estimate(kernel: Kernel) -> NcuEstimate | None:
    """None where ncu's rule would not fire."""
    if not kernel.has(m.ACHIEVED):
        return None
    achieved, launch = kernel[m.ACHIEVED], kernel.launch
    if launch.kind != "kernel":
        ranked = sorted(_theoretical_by_launch(kernel).items(), key=lambda item: -item[1])
        gaps = [
            Gap(key, launch.members.get(key), theoretical / 100, (theoretical - achieved) / 100)
            for key, theoretical in ranked[:LAUNCHES_NAMED]
            if theoretical - achieved > LEAST_GAP
        ]
        return NcuEstimate(None, None, launches=gaps) if gaps else None
    if kernel.get(m.THEORETICAL) - achieved <= LEAST_GAP:
        return None
    local, bound = 1 - achieved / kernel[m.THEORETICAL], _issue_slot_weight(kernel)
    return NcuEstimate(
        local if bound is None else min(local, bound), "local" if bound is None else "global", local, bound
    )


def _theoretical_by_launch(kernel: Kernel) -> Mapping[str, float]:
    """ncu leaves it out of some graphs and ranges, and there gives a block's shared memory as the configuration's."""
    instances = kernel.launch.instances
    device = [kernel.get(f"device__attribute_max_{name}_per_multiprocessor") for name in _SM_HOLDS]
    if m.THEORETICAL in instances or not all(device):
        return instances.get(m.THEORETICAL, {})
    found = {}
    for key, threads in instances.get(m.BLOCK, {}).items():
        warps = max(math.ceil(threads / m.WARP_THREADS), 1)
        registers = math.ceil(instances.get(m.REGISTERS, {}).get(key, 0) / REGISTER_STEP) * REGISTER_STEP
        shared = instances.get("launch__shared_mem_config_size", {}).get(key, 0)
        taken = warps, 1, registers * warps * m.WARP_THREADS, shared
        blocks = min(held // max(each, 1) for held, each in zip(device, taken, strict=True))
        found[key] = 100 * blocks * warps / device[0]
    return found


def _issue_slot_weight(kernel: Kernel) -> float | None:
    """The idle share of the issue slots, but no more than the busiest unit has to spare."""
    if (rate := kernel.issue_rate) is None or rate >= ISSUE_TARGET:
        return None
    return 1 - max(rate, kernel.get(m.SM_THROUGHPUT) / 100, kernel.get(m.MEMORY_THROUGHPUT) / 100)
