"""The traces are synthetic."""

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


def test_the_same_operator_outside_autograd_is_not_anomaly_mode(tmp_path):
    assert loop(own_check=True).diagnosed(tmp_path).finding("debug_checks") is None
