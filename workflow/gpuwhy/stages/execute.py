"""Run one job: give its stage a new attempt to write into, and then fill its slot."""

import importlib
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuwhy import messages
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import record
from gpuwhy.evidence.attempt import LOG, Attempt
from gpuwhy.evidence.graph import Graph
from gpuwhy.evidence.record import Finished
from gpuwhy.stages import reuse, slots
from gpuwhy.stages.settings import Job, Run
from gpuwhy.stages.task import Task


class GateFailed(Exception):
    """The conclusion has said which."""


def in_slot(run: Run, job: Job, reads: Sequence[Path], writes: Sequence[Path], log: Path) -> None:
    """Each of `reads` is a file in the slot of a finished job."""
    results = Path(run.results)
    earlier = Graph.beneath(results, [_finished(results, slot) for slot in dict.fromkeys(p.parent for p in reads)])
    before = record.attempts(job.folder(run))
    try:
        done = execute(run, job, earlier)
    except BaseException:
        for attempt in set(record.attempts(job.folder(run))).difference(before):
            slots.link(log, attempt / LOG)
        raise
    slots.fill(results, slots.of(results, job), done, [*writes, log])


def _finished(results: Path, slot: Path) -> Finished:
    if not (job := slots.finished(results, slot)):
        raise GpuwhyError(f"{slot} is not the folder of a finished job; run the study, which does each job in turn")
    return job


def execute(run: Run, job: Job, earlier: Graph) -> Finished:
    """The modules that do the work are imported only now: most jobs need few of them, and some are slow to import."""
    results = Path(run.results)
    if job.is_raw and run.recording:
        from gpuwhy.evidence.recording import Recording

        return Recording(Path(run.recording)).attempt(results, run.root, f"{job.name}/{run.available[job.name]}")
    if job.is_raw and (measured := reuse.measured_earlier(run, job, earlier.jobs)):
        messages.say(f"{job.stage} {job.title} (measured earlier)")
        return measured
    if job.is_raw:
        from gpuwhy.stages.measuring import measure

        return measure(run, job, earlier, function_of(job.stage))
    with Attempt(results, job.folder(run), job.about, run.scrubber()) as attempt:
        attempt.ran(["gpuwhy", "run", run.study.path.name, job.stage])
        function_of(job.stage)(Task(run, run.study, job, earlier, attempt))
    return attempt.finished()


def function_of(stage: str) -> Callable[[Task], None]:
    run: Callable[[Task], None] = importlib.import_module(f"gpuwhy.stages.{stage}").run
    return run
