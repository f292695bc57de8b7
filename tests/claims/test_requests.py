"""Times, rates and claims from synthetic requests, against closed forms."""

from dataclasses import replace

import pytest
from gpuwhy.analysis.requests.service import Fix, Service
from gpuwhy.claims import requests, timings
from gpuwhy.claims.predictions import evaluate
from gpuwhy.claims.savings import predicted_saving
from gpuwhy.claims.verdicts import judge
from gpuwhy.formats import request_events
from gpuwhy.formats.request_events import Metric, Request
from gpuwhy.study.model import Claim, Prediction, Rival
from gpuwhy.study.requests import Time
from support.served import MS, facts, queue


def test_times_run_from_the_scheduled_arrival():
    """A request arrives every 10 ms and takes 16, so the one after i others waits 6i ms."""
    served = requests.served(facts("v", queue(100, 10, 7, 9), queue(100, 10, 7, 9)))
    in_ms = {of: {name: ns / MS for name, ns in each.values_ns.items()} for of, each in served.times.items()}
    assert [in_ms["queue"][name] for name in ("p50", "p90", "p99", "mean")] == pytest.approx(
        [6 * 49, 6 * 89, 6 * 98, 6 * 49.5], abs=0.001
    )
    assert [in_ms[of]["p50"] for of in ("ttft", "tpot", "service", "latency")] == pytest.approx(
        [6 * 49 + 7, 3, 16, 6 * 49 + 16], abs=0.001
    )
    assert (served.times["latency"].count, served.times["latency"].too_few) == (200, ["p99", "p99.9"])
    # The rate is of what completed, and not the 100 a second that arrived.
    rates = served.requests_per_s, served.input_tokens_per_s, served.output_tokens_per_s
    assert rates == pytest.approx((62.5, 6250, 250))
    assert (served.busy_share, served.idle_wait_share) == pytest.approx((1, 0), abs=1e-5)


def test_a_failed_request_is_in_no_percentile_or_rate_but_its_time_has_passed():
    served = requests.served(facts("v", [Request(0, 10 * MS), Request(0, 1000 * MS, failed=True)]))
    assert (served.offered, served.completed, served.requests_per_s) == (6, 3, 1)
    assert served.times["latency"].values_ns["p99"] == 10 * MS
    assert (list(served.times), served.output_tokens_per_s, served.busy_share) == (["latency"], None, None)


def test_epoch_times_keep_their_nanoseconds():
    epoch = 1_800_000_000 * 10**9
    assert request_events.requests([{"arrival_ns": epoch + 1, "end_ns": epoch + 4}]) == [Request(0, 3)]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"arrival_ns": 0}, 'finite number as "end_ns"'),
        ({"arrival_ns": 5, "start_ns": 4, "end_ns": 6}, '"start_ns" before "arrival_ns"'),
        ({"arrival_ns": 0, "end_ns": float("nan")}, "finite number"),
        ({"arrival_ns": 0, "end_ns": 1, "output_tokens": -1}, "whole number"),
        ({"arrival_ns": 0, "end_ns": 1, "first_tokens_ns": 1}, 'did you mean "first_token_ns"'),
    ],
)
def test_a_broken_event_is_named(given, cause):
    with pytest.raises(ValueError, match=f"request 1 .*{cause}"):
        request_events.requests([given])


def test_shorter_service_drains_the_queue_behind_it():
    replayed = Service.of(queue(20, 10, 8, 8)).replay(Fix(first=0.5))
    assert [r.end_ns for r in replayed] == pytest.approx([r.end_ns for r in queue(20, 10, 4, 8)])


def test_a_request_with_no_schedule_follows_the_one_before_it():
    closed = [Request(i * 11, i * 11 + 10, i * 11) for i in range(3)]
    assert [r.end_ns for r in Service.of(closed).replay(Fix(first=0.5))] == [5, 11, 17]


def test_overlapping_requests_keep_their_waits():
    together = Service.of([Request(0, 100, 10), Request(0, 100, 20)])
    assert [(r.start_ns, r.end_ns) for r in together.replay(Fix(first=0.5))] == [(10, 55), (20, 60)]
    assert together.idle_wait_ns() == 20


@pytest.mark.parametrize(("time", "saving"), [(Time("ttft"), 0.75), (Time("tpot"), 0), (Time("latency", "p90"), 0.6)])
def test_queueing_saves_the_wait(time, saving):
    slow = facts("v", queue(20, 100, 10, 10, delay_ms=30))
    assert predicted_saving(slow, "queueing", time=time).saving == pytest.approx(saving, abs=1e-6)


HEALTHY = facts("healthy", queue(20, 100, 10, 9))
CLAIM = Claim(
    *("c", "m", "healthy", "slow", "default", 0.2, "queueing"),
    predict=(
        Prediction("request.queue_ns", "down", "mean", by=0.9),
        Prediction("request.service_ns", "same"),
        Prediction("request.failed", "same"),
    ),
    rivals=(Rival("r", "control", Prediction("request.tpot_ns", "up", by=0.5)),),
    time=Time("ttft"),
    regression=True,
)


def judged(claim=CLAIM, **changed):
    slow, control = facts("slow", queue(20, 100, 10, 9, delay_ms=30)), facts("control", queue(20, 100, 10, 18))
    return judge(claim, {"healthy": HEALTHY, "slow": slow, "control": control} | changed, 0.02)


def test_a_regression_is_judged_by_its_own_time_and_its_control_against_the_healthy_variant():
    claim = judged()
    assert (claim.verdict, claim.time) == ("supported", "median time to first token")
    assert (claim.predicted_saving, claim.measured_saving) == pytest.approx((0.75, 0.75))
    assert claim.rivals[0].ratio == pytest.approx(1)


SHEDDING = facts("healthy", [replace(r, failed=i % 4 == 0) for i, r in enumerate(queue(20, 100, 10, 9))])


@pytest.mark.parametrize(
    ("changed", "verdict", "reason"),
    [
        ({"claim": replace(CLAIM, time=Time("tpot"))}, "refuted", "at most 0.0% of its median time per output token"),
        ({"claim": replace(CLAIM, time=Time("ttft", "p99"))}, "inconclusive", "needs 500 completed requests"),
        ({"healthy": facts("healthy", [Request(0, 5)])}, "inconclusive", "no completed request with a first token"),
        ({"healthy": SHEDDING, "claim": replace(CLAIM, predict=CLAIM.predict[:2])}, "inconclusive", "More requests"),
    ],
)
def test_what_stops_a_claim_about_requests(changed, verdict, reason):
    claim = judged(**changed)
    assert claim.verdict == verdict
    assert reason in " ".join(claim.reasons)


def test_a_comparison_says_when_fewer_requests_completed():
    (note,) = timings.compare(SHEDDING, HEALTHY, 0.02, Time("latency")).notes
    assert "45 of 60 requests completed, against 60 of 60" in note


def reporting(value, unit="MiB"):
    made = facts("v", queue(20, 100, 10))
    for timed in made.processes:
        timed.repetitions[0].metrics["cache"] = Metric(value, unit)
    return made


@pytest.mark.parametrize(
    ("prediction", "after", "outcome"),
    [
        (Prediction("metric", "down", "cache", by=0.5), reporting(40), "holds"),
        (Prediction("metric", "down", "cache", by=0.5), reporting(60), "contradicted"),
        (Prediction("metric", "down", "cache"), reporting(-1), "undecided"),
        (Prediction("metric", "down", "cache"), HEALTHY, "undecided"),
        (Prediction("request.per_s", "up", by=0.9), facts("v", queue(20, 50, 10)), "holds"),
        (Prediction("request.output_tokens_per_s", "same"), facts("v", queue(20, 100, 10, tokens=8)), "contradicted"),
        (Prediction("request.latency_ns", "down", "p99"), facts("v", queue(20, 100, 1)), "undecided"),
    ],
)
def test_metrics_rates_and_percentiles_are_measures(prediction, after, outcome):
    assert evaluate(prediction, reporting(100), after, 0.02).outcome == outcome
