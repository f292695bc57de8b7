"""Diagnose a trace with no range named: its steps, where it also holds much else, and then its start-up apart."""

from dataclasses import replace

from gpuwhy.analysis.timeline import periods, steps, window
from gpuwhy.analysis.timeline.details import stalls
from gpuwhy.analysis.timeline.diagnosis import Examined, examine_mended, one_offs_on
from gpuwhy.analysis.timeline.loader_pace import UNKNOWN, Pace
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.analysis.timeline.model.events import gather
from gpuwhy.analysis.timeline.repair.mending import Mended, mend
from gpuwhy.analysis.timeline.replay.critical_path import PARTS, critical_path
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import OneOff, StartUp
from gpuwhy.formats.traces.trace import Trace
from gpuwhy.units import counted, duration

MUCH = 0.1  # of the span of GPU work


def examine_steps(trace: Trace, much: float = MUCH, step_ns: int | None = None, pace: Pace = UNKNOWN) -> Examined:
    """The steps are diagnosed alone where more than the share `much` of the span of GPU work lies outside them.

    `step_ns` is the user's word for what one step takes with no profiler.
    """
    mended = mend(trace)
    if (whole := window.choose(mended.trace, None)) is None or not whole.end:
        return examine_mended(mended)
    events = gather(mended, whole)
    repeating = periods.find(events)
    if (found := steps.find(mended.trace, whole, events, repeating, much)) is None:
        return examine_mended(mended, gathered=(events, repeating), step_ns=step_ns, pace=pace)

    result = examine_mended(replace(mended, trace=found.trace), found.range, step_ns=step_ns, pace=pace)
    diagnosis, before_ns = result.diagnosis, max(found.start_ns, 0)
    after_ns = max(whole.end - found.end_ns, 0)
    if before_ns:
        start_up, one_offs = _start_up(replace(mended, trace=steps.before(mended.trace, whole, found)), before_ns)
        one_offs = sorted([*one_offs, *diagnosis.one_offs], key=lambda cost: -cost.duration_ns)
        diagnosis = replace(diagnosis, start_up=start_up, one_offs=one_offs)
    what = f'{counted(found.count, "step")} that "{found.marked_by}" marks'
    what = what if found.marked_by else f"{counted(found.count, 'cycle')} of {steps.REPEATING}"
    left_out = {"of start-up": before_ns, "after them": after_ns}
    left_out["between them"] = min(found.end_ns, whole.end) - before_ns - diagnosis.window_ns
    rest = " and ".join(f"{duration(ns)} {when}" for when, ns in left_out.items() if ns > whole.end / 100)
    limit = (
        f"Only the steps are diagnosed: {what}. That leaves out {rest or 'little'}. Choose another part with --range."
    )
    told = len(diagnosis.damage)
    return replace(result, diagnosis=replace(diagnosis, limits=[*diagnosis.damage, limit, *diagnosis.limits[told:]]))


def _start_up(mended: Mended, duration_ns: int) -> tuple[StartUp, list[OneOff]]:
    """No fix is replayed for it."""
    if (chosen := window.choose(mended.trace, None)) is None or not chosen.end:
        return StartUp(duration_ns, dict.fromkeys(PARTS, 0), []), []
    graph = Graph(Model(mended, chosen, gather(mended, chosen)))
    path = critical_path(graph, graph.replay(graph.model.costs))
    return StartUp(duration_ns, path.totals(), stalls.find(graph, path)), one_offs_on(graph, path)
