"""A job's diagnosis in the words and tables that the terminal, the pages, a notebook and MCP all use."""

from gpuwhy.analysis.ranks.result import JobDiagnosis, RankTimes, Traffic
from gpuwhy.units import counted, duration, runs, scaled, shortened, size

MOST_SKIPPED = 5
LEAST_OFFSET_NS = 1000
RANK_HEADERS = ("Rank", ">Step", ">Compute", ">Communication", ">Exposed", ">Waiting", ">Later than peers")
RANKS_NOTE = (
    "Each time is for one step, under the profiler. Exposed is the part of the communication with no compute beside "
    "it. Waiting is the part before the last rank arrives, so a late rank waits least."
)
TRAFFIC_HEADERS = ("Kind", "Ranks", ">Size", ">In a step", ">Transfer", ">Waiting", ">Bus bandwidth")
REASONS = {
    "loader": "its DataLoader",
    "garbage_collection": "garbage collection",
    "larger_shapes": "larger shapes",
    "slower_kernels": "slower kernels",
    "more_work": "more kernels",
    "host_work": "work on the host",
}


def extent(job: JobDiagnosis) -> str:
    given = len(job.ranks)
    ranks = f"{given:,} of {job.world_size:,} ranks" if _is_partial(job) else counted(given, "rank")
    return f"{ranks}, {counted(len(job.step_numbers), 'step')}"


def verdict(job: JobDiagnosis) -> str:
    """Who is late."""
    among = " Not all ranks are here, so a missing one may be later." * _is_partial(job)
    if all(each.late_ns is None for each in job.ranks):
        return "No rank here has a peer to be compared with."
    if not job.late:
        return f"No rank is late beyond ordinary jitter.{among}"
    named = [each for each in job.late if each.persistent] or job.late
    why = " or ".join(dict.fromkeys(REASONS[each.reason] for each in named))
    if len(named) > 1:
        numbers = runs(sorted(each.rank for each in named))
        who = f"Ranks {numbers} are late step after step" if job.stragglers else f"Ranks {numbers} are late by turns"
        return f"{who}, because of {why.replace('its DataLoader', 'their DataLoaders')}.{among}"
    when = "step after step" if job.stragglers else f"in step{'s' * bool(named[0].steps[1:])} {runs(named[0].steps)}"
    return f"Rank {named[0].rank} is late {when}, because of {why}.{among}"


def clocks(job: JobDiagnosis) -> str | None:
    if job.clock_error_ns is None:
        return None
    offsets = [each.clock_offset_ns for each in job.ranks if each.clock_offset_ns is not None]
    error = duration(job.clock_error_ns)
    if (apart := max(offsets) - min(offsets)) < LEAST_OFFSET_NS:
        return f"The ranks' clocks agree to within {error}, judged by the ends of their collectives."
    if apart <= job.clock_error_ns:
        return f"The ranks' clocks show no clear difference. Their collectives can't reveal one of under {error}."
    return (
        f"The ranks' clocks differ by up to {duration(apart)}. They were aligned by the ends of the collectives, to "
        f"within {error}."
    )


def skipped(job: JobDiagnosis) -> str | None:
    named = [f"{shortened(each.file, 80)} ({shortened(each.why, 120)})" for each in job.skipped[:MOST_SKIPPED]]
    rest = ", ".join(shortened(each.file, 80) for each in job.skipped[MOST_SKIPPED : 4 * MOST_SKIPPED])
    more = f" and {len(job.skipped) - 4 * MOST_SKIPPED:,} more" * (len(job.skipped) > 4 * MOST_SKIPPED)
    return f"Skipped: {', '.join(filter(None, [*named, rest]))}{more}." if named else None


def notable(job: JobDiagnosis, most: int) -> list[RankTimes]:
    """All ranks if they are few. Otherwise the late ones, and then those from the least waiting to the most."""
    late = [each.rank for each in job.late][: most // 2]
    rest = sorted((each for each in job.ranks if each.rank not in late), key=lambda each: each.waiting_ns)
    room = min(most - len(late), len(rest))
    chosen = {*late, *(rest[round(at * (len(rest) - 1) / max(room - 1, 1))].rank for at in range(room))}
    return [each for each in job.ranks if each.rank in chosen]


def rank_row(job: JobDiagnosis, rank: RankTimes) -> list[str]:
    late = next((each for each in job.late if each.rank == rank.rank), None)
    times = rank.step_ns, rank.compute_ns, rank.communication_ns, rank.exposed_ns
    by = "no peer" if rank.late_ns is None else "–"
    if late and rank.late_ns:
        some = f"{duration(late.late_ns)} in {counted(len(late.steps), 'step')}"
        by = duration(late.late_ns) if late.persistent else some
    return [
        f"{rank.rank}{' (late)' * (rank.rank in job.stragglers)}",
        *(duration(ns) if ns else "0" for ns in times),
        _waiting(rank.waiting_ns, not _is_partial(job)),
        by,
    ]


def _waiting(ns: int, is_whole: bool) -> str:
    """Waiting for a rank that is not here can't be seen."""
    if is_whole:
        return duration(ns) if ns else "0"
    return f"≥ {duration(ns)}" if ns else "unknown"


def _is_partial(job: JobDiagnosis) -> bool:
    return len(job.ranks) < (job.world_size or 0)


def traffic_row(job: JobDiagnosis, row: Traffic) -> list[str]:
    rate = "–" if row.bus_bytes_s is None else "≥ " * (not row.complete) + scaled(row.bus_bytes_s, "B/s")
    return [
        shortened(row.kind, 20),
        runs(row.members, 4) + f" of {row.size}" * (len(row.members) < (row.size or 0)),
        "–" if row.bytes is None else size(row.bytes),
        f"{row.count / len(job.step_numbers):.3g}",
        duration(row.transfer_ns),
        _waiting(row.waiting_ns, row.complete),
        rate,
    ]
