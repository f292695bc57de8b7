"""Figures from the timed processes' requests, and from the workload's own metrics. No traced run has a part in them."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import TYPE_CHECKING

from gpuwhy.analysis.requests import times
from gpuwhy.claims.facts import Facts, Missing
from gpuwhy.claims.outcome import Distribution, Reported, Served
from gpuwhy.formats.request_events import Request
from gpuwhy.study.metric_units import Unlike, convert
from gpuwhy.study.model import Basis
from gpuwhy.study.requests import STATISTICS, TIMES, Time

if TYPE_CHECKING:
    from gpuwhy.analysis.requests.service import Service

_EVENTS_NEEDED = {
    "queue": "a start",
    "service": "a start",
    "ttft": "a first token",
    "tpot": "a first token, and two or more output tokens",
    "latency": "an end",
}


def pooled(repetitions: Sequence[Sequence[Request]]) -> list[Request]:
    return [request for requests in repetitions for request in requests]


def services(facts: Facts, most: int | None = None) -> list["Service"]:
    """One for each timed repetition, or none where a request does not say when it started."""
    from gpuwhy.analysis.requests.service import Service  # it loads NumPy, which checking a study file does not need

    found = [Service.of(requests, most) for process in facts.processes for requests in process.requests if requests]
    return [each for each in found if each] if all(found) else []


def _lacking(facts: Facts, need: str) -> Missing:
    return Missing(f"a timed process of {facts.subject.variant} reports no {need}; see docs/requests.md")


def process_times_ns(facts: Facts, time: Time) -> list[float]:
    """The statistic over each process's completed requests. None is below 1 ns, so that any two have a ratio."""
    found = [times.of_requests(pooled(process.requests), time) for process in facts.processes]
    if None in found:
        raise _lacking(facts, f"completed request with {_EVENTS_NEEDED[time.of]}")
    return [max(value or 0, 1) for value in found]


def too_few(facts: Facts, time: Basis) -> str | None:
    """Why each process's own statistic is not to be trusted."""
    if not isinstance(time, Time):
        return None
    count = min((len(times.times_ns(pooled(process.requests), time.of)) for process in facts.processes), default=0)
    if count >= (needed := times.least_count(STATISTICS[time.statistic])):
        return None
    return f"the {time.words} needs {needed:,} completed requests a process, and {facts.subject.variant} has {count:,}"


def rate(repetitions: Sequence[Sequence[Request]], amount: str | None = None) -> float | None:
    """Completed requests a second, or their tokens where `amount` names those."""
    completed = [request for request in pooled(repetitions) if not request.failed]
    amounts = [getattr(request, amount) if amount else 1 for request in completed]
    elapsed_ns = sum(map(times.elapsed_ns, repetitions))
    return sum(amounts) / elapsed_ns * 1e9 if elapsed_ns and None not in amounts else None


def process_rates(facts: Facts, amount: str | None = None) -> list[float]:
    found = [rate(process.requests, amount) for process in facts.processes]
    if None in found:
        raise _lacking(facts, f'"{amount}" for some request' if amount else "requests")
    return [value or 0 for value in found]


def process_failures(facts: Facts) -> list[float]:
    """Failed requests in one repetition."""
    processes = [process.requests for process in facts.processes]
    if not all(map(pooled, processes)):
        raise _lacking(facts, "requests")
    return [sum(request.failed for request in pooled(process)) / len(process) for process in processes]


def served(facts: Facts) -> Served | None:
    repetitions = [requests for process in facts.processes for requests in process.requests]
    if not (everyone := pooled(repetitions)):
        return None
    elapsed_ns, started = sum(map(times.elapsed_ns, repetitions)), services(facts)
    queue_ns = sum(int((each.start - each.arrival).sum()) for each in started)
    return Served(
        variant=facts.subject.variant,
        case=facts.subject.case,
        offered=len(everyone),
        completed=sum(not request.failed for request in everyone),
        elapsed_ns=elapsed_ns,
        requests_per_s=rate(repetitions),
        input_tokens_per_s=rate(repetitions, "input_tokens"),
        output_tokens_per_s=rate(repetitions, "output_tokens"),
        busy_share=sum(each.busy.total for each in started) / elapsed_ns if started and elapsed_ns else None,
        idle_wait_share=sum(each.idle_wait_ns() for each in started) / queue_ns if queue_ns else None,
        times={of: _distribution(values) for of in TIMES if (values := times.times_ns(everyone, of))},
    )


def _distribution(values: Sequence[float]) -> Distribution:
    few = [name for name, share in STATISTICS.items() if len(values) < times.least_count(share)]
    return Distribution(len(values), {name: times.statistic(values, name) for name in STATISTICS}, few)


def untraced_ns(facts: Facts, count: int) -> tuple[float, float, float] | None:
    """With no profiler, the time of the requests in one captured repetition: in all, and in each of their phases.

    Those `count` requests are taken to be the first ones of a timed repetition.
    """
    rows = [
        [ns * count / len(each.requests) for ns in (each.busy.total, *each.phases_ns)]
        for each in services(facts, count)
    ]
    if not rows:
        return None
    busy_ns, first_ns, later_ns = (median(column) for column in zip(*rows, strict=True))
    return busy_ns, first_ns, later_ns


def metric_medians(facts: Facts) -> list[float]:
    """The study's own `metric`, in each process."""
    return [median(timed.metric) for timed in facts.processes if timed.metric]


def in_unit_of(baseline: Facts, variant: Facts, name: str | None, values: Iterable[float]) -> list[float]:
    """A variant's figures of a metric, in the unit that its baseline reports."""
    wanted, given = (next((m.unit for m in metrics(each) if m.name == name), "") for each in (baseline, variant))
    # Evidence from before units were converted keeps the outcomes that it had.
    if any(timed.metric_unit is None for timed in variant.processes):
        return list(values)
    try:
        return [convert(value, given, wanted) for value in values]
    except Unlike as error:
        raise Missing(f'the metric "{name}" is of two kinds: {error}') from None


def metrics(facts: Facts) -> Iterator[Reported]:
    """A process that never reports a metric has no part in it."""
    processes = [[repetition.metrics for repetition in timed.repetitions] for timed in facts.processes]
    names = {name for process in processes for reported in process for name in reported}
    if (medians := metric_medians(facts)) and (chosen := facts.subject.metric):
        names.discard(chosen.name)
        yield Reported(*facts.key, chosen.name, chosen.unit, median(medians), medians)
    for name in sorted(names):
        given = [[reported[name] for reported in process if name in reported] for process in processes]
        for unit in sorted({each.unit for process in given for each in process}):
            values = [[each.value for each in process if each.unit == unit] for process in given]
            medians = [median(each) for each in values if each]
            yield Reported(*facts.key, name, unit, median(medians), medians)
