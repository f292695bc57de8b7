"""What may have disturbed the timing. Each flag has its number, and its remedy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import Final

from gpuwhy.claims import timings
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.outcome import Flag, Timing
from gpuwhy.claims.stage_files import Process
from gpuwhy.statistics import patterns
from gpuwhy.study.model import Basis
from gpuwhy.units import counted, duration, percent

# Throttling for less than this share of a process's life can't move a median.
LEAST_THROTTLED_SHARE = 0.01
# Nor can fewer slow repetitions than this share of them.
LEAST_UNWARMED_SHARE = 0.1
TENANTS: Final = "other_tenants"


def of_subject(facts: Facts, time: Basis = None) -> Iterator[Flag]:
    """Within a process, of its repetitions' wall times. Between processes, of the figure that is compared."""
    if not facts.processes:
        return
    compared = timings.timed(facts, time)
    processes = [[repetition.wall_ns for repetition in timed.repetitions] for timed in facts.processes]
    within = _warm_up(processes, len(facts.processes[0].warmups)) or _rise(processes) or _humps_within(processes)
    between = (_drift(compared) or _humps_between(compared)) if compared else None
    for flag in filter(None, (within, between)):
        yield replace(flag, variant=facts.subject.variant, case=facts.subject.case)


def _warm_up(processes: list[list[float]], warmups: int) -> Flag | None:
    slow = patterns.slow_start(processes)
    if slow is None or slow.repetitions < LEAST_UNWARMED_SHARE * len(processes[0]):
        return None
    text = (
        f"There is too little warm-up: a process's first repetition is {percent(slow.excess)} slower than its later "
        f"ones. Set `timing.warmups` to {warmups + 2 * slow.repetitions}."
    )
    return Flag("warm_up", slow.excess, text)


def _rise(processes: list[list[float]]) -> Flag | None:
    change = patterns.trend([median(column) for column in patterns.by_position(processes)])
    if change is None:
        return None
    remedy = "Look for state that grows, and undo it in reset()." if change > 0 else "Raise `timing.warmups`."
    return Flag(
        "drift", change, f"Times drift by {change:+.1%} from a process's first repetition to its last. {remedy}"
    )


def _drift(compared: Timing) -> Flag | None:
    if (change := patterns.trend(compared.values)) is None:
        return None
    drifts = f"The {compared.name} drifts" if compared.name else "Times drift"
    text = (
        f"{drifts} by {change:+.1%} from the first block to the last. A ratio cancels what both variants share; "
        "for the figures themselves, let the machine settle and rerun the timing."
    )
    return Flag("drift", change, text)


def _humps_within(processes: list[list[float]]) -> Flag | None:
    found = [humps for times in processes if (humps := patterns.humps(times))]
    if 2 * len(found) < max(len(processes), 3):
        return None
    typical = patterns.Humps(*(median(getattr(each, name) for each in found) for name in ("low", "high", "high_share")))
    return _humps(typical, "repetitions", "A median hides one; make a repetition cover both (`timing.batch`).")


def _humps_between(compared: Timing) -> Flag | None:
    humps = patterns.humps(compared.values)
    remedy = "Look for what is settled once at start-up, such as a tuned kernel, or the CPU (`cpus` pins it)."
    return _humps(humps, "processes", remedy, compared.name, compared.shown) if humps else None


def _humps(
    humps: patterns.Humps, what: str, remedy: str, name: str | None = None, shown: Callable[[float], str] = duration
) -> Flag:
    has, take = (f"The {name} has", "give") if name else ("Times have", "take")
    text = (
        f"{has} two humps: {percent(humps.high_share)} of {what} {take} about {shown(humps.high)}, and the rest "
        f"{shown(humps.low)}. {remedy}"
    )
    return Flag("two_humps", humps.high / humps.low - 1, text)


def of_gpu(subjects: Sequence[Facts]) -> Iterator[Flag]:
    processes = [timed for facts in subjects for timed in facts.processes]
    of_all = f"of {counted(len(processes), 'timed process', 'timed processes')}"
    if throttled := [(timed, reasons) for timed in processes if (reasons := _throttles(timed))]:
        causes = ", ".join(sorted({reason for _, reasons in throttled for reason in reasons}))
        share = max(max(timed.throttled_ns.values(), default=0) / timed.process_wall_ns for timed, _ in throttled)
        how_long = f", for up to {percent(min(share, 1))} of one's life" if share > LEAST_THROTTLED_SHARE else ""
        text = (
            f"The GPU was throttled ({causes}) in {len(throttled):,} {of_all}{how_long}, so times may not repeat. "
            "Cool it or lighten the load, unless it runs like this in production."
        )
        yield Flag("throttling", len(throttled) / len(processes), text)
    if shared := [count for timed in processes if (count := _tenants(timed))]:
        text = (
            f"Another process was on the GPU during {len(shared):,} {of_all} ({max(shared):,} at most). "
            "Find it with nvidia-smi, and rerun the timing once it has gone."
        )
        yield Flag(TENANTS, max(shared), text)


def _throttles(timed: Process) -> set[str]:
    least_ns = LEAST_THROTTLED_SHARE * timed.process_wall_ns
    lasting = {reason for reason, time_ns in timed.throttled_ns.items() if time_ns > least_ns}
    return lasting | {reason for state in timed.gpu_states for reason in state.throttled}


def _tenants(timed: Process) -> int:
    return max([timed.other_processes, *(state.other_processes or 0 for state in timed.gpu_states)])
