"""Diagnose the steps of a program that uses no GPU, by how long the harness saw them stop.

A trace is no use for that: the profiler slows Python's own code several times over, and a wait not at all.
"""

from gpuwhy.analysis.timeline import causes, loader_pace
from gpuwhy.analysis.timeline.causes.data_loading import LEAST_PACING
from gpuwhy.analysis.timeline.diagnosis import LEAST_SAVING
from gpuwhy.analysis.timeline.replay.critical_path import PARTS
from gpuwhy.analysis.timeline.result import Diagnosis, Finding, joined
from gpuwhy.formats.steps_json import Found
from gpuwhy.units import duration

_LOADING = "data_loading"
MORE_WORKERS = "Give the DataLoader more workers. Unless they mostly wait for files, each needs a CPU core."
NO_GPU = "The program uses no GPU, so only its waits for data, its collections of garbage and its own code were timed."


def diagnose(source: str, found: Found) -> Diagnosis:
    step_ns, findings, with_workers = round(found.step_ns or 0), [], {}
    # Where workers can't keep up, the step would only wait longer for them.
    waits_for_workers = found.workers and found.paused.get(_LOADING, 0) >= LEAST_PACING
    for name, cause in causes.load().items():
        if (told := cause.on_cpu) and (paused_ns := round(found.paused.get(name, 0) * step_ns)):
            told = told if told.apply in found.suspected else told.unsuspected or told
            is_hidden = waits_for_workers and name != _LOADING
            saved_ns = 0 if is_hidden else paused_ns
            summary, fix = f"{told.seen} for {duration(paused_ns)} of each step.", told.fix or cause.fix
            if name == _LOADING:
                most_ns = round(loader_pace.of(found, on_gpu=False).of_workers * step_ns)
                summary += loader_pace.FEW_CORES * (most_ns < saved_ns and found.workers < found.most_workers)
                saved_ns, fix = min(saved_ns, most_ns), MORE_WORKERS if found.workers else fix
            elif told.apply and (waits := found.paused.get(_LOADING)):
                share = paused_ns / step_ns
                of_loader = min(waits, loader_pace.of(found, on_gpu=False).of_workers * (1 - share))
                with_workers[joined([told.apply, "workers"])] = share + of_loader
            site = None if told.apply else found.own_site
            findings.append(
                Finding(name, saved_ns / step_ns, saved_ns, cause.scope, summary, fix, site, apply=told.apply)
            )
    findings.sort(key=lambda each: -each.saving)
    return Diagnosis(
        source=source,
        gpus=(),
        saving_base_ns=step_ns,
        next_scope="host",
        next_scope_reason=NO_GPU,
        findings=[each for each in findings if each.saving >= LEAST_SAVING],
        negligible=[each for each in findings if each.saving < LEAST_SAVING],
        combined=with_workers,
        critical_path=dict.fromkeys(PARTS, 0),
    )
