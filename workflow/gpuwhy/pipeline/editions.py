"""Measure again where something that a build or a gate depended on has changed, though its key has not.

Such a job gets a new *edition*. That is part of its fingerprint, so its earlier attempts no longer stand.
"""

from pathlib import Path

from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import record
from gpuwhy.evidence.dependencies import Dependencies, Present
from gpuwhy.pipeline.plan import Plan
from gpuwhy.stages.measuring import is_observed
from gpuwhy.stages.sources import present
from gpuwhy.units import counted, printable

_MOST_NAMED = 3
_UNKNOWN = "the earlier measurements don't say what they depended on"


def brought_up_to_date(plan: Plan) -> tuple[Plan, str]:
    """The plan with each job's edition, and why it measures again, if it does."""
    run, now = plan.run, present(plan.run)
    jobs = [] if run.recording else [job for job in plan.jobs.values() if is_observed(job)]
    attempts = {job.name: record.last_success(job.folder(run)) for job in jobs}
    if run.machine is None:
        _refuse_edited(plan, now, [attempt for attempt in attempts.values() if attempt])
        return plan, ""

    def changes(then: Dependencies) -> list[str]:
        return list(now.changes(then, run.variables, runs_here=not run.on_cluster))

    editions, reasons = {}, []
    for name, attempt in attempts.items():
        if attempt:
            then = Dependencies.of(attempt)
            reasons += (found := changes(then) if then else [_UNKNOWN])
            editions[name] = then.edition if then and not found else attempt.name
    # A file that the study names is in the key, so an edit to it makes another job.
    if not reasons and (new := next((name for name, attempt in attempts.items() if not attempt), None)):
        alike = (plan.results / record.LIVE).glob(f"{new.rpartition('-')[0]}-{'?' * len(jobs[0].key)}")
        finished = filter(None, map(record.last_success, alike))
        earlier = max(finished, key=lambda path: path.stat().st_mtime_ns, default=None)
        reasons = changes(then) if earlier and (then := Dependencies.of(earlier)) else []
    editions = {name: edition for name, edition in editions.items() if edition}
    return Plan(run, editions) if editions else plan, _in_words(reasons)


def _refuse_edited(plan: Plan, now: Present, attempts: list[Path]) -> None:
    """With no GPU, the results may have been copied to where the data and the shell are others."""
    if edited := next((name for then in map(Dependencies.of, attempts) if then for name in now.edited(then)), None):
        raise GpuwhyError(
            f"{plan.study.path}: a GPU is needed to measure this study again, since {edited} changed, and none was "
            f"found.\nThe report in {plan.results} is of the earlier file."
        )


def _in_words(reasons: list[str]) -> str:
    reasons = list(dict.fromkeys(reasons))
    more = [f"and {counted(len(reasons) - _MOST_NAMED, 'more change')}"] if reasons[_MOST_NAMED:] else []
    return printable(", ".join([*reasons[:_MOST_NAMED], *more]))
