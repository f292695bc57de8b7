"""Run a study's jobs in this process, which is quicker than Snakemake's one process a job."""

from gpuwhy.pipeline import job
from gpuwhy.pipeline.plan import Plan

_AFTER_SELECTION = ("profile", "claims", "report", "manifest")


def run_through(plan: Plan, stage: str) -> None:
    """A stage, and what it needs."""
    if stage in _AFTER_SELECTION:
        _finish(plan, "select")
        plan.add_profiles()
        _finish(plan, "explain")
    _finish(plan, stage)


def _finish(plan: Plan, stage: str) -> None:
    for each in plan.with_needs(plan.at(stage)):
        if not plan.path(each).exists():
            job.run(plan, each)
