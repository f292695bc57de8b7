"""What the schedulers saw: how many warps could issue, and why the rest could not."""

from dataclasses import dataclass

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.kernel.rules.rule import Share

MEANINGS = {
    "long_scoreboard": "waiting for global or local memory",
    "short_scoreboard": "waiting for shared memory or a special function",
    "wait": "waiting for the last instruction's result",
    "barrier": "waiting for the block at a barrier",
    "membar": "waiting at a memory fence",
    "lg_throttle": "queueing to access global or local memory",
    "mio_throttle": "queueing for shared memory or a special function",
    "tex_throttle": "queueing for the texture unit, or a narrow FP64 pipe",
    "math_pipe_throttle": "queueing for a busy arithmetic pipe",
    "dispatch_stall": "queueing for the register file",
    "not_selected": "ready, while another warp issues",
    "selected": "issuing",
    "drain": "waiting for its last stores, at exit",
    "branch_resolving": "waiting for a branch's target",
    "no_instruction": "waiting for its next instruction",
    "no_instructions": "waiting for its next instruction",
    "imc_miss": "waiting for a constant",
    "gmma": "waiting for the tensor cores",
    "warpgroup_arrive": "waiting for the tensor cores",  # the PC sampler's name for gmma
    "sleeping": "sleeping",
}


@dataclass(frozen=True)
class Stall:
    reason: str
    meaning: str
    cycles: float  # for each instruction issued
    share: Share


@dataclass(frozen=True)
class Scheduler:
    """Means for one scheduler, over the cycles in which it has a warp."""

    active_warps: float | None
    eligible_warps: float | None
    issue_rate: Share | None
    cycles_per_issue: float | None  # a warp's cycles from one instruction to its next


def meaning(reason: str) -> str:
    return MEANINGS.get(reason, reason.replace("_", " "))


def scheduler(kernel: Kernel) -> Scheduler:
    rate = kernel.issue_rate
    return Scheduler(
        kernel.find("smsp__warps_active.avg.per_cycle_active"),
        kernel.find(m.ELIGIBLE),
        None if rate is None else Share(rate, "cycles that issue an instruction", "a scheduler's active cycles"),
        kernel.find(m.CYCLES_PER_ISSUE),
    )


def breakdown(kernel: Kernel) -> list[Stall]:
    total = sum(kernel.stalls.values())
    return [
        Stall(reason, meaning(reason), cycles, Share(cycles / total, "warp cycles in this state", "all warp cycles"))
        for reason, cycles in sorted(kernel.stalls.items(), key=lambda item: (-item[1], item[0]))
        if cycles
    ]
