"""Where batches are sorted by size, every process must time the same ones. The programs run on the CPU."""

import json
import random

import pytest
from gpuwhy.harness.steps import sorting
from support.job_programs import JOIN
from support.project import InProcess
from support.step_programs import HEAD, OPTIMIZER, UPDATE

FALLING, BY_LENGTH = "range(300, 0, -1)", "texts = sorted(['a', 'bc'], key=len)\n"
INFERS, TRAINS = "with torch.no_grad(): model(torch.ones(size, 8))", f"learn(model, torch.ones(size, 8)); {UPDATE}"
TWO_KINDS = f"learn(model, torch.ones(400 + size * 41 % 103, 8)); {TRAINS}"
RANKS = {"ranks": 2}
SLOW_IN_FORTIES = "time.sleep(0.02 * (40 <= size < 50)); model(x)"


def over(sizes, body=INFERS, before=""):
    return f"model = net()\n{OPTIMIZER * (TRAINS in body)}{before}for size in {sizes}:\n    {body}\n"


def held(**told):
    return over("range(1, 61)", SLOW_IN_FORTIES), {"known": {"same_steps": [40, 49]}, **told}


SORTED = {
    "longest first": over(FALLING),
    "shortest first": over("range(1, 300)"),
    "a curriculum": over("range(1, 300)", TRAINS),
    "after a warm-up on one size": over(FALLING, before="for _ in range(15): model(x)\n"),
    "the longest are cut to one length": over(f"[300] * 150 + [*{FALLING}]", before=BY_LENGTH),
    "from a loader": over(f"DataLoader({FALLING}, batch_size=None)"),
    "trains on the longest first": over(f"[300] * 150 + [*{FALLING}]", TRAINS, BY_LENGTH),
    "sorted on disk, with few sizes so far": over("[300 - i // 8 for i in range(300)]"),
    "queries and passages": over(FALLING, TWO_KINDS),
}
UNSORTED = {
    "one size": over("[16] * 300", before="names = sorted(['b.png', 'a.png'])\n"),
    "shuffled, and sorted only within a batch": over("[1 + i * 37 % 101 for i in range(300)]", before=BY_LENGTH),
    "shuffled, and of one size": over("DataLoader([16] * 300, batch_size=None, shuffle=True)", TRAINS, BY_LENGTH),
    "each epoch ends on a smaller batch": over("([16] * 19 + [5]) * 15", TRAINS),
    "shuffled queries and passages": over("[1 + i * 37 % 101 for i in range(300)]", TWO_KINDS),
}
PROGRAMS = {name: (text, {}) for name, text in (SORTED | UNSORTED).items()} | {
    "one rank's": (JOIN + over(f"{FALLING} if rank else [16] * 300", TRAINS).replace("net()", "DDP(net())"), RANKS),
    "a later job": (JOIN + over(FALLING, "dist.barrier(); model(x)"), RANKS | {"known": {"same_steps": [60, 79]}}),
    "short": (over("range(30, 0, -1)"), {"available": 26}),
    "a later gate": held(),
    "a timing": held(mode="time"),
    "one that knows the loop's end": held(available=56),
}


@pytest.mark.parametrize("name", [*SORTED, "short", "one rank's"])
def test_the_first_process_says_which_steps_it_timed(ran, name):
    first, last = ran(name).same_steps
    assert last - first + 1 == ran(name).steps


def test_they_are_counted_from_the_start_and_leave_room_for_workers(ran):
    """Five steps pass until the clock starts. Then three warm up and twenty are timed, twice."""
    assert ran("longest first").same_steps == [32, 51]
    assert ran("from a loader").same_steps[0] >= 32 + 2 * ran("from a loader").most_workers


@pytest.mark.parametrize("name", UNSORTED)
def test_other_programs_are_timed_by_the_clock(ran, name):
    assert ran(name).step_ns and ran(name).same_steps == []


@pytest.mark.parametrize("name", ["a later gate", "a timing", "one that knows the loop's end"])
def test_a_later_process_times_those_very_steps(ran, name):
    repetitions = json.loads((ran(name).folder / "report.json").read_text())["repetitions"]
    assert ran(name).steps == 10 and min(each["wall_ns"] for each in repetitions) >= 20e6


def test_and_so_does_each_rank_give_or_take_the_step_that_they_agree_in(ran):
    first, second = ran("a later job").ranks
    assert (first.first_step, first.steps) == (second.first_step, second.steps)
    assert first.first_step in (59, 60) and first.first_step + first.steps in (79, 80)


def test_sizes_need_only_be_roughly_in_order():
    draws = random.Random(0)
    for _ in range(50):
        sizes = [round(size * draws.uniform(0.95, 1.05)) for size in range(200, 100, -2)]
        assert sorting.is_ordered(sizes)
        assert not sorting.is_ordered(draws.sample(sizes, 30))


def test_each_variant_is_held_to_the_first_gates_steps_if_it_has_them(tmp_path, torch_python):
    hurried = "import sys, gpuwhy.harness.steps.window as own; own.SCREENED_S = own.TIMED_S = 0\n"
    body = "model(torch.ones(size, 8)); time.sleep(size / 1e5); gc.collect(0)"
    (project := InProcess(tmp_path)).write("embed.py", HEAD + over("range(int(sys.argv[1]), 0, -1)", body, hurried))
    other, short = (f"{{command: [{torch_python}, embed.py, '{count}']}}" for count in (500, 30))
    variants = f"variants: {{a: , b: {{apply: [no_gc_collect]}}, c: {other}, d: {short}}}"
    project.measure(f"device: cpu\nsteps: auto\ncommand: [{torch_python}, embed.py, '900']\n{variants}", "gate")
    first, *held, last = (project.evidence(f"gate/{name}-*/*/gate.json")[0]["steps"] for name in "abcd")
    assert first["same_steps"] and last["step_ns"] and last["same_steps"][1] < first["same_steps"][0]
    assert [(each["same_steps"], each["steps"]) for each in held] == [(first["same_steps"], first["steps"])] * 2
