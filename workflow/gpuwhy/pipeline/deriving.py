"""Run a job that derives tables and findings from raw evidence."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from gpuwhy import files
from gpuwhy.analysis import repetitions, selection, summaries
from gpuwhy.claims.facts import REPETITIONS
from gpuwhy.collect.capture import EXPORT
from gpuwhy.collect.target import Target
from gpuwhy.evidence.attempt import Attempt
from gpuwhy.formats import nsys_sqlite
from gpuwhy.pipeline.plan import SELECTION, Job, Plan
from gpuwhy.pipeline.recording import Recording
from gpuwhy.study.model import Subject


def _export(plan: Plan, subject: Subject, attempt: Attempt) -> Path | None:
    """A subject's cleaned trace, unless a gate failed."""
    capture = attempt.evidence(plan.path(plan.job("capture", subject)))
    status = capture.json("capture.json")
    return capture.path(EXPORT) if status["status"] == "captured" and not status["fault"] else None


def stats(plan: Plan, job: Job, attempt: Attempt) -> None:
    import pyarrow.parquet as pq

    if (export := _export(plan, job.subjects[0], attempt)) is None:
        return
    trace = nsys_sqlite.read(export)
    for name, report in summaries.REPORTS.items():
        table = report(trace)
        files.write_text(attempt.folder / f"{name}.csv", summaries.to_csv(table))
        pq.write_table(table, attempt.folder / f"{name}.parquet")
    attempt.write_json(REPETITIONS, repetitions.per_repetition(trace))


def select(plan: Plan, job: Job, attempt: Attempt) -> None:
    captures = [
        selection.Captured(subject, nsys_sqlite.read_launches(export), repetitions.windows(nsys_sqlite.read(export)))
        for subject in plan.study.subjects
        if (export := _export(plan, subject, attempt))
    ]
    picked = selection.select(plan.study, captures)
    targets, notes = picked.targets, picked.notes
    if (situation := plan.situation).machine is None:
        if situation.recording:
            recorded = Recording(Path(situation.recording)).output(job.stage, SELECTION) or {"targets": []}
            targets = [(Target.from_json(entry["target"]), entry["reason"]) for entry in recorded["targets"]]
        subjects = {(subject.variant, subject.case) for subject in plan.study.subjects}
        targets = [
            (target, reason)
            for target, reason in targets
            if (target.variant, target.case) in subjects and plan.profile(target).name in situation.available
        ]
        had = {target.name for target, _ in targets}
        lacking = dict.fromkeys(target.name for target, _ in picked.targets if target.name not in had)
        notes += [
            f"There are no counters for {name}: it was not profiled, and a GPU is needed for that." for name in lacking
        ]
    entries = [{"target": asdict(target), "reason": reason} for target, reason in targets]
    attempt.write_json(SELECTION, {"targets": entries, "notes": notes})


STAGES: dict[str, Callable[[Plan, Job, Attempt], None]] = {"stats": stats, "select": select}
