"""All ranks as one graph, and its replay.

In a rank's own graph, a collective's node is the rank's arrival. Here each part gets a second node, its end, from which
the edges leave instead. Each collective gets a node too: the arrival of its last rank. A part ends one transfer later.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.ranks.matching import Matched
from gpuwhy.analysis.ranks.rank import Rank
from gpuwhy.analysis.timeline.model.costs import NEVER
from gpuwhy.analysis.timeline.replay import loops
from gpuwhy.formats.traces.trace import Flags, Ints


@dataclass(frozen=True)
class Weights:
    """A fix is a copy of this with something replaced."""

    own: list[Ints]  # of each rank's edges
    transfer_ns: Ints  # of each part
    waits: Flags  # likewise: whether it waits for the other ranks


class JobGraph:
    def __init__(self, ranks: Sequence[Rank], matched: Matched) -> None:
        first_node = np.cumsum([0, *(each.edges.nodes for each in ranks)])
        parts, self._matched = len(matched.parts), matched
        arrival = first_node[matched.rank] + matched.column("node")
        end = first_node[-1] + np.arange(parts)
        last = first_node[-1] + parts + matched.match
        self._nodes = int(last.max(initial=first_node[-1] - 1)) + 2
        leaves_from = np.arange(self._nodes, dtype=np.int32)
        leaves_from[arrival] = end
        starts = first_node[1:] - 1
        self._origins = np.rint(matched.clocks.shift - matched.clocks.shift.min()).astype(np.int64)
        self._step_ends = [
            [leaves_from[first + nodes] for nodes in each.edges.step_ends]
            for first, each in zip(first_node, ranks, strict=False)
        ]

        source = np.concatenate([each.edges.source + np.int32(at) for at, each in zip(first_node, ranks, strict=False)])
        target = np.concatenate([each.edges.target + np.int32(at) for at, each in zip(first_node, ranks, strict=False)])
        first_edge = np.cumsum([0, *(len(each.edges.source) for each in ranks)])
        # Where, among the ranks' edges, each part has arrived, and where its end is first needed.
        arrived, needed = np.zeros(self._nodes, np.int64), np.full(self._nodes, len(source))
        arrived[target], needed[source[::-1]] = np.arange(1, len(target) + 1), np.arange(len(source))[::-1]
        arrived, needed = arrived[arrival], np.minimum(needed[arrival], first_edge[matched.rank + 1])
        turn, self._can_wait = _turns(matched, arrived, needed)

        # An edge has the turn of the last part that its rank needed before it.
        turn_of_edge = np.full(len(source) + 1, -1)
        for position in range(len(ranks)):
            rows = np.flatnonzero((matched.rank == position) & (needed < first_edge[position + 1]))
            np.maximum.at(turn_of_edge, needed[rows], turn[rows])
            own = turn_of_edge[first_edge[position] : first_edge[position + 1]]
            np.maximum.accumulate(own, out=own)
        families = [
            (leaves_from[source], target, 3 * turn_of_edge[:-1] + 1),
            (np.full(len(ranks), self._nodes - 1), starts, np.full(len(ranks), -3)),
            (arrival, last, 3 * turn_of_edge[arrived - 1] + 2),
            (arrival, end, 3 * turn),
            (last, end, 3 * turn),
        ]
        source, target, moment = (np.concatenate(each, dtype=np.int32) for each in zip(*families, strict=True))
        self._order = np.argsort(moment, kind="stable").astype(np.int32)
        self._source, self._target = source[self._order], target[self._order]

    def step_ends(self, weights: Weights) -> list[Ints]:
        """For each rank: when its steps begin, and when each is through."""
        transfer = weights.transfer_ns
        shared = np.where(weights.waits & self._can_wait, transfer, NEVER)
        weight = np.concatenate([*weights.own, self._origins, np.zeros_like(transfer), transfer, shared])
        time, _ = loops.longest_paths(self._order, self._source, self._target, weight, self._nodes)
        return [np.maximum.accumulate([time[nodes].max() for nodes in each]) for each in self._step_ends]


def alone(rank: Rank, weight: Ints) -> Ints:
    """The length of each of a rank's steps if its collectives took no time: its own pace."""
    edges = rank.edges
    time, _ = loops.longest_paths(
        np.arange(len(weight), dtype=np.int32), edges.source, edges.target, weight, edges.nodes
    )
    return np.diff(np.maximum.accumulate([time[nodes].max() for nodes in edges.step_ends]))


def _turns(matched: Matched, arrived: Ints, needed: Ints) -> tuple[Ints, Flags]:
    """An order for the parts' ends, in which each comes after all arrivals at its collective. It needs no clock.

    Ranks go on until they need a collective that some rank has not reached. Parts that were wrongly matched could wait
    for each other in a circle. Then the earliest of them waits for nobody, which the flags say.
    """
    collective, waits, at = matched.match.tolist(), matched.waits.tolist(), needed.tolist()
    absent = np.bincount(matched.match).tolist()
    ends, arrivals = defaultdict[int, list[int]](list), defaultdict[int, list[tuple[int, int]]](list)
    for row in np.argsort(-needed, kind="stable").tolist():
        ends[int(matched.rank[row])].append(row)
    for row in np.argsort(-arrived, kind="stable").tolist():
        arrivals[int(matched.rank[row])].append((int(arrived[row]), collective[row]))
    turn, count = np.zeros(len(at), np.int64), 0
    free, blocked = list(ends), defaultdict[int, list[int]](list)
    while free or blocked:
        if not free:
            rank = min((rank for each in blocked.values() for rank in each), key=lambda it: matched.end[ends[it][-1]])
            waits[ends[rank][-1]] = False
            free = blocked.pop(collective[ends[rank][-1]])
        rank = free.pop()
        while ends[rank]:
            row = ends[rank][-1]
            while arrivals[rank] and arrivals[rank][-1][0] <= at[row]:
                reached = arrivals[rank].pop()[1]
                absent[reached] -= 1
                free += [] if absent[reached] else blocked.pop(reached, [])
            if waits[row] and absent[collective[row]]:
                blocked[collective[row]].append(rank)
                break
            turn[ends[rank].pop()], count = count, count + 1
    return turn, np.array(waits, bool)
