"""Collectives move their data while no compute runs beside them."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.cause import SAME_BYTES, SAME_KERNELS, Cause, Claim, Expected, Predicted
from gpuwhy.analysis.timeline.causes.small_collectives import BUCKET_BYTES, REDUCTIONS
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
    # A gradient is reduced once the backward pass has made it, and nothing in that pass needs the result.
    is_gradient = matched.of_kind(*REDUCTIONS) & (matched.column("feeds_ns") <= transfer_ns) & _is_late_in_step(job)
    for position, rank in enumerate(job.ranks):
        rows = job.rows(position)
        exposed_ns[rows] = transfer_ns[rows] - rank.compute.overlap(begun[rows], end[rows])
        shared, done = job.communication(position), rank.done[job.first[position] :]
        for step in np.unique(job.step[rows]).tolist():
            ours, edges = rows[job.step[rows] == step], done[step : step + 2]
            free_ns = _free_ns(rank.compute, shared, edges)
            gradients, others = ours[is_gradient[ours]], ours[~is_gradient[ours]]
            beside = rank.backward if len(rank.backward) else rank.compute
            whole_ns = int(np.diff(beside.before(edges))[0])
            hidden_ns[gradients] = _hidden(job, gradients, exposed_ns, _free_ns(beside, shared, edges), whole_ns)
            free_ns -= hidden_ns[gradients].sum()
            hidden_ns[others] = _hidden(job, others, exposed_ns, free_ns, free_ns)
    if not hidden_ns.any():
        return
    kinds = Counter[str]()
    for row in np.flatnonzero(hidden_ns).tolist():
        kinds["gradients" if is_gradient[row] else matched.parts[row].kind] += int(hidden_ns[row])
    most = kinds.most_common(1)[0][0]
    fix, code = {"gradients": _GRADIENTS, "all_gather": _GATHERS}.get(most, _OTHERS)
    exposed, hidden = (duration(each.sum() / len(job.ranks) / job.steps) for each in (exposed_ns, hidden_ns))
    yield Predicted(
        job.saved_ns(transfer_ns=transfer_ns - hidden_ns.astype(np.int64)),
        f"Collectives move data for {exposed} a step with no compute beside them, apart from waiting. Compute could "
        f"hide {hidden} of that, mostly in {'the reduction of gradients' if most == 'gradients' else f'`{most}`'}.",
        fix=fix,
        code=code,
    )


def _is_late_in_step(job: "Job") -> np.ndarray:
    """In or after a backward pass, and of a group and size that no forward pass has."""
    parts, found = job.matched.parts, np.ones(len(job.matched.parts), bool)
    for position, rank in enumerate(job.ranks):
        rows, done = job.rows(position), rank.done[job.first[position] :]
        begun = rank.backward.before(job.own_times[0][rows]) > rank.backward.before(done[job.step[rows]])
        early = {(parts[row].group, parts[row].bytes, parts[row].stream) for row in rows[~begun]}
        if len(rank.backward):
            found[rows] = [(parts[row].group, parts[row].bytes, parts[row].stream) not in early for row in rows]
    return found


def _free_ns(compute: Spans, shared: Spans, edges: Ints) -> float:
    """The compute between two times that has no collective beside it."""
    start, end = (np.clip(each, *edges) for each in (shared.start, shared.end))
    return float(np.diff(compute.before(edges))[0] - compute.overlap(start, end).sum())


def _hidden(job: "Job", rows: Ints, exposed_ns: Floats, free_ns: float, whole_ns: float) -> Floats:
    """Of each of one step's transfers. `whole_ns` is the compute that they could run beside."""
    transfer_ns, total_ns = job.weights.transfer_ns[rows], exposed_ns[rows].sum()
    if total_ns <= 0:
        return np.zeros(len(rows))
    buckets = np.array([max((job.matched.parts[row].bytes or 0) / BUCKET_BYTES, 1) for row in rows])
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
