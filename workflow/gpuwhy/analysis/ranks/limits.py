"""What a job's diagnosis can't be sure of, in words."""

from collections.abc import Iterator
from statistics import median_low

import numpy as np

from gpuwhy.analysis.ranks import clocks
from gpuwhy.analysis.ranks.job import Job
from gpuwhy.analysis.ranks.lateness import LEAST_LATE, LEAST_SAVING
from gpuwhy.analysis.ranks.roster import Roster
from gpuwhy.units import counted, duration, runs

FAR_APART_NS = 1e9  # the clocks of one cluster are seldom this far apart
MOST_UNEXPLAINED = 0.1  # of a step
NOTABLY_LONGER = 0.2
NOTABLY_CORRECTED = 0.98  # of the traced time: a smaller correction is not worth a sentence
MOST_DAMAGED = 2  # ranks whose damage is told in full


def damage(job: Job) -> Iterator[str]:
    damaged = [rank for rank in job.ranks if rank.damage]
    yield from (f"Rank {rank.rank}: {' '.join(rank.damage)}" for rank in damaged[:MOST_DAMAGED])
    if rest := damaged[MOST_DAMAGED:]:
        yield f"Also damaged: {ranks([rank.rank or 0 for rank in rest])}. Diagnose one trace alone to see how."


def ranks(numbers: list[int]) -> str:
    return f"rank{'s' * (len(numbers) > 1)} {runs(numbers)}"


def others(job: Job, roster: Roster, offsets: list[int | None], step_ns: int | None) -> Iterator[str]:
    yield from _of_ranks(job, roster)
    yield from _of_steps(job)
    yield from _of_collectives(job)
    is_dated = clocks.has_time_of_day(np.array([rank.origin for rank in job.ranks])).all()
    if is_dated and (most := max(abs(each or 0) for each in offsets)) > FAR_APART_NS:
        yield f"The ranks' clocks differ by up to {duration(most)}. Check that the traces are of one run."
    if not any(rank.on_gpu for rank in job.ranks):
        yield (
            "The job uses no GPU. A rank's compute is its time outside collectives, its loader and collections, and "
            "its waits for collectives are inferred from the silences of its thread."
        )
    if step_ns and abs(step_ns * job.steps / job.time_ns - 1) > MOST_UNEXPLAINED:
        yield (
            f"A step takes {duration(job.time_ns / job.steps)} in gpuwhy's model, and the profiler does not explain "
            f"the difference from the timed {duration(step_ns)}. Each saving is a share of the model's step."
        )
    if not step_ns and job.time_ns < NOTABLY_CORRECTED * job.traced_ns:
        yield "The profiler's own time is estimated and taken out. Give --step-time, if you have timed a step."


def _of_ranks(job: Job, roster: Roster) -> Iterator[str]:
    given, world = len(job.ranks), job.ranks[0].world_size
    if world and given < world:
        yield (
            f"Only {given:,} of {counted(world, 'rank')} {'is' if given == 1 else 'are'} here "
            f"({ranks(job.numbers)}). Their compute, communication and exposed times hold, and so does a comparison "
            "between them. But a missing rank may be later than any of these. Waiting for it counts as transfer, so "
            "waiting and bandwidth are lower bounds, and a saving may be wrong either way."
        )
    if roster.is_numbered_here:
        yield (
            "The traces name no ranks, so the processes are numbered by file name, then GPU, then process id. "
            "It is also unknown whether any is missing. To get the true ranks, trace each rank by itself."
        )
    if slower := job.lateness.harmless:
        yield (
            f"Slower than its peers in most steps: {ranks(slower)}. It is not named as late, since the ranks here "
            f"would gain under {LEAST_SAVING:.0%} if it were fixed."
        )
    yield from _of_longer_compute(job)
    compared = {rank for peers in job.lateness.peers for rank in peers.tolist()}
    if given > 1 and (alone := [number for rank, number in enumerate(job.numbers) if rank not in compared]):
        yield (
            f"No other rank takes part in the same kinds of collective as {ranks(alone)}, as in a pipeline with one "
            "rank a stage. Such a rank has no peer to be compared with, and is never named as late."
        )


def _of_longer_compute(job: Job) -> Iterator[str]:
    """Of the rank with most, where a reader would wonder why it is not named."""
    found, step_ns = job.lateness, job.traced_ns / job.steps
    for peers in found.peers if not found.late and not found.harmless else ():
        times = {
            job.numbers[rank]: np.diff(job.ranks[rank].compute.before(job.bounds(rank))).mean()
            for rank in peers.tolist()
        }
        most, usual_ns = max(times, key=times.__getitem__), median_low(times.values())
        if times[most] - usual_ns > max(NOTABLY_LONGER * usual_ns, LEAST_LATE * step_ns, job.matched.leaving_ns):
            yield (
                f"Rank {most} computes for {duration(times[most])} a step, against {duration(usual_ns)} on its peers. "
                "It is not named as late, since that does not make its steps longer than theirs time after time."
            )


def _of_steps(job: Job) -> Iterator[str]:
    if job.ranks[0].marked_by is None:
        yield "No steps were found, so each trace counts as one step. Mark each step with a range, and give --range."
    if job.steps == 1:
        yield "One step can't show whether a rank is late step after step. Record three or more."
    if job.warm_ups:
        yield f"Left out as start-up: {counted(job.warm_ups, 'early step')}, over twice as long as the late ones."
    if (most := max(rank.steps for rank in job.ranks)) > job.steps + job.warm_ups:
        shortest = min(job.ranks, key=lambda rank: rank.steps)
        yield (
            f"Only the steps that all ranks have are diagnosed. {shortest.file} has "
            f"{counted(shortest.steps, 'step')}, and another trace has {most:,}."
        )


def _of_collectives(job: Job) -> Iterator[str]:
    matched, count = job.matched, int(job.inside.sum())
    parts = [matched.parts[row] for row in np.flatnonzero(job.inside)]
    if not count:
        yield (
            "The traces have no collectives, so nothing joins the ranks. If they run in a CUDA graph, capture with "
            "--cuda-graph-trace=node."
        )
        return
    if lone := int(
        np.count_nonzero(job.inside & ~matched.is_shared & [part.group_size != 1 for part in matched.parts])
    ):
        have, their = ("has", "its") if lone == 1 else ("have", "their")
        yield (
            f"{lone:,} of the ranks' {counted(count, 'collective')} {have} no match in another trace. All of "
            f"{their} time counts as transfer."
        )
    if len(job.ranks) > 1 and (unaligned := np.isnan(matched.clocks.error_ns)).any():
        numbers = np.array(job.numbers)[unaligned].tolist()
        yield f"No collective joins {ranks(numbers)} to another rank, so the difference between the clocks is unknown."
    if any(part.group is None for part in parts):
        yield (
            "The traces don't name their collectives' groups, so those were matched by their order and their times. "
            "Two groups that keep in step may pass for one."
        )
    if any(part.bytes is None and part.kind != "barrier" for part in parts):
        yield (
            "Some collectives have no size in the traces, and so no bandwidth. PyTorch's profiler gives the sizes with "
            "`record_shapes=True`."
        )
