"""The traces are synthetic. test_pytorch_accuracy.py holds the savings to those of real programs."""

import pytest
from support import kernel_names as k
from support.synthetic import US
from support.training_loop import Loop


def loop(kernel, each, rows=8192, vocabulary=50257, shapes=True):
    def step(p, _):
        with p.frame("nn.Module: Head_0"):
            p.run("mm", kernel, each, [[rows, 768], [768, vocabulary]] if shapes else (), k.BF16)
        p.layers(5)
        p.read()

    return Loop(step)


SLOW, FIXED = loop(k.ODD_PRODUCT, 5500 * US), loop(k.BF16_PRODUCT, 870 * US, vocabulary=50304)


def test_the_odd_size_is_named_with_what_to_pad_it_to(tmp_path):
    found = SLOW.diagnosed(tmp_path).findings[0]
    assert (found.cause, found.code) == ("misaligned_shapes", "size = 50304  # was 50257")
    assert "in `Head`" in found.summary
    assert found.saving == pytest.approx(SLOW.saving(FIXED), abs=0.02)


def test_an_odd_batch_is_not_the_size_to_pad(tmp_path):
    assert (
        loop(k.ODD_PRODUCT, 5500 * US, rows=8191).diagnosed(tmp_path).findings[0].fix.startswith("Pad 50257 to 50304.")
    )


def test_with_no_shapes_the_kernels_name_shows_it(tmp_path):
    found = loop(k.ODD_PRODUCT, 5500 * US, shapes=False).diagnosed(tmp_path).findings[0]
    assert found.cause == "misaligned_shapes" and "A trace with shapes names it" in found.fix
    assert found.saving == pytest.approx(SLOW.saving(FIXED), abs=0.03)


def test_an_odd_size_on_a_fast_kernel_or_in_fp32_is_no_finding(tmp_path):
    for kernel in (k.BF16_PRODUCT, "void cutlass::Kernel2<cutlass_80_simt_sgemm_128x128_8x4_tn_align1>(Params)"):
        assert loop(kernel, 5500 * US).diagnosed(tmp_path).finding("misaligned_shapes") is None
