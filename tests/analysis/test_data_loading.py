"""The traces are synthetic, except where a test names its GPU."""

from pathlib import Path

import pytest
from gpuwhy.analysis.timeline import loader_pace
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.collect.clean_kineto import clean_kineto
from gpuwhy.formats.steps_json import Found
from gpuwhy.formats.traces import any_trace
from support.synthetic import US
from support.training_loop import MS, Loop, only

BATCH, STEPS = [64, 3, 224, 224], 8


def loop(batch_ms, workers=0, pinned=False, first_ms=0, steps=STEPS):
    """Each worker begins its next batch as soon as it has made one."""

    def step(p, number):
        kind = "MultiProcessing" if workers else "SingleProcess"
        with p.span("user_annotation", f"enumerate(DataLoader)#_{kind}DataLoaderIter.__next__"):
            if workers:
                ready = MS + first_ms * MS + (number + 1) * batch_ms * MS // workers
                p.host(max(ready - p.now, 100 * US))
            else:
                with p.frame("data.py(7): __getitem__"):
                    p.host(batch_ms * MS)
        p.to_gpu(BATCH, pinned)
        p.layers()
        p.read()

    return Loop(step, steps)


def test_with_no_workers_the_fix_is_workers_and_pinning(tmp_path):
    found = only(loop(20).diagnosed(tmp_path), "data_loading")
    assert found.saving == pytest.approx(loop(20).saving(loop(0, workers=8, pinned=True)), abs=0.02)
    assert (found.site, "data.py:7 (__getitem__)" in found.summary) == ("train.py:1 (<module>)", True)
    assert "num_workers=6, pin_memory=True" in found.code


def test_the_gain_is_bounded_by_what_the_workers_can_make(tmp_path):
    found = only(loop(200).diagnosed(tmp_path, stacks=False), "data_loading")
    assert "num_workers=8" in found.code
    assert found.saving == pytest.approx(loop(200).saving(loop(200, workers=8, pinned=True)), abs=0.03)
    assert found.options[0].saving > found.saving + 0.05


def test_workers_that_cannot_keep_up_are_told_how_many_more(tmp_path):
    slow = loop(70, workers=2, pinned=True)
    found = only(slow.diagnosed(tmp_path), "data_loading")
    assert "4 times as many workers" in found.fix
    assert found.saving == pytest.approx(slow.saving(loop(70, workers=8, pinned=True)), abs=0.04)


def test_workers_that_keep_up_leave_only_the_copy(tmp_path):
    found = only(loop(0, workers=8).diagnosed(tmp_path), "pageable_copy")
    assert "pin_memory=True" in found.code
    assert loop(0, workers=8, pinned=True).diagnosed(tmp_path).findings == []


def test_the_start_of_the_workers_is_no_finding(tmp_path):
    assert loop(0, workers=8, pinned=True, first_ms=8).diagnosed(tmp_path).findings == []


def test_a_burst_that_begins_a_trace_of_later_steps_is_not_the_start_of_the_workers(tmp_path):
    burst = loop(0, workers=8, pinned=True, first_ms=8)
    for event in burst.events:
        event["name"] = event["name"].replace("ProfilerStep#", "ProfilerStep#1")
    saving = burst.saving(loop(0, workers=8, pinned=True))
    assert only(burst.diagnosed(tmp_path), "data_loading").saving == pytest.approx(saving, abs=0.02)


@pytest.mark.parametrize("batch_ms", [30, 70])
def test_workers_that_kept_up_with_the_traced_steps_and_not_with_the_timed_ones_are_too_few(tmp_path, batch_ms):
    ahead, behind = loop(0, workers=2, pinned=True), loop(batch_ms, workers=2, pinned=True, steps=50)
    ahead.diagnosed(tmp_path)
    step_ns = batch_ms * MS // 2
    waits = {"data_loading": 1 - ahead.length / STEPS / step_ns}
    pace = loader_pace.of(Found(step_ns=step_ns, workers=2, most_workers=8, loader_share=1, paused=waits), on_gpu=True)
    diagnosis = examine_steps(any_trace.read(tmp_path / "trace.json"), step_ns=step_ns, pace=pace).diagnosis
    true = behind.saving(loop(batch_ms, workers=8, pinned=True, steps=50))
    assert true > 0.2
    assert diagnosis.saving_of("workers") == pytest.approx(true, abs=0.04)


@pytest.mark.parametrize("loader_share", [0.85, 1])
@pytest.mark.parametrize("times", [1.5, 4])
def test_nothing_else_then_saves_anything_though_the_trace_is_quicker_than_the_step(tmp_path, loader_share, times):
    ahead = loop(0, workers=2)
    assert ahead.diagnosed(tmp_path).finding("pageable_copy").saving > 0.05
    step_ns = round(times * ahead.length / STEPS)
    waits = {"data_loading": 1 - 1 / times}
    found = Found(step_ns=step_ns, workers=2, most_workers=2, loader_share=loader_share, paused=waits)
    trace = any_trace.read(tmp_path / "trace.json")
    diagnosis = examine_steps(trace, step_ns=step_ns, pace=loader_pace.of(found, on_gpu=True)).diagnosis
    others = [each for each in (*diagnosis.findings, *diagnosis.negligible) if each.cause != "data_loading"]
    assert diagnosis.saving_of("workers") > 0.2 and not any(each.saving or each.all_sites_ns for each in others)


def test_more_workers_are_credited_with_their_pinning_where_the_old_ones_only_just_keep_up(tmp_path):
    (ahead := loop(0, workers=2)).diagnosed(tmp_path)
    found = Found(step_ns=ahead.length // STEPS, workers=2, most_workers=8, loader_share=1)
    pace, trace = loader_pace.of(found, on_gpu=True), any_trace.read(tmp_path / "trace.json")
    assert (true := ahead.saving(loop(0, workers=8, pinned=True))) > 0.1
    diagnosis = examine_steps(trace, step_ns=found.step_ns, pace=pace).diagnosis
    assert diagnosis.saving_of("workers") == pytest.approx(true, abs=0.04)


def test_a_fetch_that_the_gpu_hides_is_no_finding(tmp_path):
    def step(p, _):
        with p.span("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            p.host(5 * MS)
        p.layers(10, 5 * MS)

    assert Loop(step).diagnosed(tmp_path).findings == []


def test_while_the_program_waits_for_its_workers_no_other_fix_saves_anything(tmp_path):
    behind, ahead = (loop(ms, workers=2).diagnosed(tmp_path) for ms in (70, 0))
    assert ahead.finding("pageable_copy").saving > 0.05
    assert [each.cause for each in behind.findings] == ["data_loading"]
    assert {each.saving for each in behind.negligible} <= {0}


@pytest.mark.parametrize(("loader_share", "most"), [(0.3, 1), (0.92, 0.08)])
def test_no_fix_makes_a_step_quicker_than_the_workers_make_its_batch(tmp_path, loader_share, most):
    free = loop(0, workers=2).diagnosed(tmp_path).finding("pageable_copy")
    pace = loader_pace.of(Found(workers=2, loader_share=loader_share), on_gpu=True)
    paced = examine_steps(any_trace.read(tmp_path / "trace.json"), pace=pace).diagnosis
    assert paced.finding("pageable_copy").saving == pytest.approx(min(free.saving, most), abs=0.001)
    assert ("more workers" in paced.finding("pageable_copy").summary) == (most < 1)


@pytest.mark.parametrize("workers", [2, 8])
def test_workers_save_only_what_as_many_as_there_are_cores_for_can(tmp_path, workers):
    slow = loop(60)
    slow.diagnosed(tmp_path)
    timed = Found(most_workers=workers, paused={"data_loading": STEPS * 60 * MS / slow.length})
    diagnosis = examine_steps(
        any_trace.read(tmp_path / "trace.json"), pace=loader_pace.of(timed, on_gpu=True)
    ).diagnosis
    true = slow.saving(loop(72, workers=workers, pinned=True))  # a worker is a fifth slower
    assert diagnosis.saving_of("workers") == pytest.approx(true, abs=0.04)
    assert ("more CPU cores" in diagnosis.finding("data_loading").summary) == (workers == 2)


def freeing(free_ms, own_ms=0, is_stopped=True):
    """The thread that pins frees each batch as the loop's own work ends, while the GPU has nothing to do."""

    def step(p, _):
        with p.span("user_annotation", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"):
            p.host(100 * US)
        p.host(own_ms * MS)
        for name, end in (("pin_memory", p.now), ("do_one_step", p.now + free_ms * MS)):
            frame = f"torch/utils/data/_utils/pin_memory.py(26): {name}"
            p.events.append(p._event("python_function", frame, p.now - MS - len(name), end, p.thread + 1, {}))
        p.host(free_ms * MS * is_stopped)
        p.layers(*(() if is_stopped else (500, 20 * US)))
        p.read()

    return Loop(step)


def test_a_stop_while_a_batch_is_freed_is_the_loaders_and_not_the_lines_own_work(tmp_path):
    found = only(freeing(8).diagnosed(tmp_path), "data_loading")
    assert found.saving == pytest.approx(freeing(8).saving(freeing(2)), abs=0.02)
    assert "stands still for 8 ms" in found.summary
    assert found.apply is None
    clean_kineto(tmp_path / "trace.json", tmp_path / "clean.json.gz", str, lambda file: file == "train.py")
    cleaned = examine_steps(any_trace.read(tmp_path / "clean.json.gz")).diagnosis
    assert only(cleaned, "data_loading").summary == found.summary


def test_long_work_of_the_loops_own_keeps_the_time_in_which_a_batch_is_freed(tmp_path):
    found = freeing(3, own_ms=5).diagnosed(tmp_path).findings[0]
    assert found.cause == "host_work"
    assert found.saving == pytest.approx(freeing(3, own_ms=5).saving(freeing(0)), abs=0.02)


def test_a_loop_that_goes_on_while_a_batch_is_freed_is_not_stopped(tmp_path):
    diagnosis = freeing(8, is_stopped=False).diagnosed(tmp_path)
    assert not any("stands still" in each.summary for each in (*diagnosis.findings, *diagnosis.negligible))


def test_on_an_h200_the_stops_are_not_laid_on_a_compiled_model():
    """benchmarks/scripts/restore, with workers, channels-last and CUDA graphs. Its untraced step took 18.5 ms."""
    trace = any_trace.read(Path(__file__).with_name("traces") / "restore-h200.json.gz")
    diagnosis = examine_steps(trace, step_ns=18_537_664).diagnosis
    assert (diagnosis.findings[0].cause, diagnosis.findings[0].site) == ("data_loading", "run.py:109 (main)")
    assert diagnosis.finding("host_work").saving < 0.05
    # In a graph, most of cuDNN's kernels look like matrix products.
    assert "Convolutions run on float32 tensors: 93 kernels" in diagnosis.finding("full_precision").summary
