"""The GPU work of the steps that a trace holds whole.

The GPU runs behind the host, so a window often begins with the end of an earlier step. That end has other operators
than the rest of a step, so no fraction of a step makes an average over the window right.
"""

from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline import steps, window
from gpuwhy.analysis.timeline.kernels.times import once
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.analysis.timeline.result import WholeSteps
from gpuwhy.formats.traces.trace import Flags, Ints, Work

LEAST_SHARE = 0.5  # of the window's GPU time: steps that launch less say too little of where it goes
LEAST_LAUNCHES = 0.5  # of the fewest in an inner step: a first or last step with less was cut short


@dataclass(frozen=True)
class Whole:
    work: Flags
    step: Ints  # for each piece of that
    steps: WholeSteps
    stretch: Spans  # the part of the window that the steps take


@once
def find(model: Model) -> Whole | None:
    """None where there are no steps, or they launch little of the window's work."""
    events, works, spans = model.events, model.events.works, model.window.spans
    if (mark := model.steps.marked_by) is None:
        return None
    traced = ~events.before_trace & (works.kind != Work.MISSING)
    if model.window.name is not None:
        step = spans.position(events.launched_at)
        work, count, earlier = step >= 0, model.window.repeats, None
    else:
        time, marks = step_marks(model, mark)
        step = np.where(traced, marks.position(time), -1)
        if not len(whole := _uncut(np.bincount(step[step >= 0]))):
            return None
        work, count = np.isin(step, whole), len(whole)
        earlier = events.before_trace | (time < marks.start[whole[0]])
    work &= traced
    start, end = works.start[work], works.end[work]
    if not work.any() or (end - start).sum() < LEAST_SHARE * spans.overlap(works.start, works.end)[traced].sum():
        return None
    if earlier is not None:
        # Earlier work on another stream may outlast the steps, and then their own first work begins them.
        begun = works.end[earlier].max(initial=0)
        spans = Spans(np.array([begun if begun < end.max() else start.min()]), end.max(keepdims=True))
    return Whole(work, step, WholeSteps(count, Spans.union(start, end).total), spans)


def counted_ns(model: Model, whole: Whole | None) -> Ints:
    """Each piece of work's time in the whole steps, or with none, in the window."""
    works = model.events.works
    if whole:
        return np.where(whole.work, works.end - works.start, 0)
    return np.where(works.kind == Work.MISSING, 0, model.window.spans.overlap(works.start, works.end))


def step_marks(model: Model, mark: str) -> tuple[Ints, Spans]:
    """A time for each piece of work, and for each step the span in which the times of its work lie."""
    events, trace, chosen = model.events, model.trace, model.window
    if mark == steps.REPEATING and model.repeating:
        starts = model.repeating[1]
        starts = starts[starts > events.works.start[events.before_trace].max(initial=-1)]
        return events.works.start, Spans(starts[:-1], starts[1:])
    if mark == steps.OPTIMIZER:
        ends = steps.optimizer_ends(trace, chosen)
        return events.launched_at, Spans(ends[:-1], ends[1:])
    marks, launched = steps.marks_of(trace, chosen, window.instances(trace, mark)), np.maximum(events.launched_at, 0)
    if marks.end[0] <= 0:  # `launched_at` does not tell apart the steps that were launched before the window
        early = np.flatnonzero(events.launched_at < 0)
        launches = model.operators.launches_of(early)
        launched[early] = np.where(launches.process >= 0, launches.time - chosen.origin, marks.start[0] - 1)
    return launched, marks


def _uncut(launches: Ints) -> Ints:
    """The steps with work, less an end that was cut short. Of only two, either may be the usual one."""
    working = np.flatnonzero(launches)
    if len(working) > 2:
        working = working[launches[working] >= LEAST_LAUNCHES * launches[working[1:-1]].min()]
    return working
