"""Find, time and trace the steps of small unchanged programs. All run on the CPU, in forks of one process."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from gpuwhy import bundled
from gpuwhy.analysis.pytorch.frames import Frames
from gpuwhy.analysis.timeline import on_cpu
from gpuwhy.collect import unchanged
from gpuwhy.collect.clean_kineto import clean_kineto
from gpuwhy.formats.steps_json import Found
from gpuwhy.formats.traces import any_trace
from gpuwhy.harness import protocol
from gpuwhy.toolchain import process
from support import step_programs

PROGRAMS = step_programs.named({"inference", *step_programs.PROGRAMS.keys() - step_programs.OF_FIXES})


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("gan", "a step of Adam"),
        ("accumulation", "a step of SGD"),
        ("inference", "a call of Sequential"),
        ("no module", "a backward pass"),
        ("compiled function", "a call of the compiled function predict"),
        ("compiled layer", "a call of Net"),
        ("two phases", "a call of Net"),
        ("two phases, again", "a call of Net"),
        ("a pause", "a call of Sequential"),
        ("per sample", "a step of SGD"),
        ("only a criterion", "a backward pass"),
        ("compiled helper", "a call of Sequential"),
        ("validation first", "a step of SGD"),
        ("only validation, again", "a call of Sequential"),
        ("named", "a call of Runner.turn"),
        ("named with its module", "a call of train.Base.turn"),
    ],
)
def test_a_step_is_one_turn_of_the_main_loop(ran, name, step):
    found = ran(name)
    assert (found.step, found.fault) == (step, None)
    assert found.step_ns


def test_marking_a_compiled_function_cuts_no_graph(ran):
    assert ran("compiled function").compilations == 1


def test_a_step_holds_all_the_batches_that_it_accumulates(ran):
    assert ran("accumulation").step_ns >= 3 * 2e6


def test_the_calls_of_a_model_in_one_turn_are_counted(ran):
    names = "accumulation", "gan", "validation first", "inference", "named"
    assert [ran(name).calls_in_turn for name in names] == [3, 6, 1, 1, 2]


@pytest.mark.parametrize("name", ["saves", "evaluates"])
def test_steps_that_save_or_evaluate_are_not_timed(ran, name):
    assert ran(name).aside_ns >= 80e6
    assert ran(name).step_ns < 80e6 / 5  # their share of each step


@pytest.mark.parametrize(("name", "turns"), [("rollouts", 30), ("rollouts, timed", 30), ("pauses", 10)])
def test_a_step_is_the_whole_cycle_where_one_turn_in_so_many_is_long(ran, name, turns):
    assert (ran(name).cycle, ran(name).rare_ns, ran(name).fault) == (turns, 0, None)
    assert ran(name).step_ns >= 200e6


def test_the_trace_holds_whole_cycles(ran):
    names = [
        each["name"] for each in json.loads((ran("rollouts").folder / protocol.OPERATORS).read_text())["traceEvents"]
    ]
    steps = sum(name.startswith("ProfilerStep#") for name in names)
    assert (names.count("Optimizer.step#SGD.step"), names.count("aten::tanh")) == (30 * steps, 50 * steps) != (0, 0)


def test_a_program_that_ends_too_soon_still_shows_its_cycle(ran):
    assert (ran("pauses, short").cycle, ran("pauses, short").ended_after) == (10, 36)
    said = unchanged._too_short(SimpleNamespace(steps="auto"), ran("pauses, short"))
    assert "one turn in 10" in said
    assert "after 4 such cycles" in said


def test_six_cycles_are_enough_to_time_and_to_trace(ran):
    found = ran("pauses, six")
    assert (found.fault, found.cycle, found.steps) == (None, 10, 3)
    assert found.step_ns >= 0.2e9
    assert (found.folder / protocol.OPERATORS).exists()


def test_a_worker_that_keeps_up_is_timed_too(ran):
    assert 5e6 <= 1.2 * ran("idle worker").loader_share * ran("idle worker").step_ns < 20e6
    assert ran("accumulation").loader_share == 0


def test_a_loop_that_sleeps_leaves_its_cores_idle(ran):
    assert 0 < ran("accumulation").core_share * len(os.sched_getaffinity(0)) < 0.9
    assert ran("accumulation").most_workers >= 2


def test_no_step_is_timed_while_the_compilers_helpers_start(ran):
    assert ran("compilers start").step_ns < 20e6


def test_a_pause_in_a_step_that_is_not_timed_is_no_share_of_the_others(ran):
    assert ran("evaluates").paused["data_loading"] == 0


def test_with_no_gpu_the_programs_own_work_is_timed_and_its_line_is_named(ran):
    (finding,) = on_cpu.diagnose("trace", ran("own work")).findings
    assert (finding.cause, finding.site, finding.apply) == ("host_work", "train.py:10 (busy)", None)
    assert 0.7 < finding.saving < 1.05


@pytest.mark.parametrize("name", ["busy model and dataset", "busy library"])
def test_a_model_a_dataset_a_collection_and_a_librarys_loop_are_not_the_programs_own_work(ran, name):
    assert ran(name).paused.get("host_work", 0) < 0.15


def test_what_each_step_saves_is_part_of_it(ran):
    assert ran("always saves").aside_ns == 0
    assert ran("always saves").step_ns >= 10e6


def test_the_trace_holds_whole_steps(ran):
    events = json.loads((ran("gan").folder / protocol.OPERATORS).read_text())["traceEvents"]
    names = [event["name"] for event in events]
    steps = sum(name.startswith("ProfilerStep#") for name in names)
    assert names.count("Optimizer.step#RMSprop.step") == 5 * names.count("Optimizer.step#Adam.step") == 5 * steps > 0


def test_an_operators_site_is_the_line_that_ran_it(ran, tmp_path, torch_python):
    if subprocess.run([torch_python, "-c", "import sys; sys.monitoring"], capture_output=True).returncode:
        assert not (ran("reads back").folder / protocol.LINES).exists()
        pytest.skip("lines are followed from Python 3.12 on")
    folder, cleaned = ran("reads back").folder, tmp_path / "trace.json.gz"
    clean_kineto(
        folder / protocol.OPERATORS, cleaned, str, lambda file: file == "train.py", lines=folder / protocol.LINES
    )
    program = any_trace.read(cleaned).program()
    frames, operators = Frames(program), program.operators
    around = frames.user[frames.nesting.innermost(*(operators[key] for key in ("process", "thread", "start")))]
    sites = {(program.texts[name], frames.label(row)) for name, row in zip(operators["name"], around, strict=True)}
    lines = (folder / "project/train.py").read_text().splitlines()
    for operator, code in [("aten::tanh", "model(x).square()"), ("aten::max", "x.max()"), ("aten::sum", "x.sum()")]:
        (line,) = (number for number, text in enumerate(lines, 1) if code in text)
        assert any(name == operator and site.startswith(f"train.py:{line} ") for name, site in sites), operator
    # Its one line calls a library's loop, whose frames must stay the inner ones.
    followed = json.loads((ran("busy library").folder / protocol.LINES).read_text())["traceEvents"]
    assert {each["name"] for each in followed} == {"train.py(7): learn"}


def test_a_trace_that_met_a_new_epoch_is_taken_again(ran):
    events = json.loads((ran("new epoch").folder / protocol.OPERATORS).read_text())["traceEvents"]
    assert [each["name"] for each in events if each["name"].startswith("epoch")] == ["epoch 1"] * 4


def test_the_wait_for_an_epochs_first_batch_is_shared_out_over_its_13_steps(ran):
    assert 9e6 < ran("short epochs").epoch_ns < ran("short epochs").step_ns


def test_a_program_that_ends_too_soon_says_how_many_steps_it_has(ran):
    assert ran("short").seen + ran("short").ended_after == 15
    assert ran("short, again").step_ns
    assert (ran("only validation").step, ran("only validation").ended_after) == ("a call of Sequential", 60)


def test_the_exception_that_ends_a_program_is_kept_with_the_users_innermost_line(ran):
    said, in_worker = ((ran(name).folder / protocol.CRASH).read_text() for name in ("crash", "crash in a worker"))
    assert said == "raised AssertionError: planted and wrapped. (at train.py:14)"
    assert in_worker.startswith("raised IndexError: index 16 ") and in_worker.endswith(" (at train.py:14)")


def test_a_crash_is_reported_even_where_a_pipe_hides_it(tmp_path):
    for name in ("project", "scratch"):
        (tmp_path / name).mkdir()
    attempt = SimpleNamespace(results=tmp_path / "results")
    context = SimpleNamespace(folder=lambda _: tmp_path / "project", scratch=tmp_path / "scratch", attempt=attempt)
    env = os.environ | {protocol.MODE: "gate", protocol.REPORT: str(tmp_path / "scratch/report.json")}

    def start(words, env, until):
        return process.run_kept(words, cwd=tmp_path / "project", env=env, timeout_s=60, until=until)

    command = ["sh", "-c", '"$0" -c "1 / 0" | cat', sys.executable]
    built = SimpleNamespace(subject=SimpleNamespace(steps="auto", apply=()))
    *_, fault = unchanged.run(context, built, command, env, Found(), start)
    assert fault == "the program raised ZeroDivisionError: division by zero"


@pytest.mark.parametrize("python", [sys.executable, *os.environ.get("GPUWHY_TEST_PYTHONS", "").split()])
def test_the_harness_loads_with_only_the_standard_library(python):
    code = "from gpuwhy.harness import fixes; from gpuwhy.harness.steps import start; fixes.load()"
    subprocess.run([python, "-S", "-B", "-c", code], cwd=bundled.ROOT / "workflow", check=True)
