"""Collectives move their data while no compute runs beside them."""

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.cause import SAME_BYTES, SAME_KERNELS, Cause, Claim, Expected, Predicted
from gpuwhy.analysis.timeline.causes.small_collectives import BUCKET_BYTES
from gpuwhy.formats.traces.trace import Floats, Ints
from gpuwhy.units import duration

if TYPE_CHECKING:
    from gpuwhy.analysis.ranks.job import Job

_GRADIENTS = (
    "Reduce each bucket of gradients as soon as it is ready, beside the rest of the backward pass. "
    "DistributedDataParallel does that, and with smaller buckets it starts sooner.",
    "model = DistributedDataParallel(model, bucket_cap_mb=25)  # in place of all_reduce after backward()",
)
_GATHERS = (
    "Gather the next layer's parameters while this layer computes.",
    "FullyShardedDataParallel(model, forward_prefetch=True, backward_prefetch=BackwardPrefetch.BACKWARD_PRE)",
)
_OTHERS = (
    "Start each collective early, and run work that does not need its result before you wait. Where the next layer "
    "needs it at once, split the batch in two, and compute one half while the other's data moves.",
    "work = dist.all_reduce(tensor, async_op=True)  # or any other collective\nother_work()\nwork.wait()",
)


def predict(job: "Job") -> Iterator[Predicted]:
    """A transfer hides behind compute that has none beside it. The first piece of that and the last transfer can't."""
    matched, transfer_ns = job.matched, job.weights.transfer_ns
    exposed_ns, hidden_ns = np.zeros(len(transfer_ns)), np.zeros(len(transfer_ns))
    _, begun, end = job.own_times
    is_gradient = matched.column("is_gradient") > 0

    is_known = matched.is_shared  # all of any other may be waiting

    def pass_of(row: int) -> tuple[int, int]:
        return matched.parts[row].update, matched.parts[row].backward

    for position, rank in enumerate(job.ranks):
        rows = job.rows(position)
        exposed_ns[rows] = (transfer_ns[rows] - rank.compute.overlap(begun[rows], end[rows])) * is_known[rows]
        shared, bounds = job.communication(position), job.bounds(position)
        beside, since, passes_before = rank.backward, bounds[0], (0, 0)
        for (update, count), of_pass in groupby(rows[is_gradient[rows]].tolist(), pass_of):
            gradients = np.array(list(of_pass))
            within = np.array([since, max(end[gradients].max(), since)])
            # In an accumulation, only the last backward pass makes the gradients that are reduced.
            passes = max(count - passes_before[1] * (update == passes_before[0]), 1)
            whole_ns = float(np.diff(beside.before(within))[0])
            free_ns = _free_ns(beside, shared, within) - whole_ns * (1 - 1 / passes)
            hidden_ns[gradients] = _hidden(job, gradients, exposed_ns, free_ns, whole_ns / passes)
            since, passes_before = within[1], (update, count)
        for step in np.unique(job.step[rows]).tolist():
            others = rows[(job.step[rows] == step) & ~is_gradient[rows]]
            free_ns = _free_ns(rank.compute, shared, bounds[step : step + 2])
            hidden_ns[others] = _hidden(job, others, exposed_ns, free_ns, free_ns)
    is_gather = matched.of_kind("all_gather")
    for chosen, (fix, code) in ((is_gradient, _GRADIENTS), (is_gather, _GATHERS), (~is_gradient & ~is_gather, _OTHERS)):
        if hidden_ns[chosen].any():
            kinds = sorted({f"`{matched.parts[row].kind}`" for row in np.flatnonzero(chosen & (hidden_ns > 0))})
            what = "The reductions of gradients" if chosen is is_gradient else f"Calls of {', '.join(kinds)}"
            exposed, hidden = (
                duration(ns[chosen].sum() / len(job.ranks) / job.steps) for ns in (exposed_ns, hidden_ns)
            )
            yield Predicted(
                job.saved_ns(transfer_ns=transfer_ns - (hidden_ns * chosen).astype(np.int64)),
                f"{what} move data for {exposed} a step with no compute beside them, apart from waiting. Compute could "
                f"hide {hidden} of that.",
                fix=fix,
                code=code,
            )


def _free_ns(compute: Spans, shared: Spans, edges: Ints) -> float:
    """The compute between two times that has no collective beside it."""
    start, end = (np.clip(each, *edges) for each in (shared.start, shared.end))
    return float(np.diff(compute.before(edges))[0] - compute.overlap(start, end).sum())


def _hidden(job: "Job", rows: Ints, exposed_ns: Floats, free_ns: float, whole_ns: float) -> Floats:
    """Of each of one step's transfers. `whole_ns` is the compute that they could run beside."""
    transfer_ns, total_ns = job.weights.transfer_ns[rows], exposed_ns[rows].sum()
    if total_ns <= 0:
        return np.zeros(len(rows))
    # A large transfer can be split, so that its first part starts sooner and its last part is shorter.
    buckets = np.array([max((job.matched.parts[row].bytes or 0) // BUCKET_BYTES, 1) for row in rows])
    each_ns = transfer_ns / buckets
    pieces = transfer_ns.sum() / np.average(each_ns, weights=transfer_ns)
    last_ns = max(transfer_ns.sum() / pieces, each_ns[-1])
    found: Floats = exposed_ns[rows] * max(min(total_ns - last_ns, free_ns - whole_ns / pieces), 0) / total_ns
    return found


CAUSE = Cause(
    label="Exposed communication",
    colour="#3f9c94",
    scope="transfer",
    fix="Run the collectives beside compute.",
    of_job=predict,
    claim=Claim(
        "The collectives and the compute take turns, where they could run together.",
        [Expected("gpu.busy_ns", "down"), SAME_KERNELS, SAME_BYTES],
    ),
    doubt=0.3,  # a collective takes some of the SMs from the compute beside it, and not all work can be moved
)
