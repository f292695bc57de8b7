"""Run one job: `python -m gpuwhy.pipeline.job SITUATION PARENT RECEIPT`. Snakemake's rules all call this."""

import importlib
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast

from gpuwhy import messages, startup
from gpuwhy.errors import BAD_INPUT, DONE, INTERRUPTED, GpuwhyError, reporting_lack_of_memory, words_of
from gpuwhy.evidence import record
from gpuwhy.evidence.attempt import Attempt
from gpuwhy.evidence.recording import Recording, is_whole
from gpuwhy.pipeline import interrupts, resuming, steps
from gpuwhy.pipeline.conclude import conclude
from gpuwhy.pipeline.plan import Job, Plan
from gpuwhy.pipeline.situation import Situation
from gpuwhy.pipeline.stages import PUBLISHED

_RUNNERS = {"explain": "explaining", "attribute": "attributing", **dict.fromkeys(PUBLISHED, "publishing")}


def main(situation_file: str, parent: str, receipt: str) -> int:
    messages.allow_any_locale()
    try:
        with interrupts.interruptible(int(parent)):
            return _status(Situation.load(Path(situation_file)), Path(receipt))
    except KeyboardInterrupt:
        return INTERRUPTED


def _status(situation: Situation, receipt: Path) -> int:
    try:
        with reporting_lack_of_memory():
            plan = Plan(situation)
            relative = receipt.relative_to(plan.results)
            if relative.parts[1] == "conclusion":
                return conclude(plan, relative.stem)
            if relative.as_posix() not in plan.jobs:
                plan.add_profiles()
            run(plan, plan.jobs[relative.as_posix()])
    except (GpuwhyError, OSError) as error:
        messages.say_error(error)
        with suppress(OSError):  # the disk may be full
            situation.error_flag.write_text(words_of(error), "utf-8", "backslashreplace")
        return BAD_INPUT
    return DONE


def run(plan: Plan, job: Job) -> None:
    replayed = job.is_raw and plan.situation.recording
    finished = resuming.finished_attempt(plan, job) if job.is_raw and not replayed else None
    if replayed:
        _replay(plan, job)
    elif finished:
        messages.say(f"{job.stage} {steps.label(job)} (measured earlier)")
        record.write_receipt(plan.path(job), job.stage, finished)
    # The stages' own modules are imported only now: most jobs need few of them, and some are slow to import.
    elif job.is_raw:
        from gpuwhy.pipeline.collecting import collect

        collect(plan, job)
    else:
        derive = deriver(job.stage)
        with Attempt(plan.results, plan.path(job), job.about, plan.scrubber()) as attempt:
            attempt.ran(["gpuwhy", "run", plan.study.path.name, job.stage])
            derive(plan, job, attempt)


def deriver(stage: str) -> Callable[[Plan, Job, Attempt], None]:
    """The function that does a derived stage's job."""
    module = importlib.import_module(f"gpuwhy.pipeline.{_RUNNERS.get(stage, 'deriving')}")
    return cast("Callable[[Plan, Job, Attempt], None]", module.STAGES[stage])


def _replay(plan: Plan, job: Job) -> None:
    situation = plan.situation
    attempt = plan.path(job).parent / situation.available[job.name]
    if not is_whole(attempt, plan.results / situation.root):
        Recording(Path(situation.recording or "")).unpack(plan.results / situation.root)
    record.write_receipt(plan.path(job), job.stage, attempt)


if __name__ == "__main__":
    startup.collect_less()
    sys.exit(main(*sys.argv[1:]))
