"""A trace as a cost model: what each call and each piece of work costs by itself, apart from what it waits for.

A call ends at    max(the call before it + its gap, the work that it waits for) + its own time.
Work ends at      max(its call's start + submit, the work before it + queue, other streams' work + lag) + its duration.

Of the terms in a max, the one that decided the trace has its observed lag, and the others have a usual lag, never more
than what was observed. So the unchanged model gives back the trace exactly, and a changed one meets the next limit.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuwhy.analysis import cards
from gpuwhy.analysis.enclosing import NVTX
from gpuwhy.analysis.pytorch.operators import Operators
from gpuwhy.analysis.pytorch.sites import Sites
from gpuwhy.analysis.timeline import periods, steps
from gpuwhy.analysis.timeline.model import (
    dependencies,
    dispatch,
    faults,
    one_offs,
    overheads,
    pauses,
    recurring_set_up,
    tracing,
)
from gpuwhy.analysis.timeline.model.call_roles import SYNCS, Role
from gpuwhy.analysis.timeline.model.columns import Ranges
from gpuwhy.analysis.timeline.model.dependencies import STAGED_BYTES, Edges, Link
from gpuwhy.analysis.timeline.model.events import Events
from gpuwhy.analysis.timeline.model.one_offs import LONGEST_WAKE_NS
from gpuwhy.analysis.timeline.repair.mending import Mended
from gpuwhy.analysis.timeline.window import Window
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.ordering import pick, typical
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Ints, Style, Trace, Work

NEVER = -(2**60)  # as a lag: this edge does not hold anything up

# What a trace with no example of its own is given.
USUAL_CALL_NS = 4_000
USUAL_QUEUE_NS = 1_200
USUAL_LATENCY_NS = 2_000  # from the end of a launch to the start of its work, on an idle GPU
USUAL_LINK_NS = 2_000

# A gap before a call is dispatch (the language and framework on their way to it) up to a limit, and host work beyond.
# A PyTorch program has the limits in dispatch.py instead.
MOST_DISPATCH_NS = 30_000  # the usual gap of a thin Python layer, such as CuPy, is below this
LEAST_HOST_WORK_NS = 20_000
HOST_WORK_FACTOR = 5  # times the usual gap before a launch
LEAST_NAMED_WORK_NS = 5_000  # a range or an OS call this long, with no CUDA call in it, is host work at any size


@dataclass(frozen=True)
class Costs:
    """A fix is a copy of this with some columns replaced."""

    # For each call. Its gap is the sum of the first four, and its own time the sum of the last two.
    fixed_gap: Ints  # one-off, outside the window, in page faults, or where calls are lost
    paused: Ints  # fetching a batch, compiling, and the like: see pauses.py
    host_work: Ints
    dispatch: Ints
    fixed_own: Ints  # one-off, or a wait for work that is not in the trace
    own: Ints
    waits: Flags  # whether it waits for GPU work
    # For each piece of work.
    submit: Ints
    queue: Ints
    duration: Ints
    # For each edge between streams, and between ranks.
    link_lag: Ints
    peer_lag: Ints


class Timed(NamedTuple):
    """What the harness measured of the host with no profiler, beside the step's time."""

    fetch_ns: float = 0.0  # in each step, for a DataLoader with no workers or with too few
    host_scale: float | None = None  # what launching takes, over what it took in the trace
    busy_scale: float | None = None  # what Python takes with autograd's threads off, over what it took with them
    lacks_workers: bool = False  # whether those that it has never get ahead, and there are cores for more


UNTIMED = Timed()


class Model:
    def __init__(self, mended: Mended, window: Window, events: Events, timed: Timed = UNTIMED) -> None:
        self.mended, self.trace, self.window, self.events = mended, mended.trace, window, events
        self.timed = timed
        trace, calls, works, spans = mended.trace, events.calls, events.works, window.spans
        self.operators = Operators(trace, events, window.origin)
        self.lanes = dependencies.lanes(trace, events)
        queue_full = overheads.queue_full(trace, window.origin, calls)
        self.host_waits = waits = dependencies.host_waits(trace, events, self.lanes, queue_full)
        self.links = dependencies.stream_waits(trace, events, self.lanes)
        self.peers, self.lone_collectives = dependencies.collectives(events)

        gap = calls.start - pick(calls.end, events.before_call, 0)
        free_at = calls.start.copy()
        np.maximum.at(free_at, waits.waiter, works.end[waits.awaited])
        own = calls.end - free_at
        waiting, self.blocks = np.zeros(len(calls), bool), np.zeros(len(calls), bool)
        waiting[waits.waiter] = True
        self.blocks[waits.waiter[waits.link != Link.RESOURCE]] = True  # the calls that choose to wait for the GPU
        self.syncs = self.blocks | calls.has_role(*SYNCS)  # and those that found nothing to wait for
        plain = works.launch[(works.launch >= 0) & (works.kind != Work.COPY)]
        plain = plain[~(waiting | calls.has_role(Role.GRAPH_LAUNCH))[plain]]  # one graph holds most of the kernels
        self.usual_call_ns = usual_ns = _usual_call(own[plain])
        pool = ThreadPoolExecutor(1)  # the work's lags need nothing of the host's costs, which are found meanwhile
        lags = pool.submit(_lags, events, self.links, waiting, usual_ns)
        pool.shutdown(wait=False)
        # The pageable copies that are large enough for pinning to matter.
        self.staged = (works.pageable > 0) & (works.bytes > STAGED_BYTES)

        # A fix applies only to what is in the window.
        whole = len(spans) == 1
        self.call_inside = np.ones(len(calls), bool) if whole else spans.holds(calls.start) | calls.has_role(Role.MARK)
        self.work_inside = np.ones(len(works), bool) if whole else spans.holds(np.maximum(events.launched_at, 0))
        gap_inside = gap if whole else spans.overlap(calls.start - gap, calls.start)

        # The part of the gap before each call in which other calls were not recorded.
        self.lost_gap = ordering.nothing(len(calls))
        if len(events.lost_calls):
            self.lost_gap = np.minimum(events.lost_calls.overlap(calls.start - gap, calls.start), gap_inside)
        self.faults = faults.find(mended.faults, window.origin, events, gap_inside - self.lost_gap)
        known_gap = gap_inside - self.lost_gap - self.faults.in_gap
        self.pauses = paused = pauses.find(trace, window, events, known_gap)
        known_gap -= paused.total
        self.set_up = recurring_set_up.find(trace, window, events)
        self.one_offs = once = one_offs.find(trace, window, events, known_gap, own, self.set_up.calls, usual_ns, paused)
        variable_gap, variable_own = known_gap - once.in_gap, own - once.in_call
        # The part of each call that waited for work which the trace does not have.
        self.unseen_wait = np.where(
            calls.has_role(*SYNCS) & (variable_own > LONGEST_WAKE_NS), variable_own - usual_ns, 0
        )
        self.pytorch = dispatch.is_pytorch(trace, events)
        self.inflation = tracing.inflation(trace, window.origin, events, own, usual_ns) if self.pytorch else None
        if self.inflation:
            untraced = 1 / (1 + self.inflation.of_gap)
            host_work, self.usual_gap_ns = dispatch.host_work(self.operators, variable_gap, untraced)
        else:
            self.usual_gap_ns = usual = _usual_gap(variable_gap, events.launches)
            is_long = variable_gap > max(LEAST_HOST_WORK_NS, HOST_WORK_FACTOR * usual)
            host_work = np.where(is_long, variable_gap - usual, 0)
        _add_named_work(trace, window, events, variable_gap, host_work)
        submit, queue, link_lag, self.usual_submit_ns = lags.result()

        peers, duration = self.peers, works.end - works.start
        duration[peers.waiter] = works.end[peers.waiter] - works.start[peers.awaited]
        self.costs = Costs(
            fixed_gap=gap - variable_gap - paused.total,
            paused=paused.total,
            host_work=host_work,
            dispatch=variable_gap - host_work,
            fixed_own=once.in_call + self.unseen_wait,
            own=variable_own - self.unseen_wait,
            waits=waiting,
            submit=submit,
            queue=queue,
            duration=duration,
            link_lag=link_lag,
            peer_lag=works.end[peers.waiter] - works.end[peers.awaited],
        )

    @cached_property
    def repeating(self) -> periods.Found | None:
        return periods.find(self.events)

    @cached_property
    def steps(self) -> steps.Count:
        return steps.count(self.trace, self.window, self.events, lambda: self.repeating)

    @cached_property
    def sites(self) -> Sites:
        return Sites(self.operators)

    @cached_property
    def peaks(self) -> cards.Peaks | None:
        """None unless all of the trace's GPUs are of one known model."""
        return cards.peaks(self.trace.gpus[0]) if len(set(self.trace.gpus)) == 1 else None


def _usual_call(launches: Ints) -> int:
    """Of a few launches, half may be first ones that load a module, so those that slow count only where most are."""
    quick = launches[launches <= one_offs.SLOW_NS]
    habit = len(launches) - len(quick) > max(len(quick), 2 * one_offs.LEAST_REPEATS)
    return typical(launches if habit else quick, USUAL_CALL_NS)


def _usual_gap(gap: Ints, launches: Flags) -> int:
    """The host's usual time outside CUDA from one launch to the next, or 0 where that is too long for dispatch."""
    between = np.diff(np.cumsum(gap)[launches])
    short = between[between <= MOST_DISPATCH_NS]
    return typical(short, 0) if 4 * len(short) >= len(between) else 0


def _add_named_work(trace: Trace, window: Window, events: Events, gap: Ints, host_work: Ints) -> None:
    """A range with no CUDA call in it is the program's own work."""
    calls = events.calls
    ranges = Ranges.of(trace, [*NVTX, Style.OS_CALL]).since(window.origin)
    # A framework that marks its operators with NVTX marks its dispatch, not the program's work.
    of_framework = ranges.named(lambda name: "::" in name or dispatch.OWN_RANGES.match(name))
    ranges = ranges.take((ranges.end - ranges.start >= LEAST_NAMED_WORK_NS) & ~of_framework)
    start, end, threads = ranges.start, ranges.end, (ranges.process, ranges.thread)
    following = ordering.last_at_or_before((calls.process, calls.thread), -calls.start, threads, -end)
    empty = (following >= 0) & (pick(calls.end, pick(events.before_call, following, UNKNOWN), NEVER) <= start)
    np.maximum.at(host_work, following[empty], np.minimum((end - start)[empty], gap[following[empty]]))


def _lags(events: Events, links: Edges, waiting: Flags, usual_call_ns: int) -> tuple[Ints, Ints, Ints, int]:
    """Each piece of work's lag behind its call, its stream and other streams; and the usual lag behind a call."""
    calls, works = events.calls, events.works
    called, queued = works.launch >= 0, events.before_work >= 0
    begun = pick(calls.start, works.launch, 0)
    after_stream = pick(works.end, events.before_work, NEVER)
    after_links = np.full(len(works), NEVER)
    np.maximum.at(after_links, links.waiter, works.end[links.awaited])
    ready = np.maximum(after_stream, after_links)

    # A call that waits, or launches a whole graph, has handed its work over long before it returns.
    lingers = events.work_of(waiting | calls.has_role(Role.GRAPH_LAUNCH))
    in_call = np.where(lingers, usual_call_ns, pick(calls.end, works.launch, 0) - begun)
    idle = called & (begun > ready)
    latency = max(typical((works.start - begun - in_call)[idle & ~lingers], USUAL_LATENCY_NS), -usual_call_ns)
    backed_up = queued & (after_stream >= after_links) & (begun + in_call + max(latency, 0) < after_stream)
    usual_queue = max(typical((works.start - after_stream)[backed_up], USUAL_QUEUE_NS), 0)

    by_call = np.where(called, begun + in_call + latency > ready + usual_queue, ready == NEVER)
    by_call &= (works.start >= begun) | (ready == NEVER)
    by_stream = ~by_call & (after_stream >= after_links)
    submit, queue = works.start - begun, works.start - after_stream
    link_lag = works.start[links.waiter] - works.end[links.awaited]
    by_link = ~(by_call | by_stream)[links.waiter] & (works.end[links.awaited] == after_links[links.waiter])
    return (
        np.where(by_call, submit, np.where(called, np.minimum(submit, in_call + latency), NEVER)),
        np.where(by_stream, queue, np.where(queued, np.minimum(queue, usual_queue), NEVER)),
        np.where(by_link, link_lag, np.minimum(link_lag, USUAL_LINK_NS)),
        usual_call_ns + latency,
    )
