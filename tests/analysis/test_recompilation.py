"""The traces are synthetic."""

import pytest
from support.synthetic import US
from support.training_loop import MS, Loop, only


def loop(compiles, marked=True):
    def step(p, number):
        p.layers(2)
        with p.frame("train.py(9): forward"):
            if number in compiles:
                with p.op("_compile.compile_inner (dynamo_timed)"):
                    p.host(30 * MS)
                    with p.frame("<built-in function collect>"):
                        p.host(5 * MS)
                    p.api("cuModuleLoadData", 3 * MS)
                    for _ in range(5):  # it times a kernel's variants
                        p.launch(500 * US, f"triton::variant_{number}")
                        p.sync()
            with p.op(f"Torch-Compiled Region: 0/{sum(each <= number for each in compiles[1:])}"):
                p.layers()
        p.read()

    return Loop(step, marked=marked)


def test_compiling_in_every_step_is_one_finding_with_its_tuning_and_loading(tmp_path):
    slow = loop(range(6))
    found = only(slow.diagnosed(tmp_path), "recompilation")
    assert found.saving == pytest.approx(slow.saving(loop([])), abs=0.02)
    assert (found.site, "dynamic=True" in found.code) == ("train.py:9 (forward)", True)


@pytest.mark.parametrize("marked", [True, False])
def test_one_late_compilation_is_no_one_off(tmp_path, marked):
    assert only(loop([0, 4], marked).diagnosed(tmp_path), "recompilation").saving > 0.2


@pytest.mark.parametrize("marked", [True, False])
def test_compiling_in_the_first_step_only_is_start_up(tmp_path, marked):
    diagnosis = loop([0], marked).diagnosed(tmp_path)
    assert (diagnosis.findings, diagnosis.finding("recompilation")) == ([], None)
