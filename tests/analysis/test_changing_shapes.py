"""Advice for programs whose tensors have other shapes in each step. The traces are synthetic."""

import pytest
from support import kernel_names as k
from support.synthetic import US
from support.training_loop import Loop


def loop(rows=lambda _: 64, boxes=lambda _: 5, layers=lambda _: 20):
    """A model, a loss in small operators, and their backward pass."""

    def step(p, number):
        def model():
            for _ in range(layers(number)):
                p.run("mm", k.BF16_PRODUCT, 2 * US, [[rows(number), 64], [64, 64]], k.BF16)
                p.run("add", k.ADD, 2 * US, [[rows(number), 64]], k.BF16)

        def loss():
            for _ in range(30):
                p.run("add", k.ADD, 2 * US, [[boxes(number), 4]])
            p.run("sum", "void at::native::reduce_kernel<512, 1>()", 2 * US, [[boxes(number), 4]])

        with p.frame("nn.Module: Net_0"), p.span("cpu_op", "aten::linear", **{"Sequence number": 2 * number}):
            model()
        with p.span("cpu_op", "aten::mse_loss", **{"Sequence number": 2 * number + 1}):
            loss()
        for part, sequence in ((loss, 2 * number + 1), (model, 2 * number)):
            with p.span("cpu_op", "autograd::engine::evaluate_function: Backward0", **{"Sequence number": sequence}):
                part()
        p.read()

    return Loop(step)


@pytest.mark.parametrize(
    ("parts", "in_step", "in_model"),
    [
        ({}, False, False),
        ({"rows": lambda number: 64 + number}, True, True),
        ({"boxes": lambda number: 2 + number}, True, False),
        ({"layers": lambda number: 20 + number % 2}, False, False),
    ],
)
def test_a_cuda_graph_is_advised_with_padding_where_its_part_needs_that(tmp_path, parts, in_step, in_model):
    found = loop(**parts).diagnosed(tmp_path).finding("launch_overhead")
    assert ("first pad" in found.fix, "first pad" in found.options[0].fix) == (in_step, in_model)


def test_a_loss_whose_shapes_alone_change_is_not_compiled_with_the_model(tmp_path):
    assert loop().diagnosed(tmp_path).saving_of("cuda_graphs+compile_loss")
    assert loop(boxes=lambda number: 2 + number).diagnosed(tmp_path).saving_of("cuda_graphs+compile_loss") is None


def test_only_a_loss_that_would_be_compiled_counts_among_the_models_kernels(tmp_path):
    of_model, of_loss = 2 * 2 * 20, 2 * 31
    assert loop().diagnosed(tmp_path).kernels_of_model() == of_model + of_loss
    assert loop(boxes=lambda number: 2 + number).diagnosed(tmp_path).kernels_of_model() == of_model


def test_its_own_functions_are_to_be_compiled_instead(tmp_path):
    assert loop().diagnosed(tmp_path).saving_of("compile_functions") is None
    # Its forward pass makes 31 of a step's 142 launches, and keeps some of their time.
    assert 0.05 < loop(boxes=lambda number: 2 + number).diagnosed(tmp_path).saving_of("compile_functions") < 31 / 142
