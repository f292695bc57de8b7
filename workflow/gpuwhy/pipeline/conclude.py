"""The end of every target: say what was found, and fail if a gate did.

It leaves its receipt only when the gates pass, so a failed study exits 1 on every run.
"""

from pathlib import Path

from gpuwhy import files, messages
from gpuwhy.claims.outcome import Gate, Outcome
from gpuwhy.errors import DONE, FAILED
from gpuwhy.evidence.record import Evidence, Reads
from gpuwhy.pipeline import clearing, last_good, resuming, stages
from gpuwhy.pipeline.plan import DERIVED, Plan
from gpuwhy.report import wording


def conclusion_path(plan: Plan, stage: str) -> Path:
    return plan.results / DERIVED / "conclusion" / plan.manifest.key / f"{stage}.json"


def withdraw(plan: Plan, stage: str) -> None:
    """Top-level files have fixed paths. Before a stage writes its own, all that described the old ones must go."""
    order = list(stages.PUBLISHED)
    for later in order[order.index(stage) :]:
        derived = plan.results / DERIVED
        for receipt in (*derived.glob(f"{later}/*/done.json"), *derived.glob(f"conclusion/*/{later}.json")):
            receipt.unlink()
        clearing.make_way(plan.results, later)
        for name in stages.PUBLISHED[later]:
            (plan.results / name).unlink(missing_ok=True)


def conclude(plan: Plan, stage: str) -> int:
    resuming.end_rerun(plan)
    if stage in stages.PUBLISHED:
        outcome = Outcome.from_json(files.read_json(plan.results / "claims.json"))
        gates = outcome.gates
        print(f"{wording.terminal(outcome)}\nWritten: {_shown(plan, stage)}")
    else:
        gates = _conclude_early(plan, stage)
    failed = [gate for gate in gates if gate.status == "failed"]
    for gate in failed:
        messages.say(wording.gate_failure(gate), messages.FAILED)
    if failed and not plan.situation.recording and not plan.situation.check:
        messages.say("a failure is kept, and not retried; if its cause is not in the sources, run with --rerun gate")
    if stage not in stages.PUBLISHED and (plan.results / "claims.json").exists() and _is_outdated(plan):
        if failed:
            withdraw(plan, "claims")  # an older report would show a figure of a variant that is now wrong
        else:
            messages.say(f"the report in {plan.results} is of an earlier run; a run with no stage brings it up to date")
    if not failed and stage == stages.STAGES[-1]:
        last_good.drop(plan.results)
    if not failed:
        files.write_json(conclusion_path(plan, stage), {"stage": stage})
    return FAILED if failed else DONE


def up_to_date(plan: Plan, stage: str) -> str:
    """The end of a run that had nothing to do."""
    if stage in stages.PUBLISHED and (claims := plan.results / "claims.json").exists():
        return f"{wording.terminal(Outcome.from_json(files.read_json(claims)))}\nUp to date: {_shown(plan, stage)}"
    return f"Up to date: the {stage} stage of {plan.results}"


def _shown(plan: Plan, stage: str) -> Path:
    return plan.results / ("claims.json" if stage == "claims" else "report.html")


def _is_outdated(plan: Plan) -> bool:
    """Whether the top-level files are of other sources, settings or attempts than this run's."""
    return not plan.path(plan.claims).exists() or bool(resuming.stale(plan))


def _conclude_early(plan: Plan, stage: str) -> list[Gate]:
    from gpuwhy.claims.facts import gather

    if stage in stages.AFTER_SELECTION:
        plan.add_profiles()
    reads, jobs = Reads(plan.results), plan.at(stage)
    reached = set(plan.with_needs(jobs))
    evidence = {job: Evidence(reads, plan.path(job)) for job in reached}
    print("\n".join(f"Written: {plan.results / evidence[job].folder}" for job in jobs) or f"There is no {stage} job.")
    gated = [subject for subject in plan.study.subjects if plan.job("gate", subject) in reached]
    return [gather(s, (evidence[job] for job in plan.of(s) if job in reached)).gate_row for s in gated]
