"""The dependency graph of a model, and its replay.

A node is the end of a call or of a piece of work. The calls come first, then the work, then the window's end, and last
its start. An edge from UNKNOWN is from the start.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.analysis.timeline.model.costs import NEVER, Costs, Model
from gpuwhy.analysis.timeline.replay import loops
from gpuwhy.formats.traces.ordering import changes, codes, pick
from gpuwhy.formats.traces.trace import FULL, UNKNOWN, Direction, Flags, Ints, Work


class Family(IntEnum):
    """The kinds of edge. Where two arrive together, the earlier kind is the critical one."""

    WAIT = 0  # one a host wait
    THREAD = 1  # one a call
    LINK = 2  # one a wait between streams
    LAUNCH = 3  # one a piece of work
    STREAM = 4  # likewise
    PEER = 5  # one a rank that waits in a collective
    FINISH = 6  # into the window's end


class Saved(int):
    """What a fix saves, with the costs that bring it. They are replayed again with other ranks, or with other fixes."""

    fixed: Costs
    instead_of: Costs | None


@dataclass(frozen=True)
class Replay:
    time: Ints
    via: Ints
    work_ends: Ints  # the part of `time` that is the work's
    saved_ns: int  # by how much the window shrinks


def _ends_waiting(model: Model) -> bool:
    """Whether a thread that has the range waits for the GPU after its last launch in it."""
    calls = model.events.calls
    thread = codes(calls.process, calls.thread)
    ours = np.isin(thread, thread[calls.has_role(Role.MARK)]) & model.call_inside
    return bool(
        calls.end[model.blocks & ours].max(initial=-1) > calls.start[model.events.launches & ours].max(initial=-1)
    )


def _launched_by_owners(model: Model) -> Flags:
    """The work that was launched by a process that has the range."""
    calls, works = model.events.calls, model.events.works
    return (works.launch >= 0) & np.isin(works.process, calls.process[calls.has_role(Role.MARK)])


def _finishing_work(model: Model, ends_waiting: bool) -> Ints:
    """The work that the window's end waits for: the last of each stream.

    A range ends when its thread gets there. If it ends with no wait, the work that it launched must be no later
    than it was, or a fix would only move time out of the range.
    """
    works, window = model.events.works, model.window
    rows = np.arange(len(works))
    if window.name is not None:
        rows = rows[model.work_inside & _launched_by_owners(model)]
        if ends_waiting:
            rows = rows[works.end[rows] <= window.end]
    # Work on one stream can overlap, as with a dependent launch, so the last to start may not be the last to end.
    latest = rows[works.end[rows] == works.end[rows].max(initial=0)]
    return np.union1d(rows[np.roll(changes(works.lane[rows]), -1)], latest)


class Graph:
    def __init__(self, model: Model, keeps_costs: bool = False) -> None:
        self.model, self._keeps_costs = model, keeps_costs
        events, waits, links, peers = model.events, model.host_waits, model.links, model.peers
        calls, works = events.calls, events.works
        self.first_work = base = len(calls)
        self.finish = base + len(works)
        self.nodes = self.finish + 2
        every_work = np.arange(base, self.finish)

        self._ends_waiting = model.window.name is not None and _ends_waiting(model)
        last = _finishing_work(model, self._ends_waiting)
        closing = np.flatnonzero(calls.has_role(Role.MARK) & (calls.end == model.window.end))
        if model.window.name is not None and not len(closing):  # a call whose end is damaged hides the range's own
            closing = np.flatnonzero(calls.end == model.window.end)
        self._finish_lag = np.concatenate([np.minimum(model.window.end - works.end[last], 0), np.zeros_like(closing)])
        finishers = np.concatenate([base + last, closing])

        # A launch edge leaves from the call before the launching one, since a call that waits ends after its work.
        launch_from = pick(events.before_call, works.launch, UNKNOWN)
        families = [
            (base + waits.awaited, waits.waiter),
            (events.before_call, np.arange(base)),
            (base + links.awaited, base + links.waiter),
            (launch_from, every_work),
            (np.where(events.before_work >= 0, base + events.before_work, UNKNOWN), every_work),
            (base + peers.awaited, base + peers.waiter),
            (finishers, np.full(len(finishers), self.finish)),
        ]
        self.offsets = np.cumsum([0, *(len(target) for _, target in families)])
        source, target = (np.concatenate(part, dtype=np.int32) for part in zip(*families, strict=True))

        # Every edge leads forward in these moments, so sorting by them respects the dependencies.
        moment = np.concatenate([3 * calls.end, 3 * works.start + 1, [np.iinfo(np.int64).max, -1]])
        moment[base + peers.waiter] = 3 * works.start[peers.awaited] + 2
        self.order = np.argsort(moment[target], kind="stable").astype(np.int32)
        self.source, self.target = source[self.order], target[self.order]
        self.source[self.source == UNKNOWN] = self.nodes - 1
        self._weight = np.empty(len(self.order), np.int64)

    def work_at(self, nodes: Ints) -> Ints:
        """The piece of work that each node is, or UNKNOWN."""
        return np.where((nodes >= self.first_work) & (nodes < self.finish), nodes - self.first_work, UNKNOWN)

    def call_at(self, nodes: Ints) -> Ints:
        """The call that each node is, or that launched it; or UNKNOWN."""
        return np.where(
            nodes < self.first_work, nodes, pick(self.model.events.works.launch, self.work_at(nodes), UNKNOWN)
        )

    def weights(self, costs: Costs) -> Ints:
        """Of the edges, family by family. The next call writes over them."""
        model, launch = self.model, self.model.events.works.launch
        weight = np.split(self._weight, self.offsets[1:-1])
        gap, own = costs.fixed_gap + costs.paused + costs.host_work + costs.dispatch, costs.fixed_own + costs.own
        waiter = model.host_waits.waiter
        weight[Family.WAIT][:] = np.where(costs.waits[waiter], own[waiter], NEVER)
        np.add(gap, np.maximum(own, 0), out=weight[Family.THREAD])
        early = waiter[own[waiter] < 0]  # calls that returned just before their work ended
        weight[Family.THREAD][early] += np.where(costs.waits[early], own[early], 0)
        np.add(costs.link_lag, costs.duration[model.links.waiter], out=weight[Family.LINK])
        np.add(pick(gap, launch, 0) + costs.submit, costs.duration, out=weight[Family.LAUNCH])
        np.add(costs.queue, costs.duration, out=weight[Family.STREAM])
        weight[Family.PEER][:] = costs.peer_lag
        weight[Family.FINISH][:] = self._finish_lag
        return self._weight

    def replay(self, costs: Costs) -> Replay:
        model = self.model
        time, via = loops.longest_paths(self.order, self.source, self.target, self.weights(costs), self.nodes)
        saved = model.window.end - max(int(time[self.finish]), 0)
        if len(model.window.spans) > 1:
            # What runs between the instances may hide a gain, or make one, so each is measured by itself.
            in_instances = model.window.spans.total - self._instances_ns(time)
            saved = in_instances if self._ends_waiting else min(saved, in_instances)
        work_ends = time[self.first_work : self.finish]
        saved -= self._overload(costs, work_ends)
        saved = min(saved, model.window.spans.total - self.busiest_stream_ns(costs))
        return Replay(time, via, work_ends, self.saved(saved, costs))

    def saved(self, saved_ns: int, fixed: Costs, instead_of: Costs | None = None) -> int:
        """A saving, with the costs that bring it where the graph keeps those. They take much memory.

        A cause passes a saving through here if it is not just as `replay` gave it. `instead_of` is for one that is
        measured from other costs than the baseline's.
        """
        if not self._keeps_costs:
            return saved_ns
        found = Saved(saved_ns)
        found.fixed, found.instead_of = fixed, instead_of
        return found

    def busiest_stream_ns(self, costs: Costs) -> int:
        """What is left of the work that ran in the window, on the stream with most. No fix makes the window shorter."""
        firsts = [lane.first for lane in self.model.lanes]
        return int(np.add.reduceat(costs.duration * self._share_in_window, firsts).max()) if firsts else 0

    @cached_property
    def _share_in_window(self) -> NDArray[np.float64]:
        """Of each piece of work's time, less what overlaps the work ahead of it on its stream."""
        works, spans = self.model.events.works, self.model.window.spans
        ahead = np.concatenate([np.r_[0, lane.ended_by[:-1]] for lane in self.model.lanes])
        inside = spans.overlap(np.clip(ahead, works.start, works.end), works.end)
        share: NDArray[np.float64] = inside / np.maximum(works.end - works.start, 1)
        return share

    def _instances_ns(self, time: Ints) -> int:
        """Each instance lasts until its thread is through, and the work that it launched and saw finish has run."""
        calls, spans = self.model.events.calls, self.model.window.spans
        marks = np.flatnonzero(calls.has_role(Role.MARK))
        span = np.searchsorted(spans.start, calls.end[marks], "right") - 1
        first, last = np.full(len(spans), np.iinfo(np.int64).max), np.zeros(len(spans), np.int64)
        np.minimum.at(first, span, time[marks])
        np.maximum.at(last, span, time[marks])
        work, instance = self._finished_in_instances
        np.maximum.at(last, instance, time[self.first_work + work])
        return Spans.union(np.minimum(first, last), last).total

    @cached_property
    def _finished_in_instances(self) -> tuple[Ints, Ints]:
        """For each instance and stream, the last work that it both launched and saw end; and that instance."""
        events, spans = self.model.events, self.model.window.spans
        works, instance = events.works, spans.position(events.launched_at)
        rows = np.flatnonzero((instance >= 0) & (works.end <= spans.end[instance]) & _launched_by_owners(self.model))
        rows = rows[np.roll(changes(instance[rows]) | changes(works.lane[rows]), -1)]
        return rows, instance[rows]

    def _overload(self, costs: Costs, ends: Ints) -> int:
        """How much longer a replay really takes, where it overlaps more than a GPU can hold.

        Streams that a fix frees still share the SMs, and one copy engine for each direction.
        """
        model, works = self.model, self.model.events.works
        if len(model.lanes) < 2 or costs is model.costs:
            return 0
        overload = 0
        use = np.where(works.kind == Work.KERNEL, np.minimum(works.fill / FULL, 1.0), 1.0)
        for device in {lane.device for lane in model.lanes}:
            for engine in (
                works.computes,
                works.direction == Direction.TO_DEVICE,
                works.direction == Direction.TO_HOST,
            ):
                rows = np.flatnonzero(engine & (works.device == device))
                if len(rows) and works.lane[rows[0]] != works.lane[rows[-1]]:
                    # Work that overlapped in the trace has shown that it fits, whatever its launch shape says.
                    seen = Spans.union(works.end[rows] - model.costs.duration[rows], works.end[rows]).total
                    load = min(round(float((costs.duration[rows] * use[rows]).sum())), seen)
                    overload = max(overload, load - Spans.union(ends[rows] - costs.duration[rows], ends[rows]).total)
        return overload
