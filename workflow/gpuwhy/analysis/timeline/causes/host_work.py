"""The GPU waits while the host does work of its own."""

from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.cause import Predicted
from gpuwhy.analysis.timeline.model.costs import Costs
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.units import counted, duration

SCOPE = "host"
FIX = "Take that work out of the loop: do it ahead of time, on another thread, or on the GPU."


def predict(graph: Graph, costs: Costs) -> Predicted | None:
    if not (count := int(np.count_nonzero(costs.host_work))):
        return None
    saved_ns = graph.replay(replace(costs, host_work=np.zeros_like(costs.host_work))).saved_ns
    total = duration(int(costs.host_work.sum()))
    return Predicted(
        saved_ns, f"The host works for {total} between CUDA calls, in {counted(count, 'stretch', 'stretches')}."
    )
