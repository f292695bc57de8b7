"""Apply the rules to a launch, and predict what each fix saves."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter
from typing import Literal

import msgspec

from gpuwhy.analysis.kernel import calibration, hotspots, own_rules, rules
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.hotspots import Spot
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.kernel.rules.rule import ARITHMETIC, Found, Needs, Rival, Rule, Share

# A parent whose fix is worth making, and saves nearly what its child's does, is the nearer cause and comes first.
WORTH_FIXING = 0.1
NEARLY = 0.18
LEAST_SAVING = 0.03  # below this, a prediction is within its own error
DOUBT = 0.05  # a saving that may be too large by more than this is not given


@dataclass(frozen=True)
class Watched:
    metric: str
    value: float
    change: str


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    cause: str
    saving: float | None  # of the kernel's duration; None where there is only a local estimate
    scope: Literal["kernel", "local"]
    summary: str
    fix: str
    local: Share | None
    next_ceiling: str | None  # what limits the kernel after the fix
    bounded_by: str | None  # the parent whose saving this one was cut to
    unbounded_saving: float | None
    watch: list[Watched]
    where: list[Spot]
    end_to_end_saving: float | None = None  # of a repetition, in a study; elsewhere the JSON leaves it out

    @property
    def rival(self) -> Rival:
        return shipped()[self.cause].rival if self.cause in rules.NAMES else ARITHMETIC

    @property
    def of_one_shape(self) -> bool:
        return self.cause in rules.NAMES and shipped()[self.cause].of_one_shape


@dataclass(frozen=True)
class Applied:
    findings: list[Finding]  # the largest saving first
    skipped: dict[str, list[str]]  # the rules that could not run or predict, with the metrics that each lacks


@cache
def shipped() -> dict[str, Rule]:
    """By cause, parents first."""
    found = {name: Rule.of(importlib.import_module(f"{rules.__name__}.{name}"), name) for name in rules.NAMES}
    order = TopologicalSorter({name: rule.parents for name, rule in found.items()}).static_order()
    return {name: found[name] for name in order}


def in_words(cause: str) -> str:
    """A shipped rule's LABEL. A user's rule goes by its name."""
    shipped_rule = importlib.import_module(f"{rules.__name__}.{cause}") if cause in rules.NAMES else None
    return getattr(shipped_rule, "LABEL", cause)


def title(cause: str) -> str:
    words = in_words(cause)
    return cause if words == cause else words[0].upper() + words[1:]


def apply_all(kernel: Kernel, demand: Demand | None, own: Sequence[Rule] = ()) -> Applied:
    findings, skipped = [], {}
    savings: dict[str, float] = {}
    for rule in (*shipped().values(), *own):
        if lacking := _lacking(kernel, rule.needs):
            skipped[rule.cause] = lacking
            continue
        parents = {name: savings[name] for name in rule.parents if name in savings}
        with own_rules.blamed_on(rule.file):
            if (found := rule.apply(kernel, parents)) is None:
                continue
            if lacking := _lacking(kernel, rule.saving_needs):
                skipped[rule.cause] = lacking
            finding = _finding(kernel, None if lacking else demand, rule, own_rules.checked(found), parents)
            if rule.file:  # a user's rule may give NumPy's numbers, or something that can't be stored
                finding = msgspec.convert(msgspec.to_builtins(finding, enc_hook=float), Finding)
        findings.append(finding)
        if finding.saving is not None:
            savings[rule.cause] = finding.saving
    return Applied(sorted(findings, key=lambda finding: -(finding.saving or 0)), skipped)


def _lacking(kernel: Kernel, needs: Needs) -> list[str]:
    choices = [(need,) if isinstance(need, str) else need for need in needs]
    return [names[0] for names in choices if not any(map(kernel.has, names))]


def _finding(kernel: Kernel, demand: Demand | None, rule: Rule, found: Found, parents: dict[str, float]) -> Finding:
    saving, ceiling, bound = found.saving, None, None
    if found.fixed and demand:
        fixed = found.fixed(demand)
        saving, ceiling = max(1 - fixed.time_ns / demand.time_ns, 0.0), fixed.ceiling
        # A memory that the profile does not cover may stop the fix as soon as its own work is done.
        unseen = max((share for unit, share in calibration.unseen(kernel).items() if unit != "sm"), default=0)
        # And where no unit is saturated, only the stall reasons can show that a fix gains nothing.
        idle = max(calibration.utilisation(kernel).values(), default=0) < calibration.SATURATED
        if saving > 1 - unseen + DOUBT or (saving < LEAST_SAVING and idle and not kernel.has(*calibration.WAITS)):
            saving, ceiling = None, None
    unbounded = saving
    if saving and parents and max(saving - NEARLY, WORTH_FIXING) <= max(parents.values()) < saving:
        bound = max(parents, key=parents.__getitem__)
        saving = parents[bound]
    moved = found.watch or rule.watch
    watch = [Watched(metric, kernel[metric], change) for metric, change in moved.items() if kernel.has(metric)]
    where = hotspots.by_line(kernel, found.blame, found.blamed) if found.blame else []
    scope: Literal["kernel", "local"] = "local" if saving is None else "kernel"
    fix = found.fix or rule.fix
    return Finding(rule.cause, saving, scope, found.summary, fix, found.local, ceiling, bound, unbounded, watch, where)
