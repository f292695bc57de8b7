"""Name the causes in one capture. It reads this subject's own evidence, and none of the variant that has the fix."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from gpuwhy.analysis import repetitions
from gpuwhy.analysis.requests import phases
from gpuwhy.analysis.timeline import loader_pace, on_cpu, view, window
from gpuwhy.analysis.timeline.diagnosis import Examined, examine
from gpuwhy.analysis.timeline.result import Diagnosis, View
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.claims import requests, savings, timings
from gpuwhy.claims.facts import DIAGNOSIS, PHASES, VIEW, Facts, gather
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.steps_json import Found
from gpuwhy.formats.traces import parquet
from gpuwhy.formats.traces.trace import Trace
from gpuwhy.harness.protocol import REPETITION_RANGE, REQUEST_RANGE
from gpuwhy.stages import tables
from gpuwhy.stages.task import Task

MOST_BARS = 6000  # of one variant's timeline, since each goes into the archive twice


def run(task: Task) -> None:
    stages = ("gate",) if task.subject.traces_steps else ("gate", "timing")
    facts = gather(task.subject, task.evidence(task.subject, *stages))
    if facts.failed:
        return
    if ranks := tables.of_ranks(task):
        diagnosis, drawn = _of_job(facts, ranks, loader_pace.of(facts.found, task.study.device == "cuda"))
    elif trace := tables.read(task.source("tables")):
        result = examined(facts, trace)
        wanted = [*task.study.combinations(task.subject), *savings.pairs() * task.subject.traces_steps]
        diagnosis = result.with_savings_of(map(savings.as_predicted, wanted))
        drawn = view.of(result, MOST_BARS)
        if split := phases.split(result):
            task.attempt.write_json(PHASES, split)
    else:
        return
    task.attempt.write_json(DIAGNOSIS, diagnosis.to_json())
    if drawn:
        task.attempt.write_json(VIEW, msgspec.to_builtins(drawn))


def _of_job(facts: Facts, ranks: Mapping[int, Path], pace: loader_pace.Pace) -> tuple[Diagnosis, View | None]:
    """Ranks that can't be set side by side, as where they share no work, are as slow as the slowest."""
    from gpuwhy.analysis.ranks.diagnosis import examine_tables  # a single process needs none of it

    try:
        # The few traced steps may have been unlike the timed ones.
        with suppress(GpuwhyError):
            if step_ns := round((facts.found.step_ns or 0) - facts.found.epoch_ns) * facts.subject.traces_steps:
                job = examine_tables(list(ranks.values()), step_ns=step_ns, one_clock=True, pace=pace)
                return job.diagnosis, job.view
        job = examine_tables(list(ranks.values()), one_clock=True)
        return job.diagnosis, job.view
    except GpuwhyError as error:
        cause = re.split("[;\n]", str(error))[0]  # its remedy is for a trace of the user's own
    for rank, folder in sorted(ranks.items(), reverse=True):
        cause = cause.replace(str(folder), f"rank {rank}")
    times = {each.rank: each.step_ns for each in facts.found.ranks}
    slowest = max(ranks, key=lambda rank: times.get(rank, 0))
    alone = examined(facts, parquet.read(ranks[slowest]))
    limit = f"Only rank {slowest} is diagnosed, since the ranks could not be compared ({cause.rstrip('.')})."
    return replace(alone.diagnosis, limits=[*alone.diagnosis.limits, limit]), view.of(alone, MOST_BARS)


def examined(facts: Facts, trace: Trace) -> Examined:
    if facts.subject.traces_steps and facts.gate.steps:
        return of_steps(trace, facts.gate.steps)
    # Between requests a server waits for the next one, which would read as its own host work.
    if len(repetitions.marked(trace, REQUEST_RANGE)):
        return examine(trace, REQUEST_RANGE, _untraced_request_ns(facts, trace))
    # With no marked repetition, the timing is of a whole process, and says nothing of the window's untraced length.
    if not len(repetitions.marked(trace)):
        return examine_steps(trace, much=0)
    timed = timings.timed(facts)
    return examine(trace, REPETITION_RANGE, timed.repetition_ns if timed and timed.harness else None)


def of_steps(trace: Trace, found: Found) -> Examined:
    if not trace.work.num_rows:
        return Examined(on_cpu.diagnose(trace.source, found))
    trace = repetitions.usual_steps(trace)
    try:
        step_ns = round((found.step_ns or 0) - found.epoch_ns)  # no traced step starts an epoch
        return examine_steps(trace, step_ns=step_ns, pace=loader_pace.of(found, on_gpu=True))
    except GpuwhyError:  # the few traced steps were unlike the timed ones, as where a rare step waits for the loader
        return examine_steps(trace)


def _untraced_request_ns(facts: Facts, trace: Trace) -> float | None:
    traced, count = window.choose(trace, REQUEST_RANGE), len(repetitions.windows(trace))
    assert traced is not None
    untraced = requests.untraced_ns(facts, max(round(len(traced.instances) / count), 1))
    return untraced[0] * count / traced.repeats if untraced else None
