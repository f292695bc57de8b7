"""Name the causes in one capture. It reads this subject's own evidence, and nothing of the variant that has the fix."""

from dataclasses import asdict

from gpuwhy.analysis import repetitions
from gpuwhy.analysis.requests import phases
from gpuwhy.analysis.timeline import view, window
from gpuwhy.analysis.timeline.diagnosis import Examined, examine
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.claims import requests, timings
from gpuwhy.claims.facts import DIAGNOSIS, PHASES, VIEW, Facts, gather
from gpuwhy.formats.traces.trace import Trace
from gpuwhy.harness.protocol import REPETITION_RANGE, REQUEST_RANGE
from gpuwhy.stages import tables
from gpuwhy.stages.task import Task


def run(task: Task) -> None:
    facts = gather(task.subject, task.evidence(task.subject, "gate", "timing"))
    if facts.failed or (trace := tables.read(task.source("tables"))) is None:
        return
    result = examined(facts, trace)
    task.attempt.write_json(DIAGNOSIS, result.diagnosis.to_json())
    if split := phases.split(result):
        task.attempt.write_json(PHASES, split)
    if drawn := view.of(result):
        task.attempt.write_json(VIEW, asdict(drawn))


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
