"""Diagnose a trace with no range named: its steps, where it also holds much else, and then its start-up apart."""

from dataclasses import replace

from gpuwhy.analysis.timeline import periods, steps, window
from gpuwhy.analysis.timeline.diagnosis import Examined, examine_mended
from gpuwhy.analysis.timeline.model.events import gather
from gpuwhy.analysis.timeline.repair.mending import mend
from gpuwhy.analysis.timeline.result import StartUp
from gpuwhy.formats.traces.trace import Trace
from gpuwhy.units import counted, duration

MUCH = 0.1  # of the span of GPU work


def examine_steps(trace: Trace, much: float = MUCH) -> Examined:
    """The steps are diagnosed alone where more than the share `much` of the span of GPU work lies outside them."""
    mended = mend(trace)
    if (whole := window.choose(mended.trace, None)) is None or not whole.end:
        return examine_mended(mended)
    events = gather(mended, whole)
    repeating = periods.find(events)
    if (found := steps.find(mended.trace, whole, events, repeating, much)) is None:
        return examine_mended(mended, gathered=(events, repeating))

    result = examine_mended(replace(mended, trace=found.trace), found.range)
    diagnosis, before_ns = result.diagnosis, max(found.start_ns, 0)
    after_ns = max(whole.end - found.end_ns, 0)
    if before_ns:
        start_up = examine_mended(replace(mended, trace=steps.before(mended.trace, whole, found))).diagnosis
        diagnosis = replace(
            diagnosis,
            start_up=StartUp(before_ns, start_up.critical_path, start_up.stalls),
            one_offs=sorted([*start_up.one_offs, *diagnosis.one_offs], key=lambda cost: -cost.duration_ns),
        )
    what = f'{counted(found.count, "step")} that "{found.marked_by}" marks'
    what = what if found.marked_by else f"{counted(found.count, 'period')} of the GPU work that repeats"
    left_out = {"of start-up": before_ns, "after them": after_ns}
    left_out["between them"] = min(found.end_ns, whole.end) - before_ns - diagnosis.window_ns
    rest = " and ".join(f"{duration(ns)} {when}" for when, ns in left_out.items() if ns > whole.end / 100)
    limit = (
        f"Only the steps are diagnosed: {what}. That leaves out {rest or 'little'}. Choose another part with --range."
    )
    told = len(diagnosis.damage)
    return replace(result, diagnosis=replace(diagnosis, limits=[*diagnosis.damage, limit, *diagnosis.limits[told:]]))
