"""The source lines and instructions where a counter falls, or where warps were sampled."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.blame import Blame
from gpuwhy.analysis.kernel.kernel import Kernel, Step
from gpuwhy.analysis.kernel.rules.rule import Share
from gpuwhy.formats.sass import Instruction

MOST_SPOTS = 5
LEAST_SHARE = 0.03

Weights = Mapping[tuple[int, str], float]  # by an instruction's offset and a stall reason, which may be empty


@dataclass(frozen=True)
class Hot:
    """A source line, by its top reason's heaviest instruction. With no line information, one instruction."""

    instruction: Instruction
    reason: str
    weight: float
    weights: Weights  # all that fall on it


@dataclass(frozen=True)
class Located:
    file: str | None
    line: int | None
    offset: int
    sass: str


@dataclass(frozen=True)
class Spot(Located):
    """A hot line in a diagnosis."""

    share: Share
    reason: str | None = None  # of a stall
    waits_for: Located | None = None


def by_reason(*parts: Weights) -> dict[str, float]:
    """The heaviest first."""
    sums: dict[str, float] = defaultdict(int)
    for weights in parts:
        for (_, reason), weight in weights.items():
            sums[reason] += weight
    return dict(sorted(sums.items(), key=lambda item: (-item[1], item[0])))


def hottest(blame: Blame, weights: Weights, *, by_line: bool = True, reason: str | None = None) -> list[Hot]:
    """The heaviest first. With a `reason`, only its weights count."""
    groups: dict[object, dict[tuple[int, str], float]] = defaultdict(dict)
    for offset, state in sorted(weights):
        groups[(by_line and blame.at(offset).place) or offset][offset, state] = weights[offset, state]
    found = []
    for here in groups.values():
        reasons = by_reason(here)
        top = reason or next(iter(reasons))
        if top in reasons:
            offset, _ = max((key for key in here if key[1] == top), key=here.__getitem__)
            found.append(Hot(blame.at(offset), top, reasons[top] if reason else sum(reasons.values()), here))
    return sorted(found, key=lambda hot: -hot.weight)


def located(instruction: Instruction) -> Located:
    file, line = instruction.place or (None, None)
    return Located(file, line, instruction.offset, instruction.text)


def waits_for(blame: Blame, hot: Hot) -> Located | None:
    return located(awaited) if (awaited := blame.awaited(hot.instruction.offset, hot.reason)) else None


def sampled(kernel: Kernel) -> Weights:
    """ncu's samples. Those that it counts as not issued are some of the same again."""
    return {
        (each.offset, name.removeprefix(m.SAMPLED_PREFIX)): count
        for each in kernel.instructions
        for name, count in each.counters.items()
        if count and name.startswith(m.SAMPLED_PREFIX) and not name.endswith("_not_issued")
    }


def by_line(kernel: Kernel, weight: Callable[[Step], float], counted: str) -> list[Spot]:
    weights = {(step.instruction.offset, ""): weight(step) for step in kernel.steps if weight(step) > 0}
    return _spots(kernel, weights, sum(weights.values()), counted)


def stalls(kernel: Kernel) -> list[Spot]:
    """A warp is sampled at the instruction that waits, so each spot also names the one that it waits for."""
    counts = {(each.offset, ""): each.count(m.SAMPLES) for each in kernel.instructions}
    # A warp that drains after its EXIT is sampled at an instruction that never ran, and so is no step.
    ran = {step.instruction.offset for step in kernel.steps}
    weights = {key: count for key, count in (sampled(kernel) or counts).items() if count and key[0] in ran}
    return _spots(kernel, weights, sum(counts.values()), "warp samples")


def _spots(kernel: Kernel, weights: Weights, total: float, counted: str) -> list[Spot]:
    spots, blame = [], Blame(kernel.instructions)
    for rank, hot in enumerate(hottest(blame, weights)[:MOST_SPOTS] if total else ()):
        share = Share(hot.weight / total, f"{counted} here", f"all {counted}")
        if rank == 0 or share.value >= LEAST_SHARE:
            where, awaited = located(hot.instruction), waits_for(blame, hot)
            spots.append(Spot(**vars(where), share=share, reason=hot.reason or None, waits_for=awaited))
    return spots
