"""Diagnose the steps of a program that uses no GPU, by how long the harness saw them stop.

A trace is no use for that: the profiler slows Python's own code several times over, and a wait not at all.
"""

from collections.abc import Mapping

from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.diagnosis import LEAST_SAVING
from gpuwhy.analysis.timeline.replay.critical_path import PARTS
from gpuwhy.analysis.timeline.result import Diagnosis, Finding
from gpuwhy.units import duration

NO_GPU = "The program uses no GPU, so only its waits for data, its collections of garbage and its own code were timed."


def diagnose(source: str, step_ns: int, paused: Mapping[str, float], own_site: str | None = None) -> Diagnosis:
    """`paused` gives, by cause, the share of the steps' time in which the program was stopped.

    `own_site` is the slowest line of its own work.
    """
    findings = []
    for name, cause in causes.load().items():
        if cause.on_cpu and (paused_ns := round(paused.get(name, 0) * step_ns)):
            saved_ns = round(cause.on_cpu.saved_ns(paused_ns, step_ns - paused_ns))
            summary, apply = f"{cause.on_cpu.seen} for {duration(paused_ns)} of each step.", cause.on_cpu.apply
            fix, site = cause.on_cpu.fix or cause.fix, None if apply else own_site
            findings.append(Finding(name, saved_ns / step_ns, saved_ns, cause.scope, summary, fix, site, apply=apply))
    findings.sort(key=lambda each: -each.saving)
    return Diagnosis(
        source=source,
        gpus=(),
        saving_base_ns=step_ns,
        next_scope="host",
        next_scope_reason=NO_GPU,
        findings=[each for each in findings if each.saving >= LEAST_SAVING],
        negligible=[each for each in findings if each.saving < LEAST_SAVING],
        critical_path=dict.fromkeys(PARTS, 0),
    )
