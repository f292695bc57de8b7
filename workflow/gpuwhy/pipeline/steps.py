"""A plan's jobs in the user's words, for a run's progress and for a dry run."""

import textwrap
from collections import Counter
from collections.abc import Collection, Container, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from gpuwhy.claims.requirements import unsupportable
from gpuwhy.collect import blocks
from gpuwhy.evidence import record
from gpuwhy.pipeline.outdated import Outdated
from gpuwhy.pipeline.plan import Plan
from gpuwhy.pipeline.progress import Progress, Step
from gpuwhy.stages import STAGES, reuse
from gpuwhy.stages.settings import Job
from gpuwhy.units import counted

WIDTH = 100
_STAGE_WIDTH = max(map(len, STAGES)) + 2


def opening(outdated: Outdated, whose: str) -> Iterator[str]:
    """Whose evidence a run uses, and what its user should know before waiting for it."""
    run, study = outdated.plan.run, outdated.plan.study
    may_measure = any(job.is_raw or job.stage == "select" for job in outdated.jobs)
    if run.machine is not None and not may_measure:
        whose = "the earlier measurements still stand, so nothing is measured"
    yield f"{study.name}: {whose}"
    is_trial = any(subject.steps for subject in study.subjects)
    if run.machine is not None and may_measure and not (run.check or is_trial):
        yield from (f"warning: {why}" for why in map(unsupportable, study.claims) if why)


def of(plan: Plan, jobs: Collection[Job]) -> list[Step]:
    timing, replays = plan.study.timing, bool(plan.run.recording)
    earlier = {} if replays else _earlier_folders(plan, {job.stage for job in jobs if job.is_raw})

    def step(job: Job) -> Step:
        if not job.is_raw or replays:
            return Step(job.slot, job.stage, f"recorded {job.title}".rstrip() if job.is_raw else job.title, False)
        # An edit changes a job's key and not its label, and seldom its length.
        took_s = _took_s([job.folder(plan.run)]) or _took_s(earlier.get(job.name.rpartition("-")[0], ()))
        blocks = (timing.processes, timing.budget_s, timing.least_processes) if job.stage == "timing" else ()
        return Step(job.slot, job.stage, job.title, True, took_s, *blocks)

    return [step(job) for job in jobs]


def _earlier_folders(plan: Plan, stages: Collection[str]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for stage in stages:
        for folder in (plan.results / record.LIVE / stage).glob("*"):
            found.setdefault(f"{stage}/{folder.name.rpartition('-')[0]}", []).append(folder)
    return found


def _took_s(folders: Sequence[Path]) -> float | None:
    """The length of the latest whole attempt. Records are to the second, and leave out their job's own start."""
    spans = []
    for found in (record.read(attempt) for folder in folders for attempt in record.attempts(folder)):
        with suppress(KeyError, TypeError, ValueError):
            started, finished = (datetime.fromisoformat(found[name]) for name in ("started", "finished"))
            spans += [(finished, (finished - started).total_seconds() + 0.5)] * (found["status"] == "done")
    return max(spans)[1] if spans else None


def blocks_written(plan: Plan, job: Job) -> int:
    """By a timing job that is running."""
    last = record.attempts(job.folder(plan.run))[-1:]
    if not last or (last[0] / record.RECORD).exists():
        return 0
    count = 0
    while (last[0] / blocks.name(count + 1)).exists():
        count += 1
    return count


def dry_run(outdated: Outdated, would_run: Container[Job], target: str) -> Iterator[str]:
    plan, current = outdated.plan, set(outdated.current)
    pending = [job for stage in STAGES for job in plan.at(stage) if job in would_run]
    reached = STAGES[: STAGES.index(target) + 1]
    done = [job for job in outdated.current.values() if job.stage in reached and job not in would_run]
    measured, kept = list[Job](), list[Job]()
    for job in (job for job in pending if job.is_raw):
        earlier = None if plan.run.recording else reuse.measured_earlier(plan.run, job, current)
        current |= {earlier.path} if earlier else set()
        (kept if earlier or plan.run.recording else measured).append(job)
    selects = any(job.stage == "select" for job in pending)

    yield f"{plan.study.name}: a dry run, so nothing is measured or written."
    if measured:
        yield f"To measure, {counted(len(measured), 'job')}:"
        yield from _by_stage(plan, measured)
    else:
        yield "Nothing is to be measured."
    for heading, jobs in (
        ("To take from the recording", kept if plan.run.recording else []),
        ("To derive", [job for job in pending if not job.is_raw]),
        ("Already done", done if plan.run.recording else [*kept, *done]),
    ):
        if counts := Counter(job.stage for job in jobs):
            stages = ", ".join(f"{counts[stage]:,} {stage}" for stage in STAGES if stage in counts)
            yield textwrap.fill(f"{heading}, {counted(len(jobs), 'job')}: {stages}.", WIDTH, subsequent_indent="  ")
    if selects:
        yield "The select stage may add a profile of each kernel that matters; those are known only once it has run."
    (progress := Progress(0)).expect(of(plan, measured), more=selects)
    if measured and (left := progress.left(0)):
        yield f"By earlier runs, measuring takes {left}."


def _by_stage(plan: Plan, jobs: Sequence[Job]) -> Iterator[str]:
    timing = plan.study.timing
    for stage in STAGES:
        if labels := [job.title for job in jobs if job.stage == stage]:
            text = "; ".join(labels)
            if stage == "timing":
                budget = f", and more for up to {timing.budget_s:g} s" if timing.budget_s else ""
                budget += f"; {least} may do if they are slow" if (least := timing.least_processes) else ""
                text += f" ({counted(timing.processes, 'process', 'processes')} of each{budget})"
            head = f"  {stage:{_STAGE_WIDTH}}"
            yield textwrap.fill(
                text, WIDTH, initial_indent=head, subsequent_indent=" " * len(head), break_on_hyphens=False
            )
