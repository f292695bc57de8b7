"""Today's predictions for real PyTorch models, against savings that were measured on an H100."""

import json
import re
import statistics

import pytest
import pytorch_accuracy
from gpuwhy import bundled
from gpuwhy.analysis.timeline.comparison import against
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.formats.traces import parquet
from gpuwhy.report.timeline import answer
from pytorch_recordings import unpack

DOCUMENTED = (bundled.ROOT / "docs/accuracy.md").read_text()


@pytest.fixture(scope="module")
def development(tmp_path_factory):
    return unpack("development", tmp_path_factory.mktemp("pairs"))


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return unpack("unseen", tmp_path_factory.mktemp("pairs"))


def meets_the_targets(rows):
    real = [row for row in rows if row.is_usual_fix and not row.decoy]
    assert sum(row.rank in (1, 2, 3) for row in real) >= 0.9 * len(real) > 0
    for column in ("alone", "timed"):
        errors = pytorch_accuracy.errors(real, column)
        assert statistics.median(errors) <= 6 and max(errors) <= 20
    assert max(row.alone for row in rows if row.decoy) <= 0.08
    assert pytorch_accuracy.summary(rows) in DOCUMENTED


def test_the_unseen_pairs_meet_the_targets_and_their_table_is_current(unseen):
    rows = pytorch_accuracy.score(unseen)
    meets_the_targets(rows)
    assert max(row.twin for row in rows if row.is_usual_fix) <= 0.08
    assert pytorch_accuracy.table(rows) in DOCUMENTED


def test_the_development_pairs_meet_the_targets(development):
    meets_the_targets(pytorch_accuracy.score(development))


@pytest.mark.parametrize(
    "name", ["gpt2_attention_train", "resnet50_layout_train", "resnet50_launches_infer", "vit_launches_train"]
)
def test_nsys_gives_the_causes_that_pytorchs_profiler_does(development, name):
    nsys, own = (examine_steps(parquet.read(development / f"{name}.{way}")).diagnosis for way in ("nsys", "slow"))
    for theirs, ours in zip(nsys.findings[:2], own.findings[:2], strict=True):
        assert (theirs.cause, theirs.saving) == (ours.cause, pytest.approx(ours.saving, abs=0.1))


def test_a_gpu_that_was_quicker_in_the_timing_does_not_make_the_host_seem_free(development):
    timed = json.loads((development / "bert_fp32_train.pair.json").read_text())["variants"]
    slow_ms, fixed_ms = timed["slow"]["step_ms"], timed["bf16"]["step_ms"]
    found = examine_steps(parquet.read(development / "bert_fp32_train.slow"), step_ns=round(0.92e6 * slow_ms)).diagnosis
    assert found.saving_of("bf16") == pytest.approx(1 - fixed_ms / slow_ms, abs=0.05)


@pytest.fixture(scope="module")
def with_tf32(unseen):
    """The fix leaves the host as the limit, so the profiler slows the new step far more than the old."""
    return against(*(examine_steps(parquet.read(unseen / f"distilbert_fp32_train.{way}")) for way in ("tf32", "slow")))


def test_a_comparison_begins_with_the_change_that_a_stopwatch_would_show(unseen, with_tf32):
    timed = json.loads((unseen / "distilbert_fp32_train.pair.json").read_text())["variants"]
    measured = 100 * (1 - timed["tf32"]["step_ms"] / timed["slow"]["step_ms"])
    assert measured + 100 * with_tf32.change_ns / with_tf32.old_ns > 30
    said = re.search(r"with no profiler: ([\d.]+)% less", answer.changed(with_tf32)[-1])
    assert float(said[1]) == pytest.approx(measured, abs=10)


def test_the_kernels_that_one_operator_swapped_are_compared_together(with_tf32):
    swapped = [row for row in with_tf32.by_kernel if row.matched_by == "operator"]
    assert swapped and all(3 < row.old_ns / row.new_ns < 8 for row in swapped)
    assert with_tf32.unmatched == []


def test_tf32_changes_no_count_of_calls_though_one_trace_begins_inside_a_step(with_tf32):
    products = [row for row in with_tf32.by_operator if row.name in ("aten::mm", "aten::addmm")]
    assert all(row.old_calls == row.new_calls == round(row.new_calls) for row in products)
    # Each of four layers has four square projections: the query, the key, the value and the output.
    assert max(row.old_calls for row in products if row.name == "aten::addmm") == 16
    assert all(row.old_count == round(row.old_count) for row in with_tf32.by_kernel)


def test_the_ranges_split_a_whole_step(with_tf32):
    by_range = {row.name: row.old_ns for row in with_tf32.by_range}
    updates_ns = sum(row.old_ns for row in with_tf32.by_operator if re.search("_foreach_|_fused_adam", row.name))
    # The GPU is the limit, so the optimizer's part of a step is the time of its kernels.
    assert by_range["Optimizer.step#AdamW.step"] == pytest.approx(updates_ns, rel=0.03)
    assert "ProfilerStep#" in by_range
    assert sum(by_range.values()) == pytest.approx(with_tf32.old_ns)
