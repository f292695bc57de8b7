"""What waits for what, beyond the order of a thread and of a stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np
import pyarrow as pa

from gpuwhy.analysis.timeline.model.call_roles import SYNCS, Role
from gpuwhy.analysis.timeline.model.events import Events
from gpuwhy.formats.names import is_collective
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import UNKNOWN, Direction, Flags, Ints, Stream, Trace, Wait, Work, column

SKEW_NS = 3_000  # between the host's clock and the GPU's
STAGED_BYTES = 65_536  # the driver copies a pageable upload up to this size into its own buffer, and returns
HELD_NS = 15_000  # work that starts this long after it could have was held up by something
BLOCKED_COPY_NS = 30_000
MOST_BLOCKED = 0.9  # where this share of the kernels end before their launches do, every launch waits
LEAST_BLOCKED = 8  # kernels: the first few launches are slow in any case
TOGETHER_NS = 50_000
FULL_QUEUE = 500  # launches not yet run; the driver's queue holds about a thousand, and then a launch waits
USUAL_DEFAULT_STREAM = 7  # where the trace does not say


class Link(IntEnum):
    EVENT = 0
    DEFAULT_STREAM = 1
    RESOURCE = 2  # the GPU was full, or a graph's own edge: no fix removes it


@dataclass(frozen=True)
class Edges:
    """`waiter[i]` waits for the end of the work `awaited[i]`."""

    waiter: Ints
    awaited: Ints
    link: Ints

    @staticmethod
    def of(parts: list[tuple[Ints, Ints, int | Ints]]) -> "Edges":
        rows = [np.stack(np.broadcast_arrays(*part))[:, part[1] >= 0] for part in parts]
        return Edges(*np.concatenate([np.zeros((3, 0), np.int64), *rows], axis=1))


@dataclass(frozen=True)
class Lane:
    process: int
    device: int
    stream: int
    kind: int
    first: int
    launched_at: Ints
    ended_by: Ints

    def launched_before(self, times: Ints) -> Ints:
        return self._row(np.searchsorted(self.launched_at, times, "left"))

    def ended_before(self, times: Ints) -> Ints:
        return self._row(np.searchsorted(self.ended_by, times, "right"))

    def _row(self, count: Ints) -> Ints:
        return np.where(count > 0, self.first + count - 1, UNKNOWN)


def lanes(trace: Trace, events: Events) -> list[Lane]:
    works = events.works
    kinds = {(row["process"], row["stream"]): row["kind"] for row in trace.streams.to_pylist()}
    found = []
    for first, after in pairwise([*np.flatnonzero(ordering.changes(works.lane)).tolist(), len(works)]):
        process, device, stream = (int(values[first]) for values in (works.process, works.device, works.stream))
        kind = kinds.get((process, stream)) or (Stream.DEFAULT if stream == USUAL_DEFAULT_STREAM else 0)
        ended_by = np.maximum.accumulate(works.end[first:after])
        found.append(Lane(process, device, stream, kind, first, events.launched_at[first:after], ended_by))
    return found


@dataclass(frozen=True)
class _Named:
    """What the trace says that some calls waited on. Each column is UNKNOWN where it does not say."""

    device: Ints
    stream: Ints
    recorded_stream: Ints
    recorded_at: Ints


def _named(trace: Trace, events: Events, rows: Ints) -> _Named:
    calls, process = events.calls, (events.calls.process[rows],)

    def find(source: pa.Table, correlation: Ints) -> Ints:
        return ordering.matching((column(source, "process"),), column(source, "correlation"), process, correlation)

    wait = find(trace.waits, calls.correlation[rows])
    device, stream, record, kind = (
        pick(column(trace.waits, n), wait, UNKNOWN) for n in ("device", "stream", "record", "kind")
    )
    recorded_at, recorded_stream = np.full(len(rows), UNKNOWN), np.full(len(rows), UNKNOWN)
    if (record >= 0).any():
        recorder = np.where(
            record >= 0, ordering.matching((calls.process,), calls.correlation, process, record), UNKNOWN
        )
        recorded_at = pick(calls.start, recorder, UNKNOWN)
        recorded_stream = np.where(
            recorder >= 0, pick(column(trace.records, "stream"), find(trace.records, record), UNKNOWN), UNKNOWN
        )
    return _Named(np.where(kind == Wait.DEVICE, device, UNKNOWN), stream, recorded_stream, recorded_at)


def host_waits(trace: Trace, events: Events, streams: list[Lane], queue_full: Flags) -> Edges:
    """Calls that wait for GPU work. The link of each is RESOURCE where the driver's queue was full.

    `queue_full` has the calls that the trace says so of.
    """
    calls, works = events.calls, events.works
    rows = np.flatnonzero(calls.has_role(*SYNCS, Role.FREE))
    named = _named(trace, events, rows)
    role = calls.role[rows]
    stream = np.select(
        [role == Role.STREAM_SYNC, role == Role.EVENT_SYNC], [named.stream, named.recorded_stream], UNKNOWN
    )
    since = np.where((role == Role.EVENT_SYNC) & (stream >= 0), named.recorded_at, calls.start[rows])
    defaults = [lane.stream for lane in streams if lane.kind == Stream.DEFAULT] or [USUAL_DEFAULT_STREAM]
    on_default = np.isin(stream, defaults)

    parts: list[tuple[Ints, Ints, int | Ints]] = []
    for lane in streams:
        # Where the trace does not name the stream, any work that ended in time may be what was awaited.
        covers = (stream == UNKNOWN) | (stream == lane.stream) | (on_default & (lane.kind == Stream.BLOCKING))
        covers &= (calls.process[rows] == lane.process) & np.isin(named.device, (UNKNOWN, lane.device))
        in_time = lane.ended_before(calls.end[rows[covers]] + SKEW_NS)
        parts.append((rows[covers], np.minimum(lane.launched_before(since[covers]), in_time), Link.EVENT))
        parts.append(_full_queue(events, lane, queue_full))

    own = np.flatnonzero(works.launch >= 0)
    call, kind = works.launch[own], works.kind[own]
    downloads = works.direction[own] == Direction.TO_HOST
    staged = (works.pageable[own] > 0) & (downloads | (works.bytes[own] > STAGED_BYTES))
    # Between two places on the GPU, even cudaMemcpy returns at once.
    crosses = (kind == Work.COPY) & (works.direction[own] != Direction.ON_DEVICE)
    # Some traces do not say that memory is pageable, but a call that outlasts its long copy has waited for it.
    outlasts = calls.end[call] >= works.end[own]
    waited = outlasts & (works.end[own] - calls.start[call] > BLOCKED_COPY_NS)
    blocks = crosses & (staged | waited | (calls.role[call] == Role.BLOCKING_COPY))
    blocks |= outlasts & blocking_launches(events)[call]
    blocks &= (calls.role[call] != Role.GRAPH_LAUNCH) & (kind != Work.MISSING)
    # A blocking upload from pageable memory waits for its stream, stages the bytes, and may return before they move.
    awaited = np.where(works.start[own] < calls.end[call], own, events.before_work[own])
    blocks &= ~queue_full[call] | (kind == Work.COPY)
    blocks &= (awaited == own) | (pick(works.end, awaited, 0) <= calls.end[call])
    edges = Edges.of([*parts, (call[blocks], awaited[blocks], Link.EVENT)])
    possible = works.start[edges.awaited] < calls.end[edges.waiter]
    return Edges(edges.waiter[possible], edges.awaited[possible], edges.link[possible])


def blocking_launches(events: Events) -> Flags:
    """All launches of kernels under CUDA_LAUNCH_BLOCKING, and otherwise none."""
    calls, works = events.calls, events.works
    kernels = (works.kind == Work.KERNEL) & (works.launch >= 0)
    kernels &= pick(calls.role, works.launch, 0) != Role.GRAPH_LAUNCH
    outlasted = kernels & (pick(calls.end, works.launch, 0) >= works.end)
    if np.count_nonzero(outlasted) < max(MOST_BLOCKED * np.count_nonzero(kernels), LEAST_BLOCKED):
        return np.zeros(len(calls), bool)
    # A slow launch may outlast any number of tiny kernels, but not the long ones too.
    length = works.end - works.start
    return events.calls_of(kernels & (length[outlasted].sum() >= MOST_BLOCKED * length[kernels].sum()))


def _full_queue(events: Events, lane: Lane, said: Flags) -> tuple[Ints, Ints, int]:
    calls, launch = events.calls, events.works.launch[lane.first : lane.first + len(lane.ended_by)]
    deep = np.flatnonzero(lane.launched_at[FULL_QUEUE:] < lane.ended_by[: max(len(launch) - FULL_QUEUE, 0)])
    slow = launch[deep + FULL_QUEUE]
    slow = slow[slow >= 0]
    slow = slow[(calls.end[slow] - calls.start[slow] > HELD_NS) & (calls.role[slow] == Role.OTHER)]
    if said.any():
        slow = np.union1d(slow, launch[(launch >= 0) & said[launch]])
    return slow, lane.ended_before(calls.end[slow]), Link.RESOURCE


def stream_waits(trace: Trace, events: Events, streams: list[Lane]) -> Edges:
    """GPU work that waits for work on another stream."""
    if len(streams) < 2:
        return Edges.of([])
    calls, works = events.calls, events.works
    rows = np.flatnonzero(calls.has_role(Role.STREAM_WAIT))
    named = _named(trace, events, rows)
    producer, consumer = np.full(len(rows), UNKNOWN), np.full(len(rows), UNKNOWN)
    for lane in streams:
        ours = calls.process[rows] == lane.process
        recorded = ours & (named.recorded_stream == lane.stream)
        producer[recorded] = lane.launched_before(named.recorded_at[recorded])
        waiting = ours & (named.stream == lane.stream)
        following = np.searchsorted(lane.launched_at, calls.start[rows[waiting]])
        consumer[waiting] = np.where(following < len(lane.launched_at), lane.first + following, UNKNOWN)

    told_to_wait = np.zeros(len(works), bool)
    told_to_wait[consumer[consumer >= 0]] = True
    if len(unplaced := rows[named.stream == UNKNOWN]):
        # The trace does not say which stream was told, so any may have been that launched its next work since.
        last = ordering.last_at_or_before(
            (calls.process[unplaced],), calls.start[unplaced], (works.process,), events.launched_at
        )
        told_to_wait |= pick(calls.start[unplaced], last, -2) > pick(events.launched_at, events.before_work, -2)

    is_shared = works.named(is_collective)
    told = consumer, np.where(consumer >= 0, producer, UNKNOWN), Link.EVENT
    around = _around_collectives(events, streams, is_shared, rows[named.stream == UNKNOWN])
    known = _in_order(events, [told, *_default_stream(streams), *around])
    every = _in_order(events, [(known.waiter, known.awaited, known.link), _inferred(events, known, told_to_wait)])
    # A collective needs its input, and what follows needs its result.
    needed = is_shared[every.waiter] | is_shared[every.awaited]
    return Edges(every.waiter, every.awaited, np.where(needed, Link.RESOURCE, every.link))


def _around_collectives(
    events: Events, streams: list[Lane], is_shared: Flags, unplaced: Ints
) -> Iterator[tuple[Ints, Ints, int]]:
    """The waits that a framework puts around a collective, which the times show only where they held work up.

    A collective waits for what the busiest stream was given before it. A call that makes a stream wait, and that leads
    to other work than a collective, makes that work wait for the collectives before it. `unplaced` are such calls.
    """
    calls, works = events.calls, events.works
    for process in np.unique(works.process[is_shared]).tolist():
        ours = works.process == process
        busy = np.bincount(works.lane[ours], ((works.end - works.start) * ~is_shared)[ours])
        own = [lane for lane in streams if lane.process == process]
        main = max(own, key=lambda lane: busy[works.lane[lane.first]])
        shared = np.flatnonzero(ours & is_shared & (works.launch >= 0))
        yield shared, main.launched_before(events.launched_at[shared]), Link.RESOURCE

        launched = np.flatnonzero(ours & (works.launch >= 0))
        told_at = calls.start[unplaced[calls.process[unplaced] == process]]
        following = pick(launched, ordering.last_at_or_before((), -events.launched_at[launched], (), -told_at), UNKNOWN)
        leads_on = (following >= 0) & ~is_shared[following]
        following, told_at = following[leads_on], told_at[leads_on]
        for lane in own:
            last = np.minimum(lane.launched_before(told_at), lane.ended_before(works.start[following] + SKEW_NS))
            yield following, np.where(is_shared[last], last, UNKNOWN), Link.RESOURCE


def _default_stream(streams: list[Lane]) -> Iterator[tuple[Ints, Ints, int]]:
    for default in (lane for lane in streams if lane.kind == Stream.DEFAULT):
        for lane in streams:
            if lane.kind == Stream.BLOCKING and (lane.process, lane.device) == (default.process, default.device):
                for waits, other in ((default, lane), (lane, default)):
                    awaited = other.launched_before(waits.launched_at)
                    new = ordering.changes(awaited)  # later work waits through its stream's order
                    yield waits.first + np.flatnonzero(new), awaited[new], Link.DEFAULT_STREAM


def _in_order(events: Events, parts: list[tuple[Ints, Ints, int | Ints]]) -> Edges:
    """Only the edges between streams that the trace's times bear out."""
    edges, works = Edges.of(parts), events.works
    waiter, awaited = edges.waiter, edges.awaited
    holds = (works.start[awaited] < works.start[waiter]) & (works.end[awaited] <= works.start[waiter] + SKEW_NS)
    holds &= works.lane[awaited] != works.lane[waiter]
    return Edges(waiter[holds], awaited[holds], edges.link[holds])


def _inferred(events: Events, known: Edges, told_to_wait: Flags) -> tuple[Ints, Ints, Ints]:
    """Work that was held up, and then started just as other work ended, waited for that work.

    Work with no launch follows whatever ended last, so that the critical path does not stop at it.
    """
    calls, works = events.calls, events.works
    ready = pick(works.end, events.before_work, 0)
    ready = np.maximum(ready, np.minimum(pick(calls.end, works.launch, 0), events.launched_at + HELD_NS))
    np.maximum.at(ready, known.waiter, works.end[known.awaited])
    ready = np.where(events.orphans, pick(works.end, events.before_work, 0), ready)
    held = np.flatnonzero(works.start - ready > np.where(told_to_wait, SKEW_NS, HELD_NS))
    # An event may join two GPUs of a process; a full GPU may be another process's doing.
    limit = np.minimum(works.start[held] + SKEW_NS // 3, works.end[held] - 1)
    by_event, by_device = (
        ordering.last_at_or_before((group,), works.end, (group[held],), limit)
        for group in (works.process, works.device)
    )
    awaited = np.where(told_to_wait[held], by_event, by_device)
    ended = pick(works.end, awaited, 0)
    just_ended = (ended > ready[held]) & ((works.start[held] - ended < 2 * HELD_NS) | events.orphans[held])
    return (
        held,
        np.where(just_ended, awaited, UNKNOWN),
        np.where((told_to_wait & ~events.orphans)[held], Link.EVENT, Link.RESOURCE),
    )


def collectives(events: Events) -> tuple[Edges, int]:
    """Each rank's kernel of a collective waits for the last rank's. Also returns how many have no peer in the trace."""
    works = events.works
    rows = np.flatnonzero(works.named(is_collective))
    rows = rows[np.lexsort((works.lane[rows], works.end[rows], works.name[rows]))]
    groups: list[list[int]] = []
    for row in rows.tolist():
        peers = groups[-1] if groups else []
        same = peers and works.name[row] == works.name[peers[0]] and works.start[row] < works.end[peers[0]]
        # The ranks of one collective finish together, which tells two groups of ranks apart.
        same = (
            same
            and works.end[row] - works.end[peers[0]]
            <= TOGETHER_NS + (works.end[peers[0]] - works.start[[row, *peers]].max()) // 4
        )
        if same and all((works.process[row], works.device[row]) != (works.process[p], works.device[p]) for p in peers):
            peers.append(row)
        else:
            groups.append([row])
    pairs = [(row, max(peers, key=lambda peer: works.start[peer])) for peers in groups for row in peers]
    waiter, last = np.array(pairs, np.int64).reshape(-1, 2).T
    early = works.start[waiter] < works.start[last]
    return Edges.of([(waiter[early], last[early], Link.RESOURCE)]), sum(len(peers) == 1 for peers in groups)
