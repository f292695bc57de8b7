"""Run a study's jobs in this process, which is quicker than Snakemake's one process a job."""

from collections.abc import Collection, Mapping
from typing import Any

from gpuwhy.claims.facts import Facts, gather
from gpuwhy.evidence.graph import Graph
from gpuwhy.evidence.record import Evidence, Reads
from gpuwhy.pipeline.config import Config
from gpuwhy.pipeline.outdated import Outdated
from gpuwhy.pipeline.plan import Plan
from gpuwhy.stages import STAGES, slots
from gpuwhy.stages.execute import execute
from gpuwhy.stages.settings import Job

# The stages whose files each stage's rule reads. A test holds this to Snakemake's own graph.
READS = {
    "gate": ("build",),
    "timing": ("gate",),
    "capture": ("gate",),
    "operators": ("gate",),
    "sample": ("gate",),
    "tables": ("capture", "operators"),
    "stats": ("tables",),
    "diagnose": ("tables", "timing"),
    "attribute": ("tables", "timing", "diagnose"),
    "stalls": ("sample",),
    "select": ("diagnose",),
    "profile": ("capture", "select"),
    "sass": ("build", "capture"),
    "explain": ("profile", "sass", "diagnose"),
    "claims": ("timing", "stats", "attribute", "stalls", "select", "diagnose", "sass", "explain"),
    "report": ("claims",),
    "manifest": ("report",),
}


def plan_study(config: Mapping[str, Any], **options: Any) -> Plan:
    return Config.read(config).plan(**options)[0]


def run_through(plan: Plan, stage: str, forced: Collection[str] = ()) -> None:
    """A stage, and what it needs. `forced` is as `--rerun` gives it."""
    outdated, needed = Outdated(plan, forced), _needed(plan, stage)
    done = finished(plan)
    for each in (each for each in STAGES if each in needed):
        if each == "profile":
            plan.add_profiles()
            outdated.look()
            done = finished(plan)
        for job in (job for job in plan.at(each) if job in outdated.jobs):
            run_job(plan, job, done)


def run_job(plan: Plan, job: Job, done: Graph | None = None) -> None:
    done = done or finished(plan)
    done.add(attempt := execute(plan.run, job, done))
    slots.fill(plan.results, plan.slot(job), attempt)


def finished(plan: Plan) -> Graph:
    return Graph(filter(None, (slots.finished(plan.results, plan.slot(job)) for job in plan.jobs.values())))


def _needed(plan: Plan, stage: str) -> set[str]:
    reads = ("build",) if stage == "sass" and not plan.with_jit else READS.get(stage, ())
    return {stage}.union(*(_needed(plan, each) for each in reads))


def facts(plan: Plan) -> list[Facts]:
    """Of each subject, from the jobs that have finished."""
    done, reads = finished(plan), Reads(plan.results)
    return [
        gather(subject, [Evidence(reads, job) for stage in STAGES for job in done.of(plan.study, subject, stage)])
        for subject in plan.study.subjects
    ]
