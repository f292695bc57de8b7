"""Diagnose a job from its ranks' traces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuwhy.analysis.ranks import limits, matching, reading, roster, savings, traffic, view
from gpuwhy.analysis.ranks.job import Job
from gpuwhy.analysis.ranks.reading import Source
from gpuwhy.analysis.ranks.result import JobDiagnosis, RankTimes, Skipped
from gpuwhy.analysis.ranks.roster import Roster
from gpuwhy.analysis.ranks.summary import STRENGTHS, Settings
from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.diagnosis import LEAST_SAVING, WORTH_FIXING
from gpuwhy.analysis.timeline.loader_pace import UNKNOWN, Pace
from gpuwhy.analysis.timeline.replay.baseline import GPU_INFLATION
from gpuwhy.analysis.timeline.result import Finding, Step, View
from gpuwhy.analysis.timeline.step_time import MOST_OF_TRACED
from gpuwhy.errors import GpuwhyError
from gpuwhy.units import duration, percent

LEAST_OF_TRACED = 0.1  # no profiler makes a step this much longer


@dataclass(frozen=True)
class ExaminedJob:
    diagnosis: JobDiagnosis
    view: View


def examine_files(paths: Sequence[Path], range_name: str | None = None, step_ns: int | None = None) -> ExaminedJob:
    """`paths` are files and folders. `step_ns` is what the job's step takes with no profiler, where that is known."""
    return _examine(paths, *roster.sources(paths), range_name, step_ns)


def examine_tables(
    folders: Sequence[Path],
    range_name: str | None = None,
    step_ns: int | None = None,
    one_clock: bool = False,
    pace: Pace = UNKNOWN,
) -> ExaminedJob:
    """Likewise, from a folder of Parquet tables for each rank or node. `one_clock` is as in `matching.match`."""
    sources = [Source(folder, f"tables {position}", True) for position, folder in enumerate(folders)]
    return _examine(folders, sources, [], range_name, step_ns, one_clock, pace)


def _examine(
    paths: Sequence[Path],
    sources: list[Source],
    skipped: list[Skipped],
    range_name: str | None,
    step_ns: int | None,
    one_clock: bool = False,
    pace: Pace = UNKNOWN,
) -> ExaminedJob:
    def read(strength: float, tries: bool) -> tuple[Job, Roster]:
        settings = Settings(range_name, strength, tries, pace.of_ranks)
        found = roster.of(paths, sources, reading.read_all(sources, settings), skipped)
        matched = matching.match(found.ranks, one_clock)
        roster.check_collectives(found.ranks, matched)
        return Job(found.ranks, matched), found

    job, found = read(1.0, step_ns is not None)
    if step_ns is not None and (strength := _strength(job, step_ns)) != 1:
        del job, found  # or both readings would be in memory at once
        job, found = read(strength, False)
    diagnosis = _diagnosis(job, found, range_name, step_ns, pace)
    return ExaminedJob(diagnosis, view.of(job, diagnosis.findings))


def _strength(job: Job, step_ns: int) -> float:
    """The multiple of the profiler's estimated cost with which the replay comes nearest to the timing."""
    longest_ns = max(job.traced_ns, job.time_ns)  # the replay has any waits for a loader that were timed
    if not LEAST_OF_TRACED * job.traced_ns <= step_ns * job.steps <= MOST_OF_TRACED * longest_ns:
        raise GpuwhyError(
            f"the step time, {duration(step_ns)}, is far from a traced step's {duration(job.traced_ns / job.steps)}. "
            "Check its unit, and that it leaves out the warm-up. --range names another step."
        )
    if abs(job.time_ns - step_ns * job.steps) <= GPU_INFLATION * job.time_ns:
        return 1.0
    tried = zip(*(rank.edges.by_strength for rank in job.ranks), strict=True)
    times = [job.replay(replace(job.weights, own=[weights.values() for weights in each])) for each in tried]
    # Where the host's costs can't explain most of the difference, it lies elsewhere, and the estimate stays.
    nearest = float(np.clip(step_ns * job.steps, times[-1], times[0]))
    if 2 * abs(nearest - job.time_ns) < abs(step_ns * job.steps - job.time_ns):
        return 1.0
    return float(np.interp(-nearest, -np.array(times), STRENGTHS))


def _diagnosis(job: Job, found: Roster, range_name: str | None, step_ns: int | None, pace: Pace) -> JobDiagnosis:
    predicted, ranks, first = savings.findings(job, pace), _rank_times(job), job.ranks[0]
    findings = [each for each in predicted if each.saving >= LEAST_SAVING]
    late, damage = job.lateness.late, list(limits.damage(job))
    offsets = [each.clock_offset_ns for each in ranks]
    scope, reason = _next_scope(findings, ranks)
    busy_ns = np.mean([each.compute_ns + each.exposed_ns for each in ranks]) * job.steps
    return JobDiagnosis(
        source=" and ".join(dict.fromkeys(rank.source for rank in job.ranks)),
        gpus=tuple(dict.fromkeys(gpu for rank in job.ranks for gpu in rank.gpus)),
        range=range_name,
        instances=job.steps,
        window_start_ns=first.origin + int(first.done[job.first[0]]),
        window_ns=job.traced_ns,
        saving_base_ns=job.time_ns,
        gpu_busy_ns=round(busy_ns) * first.on_gpu,
        kernel_count=round(job.of_steps([rank.kernels for rank in job.ranks]).sum(1).mean()),
        next_scope=scope,
        next_scope_reason=reason,
        findings=findings,
        negligible=[each for each in predicted if each.saving < LEAST_SAVING],
        critical_path={},
        step=Step(job.steps, job.traced_ns // job.steps, step_ns or job.time_ns // job.steps, first.marked_by),
        damage=damage,
        limits=[*damage, *limits.others(job, found, offsets, step_ns)],
        world_size=first.world_size,
        stragglers=sorted(each.rank for each in late if each.persistent),
        late=late,
        ranks=ranks,
        step_numbers=job.step_numbers,
        collectives=traffic.table(job),
        clock_error_ns=max((each.clock_error_ns for each in ranks if each.clock_error_ns is not None), default=None),
        skipped=found.skipped,
    )


def _rank_times(job: Job) -> list[RankTimes]:
    clocks, found = job.matched.clocks, []
    for position, rank in enumerate(job.ranks):
        done = job.bounds(position)
        shared, waiting, late_ns = job.communication(position), job.waiting(position), job.lateness.late_ns[position]
        offset = rank.origin - job.ranks[0].origin - clocks.shift[position] - clocks.drift[position] * done.mean()
        is_aligned = not np.isnan(clocks.error_ns[position])
        found.append(
            RankTimes(
                rank=job.numbers[position],
                step_ns=int(done[-1] - done[0]) // job.steps,
                compute_ns=int(rank.compute.overlap(done[:-1], done[1:]).sum()) // job.steps,
                communication_ns=shared.total // job.steps,
                exposed_ns=(shared.total - int(rank.compute.overlap(shared.start, shared.end).sum())) // job.steps,
                waiting_ns=waiting.total // job.steps,
                file=rank.file,
                process=rank.process,
                clock_offset_ns=round(offset) if is_aligned else None,
                clock_error_ns=round(clocks.error_ns[position]) if is_aligned else None,
                late_ns=None if np.isnan(late_ns).any() else np.rint(late_ns).astype(int).tolist(),
                waits_ns=waiting.overlap(done[:-1], done[1:]).tolist(),
            )
        )
    return found


def _next_scope(findings: list[Finding], ranks: list[RankTimes]) -> tuple[str, str]:
    if findings and findings[0].saving >= WORTH_FIXING:
        top = findings[0]
        return top.scope, f"{causes.load()[top.cause].label}: its fix would save {percent(top.saving)} of a step."
    step, compute, exposed = (
        sum(getattr(each, f"{name}_ns") for each in ranks) for name in ("step", "compute", "exposed")
    )
    times = {"kernel": compute, "transfer": exposed, "host": step - compute - exposed}
    scope = max(times, key=times.__getitem__)
    what = {
        "kernel": "Compute takes",
        "transfer": "Collectives with no compute beside them take",
        "host": "The host alone takes",
    }[scope]
    return scope, f"{what} {percent(times[scope] / max(step, 1))} of a step."
