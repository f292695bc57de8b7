"""Work on different streams takes turns, through events or the default stream."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.cause import SAME_GPU_TIME, SAME_KERNELS, Cause, Claim, Expected, Predicted
from gpuwhy.analysis.timeline.model.costs import NEVER, Costs
from gpuwhy.analysis.timeline.model.dependencies import Link
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.units import counted

_WAYS = {Link.EVENT: "on an event", Link.DEFAULT_STREAM: "because of the default stream"}


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    links = graph.model.links
    dropped = (links.link != Link.RESOURCE) & graph.model.work_inside[links.waiter]
    if not dropped.any():
        return
    counts = {way: len(np.unique(links.waiter[dropped & (links.link == link)])) for link, way in _WAYS.items()}
    waits = " and ".join(f"{counted(count, 'time')} {way}" for way, count in counts.items() if count)
    saved_ns = graph.replay(replace(costs, link_lag=np.where(dropped, NEVER, costs.link_lag))).saved_ns
    yield Predicted(saved_ns, f"A stream waits for another {waits}.")


CAUSE = Cause(
    label="Waits between streams",
    colour="#ef9fc6",
    scope="host",
    fix="If the work is independent (a trace can't show that), drop the waits and keep it off the default stream.",
    predict=predict,
    claim=Claim("Independent work takes turns.", [Expected("gpu.busy_ns", "down"), SAME_KERNELS, SAME_GPU_TIME]),
    is_wait=True,
    precedence=70,
)
