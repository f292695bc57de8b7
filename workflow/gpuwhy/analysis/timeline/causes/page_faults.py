"""Managed memory moves between the host and the GPU page by page, while whoever touched it waits."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.cause import SAME_KERNELS, Cause, Claim, Expected, Predicted
from gpuwhy.analysis.timeline.causes.pageable_copy import COPY_LATENCY_NS, pinned_rate
from gpuwhy.analysis.timeline.model.costs import Costs
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.formats.traces.trace import Flags, Ints
from gpuwhy.units import duration, size


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model, faults = graph.model, graph.model.faults
    in_work, in_gap = (
        (faults.work_bytes + faults.in_work > 0) & model.work_inside,
        (faults.in_gap > 0) & model.call_inside,
    )
    if not (in_work.any() or in_gap.any()):
        return
    rate, source = pinned_rate(model.trace)

    def copied(now: Ints, rest: Ints, moved_bytes: Ints, rows: Flags) -> Ints:
        return np.where(rows, np.minimum(now, rest + COPY_LATENCY_NS + (moved_bytes / rate).astype(np.int64)), now)

    other_gap = model.costs.fixed_gap - model.one_offs.in_gap - faults.in_gap
    fixed = replace(
        costs,
        duration=copied(costs.duration, model.costs.duration - faults.in_work, faults.work_bytes, in_work),
        fixed_gap=copied(costs.fixed_gap, other_gap, faults.gap_bytes, in_gap),
    )
    waits = {"kernels": int(faults.in_work[in_work].sum()), "the host": int(faults.in_gap[in_gap].sum())}
    held = " and ".join(f"{who} for {duration(ns)}" for who, ns in waits.items() if ns) or "nothing for long"
    moved = size(int(faults.work_bytes[in_work].sum() + faults.gap_bytes[in_gap].sum()))
    summary = (
        f"Page faults in managed memory hold up {held}, and move {moved}. "
        f"Pinned copies would move that at {rate:.0f} GB/s ({source})."
    )
    yield Predicted(graph.replay(fixed).saved_ns, summary)


CAUSE = Cause(
    label="Page faults",
    colour="#d98e5f",
    scope="transfer",
    fix="Keep the data in cudaMalloc memory, and copy it in one piece to or from pinned memory. "
    "Prefetching it with cudaMemPrefetchAsync is a smaller change, and gains a part of this.",
    predict=predict,
    claim=Claim(
        "Managed memory moves page by page, while a kernel or the host waits for it.",
        [Expected("copy.count", "down"), Expected("copy.total_ns", "down"), SAME_KERNELS],
    ),
    gap_ns=lambda model: model.faults.in_gap,
    precedence=60,
)
