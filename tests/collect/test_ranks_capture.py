"""A job that ends by itself, which nsys captures whole. nsys is a stand-in, and its trace is synthetic."""

import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from gpuwhy.cli.main import main
from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import machine, visible_cards
from in_process import finished

LATE, WORK_MS, DELAY_MS = 2, 2, 2
# It starts its ranks from the last to the first, and then writes the trace that they would have left.
LAUNCHER = f"""\
import os, subprocess, sys
if os.environ["GPUWHY_MODE"] != "capture":
    sys.exit()
sys.path.append({str(Path(__file__).parents[1])!r})
from support import synthetic
env = lambda rank: {{**os.environ, "RANK": str(rank), "WORLD_SIZE": "3"}}
started = {{rank: subprocess.Popen(["sleep", "0.6"], env=env(rank)) for rank in (2, 1, 0)}}
programs = {{rank: synthetic.Program(child.pid, 2 - rank) for rank, child in started.items()}}
for _ in range(12):
    programs[{LATE}].host({DELAY_MS} * 10**6)
    for each in programs.values():
        each.kernel("forward", {WORK_MS} * 10**6)
    last = max(each.free[7] for each in programs.values())
    for each in programs.values():
        each.kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", last + 50_000 - each.free[7])
        each.sync(7)
os.unlink(os.environ["SYNTHETIC_TRACE"])
synthetic.write(os.environ["SYNTHETIC_TRACE"], *programs.values())
for child in started.values():
    child.wait()
"""
STUDY = f"command: {sys.executable} job.py\ntiming: {{processes: 2}}\nprofile: {{most: 0}}\nvariants: {{a: }}\n"


def test_each_rank_is_told_apart_and_the_late_one_is_named_however_many_jobs_make_the_tables(stand_ins):
    stand_ins.write("job.py", LAUNCHER)
    for given, jobs in (("", 1), ("ranks: 3\n", 3), ("ranks: 2\n", 2), ("ranks: 4\n", 4)):
        stand_ins.measure(given + STUDY, "manifest" if jobs == 4 else "claims")
        done = finished(stand_ins.plan).at("tables")
        paths = [path for job in done for path in (stand_ins.results / job.folder).rglob("work.parquet")]
        found = [{(row["rank"], row["device"]) for row in pq.read_table(path).to_pylist()} for path in paths]
        assert (len(done), sorted(map(list, found))) == (jobs, [[(0, 2)], [(1, 1)], [(2, 0)]])
        (row,) = stand_ins.json("claims.json")["diagnoses"]
        savings = {each["cause"]: each["saving"] for each in row["findings"]}
        assert row["stragglers"] == [LATE]
        assert savings["straggler"] == pytest.approx(DELAY_MS / (DELAY_MS + WORK_MS), abs=0.05)
    assert len(stand_ins.evidence("capture/*/*/capture.json")) == 1
    assert main(["verify", "--strict", str(stand_ins.results)]) == 0


def test_ranks_that_cannot_be_compared_leave_the_diagnosis_of_one_and_say_why(stand_ins, monkeypatch):
    def refuse(folders, **_):
        raise GpuwhyError(f"{folders[1]}: it is of other steps; give another file")

    monkeypatch.setattr("gpuwhy.analysis.ranks.diagnosis.examine_tables", refuse)
    stand_ins.write("job.py", LAUNCHER)
    stand_ins.measure(STUDY, "diagnose")
    (diagnosis,) = map(stand_ins.json, stand_ins.results.glob("derived/diagnose/*/*/diagnosis.json"))
    limit = "Only rank 0 is diagnosed, since the ranks could not be compared (rank 1: it is of other steps)."
    assert (diagnosis["kind"], diagnosis["limits"][-1]) == ("timeline", limit)


def test_a_launcher_takes_its_turn_on_every_card(stand_ins, monkeypatch):
    stand_ins.measure("variants: {a: {command: echo 1}, b: {command: echo torchrun train.py}}\n", "build")
    monkeypatch.delenv(visible_cards.DEVICES)
    monkeypatch.setattr(visible_cards, "cards", lambda _: ["first", "second"])
    assert [machine.cards(each) for each in stand_ins.plan.study.subjects] == [["first"], ["first", "second"]]
