"""Figures for one step, from traces that hold only part of their first step or their last."""

import json

import pytest
from gpuwhy.analysis.timeline.comparison import against
from gpuwhy.analysis.timeline.result import Diagnosis
from gpuwhy.analysis.timeline.trace_file import examine_file
from gpuwhy.report.timeline.answer import Answer
from support.training_loop import MS, Loop

EACH_STEP = {"aten::mm": (4, 8 * MS), "aten::add": (6, 6 * MS)}


def step(p, _):
    p.to_gpu([8], pinned=True)
    p.layers(4, 2 * MS)
    for _ in range(6):
        p.launch(MS, "aten::add")


def with_optimizer(p, number):
    step(p, number)
    with p.span("user_annotation", "Optimizer.step#SGD.step"):
        p.host(MS // 100)


def begun_late(step, marked=True):
    """The profiler starts while the GPU has the first step's additions still to do."""
    begun = []

    def paced(p, number):
        if number:
            p.host(9 * MS if number == 1 else 14 * MS)
        begun.append(p.now)
        step(p, number)

    program = Loop(paced, steps=7, marked=marked)
    program.events = [each for each in program.events if (each["ts"] + each["dur"]) * 1000 > begun[1]]
    for rows in program.rows.values():
        rows[:] = [row for row in rows if row[0] >= begun[1]]
    return program


def examined(program, folder, range_name=None):
    program.diagnosed(folder)
    return examine_file(folder / "trace.json", range_name)


def each_step(diagnosis):
    count = diagnosis.steps_of_work()
    return {op.name: (op.calls / count, op.gpu_ns / count) for op in diagnosis.operators if op.name in EACH_STEP}


@pytest.mark.parametrize(
    ("play", "mark", "range_name"),
    [
        (step, "ProfilerStep", None),
        (step, "ProfilerStep", "ProfilerStep"),
        (with_optimizer, "Optimizer.step", None),
        (step, "the GPU work that repeats", None),
    ],
)
def test_the_end_of_an_earlier_step_is_in_no_steps_figures(tmp_path, play, mark, range_name):
    found = examined(begun_late(play, marked=mark == "ProfilerStep"), tmp_path, range_name)
    assert found.diagnosis.step.marked_by == mark
    assert each_step(found.diagnosis) == EACH_STEP
    change = against(found, found)
    assert {row.old[0]: (row.old_count, row.old_ns) for row in change.by_kernel} == {
        name.removeprefix("aten::"): figures for name, figures in EACH_STEP.items()
    }
    assert sum(row.old_ns for row in change.by_cause) == pytest.approx(change.old_ns)


def test_a_last_step_that_the_program_left_early_does_not_count(tmp_path):
    program = Loop(lambda p, number: step(p, number) if number < 5 else p.layers(1, 2 * MS))
    assert each_step(program.diagnosed(tmp_path)) == EACH_STEP


def test_steps_that_were_launched_before_the_window_stay_apart(tmp_path):
    def after_set_up(p, number):
        if not number:
            p.launch(MS, "aten::fill_")
            p.host(500 * MS)
            p.launch(100 * MS, "aten::fill_")
        with p.span("user_annotation", f"ProfilerStep#{number}"):
            step(p, number)

    diagnosis = Loop(after_set_up, marked=False).diagnosed(tmp_path)
    assert diagnosis.start_up and each_step(diagnosis) == EACH_STEP


def test_a_range_that_does_not_wait_has_shares_of_the_work_that_it_launches(tmp_path):
    found = examined(Loop(step), tmp_path, "ProfilerStep").diagnosis
    assert Answer(found).share(found.operators[0].gpu_ns) == pytest.approx(8 / 14, abs=0.01)


def test_a_stored_diagnosis_with_no_whole_steps_counts_those_of_its_window(tmp_path):
    stored = json.loads(json.dumps(Loop(step).diagnosed(tmp_path).to_json()))
    del stored["whole_steps"]
    assert each_step(Diagnosis.from_json(stored))["aten::mm"] == pytest.approx(EACH_STEP["aten::mm"], rel=0.01)
