"""Arithmetic in FP64, whose pipe is from 2 to 64 times narrower than FP32's."""

from collections.abc import Mapping
from dataclasses import replace

from gpuwhy.analysis.kernel import calibration, waits
from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.kernel.rules.rule import BANDWIDTH, Found, Share
from gpuwhy.analysis.kernel.traffic import ratio
from gpuwhy.formats.sass import Instruction
from gpuwhy.units import percent

_PIPE = f"sm__pipe_fp64_cycles_active{m.ACTIVE}"
NEEDS = (m.INSTRUCTIONS, (_PIPE, f"sm__pipe_fp64_cycles_active{m.ELAPSED}", f"sm__inst_executed_pipe_fp64{m.ACTIVE}"))
SAVING_NEEDS = (m.SMS, f"sm__inst_executed_pipe_xu{m.ACTIVE}")
WATCH = {_PIPE: "down", m.stall("math_pipe_throttle"): "down"}
RIVAL = BANDWIDTH
LABEL = "FP64 arithmetic"
FIX = (
    "Compute in float where its precision is enough: look for literals such as 0.5 for 0.5f, and for sqrt, exp and pow."
)

LEAST_SHARE = 0.005  # of the instructions: at a 64th of the rate, this many take a third of the issue time
# The instructions that a library function sheds in float, which needs fewer terms.
DIVISION_SHED = 7  # also a root
SERIES_SHED = 12  # an exponential, a sine or a power
MOVES_SHED = 0.8  # a double constant takes two moves, and a float one fits in its instruction
GUESSED_SHED = 16  # for a function of unknown kind, with its moves
MOST_SHED = 0.65  # of the instructions
_ROUNDING_CONSTANT = "6.755399441055744"  # adding it rounds a double to an integer, as exp does


def _is_conversion(instruction: Instruction) -> bool:
    return instruction.opcode == "F2F" and "F64" in instruction.modifiers


def _is_move(instruction: Instruction) -> bool:
    return instruction.opcode in ("MOV", "UMOV") or instruction.mnemonic.startswith("IMAD.MOV")


def _starts_division(instruction: Instruction) -> bool:
    return instruction.opcode == "MUFU" and any("64H" in modifier for modifier in instruction.modifiers)


def _starts_series(instruction: Instruction) -> bool:
    rounds = instruction.opcode == "F2I" and "F64" in instruction.modifiers
    return rounds or (instruction.opcode == "DFMA" and _ROUNDING_CONSTANT in instruction.text)


def apply(kernel: Kernel, parents: Mapping[str, float]) -> Found | None:
    total = kernel[m.INSTRUCTIONS]
    arithmetic, conversions = kernel.executed(lambda each: each.is_double), kernel.executed(_is_conversion)
    on_xu = kernel.executed(waits.is_special)
    shed = DIVISION_SHED * kernel.executed(_starts_division) + SERIES_SHED * kernel.executed(_starts_series)
    shed += MOVES_SHED * min(kernel.executed(_is_move), 2 * arithmetic)
    if not kernel.steps:
        arithmetic = kernel.operations("dadd", "dmul", "dfma") / max(kernel.get(m.THREADS_PER_INSTRUCTION, 32), 1)
        on_xu = _on_special_pipe(kernel)
        # Much use of that pipe is conversion. A little is the start of library functions, after one in and one out.
        conversions = min(on_xu, 2 * arithmetic if on_xu > 0.4 * arithmetic else 2 * kernel.warps)
        shed = (on_xu - conversions) * GUESSED_SHED
    if arithmetic + conversions < LEAST_SHARE * total:
        return None
    shed = min(shed, MOST_SHED * total, 2 * arithmetic)

    def fixed(demand: Demand) -> Demand:
        if "issue" in demand.busy_ns:  # slots that were lost to the FP64 pipe's queue come back
            demand = demand.with_busy(issue=calibration.utilisation(kernel)["issue"] * kernel[m.DURATION])
        fewer = demand.with_instructions(max(1 - (conversions + shed) / total, 0.1), "xu")
        fewer = fewer.scaled(fp64=0, sm=0, xu=1 - ratio(conversions, on_xu) if on_xu else 1)
        # A dependent instruction follows a float one in half the time.
        return replace(fewer, compute_ns=fewer.compute_ns * (1 - 0.5 * ratio(arithmetic + conversions, total)))

    return Found(
        f"{percent(ratio(arithmetic + conversions, total))} of the instructions executed are FP64 arithmetic or "
        "conversions.",
        Share(ratio(arithmetic + conversions, total), "FP64 instructions", "instructions executed"),
        fixed,
        blame=lambda step: step.count() * (step.instruction.is_double or _is_conversion(step.instruction)),
        blamed="FP64 instructions",
    )


def _on_special_pipe(kernel: Kernel) -> float:
    """That pipe takes one warp's instruction every two cycles in each SM."""
    return kernel.get(f"sm__inst_executed_pipe_xu{m.ACTIVE}") / 100 * kernel.get(m.SM_CYCLES) * kernel.get(m.SMS) / 2
