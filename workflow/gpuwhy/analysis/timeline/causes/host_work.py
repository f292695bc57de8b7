"""The GPU waits while the host does work of its own."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.cause import (
    LESS_IDLE,
    SAME_GPU_TIME,
    SAME_KERNELS,
    Cause,
    Claim,
    Predicted,
)
from gpuwhy.analysis.timeline.model.costs import Costs
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.units import counted, duration


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    if not (count := int(np.count_nonzero(costs.host_work))):
        return
    saved_ns = graph.replay(replace(costs, host_work=np.zeros_like(costs.host_work))).saved_ns
    total, stretches = duration(int(costs.host_work.sum())), counted(count, "stretch", "stretches")
    yield Predicted(saved_ns, f"The host works for {total} between CUDA calls, in {stretches}.")


CAUSE = Cause(
    label="Host work",
    colour="#f2b347",
    scope="host",
    fix="Take that work out of the loop: do it ahead of time, on another thread, or on the GPU.",
    predict=predict,
    claim=Claim(
        "The GPU idles while the host works between launches.",
        [LESS_IDLE, SAME_KERNELS, SAME_GPU_TIME],
        left_alone="copy.count",
    ),
    gap_ns=lambda model: model.costs.host_work + model.costs.paused,
    precedence=10,
)
