"""Memory or a library's handle is made and destroyed again and again, and each free also waits for the GPU."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.cause import (
    LESS_IDLE,
    SAME_GPU_TIME,
    Cause,
    Claim,
    Expected,
    Predicted,
)
from gpuwhy.analysis.timeline.model.call_roles import ALLOCATIONS
from gpuwhy.analysis.timeline.model.costs import Costs
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.units import counted, duration


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model = graph.model
    recurring = model.call_inside & ((costs.own != 0) | (model.one_offs.in_call == 0))
    memory = model.events.calls.has_role(*ALLOCATIONS) & recurring
    gone = memory | (model.set_up.calls & recurring)
    if not gone.any():
        return
    fixed = replace(
        costs,
        waits=costs.waits & ~gone,
        own=np.where(gone, 0, costs.own),
        dispatch=np.where(gone, 0, costs.dispatch),
        host_work=np.where(model.set_up.in_handle, 0, costs.host_work),
    )
    sentences = []
    if memory.any():
        cost = duration(int(np.maximum(costs.own[memory], 0).sum()))
        times = counted(int(memory.sum()), "time")
        sentences.append(f"Memory is allocated or freed {times}, which takes {cost} apart from waiting.")
    if (set_up := gone & ~memory).any():
        cost = duration(int(np.maximum(costs.own[set_up], 0).sum() + (costs.host_work - fixed.host_work).sum()))
        sentences.append(f"Set-up and tear-down that recur in the repetitions take {cost}, apart from memory.")
    yield Predicted(graph.replay(fixed).saved_ns, " ".join(sentences))


CAUSE = Cause(
    label="Allocation",
    colour="#c49be0",
    scope="host",
    fix="Allocate once and reuse the memory, or take it from a pool. Keep a library's handle likewise.",
    predict=predict,
    claim=Claim(
        "The GPU idles while memory or handles are made and freed.",
        [Expected("api.calls", "down", roles=ALLOCATIONS), LESS_IDLE, SAME_GPU_TIME],
    ),
    calls=lambda model: model.events.calls.has_role(*ALLOCATIONS) | model.set_up.calls,
    precedence=30,
)
