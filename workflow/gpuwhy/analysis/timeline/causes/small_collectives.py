"""There are more collectives than are needed: many small ones, or gradients reduced in each pass of an accumulation."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from statistics import median
from typing import TYPE_CHECKING

import numpy as np

from gpuwhy.analysis.ranks.rank import REDUCTIONS, Spent
from gpuwhy.analysis.timeline.cause import SAME_BYTES, Cause, Claim, Expected, Predicted
from gpuwhy.formats.traces.trace import Flags, Floats, Ints
from gpuwhy.units import counted, duration, size

if TYPE_CHECKING:
    from gpuwhy.analysis.ranks.job import Job

BUCKET_BYTES = 25 << 20  # DistributedDataParallel's default
_MERGED = (*REDUCTIONS, "all_gather", "broadcast")
LEAST_MERGED = 3  # collectives in a bucket: DistributedDataParallel's first bucket is small on purpose
LEAST_SIZE_RATIO = 2  # between the sizes that tell a collective's latency from its rate
# Where all have one size, the link is taken to be no slower than PCIe or a 100 Gbit/s network, and the latency to be no
# shorter than NCCL's usual one within a node.
LEAST_BYTES_NS, LEAST_LATENCY_NS = 10.0, 20_000
LEAST_COMPUTE_NS = 10_000  # less between two collectives only scales or copies the result

NO_SYNC_CODE = """with model.no_sync() if i < passes - 1 else contextlib.nullcontext():
    model(batch).backward()  # the forward pass too"""
BUCKETS_CODE = """model = DistributedDataParallel(model, bucket_cap_mb=25)
flat = torch.cat([each.flatten() for each in tensors]); dist.all_reduce(flat)  # or, for your own calls"""


def predict(job: "Job") -> Iterator[Predicted]:
    yield from _accumulation(job)
    yield from _buckets(job)


def _saved_ns(job: "Job", gone: Flags, transfer_ns: Ints) -> int:
    """Without some collectives, or the host's time to launch them."""
    own, first = [], 0
    for rank, weight in zip(job.ranks, job.weights.own, strict=True):
        is_gone = np.append(gone[first : first + len(rank.parts)], False)[rank.edges.part.values()]
        own.append(weight - rank.edges.spent[Spent.DISPATCH].values() * is_gone)
        first += len(rank.parts)
    return job.saved_ns(own=own, transfer_ns=np.where(gone, 0, transfer_ns), waits=job.weights.waits & ~gone)


def _accumulation(job: "Job") -> Iterator[Predicted]:
    """Only the last backward pass before each of the optimizer's steps needs to reduce its gradients."""
    parts, gone, most = job.matched.parts, np.zeros(len(job.matched.parts), bool), 0

    def sizes(rows: list[int]) -> list[Hashable]:
        return [(parts[row].kind, parts[row].bytes) for row in rows]

    for rank in range(len(job.ranks)):
        passes: dict[Hashable, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row in job.rows(rank).tolist():
            if (part := parts[row]).is_gradient:
                passes[part.group, part.stream, part.update][part.backward].append(row)
        for *earlier, last in (list(each.values()) for each in passes.values()):
            repeats = [each for each in earlier if sizes(each) == sizes(last)]
            gone[[row for each in repeats for row in each]] = True
            most = max(most, len(repeats) + 1)
    if gone.any():
        count = round(int(gone.sum()) / len(job.ranks) / job.steps)
        yield Predicted(
            _saved_ns(job, gone, job.weights.transfer_ns),
            f"Gradients are reduced in each of {most} backward passes before the optimizer's step, where the last "
            f"would do. That is {counted(max(count, 1), 'collective')} too many in a step.",
            fix="Accumulate under `no_sync()`, and reduce the gradients only in the last pass.",
            code=NO_SYNC_CODE,
        )


def _buckets(job: "Job") -> Iterator[Predicted]:
    """Each bucket pays the latency of its last collective, and moves the bytes of all."""
    parts, transfer_ns = job.matched.parts, job.weights.transfer_ns.copy()
    (moving_ns, is_assumed), is_shared = _moving_ns(job), job.matched.is_shared
    gone, merged = np.zeros(len(parts), bool), list[int]()
    for bucket in (each for position in range(len(job.ranks)) for each in _bucketed(job, position)):
        # Where no other rank's part is here, waiting would pass for latency.
        if len(bucket) >= LEAST_MERGED and is_shared[bucket].any():
            gone[bucket[:-1]] = True
            transfer_ns[bucket[-1]] += round(moving_ns[bucket[:-1]].sum())
            merged += bucket
    if not merged:
        return
    usual = size(median(parts[row].bytes or 0 for row in merged))
    latency = duration(float(np.median((job.weights.transfer_ns - moving_ns)[merged])))
    assumed = ", which is a guess, since the job has no other size to compare" * bool(is_assumed[merged].any())
    yield Predicted(
        _saved_ns(job, gone, transfer_ns),
        f"A step has {round(len(merged) / len(job.ranks) / job.steps):,} collectives of about {usual} that could go "
        f"together. Each costs about {latency} whatever its size{assumed}.",
        code=BUCKETS_CODE,
    )


def _bucketed(job: "Job", rank: int) -> Iterator[list[int]]:
    """Runs of one group's collectives, with no compute between them that needs a result. No gradient is needed so."""
    parts, filling, filled = job.matched.parts, dict[Hashable, list[int]](), defaultdict[Hashable, int](int)
    for row in job.rows(rank).tolist():
        if (part := parts[row]).kind not in _MERGED or not part.bytes:
            continue
        key = part.group, part.stream, part.kind, part.dtype, part.step, part.backward, part.is_gradient
        if filled[key] + part.bytes > BUCKET_BYTES:
            yield filling.pop(key, [])
            filled[key] = 0
        filling.setdefault(key, []).append(row)
        filled[key] += part.bytes
        if part.feeds_ns > LEAST_COMPUTE_NS and not part.is_gradient:
            filled[key] = BUCKET_BYTES
    yield from filling.values()


def _moving_ns(job: "Job") -> tuple[Floats, Flags]:
    """The part of each transfer that grows with its size, by a line through its group's sizes; and where none fits."""
    parts, transfer_ns = job.matched.parts, job.weights.transfer_ns
    moving_ns, is_assumed = np.zeros(len(parts)), np.zeros(len(parts), bool)
    alike: dict[Hashable, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, part in enumerate(parts):
        if part.bytes:
            alike[part.group, part.members, part.kind][part.bytes].append(row)
    for by_size in alike.values():
        sizes, is_known = np.array(list(by_size), float), max(by_size) >= LEAST_SIZE_RATIO * min(by_size)
        times = [np.median(transfer_ns[rows]) for rows in by_size.values()]
        slope = max(np.polyfit(sizes, times, 1)[0], 0) if is_known else 1 / LEAST_BYTES_NS
        for count, rows in by_size.items():
            most_ns = np.maximum(transfer_ns[rows] - LEAST_LATENCY_NS * (not is_known), 0)
            moving_ns[rows], is_assumed[rows] = np.minimum(slope * count, most_ns), not is_known
    return moving_ns, is_assumed


CAUSE = Cause(
    label="Too many collectives",
    colour="#6aa6a0",
    scope="transfer",
    fix="Send them in larger buckets, of about 25 MiB.",
    of_job=predict,
    claim=Claim(
        "Each collective has a fixed cost, and a step has more of them than it needs.",
        [Expected("kernel.count", "down"), Expected("kernel.total_ns", "down"), SAME_BYTES],
    ),
    doubt=0.15,
)
