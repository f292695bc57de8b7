"""The traces are synthetic. test_pytorch_accuracy.py holds the savings to those of real programs."""

import pytest
from support import kernel_names as k
from support.synthetic import US
from support.training_loop import MS, Loop

TRANSPOSED = [k.TO_NHWC, k.BF16_CONVOLUTION, k.TO_NCHW]


def loop(kernels=TRANSPOSED, image=(56, 56), norm_ns=0, then=None):
    shape = [128, 256, *image]

    def step(p, _):
        for _ in range(5):
            p.run("cudnn_convolution", kernels, 200 * US, [shape, [256, 256, *(1 for _ in image)]], k.BF16)
            if norm_ns:
                p.run("native_batch_norm", k.BATCH_NORM, norm_ns, [shape], k.BF16)
            if then:
                p.run(*then, [shape], k.BF16)
        p.read()

    return Loop(step)


def test_the_transposes_about_each_convolution_go(tmp_path):
    found = loop().diagnosed(tmp_path).findings[0]
    assert found.cause == "memory_layout" and "memory_format=torch.channels_last)" in found.code
    assert found.saving == pytest.approx(loop().saving(loop([k.BF16_CONVOLUTION])), abs=0.02)


def test_batch_norm_may_gain_more_than_the_transposes_cost(tmp_path):
    # It moves 411 MB, which takes 0.56 ms at the 740 GB/s of an H100's kernels for channels-last.
    slow, fixed = loop(norm_ns=2 * MS), loop([k.BF16_CONVOLUTION], norm_ns=560 * US)
    found = slow.diagnosed(tmp_path).finding("memory_layout")
    assert found.saving == pytest.approx(slow.saving(fixed), abs=0.02)
    assert "Batch norm is slow in this layout" in found.summary


def test_volumes_have_their_own_format(tmp_path):
    assert "channels_last_3d" in loop(image=(8, 8, 8)).diagnosed(tmp_path).finding("memory_layout").code


@pytest.mark.parametrize("settings", [{"kernels": [k.BF16_CONVOLUTION]}, {"image": (1, 3000)}, {"image": (3000,)}])
def test_no_advice_without_transposes_or_for_a_1d_convolution(tmp_path, settings):
    assert loop(**settings).diagnosed(tmp_path).finding("memory_layout") is None


def test_no_advice_where_each_image_would_be_copied_back_for_its_padding(tmp_path):
    padding = "reflection_pad2d", "void at::native::(anonymous namespace)::reflection_pad2d_out_kernel<float>", 200 * US
    assert loop(then=padding).diagnosed(tmp_path).saving_of("channels_last") == 0


def test_the_gradient_of_upsampling_has_a_quicker_twin(tmp_path):
    # Its 103 million elements take 2.57 ms at the twin's rate on an H100.
    name, kernel = (
        "upsample_bilinear2d_backward",
        "void at::native::upsample_bilinear2d_backward_out_frame<float, float>",
    )
    slow, fixed = loop(then=(name, kernel, 9 * MS)), loop([k.BF16_CONVOLUTION], then=(name, kernel, 2570 * US))
    assert slow.diagnosed(tmp_path).finding("memory_layout").saving == pytest.approx(slow.saving(fixed), abs=0.02)


@pytest.mark.parametrize("name", ["reflection_pad2d", "native_group_norm"])
def test_the_compiler_makes_no_such_copy(tmp_path, name):
    kernel = "void at::native::(anonymous namespace)::reflection_pad2d_out_kernel<float>"
    savings = [
        loop(norm_ns=400 * US, then=(each, kernel, 200 * US)).diagnosed(tmp_path).saving_of("compile")
        for each in (name, "replication_pad2d")
    ]
    assert savings[0] == pytest.approx(savings[1]) and savings[0] > 0.3
