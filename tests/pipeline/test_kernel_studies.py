"""The kernel studies, replayed from their recordings on an H100."""

import json
import shutil
from dataclasses import replace

import jsonschema
import pytest
from gpuwhy import bundled, files
from gpuwhy.claims import kernels, predictions, proposals
from gpuwhy.study.model import Prediction
from in_process import facts, plan_study
from kernel_accuracy import STUDIES, replay
from support.profiles import recorded


def edited(folder, study, old, new):
    """A copy of a shipped study, with an edit that leaves its measurements' keys alone."""
    shutil.copytree(bundled.ROOT / "kernels", folder / "kernels")
    text = (bundled.STUDIES / f"{study}.yaml").read_text()
    assert old in text
    (path := folder / "config/studies/study.yaml").parent.mkdir(parents=True)
    path.write_text(text.replace(old, new, 1))
    return str(path)


def claim(results):
    (only,) = files.read_json(results / "claims.json")["claims"]
    return only


@pytest.mark.parametrize("study", STUDIES)
def test_each_claim_reaches_its_verdict_on_counters_instructions_and_event_times(kernel_studies, study):
    outcome = files.read_json(kernel_studies[study] / "claims.json")
    jsonschema.validate(outcome, json.loads((bundled.ROOT / "schemas/claims.schema.json").read_text()))
    assert {gate["status"] for gate in outcome["gates"]} == {"passed"}
    first, *decoys = outcome["claims"]
    assert first["verdict"] == "supported" and first["rivals"][0]["rejected"]
    assert {each["measure"] for each in first["predictions"] if each["outcome"] == "holds"} >= {
        "gpu.event_ns",
        "kernel.metric",
    }
    assert [each["verdict"] for each in decoys] == ["refuted"] * (study == "coalescing")
    assert all(abs(each["measured_saving"]) < 0.02 and each["predicted_saving"] < 0.03 for each in decoys)


def test_half_of_the_fixes_meet_another_ceiling_and_the_recordings_are_small(kernel_studies):
    savings = [
        files.read_json(each / "claims.json")["claims"][0]["measured_saving"] for each in kernel_studies.values()
    ]
    assert sum(0.1 <= saving <= 0.6 for saving in savings) >= len(savings) / 2
    assert sum((bundled.RECORDINGS / f"{study}.tar.xz").stat().st_size for study in STUDIES) < 5_000_000


def test_the_report_has_the_roofline_the_stalls_and_the_sass_of_each_fix(replayed_once):
    results = replayed_once("vector-loads", "manifest")
    page, text = ((results / f"report.{kind}").read_text() for kind in ("html", "md"))
    assert "oofline" in page and page.count("<img") >= 2
    assert "waiting for global or local memory" in text
    assert "SASS of `scalar` and `vectors`" in text and "SASS of `vectors` and `guarded-tail`" in text
    assert "LDG.E.U16" in text and "LDG.E.128" in text


def test_a_profile_of_other_instructions_supports_no_claim(tmp_path, monkeypatch):
    real, other = kernels.launch_of, next(iter(recorded("occupancy").values())).instructions
    monkeypatch.setattr(kernels, "launch_of", lambda profile: replace(real(profile), instructions=other))
    judged = claim(replay("spills", tmp_path))
    assert (judged["verdict"], judged["predicted_saving"]) == ("inconclusive", None)
    profiled = [each for each in judged["predictions"] if each["measure"] in ("kernel.metric", "kernel.executed")]
    assert profiled and all(kernels.OTHER_CODE in each["limit"] for each in profiled)


def test_a_studys_own_rule_predicts_a_claim_with_no_new_measurement(tmp_path):
    study = edited(tmp_path, "spills", "claims:", "rules: [halved.py]\nclaims:")
    path = tmp_path / "config/studies/study.yaml"
    path.write_text(path.read_text().replace("cause: local_memory", "cause: halved"))
    (path.parent / "halved.py").write_text(
        "from gpuwhy.analysis.kernel.rules.rule import Found\n"
        "NEEDS, FIX = [], 'Halve it.'\n"
        "def apply(kernel, parents): return Found('It does all twice.', saving=0.5)\n"
    )
    judged = claim(replay(study, tmp_path / "results"))
    assert judged["predicted_kernel_saving"] == 0.5
    assert 0.45 < judged["predicted_saving"] < 0.5  # a repetition also holds the launch and the closing wait


def test_a_misspelt_metric_is_undecided_and_the_right_one_is_offered(tmp_path):
    study = edited(tmp_path, "vector-loads", "dram__bytes_read.sum", "dram_bytes_read.sum")
    (tested,) = (each for each in claim(replay(study, tmp_path / "results"))["predictions"] if each["limit"])
    assert tested["outcome"] == "undecided" and 'did you mean "dram__bytes_read.sum"?' in tested["limit"]


@pytest.mark.parametrize("study", STUDIES)
def test_the_claim_proposed_from_the_slow_kernel_alone_holds_for_its_real_fix(kernel_studies, study):
    plan = plan_study({"study": study, "results": kernel_studies[study].parent, "evidence": "recorded"})
    plan.add_profiles()
    planted, found = plan.study.claims[0], {(each.subject.variant, each.subject.case): each for each in facts(plan)}
    slow, fixed = (found[variant, planted.case] for variant in (planted.baseline, planted.treatment))
    (proposal,) = (each for each in proposals.of(slow) if each.cause == planted.cause)
    outcomes = [predictions.evaluate(Prediction(**each), slow, fixed, 0.02).outcome for each in proposal.predict]
    assert outcomes == ["holds"] * 3
    assert proposal.least_saving < files.read_json(plan.results / "claims.json")["claims"][0]["saving_ci_low"]
