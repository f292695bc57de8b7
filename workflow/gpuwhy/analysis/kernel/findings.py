"""Apply the rules to a launch, and predict what each fix saves."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from gpuwhy.analysis.kernel import hotspots, own_rules, rules
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.hotspots import Spot
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.kernel.rules.rule import Found, Rule, Share

# A parent whose fix is worth making, and saves nearly what its child's does, is the nearer cause and comes first.
WORTH_FIXING = 0.1
NEARLY = 0.18


@dataclass(frozen=True)
class Watched:
    metric: str
    value: float
    change: str


@dataclass(frozen=True)
class Finding:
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
    where: list[Spot] = field(default_factory=list)


@dataclass(frozen=True)
class Applied:
    findings: list[Finding]  # the largest saving first
    skipped: dict[str, list[str]]  # the rules that could not run, with the metrics that each lacks


@cache
def shipped() -> tuple[Rule, ...]:
    return tuple(Rule.of(importlib.import_module(f"{rules.__name__}.{name}"), name) for name in rules.NAMES)


def apply_all(kernel: Kernel, demand: Demand | None, own: Sequence[Rule] = ()) -> Applied:
    findings, skipped = [], {}
    savings: dict[str, float] = {}
    for rule in (*shipped(), *own):
        choices = [(need,) if isinstance(need, str) else need for need in rule.needs]
        if lacking := [names[0] for names in choices if not any(map(kernel.has, names))]:
            skipped[rule.cause] = lacking
            continue
        parents = {name: savings[name] for name in rule.parents if name in savings}
        with own_rules.blamed_on(rule.file):
            if (found := rule.apply(kernel, parents)) is None:
                continue
            findings.append(finding := _finding(kernel, demand, rule, own_rules.checked(found), parents))
        if finding.saving is not None:
            savings[rule.cause] = finding.saving
    return Applied(sorted(findings, key=lambda finding: -(finding.saving or 0)), skipped)


def _finding(kernel: Kernel, demand: Demand | None, rule: Rule, found: Found, parents: dict[str, float]) -> Finding:
    saving, ceiling, bound = found.saving, None, None
    if found.fixed and demand:
        fixed = found.fixed(demand)
        saving, ceiling = max(1 - fixed.time_ns / demand.time_ns, 0.0), fixed.ceiling
    unbounded = saving
    if saving and parents and max(saving - NEARLY, WORTH_FIXING) <= max(parents.values()) < saving:
        bound = max(parents, key=parents.__getitem__)
        saving = parents[bound]
    watch = [Watched(metric, kernel[metric], change) for metric, change in rule.watch.items() if kernel.has(metric)]
    where = hotspots.by_line(kernel, found.blame, found.blamed) if found.blame else []
    scope: Literal["kernel", "local"] = "local" if saving is None else "kernel"
    return Finding(
        rule.cause, saving, scope, found.summary, rule.fix, found.local, ceiling, bound, unbounded, watch, where
    )
