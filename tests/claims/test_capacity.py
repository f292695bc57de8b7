"""Capacity claims, on a synthetic server that takes 10 ms a request."""

from dataclasses import replace

import pytest
from gpuwhy.claims.capacity import judge, meets
from gpuwhy.formats.request_events import Request
from gpuwhy.study.requests import Capacity, Objective
from support.served import MS, facts, queue

LOADS = (50, 80, 125, 200)
CLAIM = Capacity("c", "v", "default", Objective({"ttft": 25 * MS}, 0.9), 75)


def sweep(count=100, first_ms=4, follows=True):
    return {load: queue(count, 1000 / load if follows else 1000, first_ms, 6) for load in LOADS}


def judged(claim=CLAIM, sweeps=None, gate="passed", loads=LOADS):
    return judge(claim, facts("v", queue(1, 1, 1), gate=gate, sweeps=sweeps or [sweep()] * 3), loads)


def test_the_capacity_counts_only_requests_that_meet_the_objective():
    found = judged()
    assert (found.verdict, found.load, found.missed_from) == ("supported", 80, 125)
    assert found.capacity == pytest.approx(100 / (99 * 0.0125 + 0.010))
    assert found.objective == "time to first token within 25 ms, for 90% of requests"
    # Overloaded, it completes 100 a second, and the request after i others waits 2i ms, or 5i.
    assert [point.met for point in found.sweep] == [300, 300, 3 * 11, 3 * 5]
    assert [point.met_per_s for point in found.sweep[2:]] == pytest.approx([11, 5])


@pytest.mark.parametrize(
    ("changed", "verdict", "reason"),
    [
        ({"claim": replace(CLAIM, at_least=130)}, "refuted", "From the load 125 up, no process"),
        ({"claim": replace(CLAIM, at_least=95)}, "inconclusive", "sweep from 80 up to 125"),
        ({"claim": replace(CLAIM, at_least=95), "loads": LOADS[:2]}, "inconclusive", "sweep from 80 and above"),
        ({"sweeps": [sweep(), sweep(), sweep(first_ms=8)]}, "inconclusive", "sweep from 50 up to 80"),
        ({"sweeps": [sweep(first_ms=30)] * 3, "claim": replace(CLAIM, at_least=10)}, "inconclusive", "lower loads"),
        ({"sweeps": [sweep(count=10)] * 3}, "inconclusive", "needs 50 requests at each load, and one has 30"),
        ({"sweeps": [sweep(follows=False)] * 3}, "inconclusive", "At the load 50, 1 requests arrived"),
        ({"sweeps": [{}] * 3}, "inconclusive", "No requests were reported at the load 50, 80"),
        ({"sweeps": [dict.fromkeys(LOADS, (Request(0, 5),))] * 3}, "inconclusive", "which no request reports"),
        ({"gate": "none"}, "inconclusive", "has no gate"),
        ({"gate": "failed"}, "inconclusive", "gate of v failed"),
    ],
)
def test_what_stops_a_capacity_claim(changed, verdict, reason):
    found = judged(**changed)
    assert found.verdict == verdict
    assert reason in " ".join(found.reasons)


def test_no_capacity_is_stated_from_a_load_that_was_ignored():
    assert judged(sweeps=[sweep(follows=False)] * 3).capacity is None


def test_a_request_must_complete_inside_every_limit():
    objective, request = Objective({"ttft": 10, "tpot": 2}, 0.9), Request(0, 16, 0, 10, output_tokens=4)
    assert meets(request, objective)
    assert meets(replace(request, output_tokens=1), objective)
    for missed in ({"end_ns": 17}, {"arrival_ns": -1}, {"failed": True}, {"first_token_ns": None}):
        assert not meets(replace(request, **missed), objective)
