"""Kernels finish sooner than the host can launch them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.cause import (
    LESS_IDLE,
    SAME_BYTES,
    Cause,
    Claim,
    Expected,
    Predicted,
)
from gpuwhy.analysis.timeline.model.call_roles import ALLOCATIONS, Role
from gpuwhy.analysis.timeline.model.costs import Costs
from gpuwhy.analysis.timeline.model.dependencies import HELD_NS
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.formats.traces.ordering import pick, typical
from gpuwhy.formats.traces.trace import UNKNOWN, Ints
from gpuwhy.units import counted, duration

GRAPH_QUEUE_NS = 130  # between two kernels of a graph, as traced on an H100


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    """Each run of launches becomes one graph, which costs what one launch does. A wait or host work ends a run."""
    model = graph.model
    calls, works = model.events.calls, model.events.works
    ends_run = model.syncs | calls.has_role(*ALLOCATIONS, Role.MARK, Role.SET_UP, Role.GRAPH_LAUNCH)
    ends_run |= model.events.calls_of(model.staged) | model.set_up.calls | ~model.call_inside
    launches = model.events.calls_of(model.work_inside) & ~ends_run
    so_far: Ints = np.cumsum(launches) - launches
    run_start = np.maximum.accumulate(
        np.where(ends_run | (costs.host_work > 0) | (model.events.before_call < 0), so_far, 0)
    )
    absorbed = (so_far > run_start) & ~ends_run
    if not (absorbed & launches).any():
        return

    in_graph = model.events.work_of(absorbed)
    follows = (
        in_graph & (pick(works.launch, model.events.before_work, UNKNOWN) != works.launch) & (costs.queue < HELD_NS)
    )
    fixed = replace(
        costs,
        own=np.where(absorbed, 0, costs.own),
        dispatch=np.where(absorbed, 0, costs.dispatch),
        submit=np.where(in_graph, np.minimum(costs.submit, 0), costs.submit),
        queue=np.where(follows, np.minimum(costs.queue, GRAPH_QUEUE_NS), costs.queue),
    )
    count = int(launches.sum())
    each = int((np.maximum(costs.own, 0) + costs.dispatch)[~ends_run].sum()) / count
    runs_for = duration(typical(costs.duration[model.events.work_of(launches)], 0))
    cost = f"{counted(count, 'launch', 'launches')} cost the host {duration(each)} each"
    summary = f"{cost}; the median one runs for {runs_for}."
    yield Predicted(graph.replay(fixed).saved_ns, summary)


CAUSE = Cause(
    label="Launches",
    colour="#a9cf7c",
    scope="host",
    fix="Launch the kernels as a CUDA graph, or fuse them.",
    predict=predict,
    claim=Claim(
        "The kernels finish sooner than the host can launch them.",
        [Expected("api.calls", "down"), LESS_IDLE, SAME_BYTES],
        left_alone="copy.count",  # fusing leaves fewer kernels
    ),
    precedence=40,
)
