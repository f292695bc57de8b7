"""Memory is allocated and freed again and again, and each free also waits for the GPU."""

from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.causes.cause import Predicted
from gpuwhy.analysis.timeline.graph import Graph
from gpuwhy.analysis.timeline.model import Costs
from gpuwhy.analysis.timeline.roles import ALLOCATIONS
from gpuwhy.units import counted, duration

SCOPE = "host"
FIX = "Allocate once and reuse the memory, or take it from a pool."


def predict(graph: Graph, costs: Costs) -> Predicted | None:
    model = graph.model
    gone = (
        model.events.calls.has_role(*ALLOCATIONS)
        & model.call_inside
        & ((costs.own != 0) | (model.one_offs.in_call == 0))
    )
    if not gone.any():
        return None
    fixed = replace(
        costs, waits=costs.waits & ~gone, own=np.where(gone, 0, costs.own), dispatch=np.where(gone, 0, costs.dispatch)
    )
    cost = duration(int(np.maximum(costs.own[gone], 0).sum()))
    summary = f"Memory is allocated or freed {counted(int(gone.sum()), 'time')}, which takes {cost} apart from waiting."
    return Predicted(graph.replay(fixed).saved_ns, summary)
