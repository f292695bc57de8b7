"""The GPU waits while the host does work of its own."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.pytorch.operators import Moments
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.cause import Cause, OnCpu, Predicted, less_idle
from gpuwhy.analysis.timeline.model import host_activity
from gpuwhy.analysis.timeline.model.costs import Costs, Model
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.units import counted, duration

MOSTLY = 0.6
TRAINERS = r"^(transformers/(trainer|modeling_utils)|accelerate/|(pytorch_)?lightning)"
OF_TRAINER = (
    "Most of it is what the training library does for each step, and the prediction is for a loop with none of that. "
    "A larger batch spreads it over more samples."
)


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    if not (count := int(np.count_nonzero(costs.host_work))):
        return
    saved_ns = graph.replay(replace(costs, host_work=np.zeros_like(costs.host_work))).saved_ns
    total, gaps = duration(int(costs.host_work.sum())), counted(count, "gap")
    model, summary = graph.model, f"Over the trace, the host does {total} of its own work, in {gaps} between CUDA calls"
    if not model.pytorch or not len((moments := _moments(model)).time):
        yield Predicted(saved_ns, f"{summary}.")
        return
    words, site = host_activity.in_words(model, moments), host_activity.site(model, moments)
    hint = "" if len(model.sites.frames["start"]) else " Profile with `with_stack=True` to see which code that is."
    fix = OF_TRAINER if host_activity.share_in(model, moments, TRAINERS) >= MOSTLY else None
    yield Predicted(saved_ns, f"{summary}: {words}." if words else f"{summary}.{hint}", site=site, fix=fix)


def _moments(model: Model) -> Moments:
    """Some in the host's work, outside the pauses that other causes have; with the GPU idle, if it ever is."""
    calls, works, rows = model.events.calls, model.events.works, np.flatnonzero(model.costs.host_work)
    start = pick(calls.end, model.events.before_call[rows], 0)
    moments = host_activity.sampled(model, calls.process[rows], calls.thread[rows], start, calls.start[rows])
    time = moments.time - model.window.origin
    ours = model.window.spans.holds(time)
    for pause in model.pauses.kinds.values():
        ours &= ~pause.spans.holds(time)
    idle = ours & ~Spans.union(works.start, works.end).holds(time)
    return Moments(*(each[idle if idle.any() else ours] for each in moments))


CAUSE = Cause(
    label="Host work",
    colour="#f2b347",
    scope="host",
    fix="Take that work out of the loop: do it ahead of time, on another thread, or on the GPU.",
    predict=predict,
    claim=less_idle("The GPU idles while the host works between launches."),
    on_cpu=OnCpu(
        "Outside the model, the optimizer and the loader, your own code runs",
        fix="Take that work out of the loop: do it ahead of time, or in a DataLoader's workers.",
    ),
    gap_ns=lambda model: model.costs.host_work,
    precedence=10,
)
