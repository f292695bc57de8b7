"""The dependency graph of a model, and its replay.

A node is the end of a call or of a piece of work. The calls come first, then the work, then the window's end, and last
its start. So UNKNOWN (-1), as a node, is the start.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from gpuwhy.analysis.ordering import changes, pick
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline import loops
from gpuwhy.analysis.timeline.model import NEVER, Costs, Model
from gpuwhy.analysis.timeline.roles import Role
from gpuwhy.formats.trace import FULL, UNKNOWN, Direction, Ints, Work


class Family(IntEnum):
    """The kinds of edge. Where two arrive together, the earlier kind is the critical one."""

    WAIT = 0  # one a host wait
    THREAD = 1  # one a call
    LINK = 2  # one a wait between streams
    LAUNCH = 3  # one a piece of work
    STREAM = 4  # likewise
    PEER = 5  # one a rank that waits in a collective
    FINISH = 6  # into the window's end


@dataclass(frozen=True)
class Replay:
    time: Ints
    via: Ints
    saved_ns: int  # by how much the window shrinks


class Graph:
    def __init__(self, model: Model) -> None:
        self.model = model
        events, waits, links, peers = model.events, model.host_waits, model.links, model.peers
        calls, works = events.calls, events.works
        self.first_work = base = len(calls)
        self.finish = base + len(works)
        self.nodes = self.finish + 2
        every_work = np.arange(base, self.finish)

        # The window ends when its GPU work has, and with a range, when that range does on its thread.
        last = np.flatnonzero(np.roll(changes(works.lane), -1))
        closing = np.flatnonzero(calls.has_role(Role.MARK) & (calls.end == model.window.end))
        self._finish_lag = np.concatenate([np.minimum(model.window.end - works.end[last], 0), np.zeros_like(closing)])
        finishers = np.concatenate([base + last, closing])

        # A launch edge leaves from the call before the launching one, since a call that waits ends after its work.
        self._launch_from = pick(events.before_call, works.launch, UNKNOWN)
        families = [
            (base + waits.awaited, waits.waiter),
            (events.before_call, np.arange(base)),
            (base + links.awaited, base + links.waiter),
            (self._launch_from, every_work),
            (np.where(events.before_work >= 0, base + events.before_work, UNKNOWN), every_work),
            (base + peers.awaited, base + peers.waiter),
            (finishers, np.full(len(finishers), self.finish)),
        ]
        self.offsets = np.cumsum([0, *(len(target) for _, target in families)])
        source, target = (np.concatenate(part) for part in zip(*families, strict=True))

        # Every edge leads forward in these moments, so sorting by them respects the dependencies.
        moment = np.concatenate([3 * calls.end, 3 * works.start + 1, [np.iinfo(np.int64).max, -1]])
        moment[base + peers.waiter] = 3 * works.start[peers.awaited] + 2
        self.order = np.argsort(moment[target], kind="stable")
        self.source, self.target = source[self.order], target[self.order]
        self._weight = np.empty(len(self.order), np.int64)

    def replay(self, costs: Costs) -> Replay:
        model, launch = self.model, self.model.events.works.launch
        weight = [self._weight[start:end] for start, end in zip(self.offsets, self.offsets[1:], strict=False)]
        gap, own = costs.fixed_gap + costs.host_work + costs.dispatch, costs.fixed_own + costs.own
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

        time, via = loops.longest_paths(self.order, self.source, self.target, self._weight, self.nodes)
        saved = model.window.end - max(int(time[self.finish]), 0)
        return Replay(time, via, saved - self._overload(costs, time[self.first_work : self.finish]))

    def _overload(self, costs: Costs, ends: Ints) -> int:
        """How much longer a replay really takes, where it overlaps more than a GPU can hold.

        Streams that a fix frees still share the SMs, and one copy engine for each direction.
        """
        model, works = self.model, self.model.events.works
        if len(model.lanes) < 2 or costs is model.costs:
            return 0
        overload = 0
        computes = np.isin(works.kind, (Work.KERNEL, Work.GRAPH))
        use = np.where(works.kind == Work.KERNEL, works.fill / FULL, 1.0)
        for device in {lane.device for lane in model.lanes}:
            for engine in (computes, works.direction == Direction.TO_DEVICE, works.direction == Direction.TO_HOST):
                rows = np.flatnonzero(engine & (works.device == device))
                if len(rows) and works.lane[rows[0]] != works.lane[rows[-1]]:
                    # Work that overlapped in the trace has shown that it fits, whatever its launch shape says.
                    seen = Spans.union(works.end[rows] - model.costs.duration[rows], works.end[rows]).total
                    load = min(round(float((costs.duration[rows] * use[rows]).sum())), seen)
                    overload = max(overload, load - Spans.union(ends[rows] - costs.duration[rows], ends[rows]).total)
        return overload
