"""Ranks wait in a collective for the slowest one."""

from dataclasses import replace

import numpy as np

from gpuwhy.analysis import ordering
from gpuwhy.analysis.timeline.cause import Predicted
from gpuwhy.analysis.timeline.model.costs import NEVER, Costs
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.units import counted, duration

SCOPE = "transfer"
FIX = "Balance the ranks, so that they reach each collective together."


def predict(graph: Graph, costs: Costs) -> Predicted | None:
    """Balanced, every rank takes the mean of what the ranks would take if none waited."""
    model, works = graph.model, graph.model.events.works
    peers = model.peers
    inside = model.work_inside[peers.waiter]
    if not inside.any():
        return None
    coupled = graph.replay(costs).time[graph.first_work : graph.finish]
    alone = graph.replay(replace(costs, peer_lag=np.where(inside, NEVER, costs.peer_lag))).time[
        graph.first_work : graph.finish
    ]
    rank = ordering.codes(works.process, works.device)
    ranks = np.unique(rank[np.concatenate([peers.waiter, peers.awaited])])
    gains = [int(coupled[rank == each].max() - alone[rank == each].max()) for each in ranks]
    waited = duration(int((works.start[peers.awaited] - works.start[peers.waiter])[inside].sum()))
    summary = f"{len(ranks)} ranks wait {counted(int(inside.sum()), 'time')} for a slower one, for {waited} in all."
    return Predicted(sum(gains) // len(gains), summary)
