"""Find a program's steps in a trace with no range named, so that its start-up is not blamed on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpuwhy.analysis.enclosing import NVTX
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline import periods, window
from gpuwhy.analysis.timeline.model.call_roles import SYNCS, Role
from gpuwhy.analysis.timeline.model.columns import Ranges, Works, edited
from gpuwhy.analysis.timeline.model.events import Events
from gpuwhy.analysis.timeline.result import Steady
from gpuwhy.analysis.timeline.window import Window
from gpuwhy.formats.traces.trace import Direction, Flags, Ints, Trace, Work, column
from gpuwhy.harness.protocol import REPETITION_RANGE

STEP_RANGES = ("ProfilerStep", REPETITION_RANGE)
COUNTED_RANGES = (*STEP_RANGES, "step")  # the last counts steps, but is too common a name to choose a window by
# Of the kernels, or of their time. A smaller loop may be no more than the program's set-up.
LEAST_SHARE = 0.5
LEAST_SHARE_OF_LAYERS = 0.8  # of both, for a loop that may be a model's layers: the rest of its step holds more
NEARLY_ALL = 0.95
MOST_IN_A_LAYER = 150  # kernels and copies
WARM_UP_FACTOR = 2  # an early step that takes this many times as long as any late one is part of the start-up
LEAST_WITHIN = 0.8  # of the steps' GPU time. Where less runs within their ranges, the host is far ahead.
LEAST_SPANNED = 0.95  # of the steps. A span of GPU work that is shorter lacks the first step's wait for its batch.
REPEATING = "the GPU work that repeats"
OPTIMIZER = "Optimizer.step"


@dataclass(frozen=True)
class Steps:
    trace: Trace  # cut down, so that its window with `range` is the steps
    range: str | None
    count: int
    marked_by: str | None  # the ranges that mark them; None for the part that repeats
    start_ns: int  # from the start of the whole window
    end_ns: int


@dataclass(frozen=True)
class Count:
    count: float  # the span of GPU work need not hold whole steps
    marked_by: str | None  # None where no steps were found, and the window counts as one

    @property
    def whole(self) -> int:
        return max(round(self.count), 1)


def count(trace: Trace, chosen: Window, events: Events, repeating: Callable[[], periods.Found | None]) -> Count:
    """How many steps a window holds."""
    if chosen.name is not None:
        return Count(chosen.repeats, chosen.name)
    for name in COUNTED_RANGES:
        if len(instances := window.instances(trace, name)):
            marks, step, done = _work_of(trace, chosen, events, instances)
            lengths = _lengths(events, marks, done)[np.unique(step[step >= 0])]
            if lengths.sum() > 0:
                return Count(chosen.end / float(lengths.mean()), name)
    if len(ends := optimizer_ends(trace, chosen)) > 1:
        done = np.array([events.works.end[events.launched_at < end].max(initial=0) for end in ends[[0, -1]]])
        if done[1] > done[0]:
            return Count(chosen.end * (len(ends) - 1) / int(done[1] - done[0]), OPTIMIZER)
    if (found := repeating()) and found[0].period_ns and is_a_step(events, found[1], found[0]):
        part, starts = found
        period_ns = max(float(np.diff(starts).mean()), (part.end_ns - part.start_ns) / part.repeats)
        return Count(chosen.end / period_ns, REPEATING)
    return Count(1, None)


def find(trace: Trace, whole: Window, events: Events, repeating: periods.Found | None, much: float) -> Steps | None:
    """None where there are no steps, or no more than the share `much` of the window lies outside them."""
    for name in STEP_RANGES:
        if len(instances := window.instances(trace, name)):
            return _marked(trace, whole, events, name, instances, much)
    return _repeated(trace, whole, events, repeating, much) if repeating else None


def optimizer_ends(trace: Trace, chosen: Window) -> Ints:
    """When each of the optimizer's steps in a window ends on the host, in order."""
    annotations = Ranges.of(trace, NVTX).since(chosen.origin)
    ends = annotations.end[annotations.named(lambda name: name.startswith(f"{OPTIMIZER}#"))]
    return np.sort(ends[(ends > 0) & (ends <= chosen.end + chosen.end // 10)])


def marks_of(trace: Trace, whole: Window, instances: Ints) -> Spans:
    """Some ranges as steps. Those that touch stay apart, and those of several ranks that overlap are one."""
    start, end = (column(trace.ranges, edge)[instances] - whole.origin for edge in ("start", "end"))
    apart = Spans.union(start, np.maximum(end - 1, start))
    return Spans(apart.start, apart.end + 1)


def _work_of(trace: Trace, whole: Window, events: Events, instances: Ints) -> tuple[Spans, Ints, Ints]:
    """Some ranges as steps; the step that launched each piece of work; and when each step, with its work, is done."""
    marks = marks_of(trace, whole, instances)
    step, done = marks.position(_launched_at(events)), marks.end.copy()
    np.maximum.at(done, step[step >= 0], events.works.end[step >= 0])
    return marks, step, done


def _launched_at(events: Events) -> Ints:
    """Work with no call counts from the window's start."""
    return np.where(events.launched_at < 0, events.called_at, events.launched_at)


def _lengths(events: Events, marks: Spans, done: Ints) -> Ints:
    """Each step counts from when the one before it is done. A host may have been several ahead as tracing began."""
    before = events.before_trace | (_launched_at(events) < marks.start[0])
    earlier = events.works.end[before].max(initial=marks.start[0])
    begun = np.where(marks.end > 0, marks.start, 0)  # the GPU came to it only after the host had left it
    return np.maximum(done - np.maximum(begun, np.r_[earlier, np.maximum.accumulate(done)[:-1]]), 0)


def _marked(trace: Trace, whole: Window, events: Events, name: str, instances: Ints, much: float) -> Steps | None:
    works, (marks, step, done) = events.works, _work_of(trace, whole, events, instances)
    if not len(working := np.flatnonzero(np.bincount(step[step >= 0]))):
        return None
    working = working[warm_up_count(_lengths(events, marks, done)[working]) :]
    first, after = working[0], working[-1] + 1
    ours = step >= first
    extent = Spans.union(marks.start[first:after], done[first:after])
    spanned = extent.overlap(whole.spans.start, whole.spans.end).sum()
    lacks_a_fetch = name != REPETITION_RANGE and len(working) > 1 and spanned < LEAST_SPANNED * extent.total
    if spanned >= (1 - much) * whole.end and not lacks_a_fetch:
        return None

    found = Steps(trace, None, len(working), name, int(marks.start[first]), int(done[:after].max()))
    within = marks.overlap(works.start[ours], works.end[ours]).sum()
    if within < LEAST_WITHIN * (works.end - works.start)[ours].sum():
        return replace(found, trace=_between(trace, whole, int(works.start[ours].min()), int(works.end[ours].max())))
    kept = np.ones(trace.ranges.num_rows, bool)
    start = column(trace.ranges, "start")[instances] - whole.origin
    kept[instances[(start < marks.start[first]) | (start >= marks.end[after - 1])]] = False
    return replace(found, trace=replace(trace, ranges=edited(trace.ranges, kept)), range=name, count=after - first)


def _repeated(trace: Trace, whole: Window, events: Events, repeating: periods.Found, much: float) -> Steps | None:
    works, (part, starts) = events.works, repeating
    in_period = (works.start >= starts[0]) & (works.start < starts[1])
    launches = works.correlation[(works.start >= starts[0]) & (works.start <= starts[-1])]
    if not in_period.any() or (launches.min() > 0 and len(np.unique(launches)) < periods.LEAST_PERIODS):
        return None  # what repeats within one graph is its layers
    marks = _marks(works, in_period, starts)
    warm_ups = warm_up_count(np.diff(marks))
    begun = int(marks[warm_ups] if warm_ups else min(marks[0], starts[0]))
    last = max(part.end_ns, int(works.end[works.start <= marks[-1]].max()))

    counted = _kernels_if_any(works, np.ones(len(works), bool))
    ours = counted & (works.start >= min(marks[0], starts[0])) & (works.start < last)
    length = (works.end - works.start) * counted
    shares = ours.sum() / counted.sum(), length[ours].sum() / max(length.sum(), 1)
    enough = max(shares) >= LEAST_SHARE if is_a_step(events, starts, part) else min(shares) >= LEAST_SHARE_OF_LAYERS
    # A few quick kernels may set the steps up, however many they are beside them.
    if not (enough or shares[1] >= NEARLY_ALL) or last - begun > (1 - much) * whole.end:
        return None
    # The first period has the first calls, and whatever they load or compile.
    first = max(begun, int(marks[1])) if len(marks) > periods.LEAST_PERIODS else begun
    first = int(starts[starts >= first][0]) if starts[0] < first <= starts[-2] else first
    return Steps(_between(trace, whole, first, last), None, int((marks >= first).sum()), None, first, last)


def _marks(works: Works, in_period: Flags, starts: Ints) -> Ints:
    """A time in each step. Steps need not repeat exactly, so they go on for as long as a period's rarest work does."""
    candidates = np.flatnonzero(_kernels_if_any(works, in_period))
    uses = np.bincount(works.name)[works.name[candidates]]
    rarest = candidates[np.lexsort((works.start[candidates], uses))[0]]
    marks: Ints = works.start[(works.name == works.name[rarest]) & (works.lane == works.lane[rarest])]
    return marks[:: max(int(np.count_nonzero((marks >= starts[0]) & (marks < starts[1]))), 1)]


def is_a_step(events: Events, starts: Ints, part: Steady) -> bool:
    """A model's layers repeat too, within one step. They are short, and neither wait nor copy to or from the host."""
    calls, works = events.calls, events.works
    crosses = np.isin(works.direction, (Direction.TO_DEVICE, Direction.TO_HOST))
    times = np.r_[works.start[crosses], calls.end[calls.has_role(*SYNCS, Role.GRAPH_LAUNCH)]]
    in_periods = np.count_nonzero((times >= starts[0]) & (times <= part.end_ns))
    return part.operations > MOST_IN_A_LAYER or bool(2 * in_periods >= part.repeats)


def _kernels_if_any(works: Works, among: Flags) -> Flags:
    kernels = works.computes & among
    return kernels if kernels.any() else among


def warm_up_count(lengths: Ints) -> int:
    """How many of the first steps belong to the start-up. One slow step among the late ones does not hide them."""
    if len(lengths) < 2:
        return 0
    late = np.sort(lengths[len(lengths) // 2 :])
    longest = late[-2] if len(late) > periods.LEAST_PERIODS else late[-1]
    slow = np.flatnonzero(lengths[: max(len(lengths) // 4, 1)] > WARM_UP_FACTOR * longest)
    return int(slow.max(initial=-1)) + 1


def _between(trace: Trace, whole: Window, first: int, last: int) -> Trace:
    """The work of one stretch, cut off at its edges. Holes set no window, and all stay to be told of."""
    start, end, kind = (column(trace.work, name) for name in ("start", "end", "kind"))
    first, last, hole = whole.origin + first, whole.origin + last, kind == Work.MISSING
    kept = hole | ((start < last) & ((end > first) | (start >= first)))
    start, end = (np.where(hole, edge, np.clip(edge, first, last))[kept] for edge in (start, end))
    return replace(trace, work=edited(trace.work, kept, start=start, end=end))


def before(trace: Trace, whole: Window, steps: Steps) -> Trace:
    """The start-up, up to the first work of the steps."""
    start = column(trace.work, "start") - whole.origin
    return _between(trace, whole, 0, int(start[start >= steps.start_ns].min(initial=whole.end)) + 1)
