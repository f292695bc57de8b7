"""The traces are synthetic. test_pytorch_accuracy.py holds the savings to those of real programs."""

import pytest
from support import kernel_names as k
from support.synthetic import US
from support.training_loop import MS, Loop, saving

SIZES = [[8192, 4096], [4096, 4096]]  # 275 GFLOP: 5.7 ms at 48 TFLOP/s, and 0.75 ms at 365


def loop(kernel=k.FP32_PRODUCT, each=5700 * US, dtype="float", host=0, shapes=SIZES):
    def step(p, _):
        for _ in range(4):
            p.run("mm", kernel, each, shapes, dtype)
            p.host(host)
        p.read()

    return Loop(step)


@pytest.mark.parametrize("shapes", [SIZES, ()])
def test_fp32_products_are_told_tf32_first_and_autocast_second(tmp_path, shapes):
    found = loop(shapes=shapes).diagnosed(tmp_path).findings[0]
    assert (found.cause, found.site) == ("full_precision", "train.py:1 (<module>)")
    assert found.saving == pytest.approx(loop().saving(loop(each=750 * US)), abs=0.02)
    assert found.saving_low < found.saving < found.saving_high < 1
    assert 'set_float32_matmul_precision("high")' in found.code
    (second,) = found.options
    assert "dtype=torch.bfloat16" in second.code and second.saving > found.saving


@pytest.mark.parametrize(
    ("length", "head", "ns", "tf32_saves"), [(50, 32, 61, 0.0), (101, 24, 199, 0.13), (512, 64, 6224, 0.63)]
)
def test_small_products_gain_little(tmp_path, length, head, ns, tf32_saves):
    """The times are those of an H200, for one head's six products."""
    count = 6 * 3 * MS // ns
    diagnosis = loop(each=3 * MS, shapes=[[count, length, length], [count, length, head]]).diagnosed(tmp_path)
    assert (diagnosis.saving_of("tf32") or 0) == pytest.approx(tf32_saves, abs=0.15)


def test_the_saving_stops_where_the_host_becomes_the_limit(tmp_path):
    slow, fixed = loop(host=4 * MS), loop(each=750 * US, host=4 * MS)
    assert slow.saving(fixed) < 0.35
    assert saving(slow.diagnosed(tmp_path), "full_precision") == pytest.approx(slow.saving(fixed), abs=0.02)


@pytest.mark.parametrize("host_us", [50, 200])
def test_work_from_before_the_trace_gains_as_the_rest_does(tmp_path, host_us):
    def unwaiting(each):
        def step(p, _):
            for _ in range(40):
                p.host(host_us * US)
                p.run("mm", k.FP32_PRODUCT, each, [[819, 4096], SIZES[1]])

        return Loop(step)

    # The profiler starts with the fourth step, while the GPU is far behind.
    program = unwaiting(570 * US)
    begun = next(event["ts"] for event in program.events if event["name"] == "ProfilerStep#3")
    program.events = [event for event in program.events if event["ts"] >= begun]
    for rows in program.rows.values():
        rows[:] = [row for row in rows if row[0] >= begun * US]
    diagnosis = program.diagnosed(tmp_path)
    assert diagnosis.step.untraced_ns == pytest.approx(40 * 570 * US, rel=0.02)
    assert saving(diagnosis, "full_precision") == pytest.approx(program.saving(unwaiting(78 * US)), abs=0.03)
    kernels = len(program.rows["CUPTI_ACTIVITY_KIND_KERNEL"])
    assert kernels > 150 and [(each.name, each.calls) for each in diagnosis.operators] == [("aten::mm", 3 * 40)]


def test_a_program_in_bfloat16_gets_no_advice(tmp_path):
    assert loop(k.BF16_PRODUCT, 750 * US, k.BF16).diagnosed(tmp_path).finding("full_precision") is None


def test_for_a_program_that_has_chosen_tf32_autocast_is_an_option_and_no_finding(tmp_path):
    diagnosis = loop(k.TF32_PRODUCT, 750 * US, "float").diagnosed(tmp_path)
    assert "full_precision" not in [each.cause for each in diagnosis.findings]
    assert diagnosis.saving_of("tf32") is None
    assert 0.25 < diagnosis.saving_of("bf16") <= 0.5  # its peak is twice TF32's


def test_each_card_is_told_only_what_it_can_do(tmp_path):
    slow = loop(each=22 * MS)
    on_v100 = slow.diagnosed(tmp_path, gpu="Tesla V100-SXM2-16GB").finding("full_precision")
    assert "dtype=torch.float16" in on_v100.code and "GradScaler" in on_v100.code and not on_v100.options
    assert slow.diagnosed(tmp_path, gpu="NVIDIA GeForce GTX 1080 Ti").finding("full_precision") is None
    unknown = slow.diagnosed(tmp_path, gpu="A card of tomorrow")
    assert unknown.finding("full_precision") is None and any("full_precision" in each for each in unknown.limits)


def test_convolutions_have_tf32_unasked_and_are_told_autocast(tmp_path):
    def step(p, _):
        p.run("cudnn_convolution", k.TF32_CONVOLUTION, MS)
        p.read()

    found = Loop(step).diagnosed(tmp_path).findings[0]
    assert (found.cause, "autocast" in found.code, found.options) == ("full_precision", True, [])


@pytest.mark.parametrize(("kernel", "is_found"), [(k.BF16_PRODUCT, False), (k.FP32_PRODUCT, True)])
def test_a_graphs_kernels_go_by_their_names_and_not_by_the_inputs_of_what_replays_it(tmp_path, kernel, is_found):
    def step(p, _):
        with p.op("CompiledFunction", SIZES[1]):
            p.graph([(kernel, MS)] * 4)
        p.read()

    assert (saving(Loop(step).diagnosed(tmp_path), "full_precision") > 0.3) == is_found
