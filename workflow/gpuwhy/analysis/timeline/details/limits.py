"""What a diagnosis can't be sure of, in words."""

from collections.abc import Iterator

import numpy as np

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.causes import blocking_sync
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.analysis.timeline.repair.mending import NO_END, NO_RECORD
from gpuwhy.analysis.timeline.result import Correction, Stall
from gpuwhy.analysis.timeline.steps import LEAST_WITHIN, Count
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.trace import Flags, Work, column
from gpuwhy.units import counted, duration, percent

NOTABLY_CORRECTED = 0.97  # of the traced time: a smaller correction is not worth a sentence
MISMATCH = 0.1  # between a replay and a timing, beyond which the reader is told
MUCH_ONE_OFF = 0.2  # of the window


def damage(model: Model) -> Iterator[str]:
    """What is missing, and what was repaired. With a range, only what touches its instances is counted."""
    work, window = model.trace.work, model.window
    if (holes := column(work, "kind") == Work.MISSING).any() or model.events.uncalled.any():
        start, end = (column(work, edge) - window.origin for edge in ("start", "end"))
        inside = window.touches(start, end)
        holes, lost = holes & inside, model.events.lost_calls
        unknown = Spans.union(np.r_[start[holes], lost.start], np.r_[end[holes], lost.end])
        unknown_ns = int(window.spans.overlap(unknown.start, unknown.end).sum())
        outside_ns = (unknown.total - unknown_ns) * (window.name is None)
        outside = f", and {duration(outside_ns)} outside it" if outside_ns else ""
        if what := ", and ".join(_lacking(model, holes, inside)):
            yield (
                f"The trace is missing {what}. That leaves {duration(unknown_ns)} of the diagnosed time unknown "
                f"({percent(unknown_ns / window.spans.total)}){outside}. No saving is claimed from that time."
            )
    yield from model.trace.limits
    yield from model.mended.repairs


def _lacking(model: Model, holes: Flags, inside: Flags) -> Iterator[str]:
    work = model.trace.work
    names = [model.trace.strings[name] for name in column(work, "name")[holes]]
    if count := names.count(NO_RECORD):
        launches = len(np.unique(ordering.codes(*(column(work, ids)[inside] for ids in ("process", "correlation")))))
        yield f"the GPU's work for {count:,} of {counted(launches, 'launch', 'launches')}"
    if count := names.count(NO_END):
        yield f"a usable end time for {counted(count, 'GPU operation')}"
    if count := int(np.count_nonzero(model.events.uncalled & model.work_inside)):
        yield f"the launch of {counted(count, 'GPU operation')}"


def others(
    model: Model, totals: dict[str, int], correction: Correction | None, once_ns: int, stalls: list[Stall], stated: bool
) -> Iterator[str]:
    """`stated` is whether the untraced time is the user's word, and not a study's timing."""
    if model.steps.marked_by is None and (correction is None or correction.estimated):
        how = "with `torch.profiler.record_function(NAME)`" if model.pytorch else "with an NVTX range"
        yield (
            f"With no steps, the figures are for the whole trace. If the program has a loop, mark each turn {how}, "
            "record it again, and give `--range NAME`. A range that the trace has already will do too."
        )
    yield from _of_timing(correction, once_ns, model.window.spans.total, model.steps, stated)
    if stall := next((stall for stall in stalls if stall.cause == "unexplained"), None):
        yield (
            f"For {duration(totals[stall.cause])}, the program waited for something that the trace does not hold: "
            f"another process, or work that was not traced. The longest wait was {stall.in_words()}."
        )
    yield from _of_trace(model)
    if model.window.name is not None:
        yield from _of_range(model, correction)


def _of_timing(
    correction: Correction | None, once_ns: int, window_ns: int, steps: Count, stated: bool
) -> Iterator[str]:
    timed = "a step" if steps.marked_by else "the same work"
    if correction is None:
        yield (
            "Tracing slows each CUDA call, so savings on the host may be overstated, above all for launch overhead. "
            f"To correct them, time {timed} with no profiler, and give it as in `gpuwhy diagnose --step-time 12.5ms`."
        )
    elif correction.estimated:
        if correction.window_ns < NOTABLY_CORRECTED * (window_ns - once_ns):
            yield (
                f"The profiler slows the host: about {percent(1 - correction.host_scale)} of the host's time in this "
                f"trace went into recording it. The savings allow for that estimate. To replace it, time {timed} "
                "with no profiler, and give that as in --step-time 12.5ms."
            )
    elif stated and correction.window_ns > (1 + MISMATCH) * correction.untraced_ns:
        yield (
            "The step time is shorter than the profiler's cost explains: the trace allows no less than "
            f"{duration(correction.window_ns / steps.count)}. Check that you timed the same work, "
            "and waited for the GPU."
        )
    elif correction.window_ns < (1 - MISMATCH) * correction.untraced_ns:
        yield (
            f"The traced process took {duration(correction.window_ns)}, and untraced ones take "
            f"{duration(correction.untraced_ns)}. Some cost varies between processes, so its saving may be understated."
        )
    if correction and correction.copy_scale < 1 - MISMATCH:
        yield (
            "The traced process was slower than tracing explains, so its pageable copies are taken to last "
            f"{percent(correction.copy_scale)} of their traced time in the timed processes."
        )
    if (correction is None or correction.estimated) and once_ns > MUCH_ONE_OFF * window_ns:
        share = percent(once_ns / window_ns)
        yield (
            f"One-off costs, such as first launches, are {share} of the diagnosed time. They make every saving look "
            "smaller. Mark the steady part with a range, and give its name to --range."
        )


def _of_trace(model: Model) -> Iterator[str]:
    if graphs := int(np.count_nonzero(model.events.works.kind == Work.GRAPH)):
        yield (
            f"The trace has {counted(graphs, 'CUDA graph')} traced whole, so the kernels inside are not counted; "
            "capture with --cuda-graph-trace=node to see them."
        )
    if not model.trace.calls.num_rows:
        yield "The trace has no host calls, so it can't show what the GPU waited for."
    elif orphans := int((model.events.orphans & ~model.events.uncalled).sum()):
        yield (
            f"{counted(orphans, 'GPU operation')} came from a helper thread, or from no call in the trace. "
            "The predictions assume that this work starts as soon as its stream is free."
        )
    if column(model.trace.ranges, "unclosed")[model.window.instances].any():
        yield "One run of the range was never closed, so it is counted to the end of the trace."
    if model.lone_collectives:
        yield (
            f"The other ranks of {counted(model.lone_collectives, 'collective')} are not in this trace, so waiting for "
            "them can't be told from moving data. Give a folder with the traces of all ranks."
        )
    elif len(model.peers.waiter):
        yield "This trace holds several ranks. To see which is late and why, put it in a folder, and give that folder."


def _of_range(model: Model, correction: Correction | None) -> Iterator[str]:
    works, spans = model.events.works, model.window.spans
    ours = model.work_inside & (model.events.launched_at >= 0)
    launched, within = (works.end - works.start)[ours], spans.overlap(works.start[ours], works.end[ours])
    if within.sum() < LEAST_WITHIN * launched.sum():
        late = duration(int(launched.sum() - within.sum()))
        yield f"{late} of the GPU work that the range launches runs outside it; name a range that waits for it."
    if (
        (correction is None or correction.estimated)
        and len(spans) > 1
        and len(closing := blocking_sync.closers(model)) >= len(spans)
    ):
        yield (
            f"The range ends by waiting for the GPU ({counted(len(closing), 'wait')} in all). That is not counted as "
            "waste. To see what it costs, give --range a range that holds several of these."
        )
