"""A warp's threads take different paths, so it issues each path with part of its threads."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel import waits
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.kernel import Kernel, Step
from gpuwhy.analysis.kernel.rules.rule import BANDWIDTH, Found, Share
from gpuwhy.analysis.kernel.traffic import ratio
from gpuwhy.formats.sass import Instruction

NEEDS = (m.THREADS_PER_INSTRUCTION,)
PARENTS = ("atomic_contention",)  # the threads whose swap failed go round again
WATCH = {m.THREADS_PER_INSTRUCTION: "up", m.INSTRUCTIONS: "down"}
RIVAL = BANDWIDTH
LABEL = "warp divergence"
FIX = "Group the work so that a warp's threads take the same path, and loop as many times."

LEAST_WASTE = 0.1
LEAST_PREDICATED = 0.2  # a guard that holds for fewer threads is a bounds check or a leader's job, not one of two paths


def _wasted(step: Step) -> float:
    """The executions that full warps would not need."""
    count, threads = step.count(), step.count("thread_inst_executed")
    acting, instruction = step.count("thread_inst_executed_true"), step.instruction
    if instruction.opcode[:1] in "FDHM" and acting >= LEAST_PREDICATED * threads:
        threads = acting
    if threads <= count and instruction.space:  # one thread that writes for its block can't be joined by others
        return 0.0
    return max(count - threads / m.WARP_THREADS, 0.0) if threads else 0.0


def apply(kernel: Kernel, parents: Mapping[str, float]) -> Found | None:
    threads = kernel[m.THREADS_PER_INSTRUCTION]
    waste = _share(kernel, kernel.steps, 1 - ratio(threads, m.WARP_THREADS))
    if waste < LEAST_WASTE or not threads:
        return None

    def fixed(demand: Demand) -> Demand:
        def kept(chosen: Callable[[Instruction], object]) -> float:
            return 1 - _share(kernel, [step for step in kernel.steps if chosen(step.instruction)], waste)

        in_memory = kept(lambda each: each.space)
        waiting = 1 - _share(kernel, [step for step, _ in waits.round_trips(kernel, waits.is_far)], waste)
        fewer = demand.with_instructions(1 - waste, "xu", "fp64", "lsu").scaled(
            xu=kept(waits.is_special), fp64=kept(lambda each: each.is_double), lsu=in_memory, l1=in_memory
        )
        return replace(fewer, trips=demand.trips * waiting)

    return Found(
        f"An instruction runs with {threads:.1f} of a warp's {m.WARP_THREADS} threads on average.",
        Share(waste, "executions that full warps would not need", "instructions executed"),
        fixed,
        blame=_wasted,
        blamed="excess executions",
    )


def _share(kernel: Kernel, steps: list[Step], default: float) -> float:
    if not kernel.has("thread_inst_executed") or not steps:
        return default
    return sum(map(_wasted, steps)) / sum(step.count() for step in steps)
