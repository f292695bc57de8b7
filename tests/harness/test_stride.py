"""Short steps are timed several at once, and give the figures that they would one by one."""

import json
from statistics import median
from types import SimpleNamespace

import pytest
from gpuwhy.collect.unchanged import stride
from gpuwhy.formats.steps_json import Found
from support.step_programs import HEAD

MS = 1_000_000
LOOP = [f"train.py:{HEAD.count(chr(10)) + 4}"]
# Its clock moves only in its steps.
START = "now = [0.0]\ntime.perf_counter = lambda: now[0]\nmodel = net()\n"
STEP = "model(x); now[0] += 0.004"
TIMED = {"mode": "timing", "stride": 5, "known": {"step": "a call of Sequential", "loop": LOOP}}
PROGRAMS = {
    "endless": (f"{START}while True: {STEP}\n", TIMED),
    "another loop follows": (f"{START}for _ in range(21): {STEP}\nwhile True: {STEP}\n", TIMED),
    "known to be short": (f"{START}for _ in range(21): {STEP}\n", TIMED | {"available": 17}),
}


@pytest.mark.parametrize(("name", "at_once"), [("endless", 5), ("known to be short", 1)])
def test_the_times_are_of_one_step(ran, name, at_once):
    rows = json.loads((ran(name).folder / "report.json").read_text())["repetitions"]
    assert median(row["wall_ns"] for row in rows) == pytest.approx(4 * MS)
    assert ran(name).cycle == at_once


def test_the_next_start_is_promised_no_step_that_was_another_loops(ran):
    found = ran("another loop follows")
    assert (12 <= found.ended_after <= 17, found.cycle) == (True, 1)


@pytest.mark.parametrize(
    ("found", "apply", "steps"),
    [
        ({}, [], 8),
        ({"step_ns": 25 * MS}, [], 3),
        ({"step_ns": 90 * MS}, [], 1),
        ({"workers": 14}, ["workers"], 7),
        ({"workers": 1}, [], 8),
        ({"aside_ns": 1.0}, [], 1),
        ({"same_steps": [9, 40]}, [], 1),
        ({}, ["host_delay=1ms"], 1),
    ],
)
def test_how_many_are_timed_at_once(found, apply, steps):
    assert stride(SimpleNamespace(apply=apply), Found(**{"step_ns": 5 * MS} | found)) == steps
