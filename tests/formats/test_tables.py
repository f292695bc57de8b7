"""The Parquet tables. Traces that a test makes are synthetic, except the one that PyTorch itself writes."""

import gzip
import json
import math
import os
import re
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing

import pandas as pd
import pytest
from gpuwhy import bundled
from gpuwhy.analysis.summaries import REPORTS
from gpuwhy.analysis.timeline.diagnosis import examine
from gpuwhy.cli.main import main
from gpuwhy.collect.clean_export import clean_export
from gpuwhy.collect.clean_kineto import clean_kineto
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces import TABLES, any_trace, launches, parquet, schemas
from gpuwhy.formats.traces.trace import Tables
from support import synthetic
from support.synthetic import US, Program

DOC = (bundled.ROOT / "docs/tables.md").read_text()
GROUP = {"Process Group Name": "3", "Group size": 2, "Process Group Ranks": "[1, 5]", "dtype": "BFloat16"}


def event(category, name, start, length, tid=4242, **args):
    at = {"ts": 1_700_000_000_000_000 + start, "dur": length}
    return {"ph": "X", "cat": category, "name": name, "pid": 4242, "tid": tid, **at, "args": args}


def launch(kernel, start, length, tid=4242, **args):
    yield event("cuda_runtime", "cudaLaunchKernel", start, 2, tid, correlation=start)
    shape = {"grid": [4, 2, 1], "block": [128, 1, 1], "device": 0, "stream": 7}
    yield event("kernel", kernel, start + 5, length, 7, correlation=start, **shape, **args)


def arrow(phase, start, tid):
    return event("fwdbwd", "fwdbwd", start, 0, tid) | {"ph": phase, "id": 1}


def step():
    """Two threads use the sequence number 9, and only the arrow says whose gradient is computed."""
    inputs = {
        "Input Dims": [[8, 4], [4, 2], []],
        "Input type": ["c10::BFloat16", "float", "Scalar"],
        "Input Strides": [[4, 1], [1, 4], []],
        "Concrete Inputs": ["", "", "a-private-value"],
    }
    listed = {"Input Dims": [[[1, 2], [3, 2]], [5]], "Input type": ["TensorList", "long int"]}
    gathered = {"Collective name": "_allgather_base", "In msg nelems": 10, "Out msg nelems": 20, "Seq": 17} | GROUP
    sent = (
        {"Collective name": "send", "In msg nelems": 3, "Dst Rank": 1} | GROUP | {"Process Group Ranks": "[0, ..., 99]"}
    )
    events = [
        event("user_annotation", "step", 1, 900),
        event("user_annotation", "forward", 5, 100),
        event("python_function", "/home/someone/train.py(12): run", 6, 90),
        event("python_function", "nn.Module: Linear_0", 8, 60),
        event("cpu_op", "aten::linear", 10, 50, **{"Sequence number": 9}),
        event("cpu_op", "aten::mm", 12, 40, **inputs, **{"Sequence number": 9}),
        arrow("s", 12, 4242),
        *launch("gemm", 20, 30),
        event("cpu_op", "aten::cat", 70, 5, tid=5, **listed, **{"Sequence number": 9}),
        event("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 200, 90, 6, **{"Sequence number": 9}),
        event("cpu_op", "MmBackward0", 205, 80, 6, **{"Sequence number": 9}),
        arrow("f", 205, 6),
        event("cpu_op", "aten::t", 210, 40, 6),
        *launch("transpose", 220, 10, 6),
        *launch("ncclDevKernel_AllGather_RING_LL(Args)", 300, 50, **gathered),
        event("cpu_op", "record_param_comms", 400, 30, **sent),
        *launch("ncclDevKernel_SendRecv(Args)", 410, 50),
        *launch("ncclDevKernel_ReduceScatter_Sum_f32(Args)", 500, 50),
    ]
    job = {"rank": 5, "world_size": 8, "pg_config": [{"pg_desc": "a-private-group"}]}
    gpus = [{"id": 0, "name": "Card", "numSms": 4, "uuid": "a-private-id"}]
    return {"distributedInfo": job, "deviceProperties": gpus, "host_name": "a-private-host", "traceEvents": events}


def written(path, content):
    path.write_text(json.dumps(content))
    return path


def cleaned(raw):
    clean_kineto(raw, path := raw.with_name("clean.gz"), lambda text: text.replace("/home/someone/", ""), bool)
    return path


def rows(table, *names):
    return list(zip(*(table[name].to_pylist() for name in names), strict=True))


@pytest.fixture(params=["raw", "cleaned"])
def tables(request, tmp_path):
    raw = written(tmp_path / "raw.json", step())
    parquet.write(any_trace.read(cleaned(raw) if request.param == "cleaned" else raw), tmp_path)
    return parquet.read(tmp_path).tables()


def test_a_kernel_leads_to_its_operator_module_and_line(tables):
    (call, rank, grid_x), *_ = rows(tables.work, "call", "rank", "grid_x")
    operator, within = rows(tables.calls, "operator", "range")[call]
    name, parent, frame = rows(tables.operators, "name", "parent", "frame")[operator]
    assert (rank, grid_x, name, tables.operators["name"][parent].as_py()) == (5, 4, "aten::mm", "aten::linear")
    frames = rows(tables.frames, "module", "function", "line", "parent")
    assert (frames[frame], frames[0]) == (("Linear_0", None, None, 0), (None, "run", 12, None))
    assert (within, rows(tables.ranges, "name", "parent")) == (1, [("step", None), ("forward", 0)])
    assert rows(tables.about, "gpus", "world_size") == [(["Card"], 8)]


def test_each_tensor_has_a_shape_a_dtype_and_strides(tables):
    assert rows(tables.operators, "shapes", "dtypes", "strides")[:3] == [
        (None, None, None),
        ([[8, 4], [4, 2], []], ["bfloat16", "float32", None], [[4, 1], [1, 4], []]),
        ([[1, 2], [3, 2], [5]], [None, None, "int64"], None),
    ]


def test_all_of_a_backward_operator_leads_to_the_forward_one_that_the_arrow_names(tables):
    assert tables.operators["forward"].to_pylist() == [None, None, None, 1, 1, 1, None]


def test_a_collective_is_described_by_its_kernel_or_its_operator_or_its_name(tables):
    assert rows(
        tables.collectives, "kind", "group", "members", "sequence", "peer", "bytes", "output_bytes", "work"
    ) == [
        ("all_gather", "3", [1, 5], 17, None, 20, 40, 2),
        ("send", "3", None, None, 1, 6, None, 3),
        ("reduce_scatter", None, None, None, None, None, None, 4),
    ]


def test_cleaning_lets_no_private_text_through_any_field(tmp_path):
    content, private = step(), "/home/someone/"
    texts = dict.fromkeys(("Collective name", "Process Group Name", "Process Group Ranks", "dtype", "Seq"), private)
    lists = {
        "Input Dims": [["a-private-size"]],
        "Input type": [private, {"a-private-key": 1}],
        "Input Strides": private,
    }
    content["traceEvents"] += [event("cpu_op", "odd", 600, 1, **texts, **lists)]
    content["deviceProperties"][0]["name"] = private
    text = gzip.decompress(cleaned(written(tmp_path / "raw.json", content)).read_bytes()).decode()
    assert '"odd"' in text
    assert not re.search("private|someone|4242|17000000", text)


@pytest.mark.parametrize("value", ["text", {"a": 1}, [None], [[2**70]], [[1.5]], [[[[1]]]], -3, True])
def test_an_argument_of_an_odd_kind_spoils_no_table(tmp_path, value):
    keys = ("Input Dims", "Input type", "Input Strides", "Collective name", "In msg nelems", "Seq", *GROUP)
    content = step() | {"distributedInfo": {"rank": value, "world_size": value}}
    content["traceEvents"] += [
        event("user_annotation", "gloo:all_reduce", 600, 1, **dict.fromkeys(keys, value)),
        event("cpu_op", "odd", 700, 1, **dict.fromkeys(keys, value)),
    ]
    made = any_trace.read(written(tmp_path / "raw.json", content)).tables()
    assert (made.collectives.num_rows, made.operators["name"][-1].as_py()) == (4, "odd")


def test_a_collective_launched_before_the_trace_and_an_arrow_with_no_time_spoil_nothing(tmp_path):
    content = step()
    content["traceEvents"] += [
        *(event("user_annotation", "nccl:all_reduce", 600, 1, tid) for tid in range(20)),
        *(event("cpu_op", "aten::add", 600, 1, tid) for tid in range(20)),
        event("kernel", "ncclDevKernel_Broadcast(Args)", 0, 5, 7, correlation=9999),
        arrow("s", 0, 4242) | {"ts": None},
    ]
    made = any_trace.read(written(tmp_path / "raw.json", content)).tables()
    assert rows(made.collectives, "kind", "rank")[0] == ("broadcast", 5)


def export(path, script="", processes=1):
    programs = [Program(pid=100 + i) for i in range(processes)]
    for p in programs:
        with p.range("step"), p.range("aten::mm, seq = 4, op_id = 7, sizes = [[8, 4], []], input_op_ids = [(0,-1)]"):
            p.kernel("gemm", 10 * US, grid=6)
        with p.range("MmBackward0, seq = 4, op_id = 8"):
            p.kernel("ncclDevKernel_AllReduce_Sum_f32(Args)", 10 * US)
    with closing(sqlite3.connect(synthetic.write(path, *programs))) as database:
        database.executescript(script)
    return path


def test_ranges_from_emit_nvtx_are_operators_and_stay_ranges(tmp_path):
    parquet.write(trace := any_trace.read(export(tmp_path / "export")), tmp_path)
    stored = parquet.read(tmp_path)
    found = rows(stored.tables().operators, "name", "shapes", "forward")
    assert found == [("aten::mm", [[8, 4], []], None), ("MmBackward0", None, 0)]
    assert rows(stored.tables().collectives, "kind", "rank") == [("all_reduce", None)]
    assert stored.ranges.num_rows == trace.ranges.num_rows == 3
    assert [each.grid for each in launches.of(stored)] == [(6, 1, 1), (1, 1, 1)]


def settings(*variables):
    values = ", ".join(f"('PROCESS_0:ENVIRONMENT_VARIABLE', '{each}')" for each in variables)
    return f"CREATE TABLE META_DATA_CAPTURE (name, value); INSERT INTO META_DATA_CAPTURE VALUES {values};"


@pytest.mark.parametrize(
    ("script", "processes", "ranks", "world_size"),
    [
        (settings('RANK="3"', 'WORLD_SIZE="4"', "SLURM_PROCID=0", "PIN=314159", "PMI_RANK=private"), 1, {3}, 4),
        (settings("SLURM_PROCID=1", "SLURM_NTASKS=2"), 2, {None}, None),
        (
            f"CREATE TABLE MPI_RANKS (globalTid, rank); INSERT INTO MPI_RANKS VALUES ({101 << 24}, 6);",
            2,
            {None, 6},
            None,
        ),
    ],
    ids=["its own variables", "a launcher's variables", "MPI"],
)
def test_an_exports_ranks_survive_cleaning_and_its_environment_does_not(tmp_path, script, processes, ranks, world_size):
    clean_export(export(tmp_path / "export", script, processes), clean := tmp_path / "clean", str)
    made = any_trace.read(clean).tables()
    assert (set(made.work["rank"].to_pylist()), rows(made.about, "world_size")) == (ranks, [(world_size,)])
    assert not re.search(b"private|314159", clean.read_bytes())


def test_a_gzipped_exports_tables_outlive_its_unpacked_copy(tmp_path):
    (packed := tmp_path / "packed").write_bytes(gzip.compress(export(tmp_path / "export").read_bytes()))
    assert any_trace.read(packed).tables().work["grid_x"].to_pylist() == [6, 1]


def test_the_manuals_example_runs_and_a_users_file_is_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    written(tmp_path / "trace.json", step())
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/work.parquet").write_text("mine")
    command, example = re.findall(r"^```\w+\n(.*?)^```", DOC, re.DOTALL | re.MULTILINE)
    assert main(command.split()[1:]) == main(command.split()[1:]) == 0
    assert [path.read_text() for path in tmp_path.glob("tables/replaced-*/*")] == ["mine"]
    exec(example, found := {})
    assert found["totals"]["aten::mm", "[[8, 4], [4, 2], []]"] == 30 * US
    assert set(pd.read_parquet("tables/work.parquet").kind) == {"kernel"}
    capsys.readouterr()
    assert main(["stats", "trace.json", "--tables", "trace.json"]) == 2
    assert "trace.json" in capsys.readouterr().err


def test_the_manual_gives_every_table_and_column():
    assert TABLES == Tables._fields == tuple(schemas.SCHEMAS)
    assert {name for schema in schemas.SCHEMAS.values() for name in schema.names} | {*TABLES} <= {
        *re.findall(r"`(\w+)`", DOC)
    }


@pytest.mark.parametrize("damage", ["gone", "cut short", "another table"])
def test_a_damaged_table_is_named(tmp_path, damage):
    parquet.write(any_trace.read(export(tmp_path / "export")), tmp_path)
    path = tmp_path / "work.parquet"
    content = path.read_bytes()[:-9] if damage == "cut short" else (tmp_path / "calls.parquet").read_bytes()
    path.unlink() if damage == "gone" else path.write_bytes(content)
    with pytest.raises(GpuwhyError, match=r"work\.parquet: not a table"):
        parquet.read(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "nsys/two-processes.sqlite",
        "nsys/gb200-graph-only.sqlite",
        "kineto/a100-alexnet.json.gz",
        "kineto/h100-bert-small.json.gz",
    ],
)
def test_a_real_traces_tables_give_the_same_analysis(real_trace, tmp_path, name):
    parquet.write(trace := any_trace.read(real_trace(name)), tmp_path)
    stored = parquet.read(tmp_path)
    assert examine(stored).diagnosis == examine(trace).diagnosis
    assert all(report(stored) == report(trace) for report in REPORTS.values())


def raw_events(path, *categories):
    content = json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
    return [each for each in content["traceEvents"] if each.get("cat") in categories]


def test_parents_and_operators_agree_with_the_profilers_own_ids(real_trace):
    made = any_trace.read(path := real_trace("kineto/h100-bert-small.json.gz")).tables()
    frames = [each["args"] for each in raw_events(path, "python_function")]
    row = {each["Python id"]: position for position, each in enumerate(frames)}
    assert made.frames["parent"].to_pylist() == [row.get(each["Python parent id"]) for each in frames]
    row = {each["args"]["External id"]: position for position, each in enumerate(raw_events(path, "cpu_op"))}
    calls = raw_events(path, "cuda_runtime", "cuda_driver")
    assert made.calls["operator"].to_pylist() == [row.get(each["args"].get("External id")) for each in calls]


def test_an_older_traces_collectives_have_the_kinds_and_sizes_of_its_annotations(real_trace):
    made = any_trace.read(path := real_trace("ranks/two-of-128/rank-1.json.gz")).tables()
    sizes = {"float": 4, "int": 4, "long": 8, "unsigned char": 1, "signed char": 1}
    marks = [(each["name"], each["args"]) for each in raw_events(path, "user_annotation") if "nccl:" in each["name"]]
    expected = Counter(
        (
            name.removeprefix("nccl:").strip("_").removesuffix("_base"),
            1,
            math.prod(args["Input Dims"][0]) * sizes[args["Input type"][0]],
        )
        for name, args in marks
    )
    assert Counter(rows(made.collectives, "kind", "rank", "bytes")) == expected
    assert rows(made.about, "world_size") == [(128,)]


TRAINING = """
import sys, torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh())
with torch.profiler.profile(record_shapes=True, with_stack=True) as profile:
    model(torch.ones(2, 4)).sum().backward()
    dist.all_reduce(model[0].weight.grad)
profile.export_chrome_trace(sys.argv[1])
"""


def test_pytorchs_own_trace_of_a_training_step_keeps_its_links_through_cleaning(torch_python, tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([torch_python, "-c", TRAINING, raw := tmp_path / "raw.json"], check=True, env=environment)
    for made in (any_trace.read(path).tables() for path in (raw, cleaned(raw))):
        operators = made.operators.to_pylist()
        forward = {each["name"]: operators[each["forward"]] for each in operators if each["forward"] is not None}
        assert (forward["aten::tanh_backward"]["name"], forward["aten::mm"]["name"]) == ("aten::tanh", "aten::addmm")
        product = forward["aten::mm"]
        assert (product["shapes"][:3], product["strides"][2]) == ([[3], [2, 4], [4, 3]], [1, 4])
        assert product["dtypes"] == ["float32"] * 3 + [None] * 2
        assert "Linear_0" in made.frames["module"].to_pylist()
        assert rows(made.collectives, "kind", "rank", "bytes", "work") == [("all_reduce", 0, 3 * 4 * 4, None)]
