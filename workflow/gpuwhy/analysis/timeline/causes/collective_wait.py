"""Ranks wait in a collective for the slowest one."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.cause import SAME_BYTES, SAME_KERNELS, Cause, Claim, Expected, Predicted
from gpuwhy.analysis.timeline.model.costs import NEVER, Costs
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.formats.traces import ordering
from gpuwhy.units import counted, duration


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    """Balanced, every rank takes the mean of what the ranks would take if none waited."""
    model, works = graph.model, graph.model.events.works
    peers = model.peers
    inside = model.work_inside[peers.waiter]
    if not inside.any():
        return
    coupled = graph.replay(costs).work_ends
    alone = graph.replay(replace(costs, peer_lag=np.where(inside, NEVER, costs.peer_lag))).work_ends
    rank = ordering.codes(works.process, works.device)
    ranks = np.unique(rank[np.concatenate([peers.waiter, peers.awaited])])
    gains = [int(coupled[rank == each].max() - alone[rank == each].max()) for each in ranks]
    waited = duration(int((works.start[peers.awaited] - works.start[peers.waiter])[inside].sum()))
    summary = f"{len(ranks)} ranks wait {counted(int(inside.sum()), 'time')} for a slower one, for {waited} in all."
    yield Predicted(sum(gains) // len(gains), summary)


CAUSE = Cause(
    label="Waits for peers",
    colour="#b79a72",
    scope="transfer",
    fix="Balance the ranks, so that they reach each collective together.",
    predict=predict,
    claim=Claim(
        "Ranks reach a collective at different times, and wait in it.",
        [Expected("kernel.total_ns", "down"), SAME_KERNELS, SAME_BYTES],
    ),
    is_wait=True,
    precedence=80,
)
