"""The stretches of the host's time that one narrow cause explains. They are not dispatch, host work or one-offs."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.model import checks, pinning
from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.analysis.timeline.model.columns import Ranges
from gpuwhy.analysis.timeline.model.events import Events
from gpuwhy.analysis.timeline.window import Window, instances
from gpuwhy.formats.traces.ordering import codes, nothing, pick
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Ints, Trace, column, per_text

LEAST_COLLECTION_NS = 1_000_000  # a pass over young objects is quicker, and no fix removes it
START_UP_FACTOR = 4  # a first wait for workers that is this many times any later one is their start


class Pause(Enum):
    """Where two overlap, the earlier has the time: a collection while compiling goes with the compiling."""

    START_UP = auto()  # the first compilation, and the start of a loader's workers
    COMPILING = auto()
    FETCHING = auto()
    FREEING = auto()  # of a batch's shared memory, by the thread that has pinned it
    COLLECTING = auto()
    CHECKING = auto()  # anomaly mode
    VALIDATING = auto()  # the arguments and samples of torch.distributions


_NAMES = {
    Pause.COMPILING: r".*\(dynamo_timed\)|.*torch/_dynamo/convert_frame\.py\(\d+\): _compile$",
    Pause.FETCHING: r"enumerate\(DataLoader\)#|.*utils/data/dataloader\.py\(\d+\): __(next|iter)__$|"
    r"[\w.]*DataLoader\w*\.__next__",
    Pause.COLLECTING: r"<built-in function collect>$|gc\.collect|Python GC$",
    Pause.CHECKING: r"aten::_is_any_true",
    Pause.VALIDATING: r"aten::_is_all_true",
}
_PATTERN = re.compile("|".join(f"(?P<{kind.name}>{pattern})" for kind, pattern in _NAMES.items()))
_RECOMPILED = re.compile(r"Torch-Compiled Region: \d+/[1-9]")  # a function's number, and then its version's


@dataclass(frozen=True)
class Paused:
    ranges: Ranges  # in the window's clock; they may nest
    in_gap: Ints  # of the gap before each call
    calls: Flags  # those made inside

    @property
    def spans(self) -> Spans:
        return Spans.union(self.ranges.start, self.ranges.end)

    @property
    def has_workers(self) -> bool:
        """Of fetches."""
        return bool(self.ranges.named(lambda name: "MultiProcessing" in name).any())


@dataclass(frozen=True)
class Pauses:
    total: Ints  # of the gap before each call, apart from start-up
    kinds: dict[Pause, Paused] = field(default_factory=dict)  # only those that the window has

    def in_gap(self, kind: Pause) -> Ints:
        return self.kinds[kind].in_gap if kind in self.kinds else np.zeros(len(self.total), np.int64)

    def spans(self, *kinds: Pause) -> Spans:
        found = [self.kinds[kind].ranges for kind in self.kinds.keys() & kinds]
        starts, ends = [each.start for each in found], [each.end for each in found]
        return Spans.union(np.concatenate([nothing(0), *starts]), np.concatenate([nothing(0), *ends]))

    def calls(self, *kinds: Pause) -> Flags:
        found = np.zeros(len(self.total), bool)
        for kind in self.kinds.keys() & kinds:
            found |= self.kinds[kind].calls
        return found

    def without(self, paused: Ints, kind: Pause, gone_ns: Ints | None = None) -> Ints:
        """`Costs.paused` less one kind, or so many traced ns of it, however tracing has been corrected for."""
        share = (self.in_gap(kind) if gone_ns is None else gone_ns) / np.maximum(self.total, 1)
        return paused - np.round(paused * share).astype(np.int64)


def find(trace: Trace, window: Window, events: Events, gap: Ints) -> Pauses:
    calls, kinds = events.calls, dict[Pause, Paused]()
    left, taken = gap, calls.has_role(Role.MARK)
    for kind, ranges in _ranges(trace, window, events).items():
        ranges = ranges.take(window.spans.overlap(ranges.start, ranges.end) > 0)
        # What an earlier kind has of these ranges is left out by measuring both, and subtracting.
        earlier = [each.ranges for each in kinds.values()]
        if len(ranges):
            in_gap, inside = _measure(Ranges.joined([*earlier, ranges]), events)
            in_gap = np.clip(in_gap - (gap - left), 0, np.maximum(left, 0))
            kinds[kind] = Paused(ranges, in_gap, inside & ~taken)
            left, taken = left - in_gap, taken | inside
    recurring = (each.in_gap for kind, each in kinds.items() if kind is not Pause.START_UP)
    return Pauses(sum(recurring, nothing(len(calls))), kinds)


def _measure(ranges: Ranges, events: Events) -> tuple[Ints, Flags]:
    """How much of the gap before each call lies in some ranges, and which calls do."""
    calls, before = events.calls, events.before_call
    in_gap, inside = np.zeros(len(calls), np.int64), np.zeros(len(calls), bool)
    for process, thread, spans in ranges.by_thread():
        ours = calls.on(process, thread)
        rows = np.flatnonzero(ours | (ours[before] & (before >= 0)))  # a thread's gap may begin on another
        in_gap[rows] += spans.overlap(pick(calls.end, before[rows], 0), calls.start[rows])
        inside[ours] = spans.holds(calls.start[ours])
    return in_gap, inside


def is_pause(name: str) -> bool:
    return _kind(name) != UNKNOWN


def _kind(name: str) -> int:
    found = _PATTERN.match(name)
    return Pause[str(found.lastgroup)].value if found else UNKNOWN


def _ranges(trace: Trace, window: Window, events: Events) -> dict[Pause, Ranges]:
    kind = per_text(trace.strings, column(trace.ranges, "name"), _kind)
    if not (kind != UNKNOWN).any():
        return {}
    every = Ranges.of(trace).since(window.origin)
    # A thread that makes no call, such as one that fetches ahead, holds nobody up.
    calls = events.calls
    thread = codes(np.r_[every.process, calls.process], np.r_[every.thread, calls.thread])
    kind[~np.isin(thread[: len(every)], thread[len(every) :])] = UNKNOWN
    compiles, fetches, collections, tests, validations = (every.take(kind == each.value) for each in _NAMES)
    first_compile, first_fetch = _is_first_compile(trace, window, events, compiles), _is_first_fetch(trace, fetches)
    return {
        Pause.START_UP: Ranges.joined([compiles.take(first_compile), fetches.take(first_fetch)]),
        Pause.COMPILING: compiles.take(~first_compile),
        Pause.FETCHING: fetches.take(~first_fetch),
        Pause.FREEING: pinning.stops(every, fetches, calls),
        Pause.COLLECTING: collections.take(collections.end - collections.start >= LEAST_COLLECTION_NS),
        Pause.CHECKING: checks.of_anomaly_mode(every, tests, calls) if len(tests) else tests,
        Pause.VALIDATING: checks.of_distributions(every, validations) if len(validations) else validations,
    }


def _is_first_compile(trace: Trace, window: Window, events: Events, compiles: Ranges) -> Flags:
    """Compiling in the first step is start-up, unless most steps compile."""
    if not len(compiles):
        return np.zeros(0, bool)
    rows = window.instances if len(window.instances) > 1 else instances(trace, "ProfilerStep")
    ends = np.sort(column(trace.ranges, "end")[rows]) - window.origin
    if len(ends) > 1:
        step = np.searchsorted(ends, compiles.start)
        later = len(np.unique(step[step > 0]))
        return np.asarray((step == 0) & (2 * later < len(ends) - 1))
    # With no steps marked, it must go on past half of the launches, and make a function's second version.
    late = len(events.works) and compiles.start.max() > np.median(events.launched_at)
    return np.full(len(compiles), not (late and any(map(_RECOMPILED.match, trace.strings))))


def _is_first_fetch(trace: Trace, fetches: Ranges) -> Flags:
    """What it takes to start the workers and make the first batch, where no later wait is like it."""
    batches = fetches.take(~fetches.named(lambda name: "__iter__" in name))
    spans = Spans.union(batches.start, batches.end)
    # Where the profiler let steps pass before it began, a lone long wait is for workers that give batches in bursts.
    is_under_way = "ProfilerStep#0" not in trace.strings and len(instances(trace, "ProfilerStep")) > 0
    if len(spans) < 2 or (is_under_way and len(batches) == len(fetches)):
        return np.zeros(len(fetches), bool)
    first = fetches.start < spans.end[0]
    first_ns = Spans.union(fetches.start[first], fetches.end[first]).total
    later_ns = int((fetches.end - fetches.start)[~first].max())
    found: Flags = first & (first_ns > START_UP_FACTOR * later_ns)
    return found
