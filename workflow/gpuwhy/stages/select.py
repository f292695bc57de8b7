"""Pick the launches that ncu profiles. Where nothing can be measured, only those that have a profile are picked."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from gpuwhy.analysis import repetitions, selection
from gpuwhy.claims.facts import DIAGNOSIS
from gpuwhy.collect.target import Target
from gpuwhy.evidence.recording import Recording
from gpuwhy.formats.names import is_called
from gpuwhy.formats.traces import launches
from gpuwhy.stages import tables
from gpuwhy.stages.picks import SELECTION, Pick, Picks
from gpuwhy.stages.settings import Job
from gpuwhy.stages.task import Task


def run(task: Task) -> None:
    wanted = selection.select(task.study, list(_captured(task)))
    picks, notes = [Pick(*each) for each in wanted.targets], wanted.notes
    if task.run.machine is None:
        if task.run.recording:
            recorded = Recording(Path(task.run.recording)).output("select", SELECTION)
            picks = Picks.from_json(recorded).targets if recorded else []
        picks = [pick for pick in picks if _has_profile(task, pick.target)]
        had = {pick.target.name for pick in picks}
        lacking = dict.fromkeys(t.name for t, _ in wanted.targets if not any(is_called(t.name, name) for name in had))
        notes += [
            f"There are no counters for {name}: it was not profiled, and a GPU is needed for that." for name in lacking
        ]
    task.attempt.write_json(SELECTION, asdict(Picks(picks, notes)))


def _captured(task: Task) -> Iterator[selection.Captured]:
    for subject in (each for each in task.study.subjects if not each.steps):  # ncu would wait for the program's end
        for diagnosed in task.evidence(subject, "diagnose"):
            if DIAGNOSIS in diagnosed.names and (trace := tables.of_capture(task, diagnosed)):
                scope = diagnosed.json(DIAGNOSIS)["next_scope"]
                yield selection.Captured(subject, launches.of(trace), repetitions.windows(trace), scope)


def _has_profile(task: Task, target: Target) -> bool:
    diagnosed = task.earlier.about("diagnose", target.variant, target.case)
    jobs = (Job.of_launch(task.study.subject(target.variant, target.case), each.key, target) for each in diagnosed)
    return any(job.name in task.run.available for job in jobs)
