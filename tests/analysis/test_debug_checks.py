"""The traces are synthetic."""

from contextlib import nullcontext

import pytest
from support.synthetic import US
from support.training_loop import MS, Loop, only


def loop(anomaly=False, blocking=False, own_check=False):
    def step(p, _):
        p.blocking_launches = blocking
        for _ in range(30):
            p.launch(60 * US, inside=200 * US * anomaly)
        for _ in range(30):
            with p.op("autograd::engine::evaluate_function: MmBackward0"):
                p.launch(60 * US)
                if anomaly:
                    p.launch(5 * US, "aten::isnan")
                    p.launch(5 * US, "aten::_is_any_true")
                    p.read()
        if own_check:
            p.launch(5 * US, "aten::_is_any_true")
        p.launch(MS)
        p.read()

    return Loop(step)


@pytest.mark.parametrize(
    ("slow", "words"), [({"anomaly": True}, "set_detect_anomaly(False)"), ({"blocking": True}, "CUDA_LAUNCH_BLOCKING")]
)
def test_a_check_takes_its_waits_and_its_host_time_with_it(tmp_path, slow, words):
    found = only(loop(**slow).diagnosed(tmp_path, stacks=False), "debug_checks")
    assert found.saving == pytest.approx(loop(**slow).saving(loop()), abs=0.04)
    assert words in found.code


def sampling(validates, inside=None):
    def step(p, _):
        for _ in range(20):
            p.launch(5 * US, inside=50 * US)
            with p.op(inside) if inside else nullcontext():
                for operator in ["aten::ge", "aten::le", "aten::__and__", "aten::_is_all_true"] * validates:
                    p.launch(2 * US, operator, inside=20 * US)
                if validates:
                    p.read("aten::is_nonzero")
        p.read()

    return Loop(step)


def test_a_distributions_checks_take_their_comparisons_and_their_waits_with_them(tmp_path):
    found = sampling(True).diagnosed(tmp_path, stacks=False).finding("debug_checks")
    assert found.saving == pytest.approx(sampling(True).saving(sampling(False)), abs=0.05)
    assert found.apply == "no_distribution_checks"


def test_an_operators_own_check_is_not_a_distributions(tmp_path):
    assert sampling(True, "aten::normal").diagnosed(tmp_path).finding("debug_checks") is None


def test_the_same_operator_outside_autograd_is_not_anomaly_mode(tmp_path):
    assert loop(own_check=True).diagnosed(tmp_path).finding("debug_checks") is None
