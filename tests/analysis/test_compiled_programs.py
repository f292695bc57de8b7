"""Predictions before and after a model is compiled. Each trace is of a script in benchmarks/scripts, on an H200."""

from pathlib import Path

import pytest
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.claims import savings, trial
from gpuwhy.formats.steps_json import Found
from gpuwhy.formats.traces import any_trace
from gpuwhy.report.timeline import answer_section, diagnosis_text
from gpuwhy.stages import diagnose


def diagnosed(name, untraced_ms):
    trace = any_trace.read(Path(__file__).with_name("traces") / f"{name}-h200.json.gz")
    return examine_steps(trace, step_ns=round(untraced_ms * 1e6)).diagnosis


def test_the_loss_is_an_option_before_the_model_is_compiled():
    """With bfloat16. CUDA graphs that hold the model and the loss then took 10.49 ms."""
    diagnosis = diagnosed("words-eager", 21.15)
    both = savings.of_fixes(diagnosis, ["compile_loss", "cuda_graphs"])
    assert abs(both - (1 - 10.49 / 21.15)) < 0.05 < both - diagnosis.saving_of("cuda_graphs")
    assert savings.of_fixes(diagnosis, ["cuda_graphs", "sdpa"]) is None


def test_the_terminal_gives_the_fix_that_saves_most_whichever_finding_has_it():
    said = diagnosis_text.terminal("words", diagnosed("words-eager", 21.15))
    assert said.count("Or cut the time") == 1
    assert said.index("3. Launch overhead") < said.index('@torch.compile(mode="reduce-overhead")')


def test_the_page_opens_that_fix_too():
    cards = list(answer_section.cards(diagnosed("words-eager", 21.15)))[:3]
    assert [card.is_open for card in cards] == [True, False, True]
    assert [block.is_open for block in cards[2].blocks[-2:]] == [False, True]


def test_the_loss_has_a_fix_of_its_own():
    """With workers, channels-last and CUDA graphs."""
    diagnosis = diagnosed("photos", 8.53)
    found = diagnosis.finding("unfused_pointwise")
    assert (found.apply, found.site) == ("compile_loss", "train.py:104 (main)")
    assert "its loss is not: 26 kernels" in found.summary
    assert not diagnosis.saving_of("compile")


def test_attention_that_the_compiler_left_apart_is_seen_inside_a_cuda_graph():
    """With bfloat16, CUDA graphs that hold the loss, and a fused optimizer. The reference, with SDPA, saved 14%."""
    diagnosis = diagnosed("words", 9.76)
    found = diagnosis.findings[0]
    assert (found.cause, "56 kernels" in found.summary) == ("unfused_attention", True)
    assert 0.07 < found.saving < 0.14
    assert diagnosis.saving_of("compile_loss") is None


def test_under_trainer_the_nan_filter_is_named_and_the_model_has_its_loss_already():
    """With bfloat16 and CUDA graphs."""
    diagnosis = diagnosed("tagger", 15.2)
    found = diagnosis.finding("blocking_sync")
    assert (found.apply, found.code) == ("no_nan_filter", "TrainingArguments(..., logging_nan_inf_filter=False)")
    assert diagnosis.saving_of("compile_loss") is None


def test_no_fix_is_taken_to_shorten_the_waits_at_the_starts_of_epochs():
    trace = any_trace.read(Path(__file__).with_name("traces") / "words-h200.json.gz")
    plain, with_waits = (
        diagnose.of_steps(trace, Found(step_ns=9.76e6 + ns, epoch_ns=ns)).diagnosis.saving_of("sdpa")
        for ns in (0, 9.76e6)
    )
    assert with_waits == pytest.approx(plain / 2, rel=0.01)


def test_autocast_does_not_speed_up_upsampling():
    """With workers. The host waits for each step's kernels, and under autocast those took 1.79 ms less."""
    assert diagnosed("segment-eager", 17.69).saving_of("bf16") == pytest.approx(1.79 / 17.69, abs=0.03)


def examined(name, **found):
    trace = any_trace.read(Path(__file__).with_name("traces") / f"{name}-h200.json.gz")
    return diagnose.of_steps(trace, Found(**found))


def test_a_loader_beside_cuda_graphs_takes_the_time_that_was_measured_for_it():
    """The harness timed its fetches at 2.05 ms of the step's 15.2. They come after a wait, so the GPU idles in them."""
    result = examined("tagger", step_ns=15.2e6, paused={"data_loading": 2.05 / 15.2})
    assert result.graph.model.usual_call_ns < 20_000  # a graph's launch takes 400 µs, and is no usual one
    assert result.baseline.costs.paused.sum() == pytest.approx(4 * 2.05e6, rel=0.05)
    assert result.diagnosis.saving_of("workers") == pytest.approx(2.05 / 15.2, abs=0.03)


@pytest.mark.parametrize(("measured", "expected"), [(0.45, 0.45), (0.33, 0.33), (1.0, 0.565)])
def test_where_the_gpu_hides_the_host_its_measured_pace_is_used(measured, expected):
    """The measured scales are made up. One that is too high may hold a wait for the GPU, and is not believed."""
    usual, found = (
        examined("lightning", step_ns=27.37e6, paused={"data_loading": 0.1}, host_scale=each).diagnosis
        for each in (None, measured)
    )
    assert found.tracing_correction.host_scale == pytest.approx(expected, abs=0.02)
    assert (found.saving_of("bf16") > usual.saving_of("bf16") + 0.1) == (measured < 1)


def test_traced_batches_that_are_larger_than_the_timed_ones_say_nothing_of_the_host():
    """The step's time and the scale are made up."""
    found = examined("lightning", step_ns=22e6, host_scale=0.45).diagnosis
    assert found.gpu_busy_ns > found.tracing_correction.untraced_ns
    assert found.tracing_correction.host_scale == pytest.approx(0.45, abs=0.02)


def test_nor_do_they_make_the_gpu_seem_busy_all_the_time():
    as_timed, smaller = (examined("words-eager", step_ns=ns, host_scale=0.45).diagnosis for ns in (21.15e6, 16e6))
    assert smaller.gpu_busy_ns > smaller.tracing_correction.untraced_ns
    assert trial.busy_share(as_timed) <= trial.busy_share(smaller) < 0.95


def test_only_a_batchs_copy_has_the_fix_for_it():
    """With workers that keep up."""
    diagnosis = diagnosed("photos", 8.53)
    (found,) = (each for each in (*diagnosis.findings, *diagnosis.negligible) if "a batch's copy" in each.summary)
    assert "non_blocking" in {found.apply, *(each.apply for each in found.options)}


def test_a_trainers_own_bookkeeping_is_not_the_users_to_take_out_of_the_loop():
    assert "training library" in diagnosed("tagger", 15.2).finding("host_work").fix
    assert "out of the loop" in diagnosed("segment-eager", 17.69).finding("host_work").fix
