"""The traces are synthetic. test_pytorch_accuracy.py holds the savings to those of real programs."""

import pytest
from support import kernel_names as k
from support.synthetic import US
from support.training_loop import Loop

PASSES = [("_foreach_mul_", k.FOREACH, 500 * US)] * 8  # they move 18 values a parameter, and a fused kernel moves 7
ONE_BY_ONE = [("add_", k.ADD, 2 * US)] * 400
FUSED = [("_fused_adamw_", k.FUSED_ADAM, 1550 * US)]


def loop(update, name="AdamW", closure=False):
    def passes(p):
        p.layers(5)
        p.run("add", k.ADD, 300 * US)
        p.read()

    def step(p, _):
        if not closure:
            passes(p)
        with p.span("user_annotation", f"Optimizer.step#{name}.step"):
            if closure:
                passes(p)
            for kernel in update:
                p.run(*kernel)
        p.read()

    return Loop(step)


@pytest.mark.parametrize("closure", [False, True])
def test_a_pass_for_each_operation_becomes_one(tmp_path, closure):
    found = loop(PASSES, closure=closure).diagnosed(tmp_path).findings[0]
    assert found.cause == "unfused_optimizer" and "AdamW(model.parameters(), lr=lr, fused=True)" in found.code
    assert "8 kernels and 4 ms" in found.summary
    assert found.saving == pytest.approx(loop(PASSES).saving(loop(FUSED)), abs=0.02)


def test_a_loop_over_the_parameters_costs_the_host(tmp_path):
    found = loop(ONE_BY_ONE).diagnosed(tmp_path).finding("unfused_optimizer")
    assert "one at a time, in 400 kernels" in found.summary
    assert found.saving > 0.15


def test_an_optimizer_with_no_fused_kernel_is_told_foreach_or_nothing(tmp_path):
    assert "foreach=True" in loop(ONE_BY_ONE, "RMSprop").diagnosed(tmp_path).finding("unfused_optimizer").code
    assert loop(PASSES, "RMSprop").diagnosed(tmp_path).finding("unfused_optimizer") is None


@pytest.mark.parametrize(("update", "name"), [(FUSED, "AdamW"), (ONE_BY_ONE, "MyOwn")])
def test_a_fused_or_unknown_optimizer_gets_no_advice_and_compiling_does_not_claim_it(tmp_path, update, name):
    causes = [finding.cause for finding in loop(update, name).diagnosed(tmp_path).findings]
    assert not {"unfused_optimizer", "unfused_pointwise"} & set(causes)
