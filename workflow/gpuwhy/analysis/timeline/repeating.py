"""Diagnose a program that marks no repetition, by the part of its trace that repeats."""

from dataclasses import replace

from gpuwhy.analysis.timeline import steady
from gpuwhy.analysis.timeline.diagnosis import Examined, examine
from gpuwhy.formats.trace import Trace, column
from gpuwhy.units import counted, duration

# Of the GPU's operations, or of their time. A smaller loop may be no more than the program's set-up.
LEAST_SHARE = 0.5


def examine_repeating(trace: Trace) -> Examined:
    """The whole trace, where nothing repeats or little does."""
    whole = examine(trace)
    if whole.graph is None or (found := steady.find(whole.graph.model.events)) is None:
        return whole
    part, starts = found
    # The first period has the first calls, and whatever they load or compile.
    skipped = int(part.repeats > steady.LEAST_PERIODS)
    start, end = (column(trace.work, edge) - whole.diagnosis.window_start_ns for edge in ("start", "end"))
    before_end = start < part.end_ns
    repeats, kept = (before_end & (start >= starts[period]) for period in (0, skipped))
    if kept.all() or max(repeats.mean(), (end - start)[repeats].sum() / max((end - start).sum(), 1)) < LEAST_SHARE:
        return whole
    result = examine(replace(trace, work=trace.work.filter(kept)))
    left_ns = whole.diagnosis.window_ns - result.diagnosis.window_ns
    limit = (
        f"The program marks no repetition, so only the GPU work that repeats is diagnosed: {part.repeats - skipped:,} "
        f"of its {counted(part.repeats, 'period')}. That leaves out {duration(left_ns)} before and after it."
    )
    return replace(result, diagnosis=replace(result.diagnosis, limits=[limit, *result.diagnosis.limits]))
