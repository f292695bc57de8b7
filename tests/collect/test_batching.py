"""Batches and graph replay, through the real harness on a stand-in driver."""

from dataclasses import replace

import pytest
from gpuwhy.claims import limits
from gpuwhy.claims.stage_files import Amounts, Repetitions
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.harness_json import Repetition
from support.served import of_processes, process

WORKLOAD = """\
import ctypes
from gpuwhy.harness import Workload

cuda = ctypes.CDLL("libcuda.so.1")

class AddOne(Workload):
    def reset(self):
        print("total", cuda.get())
        cuda.set(0)
    def run(self):
        for stream in self.params.get("launch_on", [7]):
            cuda.add_one(ctypes.c_void_p(stream))
        if self.params.get("waits") and cuda.cuCtxSynchronize():
            raise RuntimeError("the library's\\nown words")
        self.count("sums", 3)
    def stream(self):
        return self.params.get("stream", 7)
    def result(self):
        return cuda.get()
    def reference(self):
        return len(self.params.get("launch_on", [7]))
"""


def study(timing, variants="a: "):
    settings = f"processes: 2, warmups: 0, repetitions: 2, {timing}"
    return f"workload: w.py:AddOne\ngate: {{}}\ntiming: {{{settings}}}\nvariants: {{{variants}}}"


@pytest.mark.parametrize("graph", ["false", "true"])
def test_a_batch_is_timed_and_captured_whole_and_reported_and_gated_as_one_run(stand_ins, graph):
    stand_ins.write("w.py", WORKLOAD)
    stand_ins.measure(study(f"batch: 50, graph: {graph}"), "timing")
    stand_ins.measure(study(f"batch: 50, graph: {graph}"), "capture")
    (timed,) = stand_ins.evidence("timing/*/*/block-00001.json")[0]["processes"]
    assert (timed["fault"], timed["batch"]) == (None, 50)
    assert timed["floor_ns"] > 0
    # The stand-in's events are always 1 ms apart.
    assert [(each["gpu_ns"], each["counters"]) for each in timed["repetitions"]] == [(20_000, {"sums": 3})] * 2
    for stage, repetitions in (("timing", 2 * 2), ("capture", 5)):
        (log,) = stand_ins.results.glob(f"live/{stage}/*/*/log.txt")
        assert log.read_text().count("total 50\n") == repetitions


def test_a_cold_cache_is_emptied_before_each_repetition_and_by_ncu_too(stand_ins):
    stand_ins.write("w.py", WORKLOAD)
    stand_ins.measure(study("cache: cold") + "\nprofile: {kernels: [heavy]}", "report")
    for stage, repetitions in (("gate", 0), ("timing", 2 * 2), ("capture", 5)):
        (log,) = stand_ins.results.glob(f"live/{stage}/*/*/log.txt")
        assert log.read_text().count(f"evicted {4 << 20}\n") == repetitions  # four times the stand-in's L2
    assert stand_ins.evidence("profile/*/*/profile.json")[0]["settings"]["cache_control"] == "all"
    assert "caches were emptied" in (stand_ins.results / "report.md").read_text()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("timing: {cache: cold}", "ignored `timing.cache`: it has no harness"),
        ("timing: {cache: cold, batch: 2}", "only the first run of a batch would be cold"),
        ("timing: {cache: cold}\ndevice: cpu", "no GPU cache"),
    ],
)
def test_a_cache_that_would_not_be_cold_is_an_error(stand_ins, settings, words):
    with pytest.raises(GpuwhyError, match=words):
        stand_ins.measure(settings + "\nvariants: {a: {command: [sh]}}", "timing")


def test_another_batch_captures_again_and_keeps_the_gate(stand_ins):
    stand_ins.write("w.py", WORKLOAD)
    keys = []
    for timing in ("batch: 2", "batch: 3", "batch: 3, graph: true"):
        stand_ins.measure(study(timing), "build")
        keys.append([stand_ins.plan.at(stage)[0].key for stage in ("gate", "capture")])
    assert [len(set(each)) for each in zip(*keys, strict=True)] == [1, 3]


def test_work_that_a_graph_cannot_hold_gets_no_figure(stand_ins):
    stand_ins.write("w.py", WORKLOAD)
    expected = {
        "{stream: 0}": "can't capture the default stream",
        "{launch_on: [0]}": "captured nothing",
        "{waits: true}": "with no wait or allocation: the library's own words",
        "{launch_on: [7, 0]}": "after the repetitions",
    }
    variants = ", ".join(f"v{i}: {{params: {params}}}" for i, params in enumerate(expected))
    stand_ins.measure(study("graph: true", variants), "timing")
    faults = {p["variant"]: p["fault"] for p in stand_ins.evidence("timing/*/*/block-00001.json")[0]["processes"]}
    for i, words in enumerate(expected.values()):
        assert words in faults[f"v{i}"]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("true", "it has no harness"),
        ("""echo '{"protocol": 1, "repetitions": [{"wall_ns": 5}]}' >$GPUWHY_REPORT""", 'does not confirm "batch"'),
    ],
)
def test_a_program_that_ignores_the_batch_is_an_error(stand_ins, script, words):
    stand_ins.write("w.sh", script)
    with pytest.raises(GpuwhyError, match=f'"a" ignored `timing.batch`: .*{words}'):
        stand_ins.measure("timing: {batch: 10}\nvariants: {a: {command: [sh, w.sh]}}", "timing")


def limits_of(project, wall_ns, busy_ns=0, **timed):
    project.measure("variants: {a: {command: [sh]}}", "build")
    kernel = Amounts([timed.get("batch", 1)], [busy_ns])
    traced = Repetitions(False, [wall_ns], [busy_ns], {}, {"k": kernel}, {}, {})
    facts = of_processes("a", [process(Repetition(wall_ns, None, {}), **timed)] * 2)
    return " ".join(limits.of_subject(replace(facts, subject=project.plan.study.subjects[0], repetitions=traced)))


def test_a_time_near_the_floor_is_flagged_with_a_batch_that_clears_it(stand_ins):
    flagged = limits_of(stand_ins, 8_000, floor_ns=6_000)
    assert "an empty repetition takes 6 µs, and this one 8 µs. Set `timing: {batch: 1000, graph: true}`" in flagged
    assert "batch" not in limits_of(stand_ins, 8_000, floor_ns=6_000, cache="cold")
    assert "floor" in limits_of(stand_ins, 5_000, floor_ns=6_000)
    assert limits_of(stand_ins, 2_000, floor_ns=6_000, batch=1000, graph=True) == ""
    assert limits_of(stand_ins, 8_000) == ""


def test_a_batch_that_leaves_the_gpu_idle_between_short_kernels_is_flagged(stand_ins):
    assert "busy for 200 µs of its 800 µs (25.0%)" in limits_of(stand_ins, 8_000, busy_ns=200_000, batch=100)
    assert limits_of(stand_ins, 8_000, busy_ns=750_000, batch=100) == ""
    assert limits_of(stand_ins, 800_000, busy_ns=20_000_000, batch=100) == ""
