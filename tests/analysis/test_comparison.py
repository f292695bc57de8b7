import pytest
from gpuwhy.analysis.summaries import nvtx_gpu_proj_sum
from gpuwhy.analysis.timeline.comparison import against
from gpuwhy.analysis.timeline.diagnosis import examine
from gpuwhy.formats.traces import nsys_sqlite
from support.synthetic import US, Program, write


def traced(path, layers, steps=5, host_us=0):
    p = Program()
    for _ in range(steps):
        with p.range("step"):
            with p.range("prepare"):
                p.host(host_us * US)
            for name, kernels in layers.items():
                with p.range(name):
                    for kernel, duration_us in kernels.items():
                        p.kernel(kernel, duration_us * US)
            p.sync()
    return nsys_sqlite.read(write(path, p))


def compared(tmp_path, old, new, **settings):
    sides = traced(tmp_path / "new", new, **settings), traced(tmp_path / "old", old)
    return against(*(examine(trace, "step") for trace in sides))


def test_new_host_work_is_charged_to_its_cause_and_range_whatever_the_number_of_steps(tmp_path):
    layers = {"layer": {"k": 100}}
    change = compared(tmp_path, layers, layers, steps=9, host_us=500)
    assert change.change_ns == 500 * US
    assert (change.by_cause[0].name, change.by_range[0].name) == ("host_work", "prepare")
    assert change.by_range[0].change_ns == pytest.approx(500 * US)


def test_renamed_and_fused_kernels_are_matched_and_the_rest_are_listed(tmp_path):
    old = {
        "attend": {"qk": 100, "softmax": 50, "av": 100},
        "mlp": {"gemm": 200, "act<1>": 30, "norm_v1": 20},
        "log": {"stats": 10},
    }
    new = {"attend": {"flash": 120}, "mlp": {"gemm": 210, "act<2>": 30, "norm_v2": 15}, "clip": {"clamp": 5}, "log": {}}
    change = compared(tmp_path, old, new)
    assert {(tuple(row.old), tuple(row.new)): (row.matched_by, row.change_ns / US) for row in change.by_kernel} == {
        (("qk", "softmax", "av"), ("flash",)): ("range", -130),
        (("gemm",), ("gemm",)): ("name", 10),
        (("act<1>",), ("act<2>",)): ("name", 0),
        (("norm_v1",), ("norm_v2",)): ("range", -5),
    }
    assert [(row.old, row.new) for row in change.unmatched] == [(["stats"], []), ([], ["clamp"])]


def test_ranges_are_projected_onto_the_work_that_they_launched(tmp_path):
    table = nvtx_gpu_proj_sum(traced(tmp_path / "t", {"a": {"x": 100, "y": 50}, "b": {"z": 30}}, host_us=9))
    found = {row["Range"]: (row["Proj Avg (ns)"] / US, row["Total GPU Ops"]) for row in table.to_pylist()}
    assert found == {":step": (182, 15), ":a": (151, 10), ":b": (30, 5)}
