"""The traces are synthetic. test_pytorch_accuracy.py holds the savings to those of real programs."""

import pytest
from support import kernel_names as k
from support.synthetic import US
from support.training_loop import Loop, saving

SHAPE = [16384, 4096]  # 134 MB: reading and writing it takes 90 µs at 3 TB/s


def loop(chain, shapes=(SHAPE,)):
    def step(p, _):
        for _ in range(5):
            p.run("mm", k.BF16_PRODUCT, 400 * US)
            for operator, kernel in chain:
                p.run(operator, kernel, 90 * US, shapes, k.BF16)
        p.read()

    return Loop(step)


CHAIN = [("mul", k.SCALE), ("add", k.ADD), ("mul", k.SCALE), ("tanh", k.ADD), ("mul", k.SCALE), ("add", k.ADD)]


@pytest.mark.parametrize("shapes", [(SHAPE,), ()])
def test_a_chain_moves_its_tensor_once(tmp_path, shapes):
    found = loop(CHAIN, shapes).diagnosed(tmp_path).findings[0]
    assert (found.cause, found.code) == ("unfused_pointwise", "model.compile()")
    assert "(mul, add, tanh)" in found.summary and "30 kernels" in found.summary
    assert found.saving == pytest.approx(loop(CHAIN).saving(loop(CHAIN[:1])), abs=0.04)


def test_compiling_into_a_graph_saves_what_fusing_does_where_the_gpu_is_the_limit(tmp_path):
    diagnosis = loop(CHAIN).diagnosed(tmp_path)
    (option,) = diagnosis.finding("launch_overhead").options
    assert "reduce-overhead" in option.code and option.saving > 0.4
    assert option.saving == pytest.approx(saving(diagnosis, "unfused_pointwise"), abs=0.01)


def test_a_lone_operator_has_nothing_to_fuse_with(tmp_path):
    assert saving(loop(CHAIN[:1]).diagnosed(tmp_path), "unfused_pointwise") < 0.02


def test_a_compiled_model_is_not_told_to_compile(tmp_path):
    def step(p, _):
        with p.span("cpu_op", "Torch-Compiled Region: 0/0"):
            for operator, kernel in [("triton", k.COMPILED), *CHAIN]:
                p.run(operator, kernel, 90 * US, [SHAPE], k.BF16)
        p.read()

    assert Loop(step).diagnosed(tmp_path).finding("unfused_pointwise") is None


@pytest.mark.parametrize(
    ("kind", "around", "is_fused"),
    [
        ("python_function", "nn.Module: Head_0", True),
        ("python_function", "train.py(9): choose", False),
        ("python_function", "nn.Module: CrossEntropyLoss_0", False),
        ("cpu_op", "aten::_cudnn_rnn", False),
        ("cpu_op", "torch::autograd::AccumulateGrad", False),
    ],
)
def test_compiling_the_model_fuses_only_what_the_compiler_reaches(tmp_path, kind, around, is_fused):
    def step(p, _):
        with p.frame("nn.Module: Net_0"):
            for _ in range(10):
                p.run("mm", k.BF16_PRODUCT, 50 * US)
        with p.frame("nn.Module: Head_0" if kind == "cpu_op" else "train.py(5): train"), p.span(kind, around):
            for operator, kernel in CHAIN:
                p.run(operator, kernel, 90 * US, [SHAPE], k.BF16)
        p.read()

    assert (saving(Loop(step).diagnosed(tmp_path), "unfused_pointwise") > 0.02) == is_fused


@pytest.mark.parametrize(("is_backward", "is_fused"), [(False, True), (True, False)])
def test_the_sum_that_makes_a_gradient_costs_the_host_as_much_when_compiled(tmp_path, is_backward, is_fused):
    def step(p, _):
        for _ in range(50):
            with p.span("cpu_op", "autograd::engine::evaluate_function: AddmmBackward0" if is_backward else "layer"):
                p.run("mm", k.TF32_PRODUCT, US)
                p.run("sum", "void at::native::reduce_kernel<128, 4>()", US)
                p.run("add", k.ADD, US)
                p.run("mul", k.SCALE, US)
        p.read()

    found = saving(Loop(step).diagnosed(tmp_path, stacks=False), "unfused_pointwise")
    assert found == pytest.approx(0.5 * is_fused, abs=0.05)
