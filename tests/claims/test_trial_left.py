"""What a trial leaves to the user. The evidence here is synthetic."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from gpuwhy.claims import trial
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.trial_outcome import NO_TIME
from gpuwhy.report import trial_text
from support.synthetic_trial import UNCHANGED, seen


def reasons(best, *others):
    variants = {each.variant.name: each.facts for each in (seen(UNCHANGED, 100), best, *others)}
    return {each.cause: each.reason for each in trial.left(best.facts, variants)}


def test_a_fix_that_was_not_tried_is_left_and_one_that_gained_nothing_is_not():
    first = seen(UNCHANGED, 100, workers=0.5, sdpa=0.1)
    assert reasons(first, seen(UNCHANGED.adding("sdpa"), 100)) == {"data_loading": NO_TIME}


def test_rejected_workers_are_left_with_the_reason_even_where_one_worker_is_kept():
    one = seen(UNCHANGED.adding("one_worker"), 70, workers=0.4)
    assert reasons(one, seen(UNCHANGED.adding("workers"), None)) == {"data_loading": "a planted fault"}


def test_fixes_that_failed_together_are_still_left():
    first = seen(UNCHANGED, 100, workers=0.5, sdpa=0.1)
    failed = seen(UNCHANGED.adding("workers", "sdpa"), None)
    assert reasons(first, failed) == {"data_loading": NO_TIME, "unfused_attention": NO_TIME}


def test_one_of_them_has_the_reason_once_the_others_have_passed():
    best = seen(UNCHANGED.adding("one_thread"), 90, cuda_graphs=0.3)
    failed = seen(UNCHANGED.adding("one_thread", "cuda_graphs"), None)
    assert reasons(best, failed) == {"launch_overhead": "a planted fault"}


def test_a_fix_that_only_rode_along_does_not_share_the_blame():
    first = seen(UNCHANGED, 100, cuda_graphs=0.3)
    failed = seen(UNCHANGED.adding("one_thread", "cuda_graphs"), None)
    assert reasons(first, failed) == {"launch_overhead": "a planted fault"}


def test_a_copy_that_workers_could_not_change_is_left():
    found = {"obstacles": {"non_blocking": "no safe copy"}}
    best = seen(UNCHANGED.adding("workers"), 50, found=found, non_blocking=0.2)
    assert reasons(best) == {"pageable_copy": "no safe copy"}


def test_the_wait_at_the_start_of_each_epoch_is_left_where_it_matters():
    def left(epoch_ms):
        best = seen(UNCHANGED, 8, found={"epoch_ns": epoch_ms * 1e6}).facts
        return [(each.summary, each.saving) for each in trial.left(best, {"baseline": best})]

    assert (left(1), left(0.1)) == ([(trial.NEW_EPOCH, 0.125)], [])


def test_a_precision_that_harms_the_numbers_is_not_left_as_advice():
    assert reasons(seen(UNCHANGED, 100, bf16=0.5), seen(UNCHANGED.adding("bf16"), None)) == {}


def test_a_suspected_fix_with_no_prediction_is_left_until_it_has_been_tried():
    first = seen(UNCHANGED, 100, found={"suspected": ["no_debug_checks"]})
    (left,) = trial.left(first.facts, {"baseline": first.facts})
    assert trial_text.left(left).startswith("Debug checks: no prediction. The traced steps do not show")
    assert (left.reason, "Anomaly mode" in left.fix) == (NO_TIME, True)
    assert reasons(first, seen(UNCHANGED.adding("no_debug_checks"), 100)) == {}


def test_what_is_left_in_compiled_code_has_its_line_from_the_unchanged_program():
    first = seen(UNCHANGED, 100, sdpa=0.04)
    best = seen(UNCHANGED.adding("compile"), 20, found={"compilations": 1}, sdpa=0.1)
    for each, site in ((first, "net.py:51 (forward)"), (best, "train.py:97 (main)")):
        each.facts.diagnosis.findings[0] = replace(each.facts.diagnosis.findings[0], site=site, scope="kernel")
    (left,) = trial.left(best.facts, {"baseline": first.facts, "compile": best.facts})
    assert (left.site, left.saving) == ("net.py:51 (forward)", 0.1)


@pytest.mark.parametrize(("saving", "said"), [(0.35, "there was no time to try"), (0.0, "no gain was found")])
def test_no_gain_at_full_precision_is_claimed_only_where_nothing_is_left_to_try(monkeypatch, saving, said):
    variants = [seen(UNCHANGED, 100, found={"step": "a call"}), seen(UNCHANGED.adding("bf16"), 50, compile=saving)]
    for each in variants:
        each.facts.subject.case = "default"
    monkeypatch.setattr(Facts, "of_stage", lambda *_: [SimpleNamespace(names=())])
    study = SimpleNamespace(recommended=["bf16"], written=["recommended"], margin=0.02)
    assert trial_text.totals(trial.of(study, [each.facts for each in variants]))[1][1].startswith(said)


def test_no_fix_is_predicted_to_save_the_wait_at_an_epochs_start():
    assert seen(UNCHANGED, 20, found={"epoch_ns": 5e6}, compile=0.4).predicted("compile") == pytest.approx(0.3)
