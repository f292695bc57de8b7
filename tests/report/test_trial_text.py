"""What a trial says. The figures of `trial` are synthetic."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from gpuwhy import bundled
from gpuwhy.claims.outcome import Outcome
from gpuwhy.claims.trial_outcome import Gain, Total, Trial, Tried
from gpuwhy.evidence import tarball
from gpuwhy.report import trial_text

MS = 1_000_000


def trial(low, **more):
    gain = Gain(20 * MS, 5 * MS, 0.75, low, 0.9, 2, [0.8, 0.5])
    total = Total("fast", ["bf16", "compile"], "", True, gain, 0, 1, "", None, [])
    return Trial("a step of SGD", 20 * MS, 1, None, True, True, [], [total], [], **more)


def test_an_interval_that_says_nothing_gives_way_to_each_processs_figure():
    assert "(between 4.0 and 10, over 2 fresh processes)" in trial_text.totals(trial(0.75))[0][1]
    assert "5.0, 2.0 times). So few prove only that it is 2.0 times or more" in trial_text.totals(trial(0.5))[0][1]
    assert "(in 2 fresh processes: 5.0, 2.0 times). So few can't rule out chance" in trial_text.totals(trial(-9))[0][1]


def test_a_patch_that_fails_when_it_is_timed_is_not_said_to_gain_nothing():
    fault = "in the timing stage, the patched program raised NameError"
    failed = replace(trial(0.5), totals=[], tried=[Tried("fast", [], "bf16", [], None, None, fault, False, {}, 0, 0)])
    assert trial_text.verdict(failed) == "The best fixes failed when they were timed again, so gpuwhy recommends none."


def test_a_study_that_the_user_wrote_is_not_told_to_raise_a_budget():
    (_, first), (_, second) = trial_text.totals(trial(0.5, has_budget=False, tried_same_precision=False))
    assert "raise timing.processes" in first and second == "the study has no such variant."


def test_a_wide_interval_has_two_significant_figures():
    total = replace(trial(0.5).totals[0], gain=Gain(384 * MS, 5.44 * MS, 0.986, 1 - 1 / 8.1, 1 - 1 / 653.83, 3))
    assert "71 times as fast (between 8.1 and 650," in trial_text.totals(replace(trial(0.5), totals=[total]))[0][1]


@pytest.mark.parametrize(("first_ms", "is_said"), [(0, False), (16, True), (18, False), (23, False), (25, True)])
def test_a_change_of_pace_by_over_a_fifth_is_told_of(first_ms, is_said):
    assert ("pace changed" in trial_text.opening(trial(0.5, first_step_ns=first_ms * MS))) == is_said


def test_figures_from_before_training_are_said_to_be_so():
    assert "No optimizer took a step in the first 120 s" in trial_text.opening(trial(0.5, waited_s=120.0))
    assert "optimizer" not in trial_text.opening(trial(0.5))


def test_a_long_prompt_is_no_rollout():
    assert trial_text.step_is(450 * MS, "one generated token", 32).startswith("takes 450 ms. It generates 32 tokens,")
    assert "rollout" in trial_text.step_is(450 * MS, "a step of Adam", 32)


def test_the_loop_is_named_where_a_program_does_not_train():
    trained = trial(0.5, loop="search.py:8")
    assert "Only the loop at search.py:8 is timed." in trial_text.opening(replace(trained, trains=False))
    assert "search.py" not in trial_text.opening(trained)


def test_the_steps_are_named_where_batches_are_sorted():
    assert "on steps 71 to 162, with and without each fix." in trial_text.opening(trial(0.5, same_steps=[71, 162]))
    assert "sorted" not in trial_text.opening(trial(0.5))


@pytest.mark.parametrize(
    ("lowering", "titles"),
    [
        ([True, False], ["With all the fixes", "With only those that keep the precision"]),
        ([False, False], ["With fix 0", "With fix 1"]),
        ([False, True], ["With fix 0", "With fix 1"]),
        ([True, True, False], ["With fix 0", "With fix 1", "With fix 2"]),
    ],
)
def test_a_studys_own_totals_go_by_their_fixes(lowering, titles):
    (total,) = trial(0.5).totals
    totals = [replace(total, words=f"fix {at}", lowers_precision=each) for at, each in enumerate(lowering)]
    assert [title for title, _ in trial_text.totals(replace(trial(0.5), totals=totals))] == titles


def test_a_fused_optimizer_comes_with_a_word_on_older_checkpoints():
    usual = trial(0.5)
    fused = replace(usual, totals=[replace(usual.totals[0], fixes=["fused_optimizer"])])
    assert ["checkpoint" in " ".join(trial_text.cautions(each)) for each in (usual, fused)] == [False, True]


def test_no_line_is_said_to_be_added_where_lines_are_only_removed():
    total = replace(trial(0.5).totals[0], changes="--- a.py\n+++ a.py\n@@ -1,2 +1 @@\n step()\n-gc.collect()\n")
    assert trial_text.edits(total) == "remove the lines marked −"


def test_what_was_not_tried_is_not_said_to_gain_nothing():
    assert trial_text.totals(trial(0.5))[1][1] == "no gain was found."
    assert trial_text.totals(trial(0.5, tried_same_precision=False))[1][1].startswith("there was no time")


@pytest.mark.parametrize(("kept", "is_said"), [(["workers"], True), (["workers", "compile"], False)])
def test_the_second_total_names_what_it_lacks_beside_the_precision(kept, is_said):
    (first,) = trial(0.5).totals
    both = replace(trial(0.5), totals=[first, replace(first, fixes=kept, lowers_precision=False)])
    assert ["also leaves out torch.compile. " in said for _, said in trial_text.totals(both)] == [False, is_said]


def test_a_long_checkpoint_is_told_of():
    assert "one took 300 ms" in trial_text.opening(trial(0.5, aside_ns=300 * MS))
    assert "one took" not in trial_text.opening(trial(0.5, aside_ns=25 * MS))


def test_a_rare_long_step_is_told_of():
    assert "spent 2 s on other work" in trial_text.opening(trial(0.5, rare_ns=2000 * MS))
    assert "It is 40 turns of your loop" in trial_text.opening(trial(0.5, cycle=40))
    assert "--step" not in trial_text.opening(trial(0.5))


@pytest.mark.parametrize("page", ["README.md", "docs/try.md"])
def test_the_manual_quotes_the_recorded_run(page):
    outcome = Outcome.from_json(json.loads(tarball.read_member(bundled.RECORDINGS / "inference.tar.xz", "claims.json")))
    said = trial_text.terminal(outcome, outcome.trial, Path("results")).splitlines()
    blocks = re.findall(r"```text\n(.*?)```", (bundled.ROOT / page).read_text(), re.DOTALL)
    (quoted,) = (block.splitlines() for block in blocks if "With all the fixes" in block)
    assert set(quoted) - set(said) == {"  ..."}


def test_what_the_patch_does_not_change_is_said_after_its_command():
    outcome = Outcome.from_json(json.loads(tarball.read_member(bundled.RECORDINGS / "inference.tar.xz", "claims.json")))
    by_hand = ["Add:\nfirst()", "Pass fused=True.", "Add:\nif so:\n    second()"]
    total = replace(trial(0.5).totals[0], patch="live/a.patch", by_hand=by_hand)
    said = trial_text.terminal(outcome, replace(trial(0.5), totals=[total]), Path("results"))
    lines = "  Add:\n      first()\n      if so:\n          second()\n  Pass fused=True.\n"
    assert f"Or run: patch -p0 < results/live/a.patch\n{trial_text.BY_HAND}\n{lines}" in said


@pytest.mark.parametrize(
    ("saving", "is_kept", "is_said"), [(-0.04, True, True), (-0.04, False, False), (0.1, True, False)]
)
def test_a_kept_fix_that_gained_nothing_is_explained(saving, is_kept, is_said):
    tried = Tried("a", [], "a", [], 0.05, Gain(MS, MS, saving, None, None, 1), None, is_kept, {}, 0, 0)
    assert (trial_text.KEPT_WITH_OTHERS in trial_text.notes(replace(trial(0.5), tried=[tried]))[0]) == is_said


def test_fixes_that_are_rejected_for_one_reason_share_a_sentence():
    faults = [("workers", "a file is shared."), ("bf16", "it is wrong"), ("one worker", "a file is shared.")]
    tried = [Tried(words, [], words, [], None, None, fault, False, {}, 0, 0) for words, fault in faults]
    assert trial_text.rejections(replace(trial(0.5), tried=tried)) == [
        "Rejected workers, and one worker: a file is shared.",
        "Rejected bf16: it is wrong.",
    ]
