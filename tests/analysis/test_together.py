"""What several fixes save together. A synthetic loop is also played with them made, which gives the true saving."""

from pathlib import Path

import pytest
from gpuwhy.analysis.timeline import on_cpu
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.claims import savings
from gpuwhy.formats.steps_json import Found
from gpuwhy.formats.traces import any_trace
from gpuwhy.report.timeline import answer_section, diagnosis_text
from gpuwhy.report.timeline.answer import Answer
from support import kernel_names as k
from support.synthetic import US
from support.training_loop import MS, Loop

SHAPE = [16384, 4096]


def loop(fetch_ms=0, collect_ms=0, chain=1, waits=True):
    def step(p, _):
        with p.span("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            p.host(fetch_ms * MS + 150 * US)
        for _ in range(10):
            p.run("mm", k.BF16_PRODUCT, 400 * US)
            for _ in range(chain):
                p.run("add", k.ADD, 90 * US, [SHAPE], k.BF16)
        if waits:
            p.read()
        if collect_ms:
            with p.frame("train.py(20): tidy"), p.frame("<built-in function collect>"):
                p.host(collect_ms * MS)

    return Loop(step, steps=12)


def test_each_step_of_the_plan_saves_what_the_fixes_so_far_do(tmp_path):
    slow = loop(12, 20, chain=8)
    plan = slow.diagnosed(tmp_path).plan
    assert [each.apply for each in plan] == ["no_gc_collect", "workers", "compile"]
    fixed = loop(12, 0, chain=8), loop(0, 0, chain=8), loop()
    assert [each.saving for each in plan] == pytest.approx([slow.saving(each) for each in fixed], abs=0.03)


def test_a_fix_that_gains_nothing_alone_is_in_the_plan_where_it_gains_after_another(tmp_path):
    slow = loop(collect_ms=15, chain=8, waits=False)  # the GPU works while the host collects
    diagnosis = slow.diagnosed(tmp_path)
    assert [each.apply for each in diagnosis.plan] == ["no_gc_collect", "compile"]
    alone = sum(diagnosis.saving_of(each.apply) for each in diagnosis.plan)
    assert alone + 0.1 < diagnosis.plan[-1].saving == pytest.approx(slow.saving(loop(waits=False)), abs=0.05)


def attending(kernels):
    def step(p, _):
        for _ in range(4):
            for operator, kernel, duration_us, shapes in kernels:
                p.run(operator, kernel, duration_us * US, shapes)
            p.run("mm", k.FP32_PRODUCT, 50 * US, [[1024, 1024], [1024, 1024]])
        p.read()

    return Loop(step)


def test_fused_attention_gains_from_autocast_and_not_from_tf32(tmp_path):
    query, scores = [64, 2048, 64], [64, 2048, 2048]
    slow = attending(
        [
            ("bmm", k.FP32_PRODUCT, 1000, [query, [64, 64, 2048]]),
            ("mul", k.SCALE, 720, [scores]),
            ("_softmax", k.SOFTMAX, 770, [scores]),
            ("bmm", k.FP32_PRODUCT, 1000, [scores, query]),
        ]
    )
    slow.diagnosed(tmp_path)
    together = examine_steps(any_trace.read(tmp_path / "trace.json"), step_ns=None).together
    in_bf16 = attending([("_cudnn_attention_forward", k.FUSED_ATTENTION, 200, [])])
    assert together.saving(["bf16", "sdpa"]) == pytest.approx(slow.saving(in_bf16), abs=0.05)
    assert together.saving(["tf32", "sdpa"]) == pytest.approx(together.saving(["sdpa"]), abs=0.02)


def test_one_cause_needs_no_plan(tmp_path):
    diagnosis = loop(collect_ms=20).diagnosed(tmp_path)
    assert (diagnosis.findings[0].cause, diagnosis.plan) == ("garbage_collection", [])
    assert "together" not in diagnosis_text.terminal("trace", diagnosis)


def test_no_step_is_quicker_than_the_workers_that_are_advised(tmp_path):
    diagnosis = loop(160, 20, chain=8).diagnosed(tmp_path)
    assert [each.apply for each in diagnosis.plan] == ["workers", "no_gc_collect"]
    assert Answer(diagnosis).plan()[-1].after_ns >= 160 * MS / 8


def test_the_terminal_the_page_and_the_sentences_give_the_plan(tmp_path):
    diagnosis = loop(12, 20, chain=8).diagnosed(tmp_path)
    title, said = Answer(diagnosis).plan_title(), diagnosis_text.terminal("trace", diagnosis)
    assert title.startswith("With 3 fixes together: ") and title in said
    assert said.count("model.compile()") == 1
    assert list(answer_section.cards(diagnosis))[-1].summary.text == title
    assert any(each.startswith(title) and "Give the DataLoader" in each for each in Answer(diagnosis).sentences())


def examined(name, untraced_ms):
    trace = any_trace.read(Path(__file__).with_name("traces") / f"{name}-h200.json.gz")
    return examine_steps(trace, step_ns=round(untraced_ms * 1e6))


@pytest.mark.parametrize(
    ("name", "before_ms", "fixes", "after_ms"),
    [
        ("words-eager", 21.15, ["fused_optimizer", "cuda_graphs", "compile_loss"], 9.76),
        ("segment-eager", 17.69, ["bf16", "channels_last", "compile"], 13.6),
    ],
)
def test_several_fixes_save_about_what_they_did_on_an_h200(name, before_ms, fixes, after_ms):
    diagnosis = examined(name, before_ms).with_savings_of([fixes])
    assert savings.of_fixes(diagnosis, fixes) == pytest.approx(1 - after_ms / before_ms, abs=0.09)


def test_what_the_compiler_does_itself_is_not_counted_twice():
    together = examined("segment-eager", 17.69).together
    assert together.saving(["channels_last"]) > 0.05
    assert together.saving(["channels_last", "compile"]) == together.saving(["compile"])


def test_there_is_no_prediction_where_the_trace_lacks_the_cause_of_one():
    fixes = ["compile", "no_empty_cache"]
    assert savings.of_fixes(examined("segment-eager", 17.69).with_savings_of([fixes]), fixes) is None


def test_with_no_gpu_the_pauses_add_up_as_far_as_the_workers_allow():
    def saving(most_workers):
        paused = {"data_loading": 0.6, "garbage_collection": 0.3}
        found = Found(step_ns=1e8, paused=paused, suspected=["no_gc_collect"], most_workers=most_workers)
        return savings.of_fixes(on_cpu.diagnose("synthetic", found), ["workers", "no_gc_collect"])

    assert saving(16) == pytest.approx(0.9)
    assert 0.6 < saving(2) < 0.8
