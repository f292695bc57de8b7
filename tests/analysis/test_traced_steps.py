"""The few steps that are traced of an unchanged program. The traces are synthetic."""

import json

import pytest
from gpuwhy.analysis import repetitions
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.analysis.timeline.trace_file import examine_file
from gpuwhy.collect.clean_kineto import clean_kineto
from gpuwhy.formats.traces import any_trace
from gpuwhy.harness.protocol import LINES_ORIGIN
from support.synthetic import US
from support.training_loop import MS, Loop


def traced(folder, step):
    Loop(step, 4).diagnosed(folder)
    return folder / "trace.json"


def test_a_step_that_saves_a_checkpoint_is_left_out(tmp_path):
    def step(p, number):
        p.layers(10)
        p.read()
        for _ in range(20 * (number == 1)):
            p.read("aten::cpu")
            p.host(5 * MS)

    trace = any_trace.read(traced(tmp_path, step))
    assert examine_steps(trace).diagnosis.finding("host_work").saving > 0.5
    assert examine_steps(repetitions.usual_steps(trace)).diagnosis.findings == []
    mean = repetitions.per_step(trace)
    assert (mean["kernel"]["mm"]["count"], [each["count"] for each in mean["copy"].values()]) == ([10], [[1]])


def test_a_step_that_waits_for_the_loaders_workers_stays(tmp_path):
    def step(p, number):
        with p.span("user_annotation", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"):
            p.host(100 * MS * (number == 2))
        p.layers(10)
        p.read()

    assert repetitions.usual_steps(trace := any_trace.read(traced(tmp_path, step))) is trace


@pytest.mark.parametrize(
    ("frame", "operator", "said"),
    [
        ("<built-in method tolist of Tensor object at 0x7f00>", "aten::to", "`.tolist()`"),
        ("torch/amp/grad_scaler.py(348): _maybe_opt_step", "aten::item", "`GradScaler.step`"),
    ],
)
def test_cleaning_keeps_the_frames_that_say_why_the_host_waits(tmp_path, frame, operator, said):
    def step(p, _):
        for _ in range(10):
            p.launch(100 * US)
            with p.frame(frame):
                p.read(operator)

    clean_kineto(traced(tmp_path, step), tmp_path / "clean.gz", str, lambda file: file == "train.py", True)
    assert said in examine_file(tmp_path / "clean.gz", None).diagnosis.finding("blocking_sync").summary


def test_each_wait_is_named_by_its_own_line(tmp_path):
    lines, origins = [], []

    def step(p, _):
        with p.frame(LINES_ORIGIN):
            pass
        origins.append(p.now)
        with p.frame("train.py(1): step"):
            for line, operator in [(7, "aten::item"), (9, "aten::nonzero")] * 5:
                start = p.now
                p.launch(100 * US)
                p.host(50 * US)
                p.read(operator)
                times = {"ts": (start - origins[0]) / US, "dur": (p.now - start) / US}
                lines.append({"ph": "X", "cat": "python_function", "name": f"train.py({line}): step", **times})

    raw, clean = traced(tmp_path, step), tmp_path / "clean.gz"
    (tmp_path / "lines.json").write_text(json.dumps({"traceEvents": lines}))
    clean_kineto(raw, clean, str, lambda file: file == "train.py", True, lines=tmp_path / "lines.json")
    said = {each.site: each.summary for each in examine_file(clean, None).diagnosis.findings if "waits" in each.summary}
    assert "`.item()`" in said["train.py:7 (step)"] and "`nonzero`" in said["train.py:9 (step)"]


def test_the_cost_of_recording_frames_is_still_known_once_cleaning_has_dropped_them(tmp_path):
    def step(p, _):
        for _ in range(20):
            for _ in range(40):
                with p.frame("torch/nn/modules/module.py(1): __getattr__"):
                    pass
            p.launch(5 * US)
        p.read()

    raw, untraced = traced(tmp_path, step), {}
    for tally in (True, False):
        clean_kineto(raw, tmp_path / "clean.gz", str, lambda file: file == "train.py", tally)
        untraced[tally] = examine_file(tmp_path / "clean.gz", None).diagnosis.step.untraced_ns
    whole = examine_file(raw, None).diagnosis.step.untraced_ns
    assert untraced[True] == pytest.approx(whole, rel=0.1)
    assert untraced[False] > 1.2 * whole
