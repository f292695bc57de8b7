"""The estimate that Nsight Compute gives for achieved occupancy, worked out from the same counters."""

from dataclasses import dataclass, field
from typing import Literal

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.kernel import Kernel

LEAST_GAP = 10  # points between theoretical and achieved occupancy
ISSUE_TARGET = 0.6  # instructions a scheduler a cycle: above this, the parent rule gives no weight
LAUNCHES_NAMED = 3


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
        ranked = sorted(launch.instances.get(m.THEORETICAL, {}).items(), key=lambda item: -item[1])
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


def _issue_slot_weight(kernel: Kernel) -> float | None:
    """The idle share of the issue slots, but no more than the busiest unit has to spare."""
    # A details page gives the rate to two digits, and the same figure as a percentage to four.
    rate = kernel.get(f"smsp__issue_active{m.ACTIVE}", 100 * kernel.get(m.ISSUE_RATE, 1)) / 100
    if rate >= ISSUE_TARGET:
        return None
    return 1 - max(rate, kernel.get(m.SM_THROUGHPUT) / 100, kernel.get(m.MEMORY_THROUGHPUT) / 100)
