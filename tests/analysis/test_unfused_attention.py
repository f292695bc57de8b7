"""The traces are synthetic. test_pytorch_accuracy.py holds the savings to those of real programs."""

import pytest
from support import kernel_names as k
from support.synthetic import US
from support.training_loop import Loop

QUERY, SCORES = [64, 2048, 64], [64, 2048, 2048]


def separate(p, product="bmm", head=64):
    query = [*QUERY[:2], head]
    p.run(product, k.BF16_PRODUCT, 200 * US, [query, [64, head, 2048]], k.BF16)
    p.run("mul", k.SCALE, 360 * US, [SCORES], k.BF16)
    p.run("add", k.ADD, 750 * US, [SCORES, SCORES[1:]], k.BF16)
    p.run("_softmax", k.SOFTMAX, 770 * US, [SCORES], k.BF16)
    p.run(product, k.BF16_PRODUCT, 200 * US, [SCORES, query], k.BF16)


def fused(p):
    p.run("_cudnn_attention_forward", k.FUSED_ATTENTION, 200 * US)


def loop(attend, frame="model.py(9): forward"):
    def step(p, _):
        for _ in range(3):
            with p.frame(frame):
                attend(p)
            p.layers(1)
        p.read()

    return Loop(step)


def test_product_mask_softmax_and_product_become_one_kernel(tmp_path):
    found = loop(separate).diagnosed(tmp_path).finding("unfused_attention")
    assert found.saving == pytest.approx(loop(separate).saving(loop(fused)), abs=0.02)
    assert found.site == "model.py:9 (forward)"
    assert "64×2048×2048 scores" in found.summary and "15 kernels" in found.summary
    assert "scaled_dot_product_attention(" in found.code


def test_a_small_head_makes_the_fused_kernel_no_quicker(tmp_path):
    found = loop(lambda p: separate(p, head=16)).diagnosed(tmp_path).finding("unfused_attention")
    assert found.saving == pytest.approx(loop(separate).saving(loop(fused)), abs=0.02)


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        ("transformers/models/bert/modeling_bert.py(115): eager_attention_forward", 'attn_implementation="sdpa"'),
        ("timm/layers/attention.py(80): forward", "set_fused_attn(True)"),
        ("nn.Module: MultiheadAttention_0", "need_weights=False"),
    ],
)
def test_a_librarys_attention_is_told_that_librarys_switch(tmp_path, frame, code):
    assert code in loop(separate, frame).diagnosed(tmp_path).finding("unfused_attention").code


def test_sdpa_that_falls_back_is_told_why_and_not_to_use_sdpa(tmp_path):
    def fallen_back(p):
        with p.span("cpu_op", "aten::scaled_dot_product_attention", **{"Input Dims": [QUERY] * 3}):
            separate(p)

    found = loop(fallen_back).diagnosed(tmp_path).finding("unfused_attention")
    assert "its inputs are not 4-D" in found.summary and found.fix.startswith("Give it [batch, heads")


@pytest.mark.parametrize("attend", [fused, lambda p: separate(p, product="mm")], ids=["sdpa", "router"])
def test_sdpa_and_a_softmax_between_linear_layers_get_no_advice(tmp_path, attend):
    assert loop(attend).diagnosed(tmp_path).finding("unfused_attention") is None
