"""Causes planted in a synthetic server. Each variant is called "x", so only the evidence can tell them apart."""

from dataclasses import replace

import msgspec
import pytest
from gpuwhy.analysis import repetitions
from gpuwhy.analysis.kernel.diagnosis import Explanation, diagnose
from gpuwhy.analysis.kernel.findings import Finding
from gpuwhy.analysis.requests import phases
from gpuwhy.claims.regressions import explain
from gpuwhy.claims.stage_files import Phases, Repetitions
from gpuwhy.formats.ncu.profile import Launch
from gpuwhy.formats.traces import nsys_sqlite
from gpuwhy.stages.diagnose import examined
from support import served
from support.served import serve
from support.synthetic import US, write


@pytest.fixture
def variant(tmp_path_factory):
    def make(captured=True, **planted):
        facts = served.facts("x", serve(12, **planted)[1])
        if captured:
            trace = nsys_sqlite.read(write(tmp_path_factory.mktemp("t") / "t.sqlite", serve(2, **planted)[0]))
            result = examined(facts, trace)
            facts.diagnosis, facts.phases = result.diagnosis, Phases(**phases.split(result))
            facts.repetitions = msgspec.convert(repetitions.per_repetition(trace), Repetitions)
        return facts

    return make


@pytest.mark.parametrize(
    ("planted", "cause", "symptom"),
    [
        ({"delay_ms": 5}, "queueing", "time to first token"),
        ({"gap_ms": 10}, "queueing", "time to first token"),
        ({"host_us": 1800}, "host_work", "time per output token"),
        ({"pageable": True}, "pageable_copy", "time to first token"),
        ({"waits": True}, "blocking_sync", "time per output token"),
    ],
)
def test_the_planted_cause_is_named_and_its_saving_predicted(variant, planted, cause, symptom):
    found = explain(variant(**planted), variant(), 0.02)
    assert (found.cause, found.symptom.time, found.kernel) == (cause, f"median {symptom}", None)
    assert found.predicted_saving == pytest.approx(found.measured_saving, abs=0.04)


def test_a_slow_kernel_is_named_and_its_profile_predicts_the_saving_of_the_first_token(variant):
    slow, healthy = variant(activation_us=600), variant()
    found = explain(slow, healthy, 0.02)
    assert (found.cause, found.kernel, found.predicted_saving) == ("kernel", "activation", None)
    assert found.growth_ns["kernel"] == pytest.approx(8 * 500 * US, rel=0.01)

    share = 2 * 8 * 500 * US / slow.diagnosis.saving_base_ns
    finding = Finding("uncoalesced_access", 5 / 6, "kernel", "", "", None, None, None, None, [], [], share)
    kernel = replace(diagnose(Launch("activation", "activation")), findings=[finding])
    slow.explanations = [Explanation("activation", None, kernel=kernel)]
    found = explain(slow, healthy, 0.02)
    assert found.kernel_cause == "uncoalesced_access"
    assert found.predicted_saving == pytest.approx(found.measured_saving, abs=0.001)


def test_new_host_work_after_an_old_wait_is_not_charged_to_the_wait(variant):
    growth = explain(variant(host_us=1800), variant(), 0.02).growth_ns
    assert growth["host_work"] == pytest.approx(3 * 1800 * US, rel=0.01)
    assert abs(growth["blocking_sync"]) < 0.01 * growth["host_work"]


def test_new_waits_that_expose_old_host_work_are_the_cause(variant):
    found = explain(variant(dispatch_us=200, waits=True), variant(dispatch_us=200), 0.02)
    assert found.growth_ns["host_work"] > 0.5 * found.change_ns
    assert found.cause == "blocking_sync"


def test_a_queue_behind_slower_requests_is_not_called_queueing(variant):
    found = explain(variant(gap_ms=16, host_us=1800), variant(gap_ms=16), 0.02)
    assert found.knock_on_ns > 3 * found.growth_ns["host_work"]
    assert found.cause == "host_work"
    assert found.predicted_saving == pytest.approx(found.measured_saving, abs=0.02)


def test_waiting_for_the_next_request_is_not_host_work(variant):
    assert "host_work" not in [finding.cause for finding in variant().diagnosis.findings]


def test_a_variant_that_is_no_slower_is_no_regression(variant):
    assert explain(variant(), variant(), 0.02) is None
    assert explain(variant(), variant(host_us=1800), 0.02) is None


def test_with_less_evidence_less_is_said(variant):
    found = explain(variant(captured=False, host_us=1800), variant(captured=False), 0.02)
    assert (found.cause, found.predicted_saving) == ("service", None)
    assert found.growth_ns["service"] == pytest.approx(3 * 1800 * US)

    slow, healthy = ([replace(r, start_ns=None) for r in serve(12, host_us=us)[1]] for us in (1800, 0))
    found = explain(served.facts("x", slow), served.facts("x", healthy), 0.02)
    assert found.cause is None
    assert "queueing can't be told from service" in found.limits[0]
