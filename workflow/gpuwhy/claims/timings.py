"""Figures and comparisons from the timed processes. A fresh process is the unit of replication."""

from collections.abc import Iterator
from statistics import median
from typing import Any

from msgspec import UNSET

from gpuwhy.claims import requests, start_up
from gpuwhy.claims.facts import Facts, Missing
from gpuwhy.claims.outcome import WALL_TIME, Comparison, Figures, MetricValues, Timing
from gpuwhy.statistics import design, intervals
from gpuwhy.study.metric import Metric
from gpuwhy.study.model import Basis
from gpuwhy.study.requests import Time
from gpuwhy.units import counted

OTHER_WORK = "The two timings cover different work"  # how the one note starts that the top of a report needs


def event_medians_ns(facts: Facts) -> list[float] | None:
    """None unless every repetition was timed between CUDA events."""
    times: list[list[Any]] = [[each.gpu_ns for each in timed.repetitions] for timed in facts.processes]
    return [median(each) for each in times] if times and all(None not in each for each in times) else None


def counter_medians(facts: Facts) -> dict[str, list[float]]:
    processes = [[repetition.counters for repetition in timed.repetitions] for timed in facts.processes]
    names = sorted({name for repetitions in processes for counters in repetitions for name in counters})
    return {name: [median(counters.get(name, 0) for counters in each) for each in processes] for name in names}


def timed(facts: Facts, time: Basis = None) -> Timing | None:
    """None where the gate failed, or where a process lacks the time."""
    if not facts.processes:
        return None
    wall_ns = [median(repetition.wall_ns for repetition in each.repetitions) for each in facts.processes]
    try:
        times_ns = requests.process_times_ns(facts, time) if isinstance(time, Time) else wall_ns
    except Missing:
        return None
    first, harness, on_gpu = facts.processes[0], facts.gate.harness, event_medians_ns(facts)
    floors_ns = [each.floor_ns for each in facts.processes if each.floor_ns]
    return Timing(
        variant=facts.subject.variant,
        case=facts.subject.case,
        boundary=facts.subject.boundary.name,
        wall_ns=median(wall_ns),
        gpu_ns=median(on_gpu) if on_gpu else None,
        process_medians_ns=wall_ns,
        repetitions=len(first.repetitions),
        counters={name: median(values) for name, values in counter_medians(facts).items()},
        outliers=[position + 1 for position in intervals.outliers(wall_ns)],
        harness=harness,
        batch=first.batch,
        graph=first.graph,
        floor_ns=median(floors_ns) if floors_ns else None,
        cache=first.cache,
        time=time.words if isinstance(time, Time) else WALL_TIME,
        process_times_ns=times_ns,
        start_up_share=UNSET if harness else start_up.share(facts),
        start_up_may_dominate=UNSET if harness else start_up.may_dominate(facts),
        metric=_metric_values(facts, time) if isinstance(time, Metric) else UNSET,
    )


def _metric_values(facts: Facts, metric: Metric) -> MetricValues:
    printed_unit = None if metric.unit else facts.processes[0].metric_unit
    return MetricValues(metric.name, metric.unit, metric.better, printed_unit or UNSET, requests.metric_medians(facts))


def _built_alike(*pair: Facts) -> bool:
    builds = {item.folder: item.record["outputs"] for facts in pair for item in facts.of_stage("build")}
    made = [{out["sha256"] for name, out in outputs.items() if name.startswith("bin/")} for outputs in builds.values()]
    return len(made) == 2 and bool(made[0]) and made[0] == made[1]


def _of_requests(variant: Facts, baseline: Facts, time: Basis) -> Iterator[str]:
    new, old = requests.served(variant), requests.served(baseline)
    if new and old and (new.offered, new.completed) != (old.offered, old.completed):
        yield (
            f"The work differs: {new.completed:,} of {new.offered:,} requests completed, "
            f"against {old.completed:,} of {old.offered:,}."
        )
    if time and (few := requests.too_few(variant, time) or requests.too_few(baseline, time)):
        yield f"There are too few requests: {few}."


def _count(timing: Timing, name: str) -> str:
    """With no exponent, and with enough digits to tell two counts apart."""
    value = timing.counters.get(name, 0)
    return f"{value:,.0f}" if abs(value) >= 1e5 else f"{value:,g}"


def compare(
    variant: Facts, baseline: Facts, margin: float, time: Basis = None, *, for_claim: bool = False
) -> Comparison | None:
    """None where a gate failed, or where either lacks the time."""
    new, old = timed(variant, time), timed(baseline, time)
    if new is None or old is None:
        return None
    planned, processes = variant.design.alone if for_claim else variant.design, len(variant.processes)
    confidence, figures = planned.confidence(processes), None
    if metric := new.metric:
        figures = Figures(metric.name, metric.unit, metric.better, median(new.values), median(old.values))
    ratio = intervals.paired_ratio(new.costs, old.costs, confidence)
    verdict, more, hidden = intervals.verdict(ratio, margin), None, None
    if verdict == "inconclusive":
        more = planned.more_needed(ratio, processes, design.distance_to_verdict(ratio, margin))
    elif verdict == "same" and time is None and (new.start_up_could_hide or old.start_up_could_hide):
        verdict, hidden = "inconclusive", start_up.why_not_same(variant, baseline)
    notes = [
        f"The work differs: {name} is {_count(new, name)} against {_count(old, name)}."
        for name in sorted(new.counters | old.counters)
        if new.counters.get(name, 0) != old.counters.get(name, 0)
    ]
    notes += _of_requests(variant, baseline, time)
    if variant.subject.boundary != baseline.subject.boundary:
        notes.append(f'{OTHER_WORK} (`boundary`): "{new.boundary}" against "{old.boundary}".')
    if new.harness != old.harness and not figures:
        notes.append("One is timed by its harness, and the other as a whole process.")
    if _built_alike(variant, baseline):
        notes.append("The two builds have different settings, yet gave the same bytes.")
    notes += [f"{each.subject.variant} has no gate." for each in (variant, baseline) if each.gate.status == "none"]
    return Comparison(
        variant=new.variant,
        baseline=old.variant,
        case=new.case,
        ratio=ratio.value,
        ci_low=ratio.low,
        ci_high=ratio.high,
        verdict=verdict,
        processes=processes,
        notes=notes,
        time=time.words if time else WALL_TIME,
        time_ns=median(new.process_times_ns),
        baseline_time_ns=median(old.process_times_ns),
        confidence=confidence,
        more_processes=more,
        metric=figures,
        start_up=hidden,
    )


def still_needed(processes: int, more: int | None) -> str:
    if more is None:
        return f"Even {design.MOST_PROCESSES:,} processes would hardly decide it."
    return (
        f"About {counted(more, 'more process', 'more processes')} of each variant should decide it: "
        f"set `timing.processes` to {processes + more}."
    )
