"""Memory or a library's handle is made and destroyed again and again, and each free also waits for the GPU."""

from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.cause import Predicted
from gpuwhy.analysis.timeline.model.call_roles import ALLOCATIONS
from gpuwhy.analysis.timeline.model.costs import Costs
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.units import counted, duration

SCOPE = "host"
FIX = "Allocate once and reuse the memory, or take it from a pool. Keep a library's handle likewise."


def predict(graph: Graph, costs: Costs) -> Predicted | None:
    model = graph.model
    recurring = model.call_inside & ((costs.own != 0) | (model.one_offs.in_call == 0))
    memory = model.events.calls.has_role(*ALLOCATIONS) & recurring
    gone = memory | (model.renewals.calls & recurring)
    if not gone.any():
        return None
    fixed = replace(
        costs,
        waits=costs.waits & ~gone,
        own=np.where(gone, 0, costs.own),
        dispatch=np.where(gone, 0, costs.dispatch),
        host_work=np.where(model.renewals.in_handle, 0, costs.host_work),
    )
    sentences = []
    if memory.any():
        cost = duration(int(np.maximum(costs.own[memory], 0).sum()))
        times = counted(int(memory.sum()), "time")
        sentences.append(f"Memory is allocated or freed {times}, which takes {cost} apart from waiting.")
    if (set_up := gone & ~memory).any():
        cost = duration(int(np.maximum(costs.own[set_up], 0).sum() + (costs.host_work - fixed.host_work).sum()))
        sentences.append(f"Set-up and tear-down that recur in the repetitions take {cost}, apart from memory.")
    return Predicted(graph.replay(fixed).saved_ns, " ".join(sentences))
