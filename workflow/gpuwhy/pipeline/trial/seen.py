"""A trial's variants, and what their gates and diagnoses have shown so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwhy import files
from gpuwhy.analysis.timeline.loader_pace import NEVER_AHEAD
from gpuwhy.analysis.timeline.together import LOADER
from gpuwhy.claims import facts as gathering
from gpuwhy.claims import savings, trial
from gpuwhy.claims.facts import Facts
from gpuwhy.evidence.record import RUN, Evidence, Reads
from gpuwhy.formats.steps_json import Found
from gpuwhy.harness import fixes
from gpuwhy.pipeline.plan import Plan
from gpuwhy.stages import slots
from gpuwhy.stages.settings import Run

BASELINE = "baseline"


@dataclass(frozen=True)
class Variant:
    apply: tuple[str, ...] = ()
    baseline: str | None = None

    @property
    def name(self) -> str:
        return "+".join(self.apply) or BASELINE

    def adding(self, *names: str) -> "Variant":
        """Less what the new fixes replace."""
        known, apply = fixes.load(), list(dict.fromkeys([*self.apply, *names]))
        replaced = {old for name in apply if name in known for old in known[name].replaces}
        return Variant(tuple(name for name in apply if name not in replaced), self.name)


@dataclass(frozen=True, eq=False)
class Seen:
    variant: Variant
    facts: Facts

    @property
    def found(self) -> Found:
        return self.facts.found

    @property
    def step_ns(self) -> float:
        return self.found.step_ns or 0

    @property
    def busy_share(self) -> float | None:
        return trial.busy_share(self.facts.diagnosis)

    def predicted(self, *names: str) -> float | None:
        return savings.of_timed_step(self.facts, names)

    @property
    def planned(self) -> set[str]:
        """The fixes that are worth making together. One of them may gain nothing until the others have been made."""
        plan = self.facts.diagnosis.plan if self.facts.diagnosis else ()
        return {name for each in plan if each.apply for name in each.apply.split("+")}

    @property
    def needs_workers(self) -> bool:
        """Those that it has are never ahead, so they would hide what the other fixes save."""
        return self.found.loader_share >= NEVER_AHEAD and LOADER in self.planned


def read(results: Path, variants: Sequence[Variant]) -> dict[str, Seen]:
    """Of those whose gates have finished, by name."""
    plan, reads, seen = Plan(Run(**files.read_json(results / RUN))), Reads(results), {}
    for variant in (each for each in variants if each.name in plan.study.variants):
        subject = next(each for each in plan.study.subjects if each.variant == variant.name)
        jobs = (job for stage in ("gate", "stats", "diagnose") for job in plan.of(stage, [subject]))
        evidence = [Evidence(reads, done) for job in jobs if (done := slots.finished(results, plan.slot(job)))]
        if evidence and evidence[0].stage == "gate":
            seen[variant.name] = Seen(variant, gathering.gather(subject, evidence))
    return seen
