"""A program may have several loops, and every process must time the same one. The programs run on the CPU."""

import pytest
from gpuwhy.harness import protocol
from support.project import InProcess
from support.step_programs import HEAD, OPTIMIZER, UPDATE, module

FIRST = HEAD.count("\n") + 2
LINES = [[f"train.py:{FIRST + later}"] for later in range(3)]
SLOW, CALLED = "model(x); time.sleep(0.02)", "a call of Sequential"
TRAINING = f"learn(model, x); {UPDATE}"


def loops(*turns, start="model = net()\n"):
    """Each is a count and a body, and has a line of its own."""
    return start + "".join(f"for i in range({count}): {body}\n" for count, body in turns)


def held_to(line, step=CALLED):
    return {"known": {"step": step, "loop": line}}


WITH_OPTIMIZER = f"model = net(); {OPTIMIZER}"
IN_LIBRARY = """\
model = net()
def answer():
    model(x)
    for _ in range(8):
        model(x)
exec("while True: answer()")
"""
PROGRAMS = {
    "after a warm-up": (loops((15, SLOW), (9999, "model(x)")), {}),
    "held to the second": (loops((99, "model(x)"), (99, SLOW)), held_to(LINES[1])),
    "held to the first": (loops((15, SLOW), (10**9, "model(x)")), held_to(LINES[0])),
    "held, and another model follows": (
        loops((15, SLOW), (10**9, "other(x)"), start="model, other = net(), net()\n"),
        held_to(LINES[0]),
    ),
    "held, and training follows in it": (
        loops((10**9, f"model(x) if i < 23 else [{UPDATE.replace(';', ',')}]"), start=WITH_OPTIMIZER),
        held_to(LINES[0]),
    ),
    "two stages of training": (
        loops((15, TRAINING), (10**9, TRAINING), start=WITH_OPTIMIZER),
        held_to(LINES[0], "a step of SGD"),
    ),
    "all are short": (loops((20, "model(x)"), (21, SLOW.replace("0.02", "0.05")), (6, SLOW)), {}),
    "two calls of a function": (
        "model = net()\ndef embed(count):\n    for _ in range(count): model(x)\nembed(15)\nembed(9999)\n",
        {},
    ),
    "short epochs on three lines": (
        WITH_OPTIMIZER + f"def epoch():\n    for _ in range(12): {TRAINING}\n" + "epoch()\n" * 3,
        {},
    ),
    "ends as it is traced": (
        "import os\nusual = os._exit\n"
        "os._exit = lambda code: [print('tracing:', torch.autograd._profiler_enabled(), flush=True), usual(code)]\n"
        "model = net()\nwhile not torch.autograd._profiler_enabled(): model(x)\n",
        {},
    ),
    "named, and frozen": ("def turn(): pass\ngc.freeze()\nfor _ in range(999): turn()\n", {"step": "turn"}),
    "a library's loop around its own": (IN_LIBRARY, {}),
    "each model warms up": (
        module("self.a(x)")
        + loops((5, "one(x)"), (5, "two(x)"), (9999, "one(two(x))"), start="one, two = net(), Net()\n"),
        {},
    ),
}


def test_a_loop_that_ends_before_it_is_timed_gives_way_to_the_next(ran):
    assert ran("after a warm-up").loop == LINES[1] and ran("after a warm-up").step_ns < 20e6


def test_a_later_process_passes_over_the_loops_before_its_own(ran):
    assert ran("held to the second").step_ns >= 20e6


@pytest.mark.parametrize(
    "name",
    [
        "held to the first",
        "held, and another model follows",
        "held, and training follows in it",
        "two stages of training",
    ],
)
def test_and_stops_where_that_ends_too_soon(ran, name):
    assert (ran(name).step_ns, ran(name).ended_after, ran(name).loop) == (None, 11, LINES[0])
    assert (ran(name).folder / protocol.FINISHED).exists()


def test_of_short_loops_the_longest_is_to_be_timed(ran):
    assert (ran("all are short").step, ran("all are short").loop) == (CALLED, LINES[1])


def test_or_all_of_them_if_each_is_too_short_and_they_are_one_code(ran):
    assert (ran("short epochs on three lines").loop, ran("short epochs on three lines").ended_after) == ([], 32)


def test_a_loop_is_known_by_the_calls_that_lead_to_it(ran):
    assert ran("two calls of a function").loop == [f"train.py:{FIRST + 3}", f"train.py:{FIRST + 1}"]


def test_loops_that_take_turns_are_one(ran):
    found = ran("a library's loop around its own")
    assert found.step_ns and found.loop == [f"train.py:{FIRST + 4}"]


def test_the_models_are_sought_again_in_each_loop(ran):
    assert ran("each model warms up").models == 2


def test_a_timing_that_outlasts_the_gates_loop_is_made_again_inside_it(tmp_path):
    (project := InProcess(tmp_path)).write(
        "two.py",
        "import time\ndef turn(seconds):\n    time.sleep(seconds)\n"
        + loops((220, "turn(0.01)"), start="")
        + "while True: turn(0.001)\n",
    )
    study = "device: cpu\nsteps: turn\ncommand: [python3, two.py]\ntiming: {processes: 2}\nvariants: {a: }"
    project.measure(study, "timing")
    processes = [each for block in project.evidence("timing/*/*/block-*") for each in block["processes"]]
    times_ns = [each["wall_ns"] for process in processes for each in process["repetitions"]]
    assert len(processes) == 2 and min(times_ns) >= 10e6


def test_a_warm_up_that_is_timed_but_too_short_to_trace_is_passed_over_in_a_new_start(tmp_path, torch_python):
    hurried = "import gpuwhy.harness.steps.window as own; own.LONG_S, model = 0, net()\n"
    (project := InProcess(tmp_path)).write("train.py", HEAD + loops((12, SLOW), (999, SLOW), start=hurried))
    project.measure(f"device: cpu\nsteps: auto\ncommand: [{torch_python}, train.py]\nvariants: {{a: }}", "gate")
    (gate,) = project.evidence("gate/*/*/gate.json")
    assert (gate["status"], gate["steps"]["loop"]) == ("passed", LINES[1])


def test_a_trace_is_stopped_if_the_program_ends_in_it_since_python_would_hang(ran):
    assert "tracing: False" in (ran("ends as it is traced").folder / "log").read_text()


def test_a_named_function_is_found_after_gc_freeze(ran):
    assert (ran("named, and frozen").step, ran("named, and frozen").ended_after) == ("a call of turn", None)
