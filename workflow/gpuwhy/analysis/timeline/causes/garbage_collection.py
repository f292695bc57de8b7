"""Python's garbage collector walks every object, and nothing is launched meanwhile."""

from collections.abc import Iterator
from dataclasses import replace

from gpuwhy.analysis.timeline.cause import Cause, OnCpu, Predicted, less_idle
from gpuwhy.analysis.timeline.model import host_activity
from gpuwhy.analysis.timeline.model.costs import Costs
from gpuwhy.analysis.timeline.model.pauses import Pause
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.units import counted, duration

FREEZE = "Freeze the objects that exist before the loop, so that the collector no longer walks them."


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model = graph.model
    if not (found := model.pauses.kinds.get(Pause.COLLECTING)):
        return
    saved_ns = graph.replay(replace(costs, paused=model.pauses.without(costs.paused, Pause.COLLECTING))).saved_ns
    spans, called = found.spans, found.ranges.take(found.ranges.named(lambda name: "collect" in name))
    times = f"{counted(len(spans), 'time')} in the trace, for {duration(spans.total / len(spans))} each time"
    if 2 * (called.end - called.start).sum() >= spans.total:
        yield Predicted(
            saved_ns,
            f"`gc.collect()` is called {times}. No kernel is launched meanwhile.",
            site=host_activity.caller(model, Pause.COLLECTING),
            code="if step % 1000 == 0:  # or delete the call\n    gc.collect()",
            apply="no_gc_collect",
        )
    else:
        yield Predicted(
            saved_ns,
            f"Python's garbage collector stops the program {times}. No kernel is launched meanwhile.",
            site=host_activity.caller(model, Pause.COLLECTING),
            code="gc.collect()\ngc.freeze()  # once, just before the loop",
            fix=FREEZE,
            apply="gc_freeze",
        )


CAUSE = Cause(
    label="Garbage collection",
    colour="#b08968",
    scope="host",
    fix="Take `gc.collect()` out of the loop, or call it rarely. A tensor is freed as soon as nothing refers to it.",
    predict=predict,
    claim=less_idle("The GPU idles while Python collects garbage."),
    gap_ns=lambda model: model.pauses.in_gap(Pause.COLLECTING),
    on_cpu=OnCpu(
        "Python collects garbage",
        "no_gc_collect",
        unsuspected=OnCpu("Python's garbage collector stops the program", "gc_freeze", fix=FREEZE),
    ),
)
