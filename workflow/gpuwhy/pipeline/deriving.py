"""Run a job that derives tables and findings from raw evidence."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

import msgspec

from gpuwhy import files
from gpuwhy.analysis import repetitions, selection
from gpuwhy.analysis.requests import phases
from gpuwhy.analysis.summaries import REPORTS
from gpuwhy.analysis.timeline import view, window
from gpuwhy.analysis.timeline.diagnosis import Examined, examine
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.claims import requests, timings
from gpuwhy.claims.facts import DIAGNOSIS, PHASES, REPETITIONS, STALLS, VIEW, Facts, gather
from gpuwhy.collect.capture import EXPORT
from gpuwhy.collect.target import Target
from gpuwhy.evidence.attempt import Attempt
from gpuwhy.evidence.recording import Recording
from gpuwhy.formats.names import is_called
from gpuwhy.formats.traces import nsys_sqlite
from gpuwhy.formats.traces.trace import Trace
from gpuwhy.harness.protocol import REPETITION_RANGE, REQUEST_RANGE
from gpuwhy.pipeline.plan import SELECTION, Job, Plan
from gpuwhy.report.render.tables import to_csv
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
    for name, report in REPORTS.items():
        table = report(trace)
        files.write_text(attempt.folder / f"{name}.csv", to_csv(table))
        pq.write_table(table, attempt.folder / f"{name}.parquet")
    attempt.write_json(REPETITIONS, repetitions.per_repetition(trace))


def diagnose(plan: Plan, job: Job, attempt: Attempt) -> None:
    """Reads this subject's own capture and timing, and nothing of the variant that has the fix."""
    (subject,) = job.subjects
    facts = gather(subject, [attempt.evidence(plan.path(plan.job(stage, subject))) for stage in ("gate", "timing")])
    if facts.failed or (export := _export(plan, subject, attempt)) is None:
        return
    result = examined(facts, nsys_sqlite.read(export))
    attempt.write_json(DIAGNOSIS, result.diagnosis.to_json())
    if split := phases.split(result):
        attempt.write_json(PHASES, split)
    if drawn := view.of(result):
        attempt.write_json(VIEW, asdict(drawn))


def examined(facts: Facts, trace: Trace) -> Examined:
    # Between requests a server waits for the next one, which would read as its own host work.
    if len(repetitions.marked(trace, REQUEST_RANGE)):
        return examine(trace, REQUEST_RANGE, _untraced_request_ns(facts, trace))
    # With no marked repetition, the timing is of a whole process, and says nothing of the window's untraced length.
    if not len(repetitions.marked(trace)):
        return examine_steps(trace, much=0)
    timed = timings.timed(facts)
    return examine(trace, REPETITION_RANGE, timed.repetition_ns if timed and timed.harness else None)


def _untraced_request_ns(facts: Facts, trace: Trace) -> float | None:
    traced, count = window.choose(trace, REQUEST_RANGE), len(repetitions.windows(trace))
    assert traced is not None
    untraced = requests.untraced_ns(facts, max(round(len(traced.instances) / count), 1))
    return untraced[0] * count / traced.repeats if untraced else None


def stalls(plan: Plan, job: Job, attempt: Attempt) -> None:
    from gpuwhy.analysis.samples import folder
    from gpuwhy.collect.sample import STATUS

    sampled = attempt.evidence(plan.path(job.needs[0]))
    status = sampled.json(STATUS)
    if not (status["fault"] or status["limit"]):
        for name in sampled.names:
            sampled.path(name)
        content = msgspec.to_builtins(folder.read(plan.results / sampled.folder).stalls())
        attempt.write_json(STALLS, content | {name: status[name] for name in ("repetitions", "warmed")})


def _captured(plan: Plan, attempt: Attempt) -> Iterator[selection.Captured]:
    for subject in (subject for subject in plan.study.subjects if subject.captured):
        diagnosed = attempt.evidence(plan.path(plan.job("diagnose", subject)))
        if DIAGNOSIS in diagnosed.names and (export := _export(plan, subject, attempt)):
            windows, scope = repetitions.windows(nsys_sqlite.read(export)), diagnosed.json(DIAGNOSIS)["next_scope"]
            yield selection.Captured(subject, nsys_sqlite.read_launches(export), windows, scope)


def select(plan: Plan, job: Job, attempt: Attempt) -> None:
    picked = selection.select(plan.study, list(_captured(plan, attempt)))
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
        lacking = dict.fromkeys(t.name for t, _ in picked.targets if not any(is_called(t.name, name) for name in had))
        notes += [
            f"There are no counters for {name}: it was not profiled, and a GPU is needed for that." for name in lacking
        ]
    entries = [{"target": asdict(target), "reason": reason} for target, reason in targets]
    attempt.write_json(SELECTION, {"targets": entries, "notes": notes})


STAGES: dict[str, Callable[[Plan, Job, Attempt], None]] = {
    "stats": stats,
    "diagnose": diagnose,
    "stalls": stalls,
    "select": select,
}
