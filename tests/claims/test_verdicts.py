"""The rules of evidence, on synthetic facts."""

from dataclasses import replace

import pytest
from gpuwhy.claims.judging import undecided
from gpuwhy.claims.predictions import evaluate
from gpuwhy.claims.requirements import unsupportable
from gpuwhy.claims.stage_files import Amounts, Repetitions
from gpuwhy.claims.timings import compare
from gpuwhy.claims.verdicts import judge
from gpuwhy.formats.harness_json import Repetition
from gpuwhy.study.model import Claim, Prediction, Rival
from support.served import of_processes, process

STEADY, NOISY = (1, 1.01, 0.99, 1, 1.005), (1, 1.6, 0.6, 1.3, 0.8)
DOWN = tuple(Prediction("counter", "down", name) for name in "abc")
CLAIM = Claim(
    "c", "m", "fix", "base", "default", 0.2, None, DOWN, (Rival("r", "control", Prediction("counter", "up", "d")),)
)


def facts(name, wall_ns, noise=STEADY, gate="passed", **counters):
    return of_processes(name, [process(Repetition(wall_ns * k, None, counters)) for k in noise], gate)


def judged(claim=CLAIM, **changed):
    variants = {
        "base": facts("base", 100, (1,) * 5, a=9, b=9, c=9, d=1),
        "fix": facts("fix", 50, a=1, b=1, c=1),
        "control": facts("control", 101, d=5),
    }
    return judge(claim, variants | changed, 0.02)


def test_a_claim_that_meets_every_rule_is_supported():
    claim = judged()
    assert claim.verdict == "supported"
    assert claim.measured_saving == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("changed", "verdict", "reason"),
    [
        ({"fix": facts("fix", 95, a=1, b=1, c=1)}, "refuted", "saves at most"),
        ({"fix": facts("fix", 50, a=1, b=1, c=9)}, "refuted", "counter of c is contradicted"),
        ({"fix": facts("fix", 70, NOISY, a=1, b=1, c=1)}, "inconclusive", "set `timing.processes` to"),
        ({"fix": facts("fix", 50, a=1, b=1)}, "inconclusive", 'does not report the counter "c"'),
        ({"fix": facts("fix", 50, gate="failed")}, "inconclusive", "gate of fix failed"),
        ({"fix": facts("fix", 50, gate="none", a=1, b=1, c=1)}, "inconclusive", "has no gate"),
        ({"control": facts("control", 100, gate="failed")}, "inconclusive", "gate of control failed"),
        ({"control": facts("control", 100, d=1)}, "inconclusive", "not seen to move"),
        ({"control": facts("control", 150, d=5)}, "inconclusive", "may change the time"),
        ({"control": facts("control", 60, d=5)}, "inconclusive", "may change the time"),
        ({"claim": replace(CLAIM, rivals=())}, "inconclusive", "No other explanation"),
        ({"claim": replace(CLAIM, predict=DOWN[:2])}, "inconclusive", "2 did"),
    ],
)
def test_each_rule_can_stop_a_claim(changed, verdict, reason):
    claim = judged(**changed)
    assert claim.verdict == verdict
    assert reason in " ".join(claim.reasons)


def test_a_misspelt_counter_gets_its_spelling_and_no_advice_to_add_predictions():
    misspelt = judged(replace(CLAIM, predict=(*DOWN[:2], Prediction("counter", "down", "cc"))))
    assert "Add more" not in " ".join(misspelt.reasons) and misspelt.reasons[-1].endswith('did you mean "c"?')
    assert "Add more under `predict`." in judged(replace(CLAIM, predict=DOWN[:2])).reasons[0]


def test_a_plain_command_is_told_that_counters_need_the_harness():
    plain = facts("v", 1)
    plain.gate = replace(plain.gate, harness=False)
    assert "need the harness" in evaluate(DOWN[0], plain, plain, 0.02).limit


def test_a_claim_that_no_evidence_could_support_is_known_beforehand():
    assert unsupportable(CLAIM) is None
    assert "(it has 1) and another explanation" in unsupportable(replace(CLAIM, predict=DOWN[:1], rivals=()))


@pytest.mark.parametrize(("noise", "is_ruled_out"), [((1, 1.06, 0.94, 1.03, 0.98), True), (NOISY, False)])
def test_more_processes_are_advised_for_a_control_only_while_its_rival_stands(noise, is_ruled_out):
    control = facts("control", 103, noise, d=5)
    claim = judged(control=control)
    (limit,) = undecided([compare(control, facts("base", 100, (1,) * 5), 0.02)], [claim])
    assert claim.rivals[0].rejected == is_ruled_out
    assert ("processes" in limit) != is_ruled_out


def test_counts_that_differ_are_written_in_full():
    comparison = compare(facts("fix", 50, a=2000), facts("base", 100, a=1332734), 0.02)
    assert comparison.notes == ["The work differs: a is 2,000 against 1,332,734."]


def captured(total_ns, count=10, whole_graphs=False):
    rows = {"k": Amounts([count] * 5, [total_ns * k for k in STEADY])} if count else {}
    return replace(facts("v", 1), repetitions=Repetitions(whole_graphs, [1] * 5, [1] * 5, {}, rows, {}, {}))


@pytest.mark.parametrize(
    ("prediction", "after", "outcome"),
    [
        (Prediction("kernel.mean_ns", "same", "k"), captured(1000), "holds"),
        (Prediction("kernel.mean_ns", "same", "k"), captured(1080), "undecided"),
        (Prediction("kernel.mean_ns", "same", "k"), captured(1500), "contradicted"),
        (Prediction("kernel.count", "down", "k", by=0.7), captured(1000, 3), "holds"),
        (Prediction("kernel.count", "down", "k", by=0.7), captured(1000, 4), "contradicted"),
        (Prediction("kernel.count", "down", "k"), captured(0, 0), "holds"),
        (Prediction("kernel.count", "down", "k"), captured(0, 0, whole_graphs=True), "undecided"),
        (Prediction("kernel.count", "same", "misspelt"), captured(1000), "undecided"),
        (Prediction("kernel.count", "down"), facts("uncaptured", 1), "undecided"),
    ],
)
def test_a_prediction_is_tested_on_captures_and_missing_evidence_is_no_zero(prediction, after, outcome):
    assert evaluate(prediction, captured(1000), after, 0.02).outcome == outcome
