"""Copies to or from pageable memory go through a staging buffer, slowly, and hold up the host."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis import cards
from gpuwhy.analysis.timeline.cause import (
    SAME_BYTES,
    SAME_KERNELS,
    Cause,
    Claim,
    Expected,
    Predicted,
)
from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.analysis.timeline.model.costs import USUAL_QUEUE_NS, Costs
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import Direction, Trace, column
from gpuwhy.units import counted, size

COPY_LATENCY_NS = 2_000
TELLING_BYTES = 4 << 20  # a pinned copy this large shows the link's rate
_USUAL_LINK = cards.pcie(4)


def pinned_rate(trace: Trace) -> tuple[float, str]:
    """The rate that a pinned copy would reach, in GB/s (which is bytes a nanosecond), and where that figure is from."""
    count, start, end = (column(trace.work, name) for name in ("bytes", "start", "end"))
    rows = np.isin(column(trace.work, "direction"), (Direction.TO_DEVICE, Direction.TO_HOST))
    rows &= (column(trace.work, "pageable") == 0) & (count >= TELLING_BYTES) & (end > start)
    if rows.any():
        return float(np.median(count[rows] / (end - start)[rows])), "as this trace's pinned copies do"
    unnamed = _USUAL_LINK.gb_s, f"assumed for {_USUAL_LINK}, since the trace names no GPU"
    return min(map(_assumed_rate, trace.gpus), default=unnamed)  # of unlike cards, the slowest promises least


def _assumed_rate(name: str) -> tuple[float, str]:
    if card := cards.find(name):
        return card.link.gb_s, f"assumed for the {card.model}'s {card.link}"
    return _USUAL_LINK.gb_s, f"assumed for {_USUAL_LINK}, since the link of the {name} is unknown"


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model = graph.model
    calls, works = model.events.calls, model.events.works
    copies = model.staged & model.work_inside
    if not copies.any():
        return
    rate, source = pinned_rate(model.trace)
    callers, blocking = model.events.calls_of(copies), calls.has_role(Role.BLOCKING_COPY)
    pinned = np.minimum(costs.duration, COPY_LATENCY_NS + (works.bytes / rate).astype(np.int64))
    own = np.where(callers, model.usual_call_ns, costs.own)
    # A blocking call that returned once its bytes were staged will now wait for them to move.
    early = copies & model.events.work_of(blocking) & (works.start >= pick(calls.end, works.launch, 0))
    own[works.launch[early]] += pinned[early]
    fixed = replace(
        costs,
        waits=costs.waits & ~(callers & ~blocking),
        own=own,
        submit=np.where(copies, np.minimum(costs.submit, model.usual_submit_ns), costs.submit),
        queue=np.where(copies, np.minimum(costs.queue, USUAL_QUEUE_NS), costs.queue),
        duration=np.where(copies, pinned, costs.duration),
    )
    total = int(works.bytes[copies].sum())
    seen = total / max(int(costs.duration[copies].sum() + np.maximum(costs.own[callers], 0).sum()), 1)
    summary = (
        f"{size(total)} move in {counted(int(copies.sum()), 'pageable copy', 'pageable copies')}, at {seen:.1f} GB/s. "
        f"Pinned, they would reach {rate:.0f} GB/s ({source})."
    )
    yield Predicted(graph.replay(fixed).saved_ns, summary)


CAUSE = Cause(
    label="Pageable copies",
    colour="#2fa39a",
    scope="transfer",
    fix="Pin the host memory (cudaMallocHost, or pin_memory), and copy asynchronously.",
    predict=predict,
    claim=Claim(
        "Copies from pageable memory are staged by the host, and so are slow.",
        [Expected("copy.total_ns", "down"), SAME_BYTES, SAME_KERNELS],
    ),
    calls=lambda model: model.events.calls_of(model.staged),
    work=lambda model: model.staged,
    precedence=50,
)
