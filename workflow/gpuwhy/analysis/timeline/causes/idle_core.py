"""The loop and its backward pass take turns on two cores. Each is often idle, and so runs slower when it wakes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.cause import Cause, Predicted, less_idle
from gpuwhy.analysis.timeline.kernels import times
from gpuwhy.analysis.timeline.model.costs import Costs
from gpuwhy.analysis.timeline.replay.graph import Graph

MOST_SCALE = 0.9  # a machine's pace drifts by more than the rest
USUAL_SCALE = 0.93  # about the median of four programs that waited for the host; see docs/accuracy.md


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    """No trace shows a core's clock, so this needs the harness."""
    model, measured = graph.model, graph.model.timed.busy_scale
    if measured is None:
        return
    if measured > MOST_SCALE:
        scale, why = (
            USUAL_SCALE,
            f"Such switches of thread usually cost about {1 - USUAL_SCALE:.0%} of the host's time.",
        )
    else:
        scale = measured
        why = (
            "This machine slows a CPU core that often sleeps: between steps, the same Python code takes "
            f"{1 / scale:.1f} times as long as with one thread."
        )
    order = times.order_of(model)
    handed_over = order.is_backward & ~np.isin(order.launch.thread, order.launch.thread[~order.is_backward])
    # With several cards, their threads launch side by side.
    if len(np.unique(model.events.works.device[order.work[handed_over]])) != 1:
        return
    old = times.Times.of(model, costs)
    gaps = {name: (getattr(costs, name) * scale).astype(np.int64) for name in ("dispatch", "host_work")}
    fixed = replace(times.with_times(model, costs, times.Times(old.gpu, old.host * scale)), **gaps)
    yield Predicted(
        times.saved_with(graph, costs, fixed),
        f"PyTorch runs the backward pass on a second thread, and the loop's thread sleeps meanwhile. {why}",
        code="torch.autograd.set_multithreading_enabled(False)  # once, at the start",
        apply="one_thread",
    )


CAUSE = Cause(
    label="Idle CPU core",
    colour="#c9b458",
    scope="host",
    fix="Run the backward pass on the loop's own thread, which keeps one CPU core busy.",
    predict=predict,
    claim=less_idle("The GPU idles while two slowed CPU cores take turns to launch its work."),
    doubt=0.25,
)
