"""A capacity claim's verdict, from a sweep of the load."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from statistics import fmean

from gpuwhy.analysis.requests import times
from gpuwhy.claims import requests
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.outcome import CapacityClaim, Point, Verdict
from gpuwhy.formats.request_events import Request
from gpuwhy.statistics.intervals import Ratio, paired_ratio
from gpuwhy.study.requests import TIMES, Capacity, Objective
from gpuwhy.units import duration, number

# Arrivals may be random, so their rate is near the load that was asked for, and no more. This far off, it was ignored.
MOST_LOAD_ERROR = 2.0


def meets(request: Request, objective: Objective) -> bool:
    """A request with a single token has no time per output token, and so can't miss that limit."""
    if request.failed:
        return False
    for of, limit_ns in objective.limits_ns.items():
        time_ns = times.time_ns(request, of)
        if time_ns > limit_ns if time_ns is not None else not (of == "tpot" and request.output_tokens == 1):
            return False
    return True


def judge(claim: Capacity, facts: Facts, loads: Sequence[float]) -> CapacityClaim:
    swept = {load: _at(facts, load) for load in loads}
    untold = list(_untold(claim, facts, swept))
    sweep = [] if untold else [_point(load, runs, claim.objective) for load, runs in swept.items()]
    within = list(takewhile(lambda point: point.processes_within == point.processes, sweep))
    missed = list(takewhile(lambda point: not point.processes_within, reversed(sweep)))
    best, missed_from = within[-1] if within else None, missed[-1].load if missed else None
    rate = paired_ratio(best.process_met_per_s, [1] * best.processes) if best else None
    verdict: Verdict
    verdict, reasons = ("inconclusive", untold) if untold else _decide(claim, facts, sweep, best, rate, missed_from)
    return CapacityClaim(
        id=claim.id,
        verdict=verdict,
        reasons=reasons,
        variant=claim.variant,
        case=claim.case,
        objective=words(claim.objective),
        limits_ns=dict(claim.objective.limits_ns),
        share=claim.objective.share,
        at_least=claim.at_least,
        capacity=rate.value if rate else None,
        ci_low=rate.low if rate else None,
        ci_high=rate.high if rate else None,
        load=best.load if best else None,
        missed_from=missed_from,
        sweep=sweep,
        limits=list(_limits(sweep, best)),
        evidence=sorted(item.record_path for stage in ("gate", "timing") for item in facts.of_stage(stage)),
    )


def words(objective: Objective) -> str:
    limits = " and ".join(f"{TIMES[of]} within {duration(ns)}" for of, ns in objective.limits_ns.items())
    return f"{limits}, for {objective.share * 100:g}% of requests"


def _at(facts: Facts, load: float) -> list[list[Request]]:
    """Each process's requests at one load."""
    return [next((each.requests for each in timed.sweep if each.load == load), []) for timed in facts.processes]


def _untold(claim: Capacity, facts: Facts, swept: dict[float, list[list[Request]]]) -> Iterator[str]:
    if facts.failed:
        yield f"The gate of {claim.variant} failed: its answer is not known to be right. Fix that first."
    elif absent := [f"{load:g}" for load, runs in swept.items() if not all(map(times.elapsed_ns, runs))]:
        yield f"No requests were reported at the load {', '.join(absent)}; sweep as docs/requests.md says."
    else:
        completed = [each for runs in swept.values() for each in requests.pooled(runs) if not each.failed]
        for of in claim.objective.limits_ns:
            if completed and not times.times_ns(completed, of):
                yield f"The objective limits the {TIMES[of]}, which no request reports; report it, or drop the limit."
        rates = {load: _arrivals_per_s(runs) for load, runs in swept.items()}
        ignored = [(load, r) for load, r in rates.items() if r and max(r / load, load / r) > MOST_LOAD_ERROR]
        for load, seen in ignored[:1]:
            yield (
                f"At the load {load:g}, {number(seen)} requests arrived a second. Schedule the arrivals by the load "
                "that is asked for, however late the server is."
            )


def _arrivals_per_s(runs: Sequence[Sequence[Request]]) -> float | None:
    arriving_ns = sum(max(r.arrival_ns for r in run) - min(r.arrival_ns for r in run) for run in runs)
    return sum(len(run) - 1 for run in runs) / arriving_ns * 1e9 if arriving_ns else None


def _point(load: float, runs: Sequence[Sequence[Request]], objective: Objective) -> Point:
    met = [sum(meets(request, objective) for request in run) for run in runs]
    elapsed_ns = [times.elapsed_ns(run) for run in runs]
    everyone = requests.pooled(runs)
    return Point(
        load=load,
        arrivals_per_s=_arrivals_per_s(runs),
        offered=len(everyone),
        met=sum(met),
        processes_within=sum(n >= round(objective.share * len(run), 6) for n, run in zip(met, runs, strict=True)),
        processes=len(runs),
        met_per_s=sum(met) / sum(elapsed_ns) * 1e9,
        process_met_per_s=[n / ns * 1e9 for n, ns in zip(met, elapsed_ns, strict=True)],
        elapsed_ns=fmean(elapsed_ns),
        percentiles_ns={
            of: times.percentile(values, objective.share)
            for of in objective.limits_ns
            if (values := times.times_ns(everyone, of))
        },
    )


def _decide(
    claim: Capacity,
    facts: Facts,
    sweep: Sequence[Point],
    best: Point | None,
    rate: Ratio | None,
    missed_from: float | None,
) -> tuple[Verdict, list[str]]:
    least = f"{claim.at_least:g} requests a second"
    fewest, needed = min(point.offered for point in sweep), times.least_count(claim.objective.share)
    lacking = [f"The objective needs {needed:,} requests at each load, and one has {fewest:,}; serve more."]
    lacking *= fewest < needed
    if missed_from is not None and missed_from <= claim.at_least and not lacking:
        return "refuted", [
            f"From the load {missed_from:g} up, no process meets the objective; the claim needs {least}."
        ]
    lacking += [f"{claim.variant} has no gate, so nothing checks its answer. Give it a `gate`."] * (
        facts.gate.status == "none"
    )
    if best is None or rate is None:
        return "inconclusive", [*lacking, "The lowest load already misses the objective; sweep lower loads."]
    if rate.low < claim.at_least:
        higher = next((f"up to {point.load:g}" for point in sweep if point.load > best.load), "and above")
        remedy = "raise `timing.processes`" if rate.value > claim.at_least else f"sweep from {best.load:g} {higher}"
        lacking.append(f"The sweep shows at least {number(rate.low)}, and the claim needs {least}; {remedy}.")
    if lacking:
        return "inconclusive", lacking
    return "supported", [
        f"Up to the load {best.load:g}, every process meets the objective.",
        f"There, at least {number(rate.low)} requests a second meet it; the claim needs {claim.at_least:g}.",
    ]


def _limits(sweep: Sequence[Point], best: Point | None) -> Iterator[str]:
    if best is None:
        return
    if best is sweep[-1]:
        yield "The highest load still meets the objective, so the capacity may be higher; sweep higher loads."
    yield (
        f"The load {best.load:g} was held for {duration(best.elapsed_ns)} in each process. Longer or burstier "
        "traffic builds longer queues, and has a lower capacity."
    )
