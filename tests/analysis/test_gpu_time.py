"""Operators, their FLOPs and their sites. The trace is PyTorch's own, from the CPU, with synthetic kernels put in."""

import json
import subprocess

import jsonschema
import pytest
from gpuwhy import bundled
from gpuwhy.analysis.pytorch.arithmetic import demand
from gpuwhy.analysis.pytorch.frames import Owner, owner
from gpuwhy.analysis.pytorch.operator import Operator
from gpuwhy.analysis.timeline.diagnosis import examine
from gpuwhy.analysis.timeline.trace_file import examine_file
from gpuwhy.formats.traces import any_trace, parquet
from hypothesis import given
from hypothesis import strategies as st
from support.synthetic import US, Program

TRAIN = """\
import json, torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(48, 10)

    def forward(self, x):
        return self.out(x.flatten(1)[:, :48])

def features(x):
    return convolutions(x)

def step():
    loss = head(features(torch.ones(2, 3, 17, 19))).sum()
    loss.backward()

convolutions = nn.Sequential(
    nn.Conv2d(3, 8, 3, stride=2, padding=1),
    nn.Conv2d(8, 12, (3, 1), dilation=2, groups=4),
    nn.ConvTranspose2d(12, 6, 4, stride=2, padding=1),
)
head = Head()
with torch.profiler.profile(record_shapes=True, with_stack=True) as profile:
    step()
profile.export_chrome_trace("cpu.json")
with FlopCounterMode(display=False) as counter:
    step()
names = [f"{by}_convolution{how}" for by in ("cudnn", "miopen") for how in ("", "_transpose")] + ["_conv_depthwise2d"]
print(json.dumps({
    "flops": {str(op): n for op, n in counter.get_flop_counts()["Global"].items()},
    "inputs": {n: [a.name for a in getattr(torch.ops.aten, n).default._schema.arguments] for n in names},
}))
"""
LAUNCHING = ("aten::convolution", "aten::convolution_backward", "aten::addmm", "aten::mm")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, torch_python):
    folder = tmp_path_factory.mktemp("recorded")
    (folder / "train.py").write_text(TRAIN)
    printed = subprocess.run([torch_python, "train.py"], cwd=folder, check=True, capture_output=True).stdout
    return json.loads(printed), (folder / "cpu.json").read_text()


def write(path, events, gpu="NVIDIA H100 80GB HBM3"):
    path.write_text(json.dumps({"deviceProperties": [{"id": 0, "name": gpu}], "traceEvents": events}))
    return path


def launch(number, time, kernel="gemm", duration=1, call="cudaLaunchKernel", pid=1, tid=1):
    args = {"correlation": number, "device": 0, "stream": 7}
    common = {"ph": "X", "pid": pid, "tid": tid, "args": args}
    yield common | {"cat": "cuda_runtime", "name": call, "ts": time, "dur": 0.002}
    yield common | {"cat": "kernel", "name": kernel, "ts": time + 2, "dur": duration}


def with_kernels(recorded, path, keep=lambda event: True, **about):
    events = [event for event in json.loads(recorded[1])["traceEvents"] if keep(event)]
    for number, op in enumerate([event for event in events if event["name"] in LAUNCHING], 1):
        events += launch(number, op["ts"] + 0.01, pid=op["pid"], tid=op["tid"])
    return write(path / "trace.json", events, **about)


def operator(name, time, shapes, dtype="float"):
    args = {"Input Dims": shapes, "Input type": [dtype] * len(shapes)}
    return {"ph": "X", "cat": "cpu_op", "name": name, "pid": 1, "tid": 1, "ts": time - 1, "dur": 2, "args": args}


def diagnosed(path):
    return examine(any_trace.read(path)).diagnosis


def test_flops_equal_those_of_pytorchs_counter(recorded, tmp_path):
    found, theirs = diagnosed(with_kernels(recorded, tmp_path)), recorded[0]["flops"]
    ours = {name.replace("::", "."): sum(op.flops for op in found.operators if op.name == name) for name in LAUNCHING}
    # The counter takes a grouped convolution's weight gradient to join every input channel to every output.
    grouped = 2 * (2 * 5 * 10) * (12 * 2 * 3)
    assert ours == theirs | {"aten.convolution_backward": theirs["aten.convolution_backward"] - 3 * grouped}
    assert found.utilisation.flops == sum(ours.values())
    jsonschema.validate(
        json.loads(json.dumps(found.to_json())), json.loads((bundled.ROOT / "schemas/timeline.schema.json").read_text())
    )


def test_backward_work_has_the_site_and_module_of_its_forward_operator(recorded, tmp_path):
    found = {(op.name, op.site, op.module) for op in diagnosed(with_kernels(recorded, tmp_path)).operators}
    assert found == {
        *((name, "train.py:10 (forward)", "Head/Linear") for name in LAUNCHING[2:]),
        *(
            (name, "train.py:13 (features)", f"Sequential/{module}")
            for name in LAUNCHING[:2]
            for module in ("Conv2d", "ConvTranspose2d")
        ),
    }


def test_stored_tables_give_the_same_products(recorded, tmp_path):
    trace = any_trace.read(with_kernels(recorded, tmp_path))
    parquet.write(trace, tmp_path / "tables")
    direct, stored = (
        [op for op in examine(each).diagnosis.operators if op.name.endswith("mm")]
        for each in (trace, parquet.read(tmp_path / "tables"))
    )
    assert direct == stored != []


def test_with_no_functions_the_site_is_the_module(recorded, tmp_path):
    found = diagnosed(with_kernels(recorded, tmp_path, lambda event: ".py(" not in event["name"]))
    assert {op.site for op in found.operators if op.name == "aten::mm"} == {"Head/Linear"}


def test_what_is_missing_is_a_limit_that_says_how_to_record_it(tmp_path):
    bare = diagnosed(write(tmp_path / "bare.json", [operator("aten::mm", 10, []), *launch(1, 10)]))
    assert "`torch.profiler.profile(record_shapes=True, with_stack=True)`" in " ".join(bare.limits)
    assert (bare.operators[0].name, bare.operators[0].flops, bare.utilisation) == ("aten::mm", None, None)


def test_an_unknown_card_is_named_and_gets_no_share(recorded, tmp_path):
    found = diagnosed(with_kernels(recorded, tmp_path, gpu="NVIDIA X9"))
    assert any("peak" in limit and "NVIDIA X9" in limit for limit in found.limits)
    assert {op.peak_share for op in found.operators} == {None} and found.utilisation is None


@pytest.mark.parametrize(
    ("dtype", "kernel", "arithmetic", "peak"),
    [
        ("float", "sgemm", "fp32", 66.9e12),
        ("float", "gemm_tf32f32", "tf32", 494.7e12),
        ("c10::BFloat16", "nvjet", "bf16", 989.4e12),
    ],
)
def test_a_product_is_held_against_the_peak_of_its_arithmetic(tmp_path, dtype, kernel, arithmetic, peak):
    events = [operator("aten::mm", 10, [[4096, 4096]] * 2, dtype), *launch(1, 10, kernel, 4000)]
    events += [operator("aten::add", 4020, [[2**28]] * 2), *launch(2, 4020, "add", 1990)]
    found = diagnosed(write(tmp_path / "trace.json", events))
    product, add = found.operators
    assert (product.arithmetic, product.bound, add.bound) == (arithmetic, "arithmetic", "memory")
    assert product.peak_share == pytest.approx(2 * 4096**3 / 4e-3 / peak)
    assert add.peak_share == pytest.approx(3 * 4 * 2**28 / 1.99e-3 / 3.35e12)
    assert found.utilisation.share == pytest.approx(2 * 4096**3 / 6e-3 / peak)


def test_an_operator_with_two_kernels_is_one_call(tmp_path):
    events = [operator("aten::mm", 10, [[8, 16], [16, 4]]), *launch(1, 9.5, "split", 0.25), *launch(2, 10.5, "sum", 3)]
    (found,) = diagnosed(write(tmp_path / "trace.json", events)).operators
    assert (found.calls, found.gpu_ns, found.flops, found.kernel) == (1, 3250, 2 * 8 * 16 * 4, "sum")


def test_a_graphs_kernels_go_by_their_own_names(tmp_path):
    events = [operator("CompiledFunction", 10, []), *launch(1, 10, "triton_poi_fused_add_0", call="cudaGraphLaunch")]
    assert [op.name for op in diagnosed(write(tmp_path / "trace.json", events)).operators] == ["triton_poi_fused_add_0"]


def test_with_no_operators_kernels_are_ranked_with_their_ranges(as_a_user):
    program = Program()
    for name, kernel, duration in [("assemble", "fill", 10), ("solve", "spmv", 70), ("check", "spmv", 5)] * 2:
        with program.range(name):
            program.kernel(kernel, duration * US)
    found = [(op.name, op.calls, op.gpu_ns, op.site, op.flops) for op in as_a_user(program).operators]
    assert found == [("spmv", 4, 150 * US, "solve", None), ("fill", 2, 20 * US, "assemble", None)]


def test_a_replayed_decoder_on_a_nameless_card_leads_with_its_two_products(real_trace):
    examined = examine_file(real_trace("kineto/amd-vllm-decode.json.gz"), None)
    assert ["matmul" in op.name for op in examined.diagnosis.operators[:3]] == [True, True, False]
    assert examined.graph.model.peaks.model == "MI300X"


def test_convolutions_of_the_gpu_libraries_have_their_arguments_where_pytorch_puts_them(recorded):
    values = {"stride": "[2, 2]", "padding": "[1, 1]", "dilation": "[3, 3]"}
    for name, inputs in recorded[0]["inputs"].items():
        arguments = tuple(values.get(each, "") for each in inputs)
        found = demand(Operator(f"aten::{name}", ((1, 4, 15, 15), (4, 4, 3, 3)), ("float32",) * 2, (), arguments))
        side = 33 if "transpose" in name else 6
        assert found.flops == 2 * 144 * min(side, 15) ** 2, name
        assert found.bytes == 4 * (900 + 144 + 4 * side**2), name


Q, KV, HALF = (2, 100, 8, 64), (2, 300, 8, 64), "bfloat16"


@pytest.mark.parametrize(
    ("name", "shapes", "dtypes", "flops", "moved"),
    [
        ("bmm", [(5, 8, 16), (5, 16, 4)], [HALF] * 2, 2 * 5 * 8 * 16 * 4, 2 * (640 + 320 + 160)),
        ("addmv", [(8,), (8, 16), (16,)], [HALF] * 3, 2 * 8 * 16, 2 * (8 + 128 + 16 + 8)),
        ("_flash_attention_forward", [Q, KV, KV], [HALF] * 3, 4 * 16 * 100 * 300 * 64, 2 * 1024 * 800),
        ("_efficient_attention_backward", [Q, Q, KV, KV], [HALF] * 4, 10 * 16 * 100 * 300 * 64, 2 * 1024 * 1600),
        ("_cudnn_attention_forward", [(2, 8, 100, 64)] * 3, [HALF] * 3, 4 * 16 * 100 * 100 * 64, 2 * 1024 * 400),
        ("native_layer_norm", [(10, 32), (), (32,), (32,)], [HALF, None, HALF, HALF], 5 * 320, 2 * (640 + 64)),
        ("mul", [(10, 1), (32,)], ["float32", HALF], 320, 40 + 64 + 4 * 320),
        ("masked_fill_", [(10, 32), (32,)], [HALF, "bool"], 320, 2 * 640 + 32),
        ("gt", [(100,), ()], ["float32", None], 100, 500),
        ("sum", [(10, 32)], ["float32"], 320, 1280),
        ("copy_", [(100,), (100,)], [HALF, "float32"], 0, 600),
        ("index_select", [(5000, 32), (), (7,)], [HALF, None, "int64"], 0, 2 * 2 * 7 * 32 + 56),
    ],
)
def test_flops_and_bytes_have_their_closed_forms(name, shapes, dtypes, flops, moved):
    found = demand(Operator(f"aten::{name}", tuple(shapes), tuple(dtypes)))
    assert (found.flops, found.bytes) == (flops, moved)


def test_a_broadcast_input_is_read_once():
    op = Operator("aten::copy_", ((10, 32),) * 2, ("float32",) * 2, ((32, 1), (0, 1)))
    assert demand(op).bytes == 4 * (320 + 32)


def shapes():
    return st.lists(st.lists(st.integers(-2, 2**40), max_size=5).map(tuple), max_size=5).map(tuple)


@given(
    st.sampled_from(
        ["mm", "addmm", "convolution", "convolution_backward", "_flash_attention_forward", "index_select", "add"]
    ),
    shapes(),
    st.lists(st.sampled_from(["float32", "odd", None]), max_size=5).map(tuple),
    shapes(),
    st.lists(st.sampled_from(["", "0", "[0]", "[1.5]", "[[1]]", "True", '"a"', "{}"]), max_size=12).map(tuple),
)
def test_inputs_that_make_no_sense_give_no_error(name, shapes, dtypes, strides, arguments):
    found = demand(Operator(f"aten::{name}", shapes, dtypes, strides, arguments))
    assert found is None or min(found.flops, found.bytes) >= 0


@pytest.mark.parametrize("stride", ["[[1]]", '"a"', '["a"]', "[" * 10_000], ids=["nested", "text", "texts", "deep"])
def test_a_stride_that_is_no_number_is_not_multiplied_by_a_size(stride):
    arguments = ("", "", "", stride, "[0]", "[1]", "True")
    op = Operator("aten::convolution", ((1, 1, 2**60), (1, 1, 1)), arguments=arguments)
    assert (op.argument(3), op.argument(4), op.argument(6), demand(op)) == (None, [0], True, None)


def test_a_file_is_the_users_unless_it_is_known_to_be_installed():
    files = {
        Owner.USER: ["train.py", "models/torch_net.py", "/home/a/timm/train.py", "<ipython-input-3-ab12>"],
        Owner.LIBRARY: [
            "transformers/trainer.py",
            "/opt/lib/python3.12/site-packages/acme/net.py",
            "timm\\layers\\mlp.py",
        ],
        Owner.MACHINERY: [
            "torch/_tensor.py",
            "threading.py",
            "json/encoder.py",
            "/tmp/torchinductor_a/c/c.py",
            f"cache/62/c62{'a' * 49}.py",
            "<string>",
        ],
    }
    assert {whose: [owner(file) for file in files[whose]] for whose in files} == {
        whose: [whose] * len(files[whose]) for whose in files
    }
