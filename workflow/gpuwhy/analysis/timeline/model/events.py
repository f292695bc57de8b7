"""The window's host calls and GPU work, each in order, and joined to each other."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.model.call_roles import ALLOCATIONS, SYNCS, Role
from gpuwhy.analysis.timeline.model.columns import Calls, Works
from gpuwhy.analysis.timeline.repair.mending import Mended
from gpuwhy.analysis.timeline.window import Window
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.ordering import changes, pick
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Ints, column

LEAST_POLLS = 3  # queries in a row that make a wait
LEAST_POLLING_NS = 20_000  # an allocator checks a few of its events in less
POLL_GAP_NS = 50_000  # a longer gap between two queries is other work, unless it is one of many such
LEAST_SLEEPS = 4
HELPER_SHARE = 0.2  # of the GPU time that its process's busiest thread launches
HANDOVER_NS = 50_000  # a thread that is silent for this long may be waiting for another


@dataclass(frozen=True)
class Events:
    calls: Calls  # by thread, then time. None overlaps the next on its thread.
    works: Works  # by stream, then time
    before_call: Ints  # the call that each call follows, or UNKNOWN
    before_work: Ints  # likewise in a stream
    launched_at: Ints  # when each work's call began; it never falls within a stream
    called_at: Ints  # likewise, but with a true time before the window, or 0 where the trace has no call
    lost_calls: Spans  # where the host made launches that the trace has no record of
    uncalled: Flags  # the work of those launches
    before_trace: Flags  # the work that was launched before tracing began

    @cached_property
    def orphans(self) -> Flags:
        """Work that was launched in the window, by no call that the graph has."""
        return (self.works.launch < 0) & (self.launched_at > 0)

    @cached_property
    def launches(self) -> Flags:
        """The calls that put work on the GPU."""
        return self.calls_of(np.ones(len(self.works), bool))

    @cached_property
    def in_graph(self) -> Flags:
        """The work that a CUDA graph's launch started."""
        return self.work_of(self.calls.has_role(Role.GRAPH_LAUNCH))

    def calls_of(self, work: Flags) -> Flags:
        chosen, launch = np.zeros(len(self.calls), bool), self.works.launch
        chosen[launch[work & (launch >= 0)]] = True
        return chosen

    def work_of(self, calls: Flags) -> Flags:
        return pick(calls, self.works.launch, 0).astype(bool)  # type: ignore[arg-type]

    def places(self, call: Ints, origin: int) -> tuple[Ints, Ints, Ints]:
        """The process, thread and start of some calls, any of which may be UNKNOWN, in the trace's own clock."""
        calls = self.calls
        return (
            pick(calls.process, call, UNKNOWN),
            pick(calls.thread, call, UNKNOWN),
            pick(calls.start, call, 0) + origin,
        )


def gather(mended: Mended, window: Window) -> Events:
    every_call, place = _calls(mended, window)
    calls, outer = _outermost(every_call)
    works = mended.records.work.since(window.origin)
    works = replace(works, launch=pick(place, works.launch, UNKNOWN))
    works = works.take(ordering.order(works.lane, works.start, works.end, works.correlation, works.kind))
    launch = pick(outer, works.launch, UNKNOWN)

    issued, lost = _unrecorded_launches(every_call, works)
    before_trace = (works.launch < 0) & (issued < 0) & (lost[1] <= lost[0])

    # A thread that launches nothing and waits for nothing, such as a watchdog, holds nobody up.
    thread = ordering.codes(calls.process, calls.thread)
    drives = np.zeros(int(thread.max(initial=0)) + 1, bool)
    drives[thread[launch[launch >= 0]]] = True
    drives[thread[calls.has_role(Role.MARK, *SYNCS, *ALLOCATIONS)]] = True
    drives[_helpers(calls, thread, launch, works)] = False
    calls, repeated_poll = _merge_polls(calls, thread, works)
    kept = drives[thread] & ~repeated_poll & (calls.start <= window.end)
    kept &= (calls.end > 0) | calls.has_role(Role.MARK) & (calls.end == 0)
    issued, called_at = pick(calls.start, launch, issued), pick(calls.start, launch, 0)
    launch = pick(np.where(kept, np.cumsum(kept) - 1, UNKNOWN), launch, UNKNOWN)
    calls = calls.take(kept)
    calls = replace(calls, start=np.maximum(calls.start, 0), end=np.minimum(calls.end, window.end))

    wanted = (works.end > 0) & (np.minimum(issued, works.start) <= window.end)
    works = replace(works, launch=launch, start=np.maximum(works.start, 0))
    works = works.take(wanted)
    issued = np.clip(np.minimum(issued[wanted], works.start), -1, window.end)
    shift = works.lane * (window.end + 2)
    return Events(
        calls=calls,
        works=works,
        before_call=_predecessors(calls, thread[kept]),
        before_work=np.where(changes(works.lane), UNKNOWN, np.arange(len(works)) - 1),
        launched_at=np.maximum.accumulate(issued + shift) - shift,
        called_at=called_at[wanted],
        lost_calls=Spans.union(lost[0][lost[1] > lost[0]], lost[1][lost[1] > lost[0]]),
        uncalled=(lost[1] > lost[0])[wanted],
        before_trace=before_trace[wanted],
    )


def _unrecorded_launches(calls: Calls, works: Works) -> tuple[Ints, tuple[Ints, Ints]]:
    """The latest that work with no call can have been launched, and the stretch of the host's time that held its call.

    Correlation ids count up, so they place a call that is not in the trace. One from before the trace holds no stretch.
    """
    issued, first, last = works.start.copy(), np.zeros(len(works), np.int64), np.zeros(len(works), np.int64)
    rows = np.flatnonzero(works.launch < 0)
    if not len(rows) or not len(known := np.flatnonzero(calls.correlation > 0)):
        return issued, (first, last)
    correlation = works.correlation[rows]
    before, after = calls.neighbours(known, calls.correlation, works.process[rows], correlation)
    # With no id, work came before the trace if its stream was running by the first call, and no launch is ahead of it.
    linked = works.launch >= 0
    lane_start = np.maximum.accumulate(np.where(changes(works.lane), np.arange(len(works)), 0))[rows]
    so_far: Ints = np.cumsum(linked) - linked
    leads = (so_far[rows] == so_far[lane_start]) & (works.start[lane_start] <= calls.start[known].min())
    earlier = leads | ((correlation > 0) & (before < 0) & (after >= 0))
    placed = (correlation > 0) & (before >= 0) & ~earlier
    latest = np.where(
        placed, np.minimum(pick(calls.start, after, works.start[rows] + 1) - 1, works.start[rows]), works.start[rows]
    )
    issued[rows] = np.where(earlier, np.minimum(calls.start[known].min(), 0) - 1, latest)
    first[rows[placed]] = calls.end[before[placed]]
    last[rows[placed]] = np.maximum(pick(calls.start, after, works.start[rows])[placed], first[rows[placed]] + 1)
    return issued, (first, last)


def _calls(mended: Mended, window: Window) -> tuple[Calls, Ints]:
    """The calls and the window's marks, in order; and the place that each of the trace's calls has among them."""
    trace, calls = mended.trace, mended.records.calls
    if count := 2 * len(window.instances):
        marks = {name: np.tile(column(trace.ranges, name)[window.instances], 2) for name in ("process", "thread")}
        marks |= {"start": window.edges, "end": window.edges, "role": np.full(count, Role.MARK, np.int8)}
        marks |= dict.fromkeys(("correlation", "name"), np.zeros(count, np.int64))
        calls = Calls(trace.strings, **{name: np.r_[getattr(calls, name), values] for name, values in marks.items()})
    calls = calls.since(window.origin)
    thread = ordering.codes(calls.process, calls.thread)
    # At the same start a mark goes first, and then the longer call, which holds the other.
    rows = ordering.order(thread, calls.start, calls.role != Role.MARK, -calls.end, calls.correlation, calls.role)
    place = np.empty_like(rows)
    place[rows] = np.arange(len(rows))
    return calls.take(rows), place


def _outermost(calls: Calls) -> tuple[Calls, Ints]:
    """One call can be two nested rows, the runtime's and the driver's. Returns the outer rows, and each row's own."""
    thread = ordering.codes(calls.process, calls.thread)
    if not ((calls.start[1:] < calls.end[:-1]) & (thread[1:] == thread[:-1])).any():
        return calls, np.arange(len(calls))
    both = ordering.paired(np.tile(thread, 2), np.concatenate([calls.start, calls.end]))
    start, reach = both[: len(calls)], np.maximum.accumulate(both[len(calls) :])
    covered = np.zeros(len(calls), np.int64)  # by earlier calls, from this one's start on
    covered[1:] = np.maximum(reach[:-1] - start[1:], 0)
    outer = (covered == 0) | (covered < calls.end - calls.start) | calls.has_role(Role.MARK)
    moved = calls.start + covered
    return replace(calls, start=moved, end=np.maximum(calls.end, moved)).take(outer), np.cumsum(outer) - 1


def _helpers(calls: Calls, thread: Ints, launch: Ints, works: Works) -> list[int]:
    """Threads that do a little GPU work beside the main one. Their silences are idleness, not work to be replayed."""
    if not len(calls) or thread[0] == thread[-1]:
        return []
    called = launch >= 0
    gpu_ns = np.bincount(thread[launch[called]], (works.end - works.start)[called], int(thread[-1]) + 1)
    first = np.flatnonzero(changes(thread))
    rows = {int(thread[a]): slice(a, b) for a, b in zip(first, [*first[1:], len(calls)], strict=True)}
    found = []
    for code, own in rows.items():
        siblings = [other for other in rows if calls.process[rows[other].start] == calls.process[own.start]]
        main = max(siblings, key=gpu_ns.__getitem__)
        if gpu_ns[code] >= HELPER_SHARE * gpu_ns[main] or (calls.role[own] == Role.MARK).any():
            continue
        # A thread that runs only while the main one is silent is taking turns with it, and stays.
        start, end = calls.start[rows[main]], calls.end[rows[main]]
        following = np.clip(np.searchsorted(start, calls.start[own]), 1, max(len(start) - 1, 1)) % len(start)
        silent = (calls.start[own] >= end[following - 1]) & (calls.start[own] <= start[following])
        if np.mean(silent & (start[following] - end[following - 1] > HANDOVER_NS)) < 0.5:
            found.append(code)
    return found


def _merge_polls(calls: Calls, thread: Ints, works: Works) -> tuple[Calls, Flags]:
    """A loop that asks whether the GPU has finished is one wait. Returns the calls, and the rows that it absorbs."""
    is_query, absorbed = calls.has_role(Role.QUERY), np.zeros(len(calls), bool)
    if not is_query.any():
        return calls, absorbed
    opens = changes(thread * 2 + is_query)
    first = np.flatnonzero(opens)
    lengths = np.diff(first, append=len(calls))
    run_ns = np.repeat(calls.end[first + lengths - 1] - calls.start[first], lengths)
    gap = calls.start - np.roll(calls.end, 1)
    first = np.flatnonzero(opens | ((gap > POLL_GAP_NS) & (gap * LEAST_SLEEPS > run_ns)))
    lengths = np.diff(first, append=len(calls))
    last = first + lengths - 1
    loops = is_query[first] & (lengths >= LEAST_POLLS) & (calls.end[last] - calls.start[first] >= LEAST_POLLING_NS)
    # It was a wait only if it stopped as soon as some work had ended.
    ends, lately = (
        np.sort(works.end),
        np.minimum(calls.start[np.maximum(last - 2, 0)], calls.end[last] - LEAST_POLLING_NS),
    )
    loops &= np.searchsorted(ends, calls.end[last], "right") > np.searchsorted(ends, lately)
    absorbed = np.repeat(loops, lengths)
    absorbed[first[loops]] = False
    end, role = calls.end.copy(), calls.role.copy()
    end[first[loops]], role[first[loops]] = calls.end[last[loops]], Role.EVENT_SYNC
    return replace(calls, end=end, role=role), absorbed


def _predecessors(calls: Calls, thread: Ints) -> Ints:
    """The call before each on its thread, or on the thread that handed over to it.

    A trace has no record of one thread waiting for another, as a training step waits for its backward pass. Where one
    falls silent just as another that was silent starts, the second is taken to follow the first.
    """
    before = np.where(changes(thread), UNKNOWN, np.arange(len(calls)) - 1)
    if not len(calls) or thread[0] == thread[-1]:
        return before
    never = np.iinfo(np.int64).max // 2
    silence = calls.start - pick(calls.end, before, -never)
    silence_after = np.append(silence[1:], never)
    rows = ordering.order(ordering.codes(calls.process), calls.start)
    giver, taker = rows[:-1], rows[1:]
    hands_over = (calls.process[giver] == calls.process[taker]) & (thread[giver] != thread[taker])
    hands_over &= (silence[taker] > HANDOVER_NS) & (silence_after[giver] > HANDOVER_NS)
    hands_over &= (calls.end[giver] <= calls.start[taker]) & (calls.end[giver] < calls.end[taker])
    hands_over &= calls.end[giver] > calls.start[taker] - silence[taker]
    before[taker[hands_over]] = giver[hands_over]
    return before
