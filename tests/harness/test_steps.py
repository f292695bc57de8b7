"""Find the steps of small unchanged programs, make fixes in them, and check their numbers and samples.

Each program plants what is expected of it. All run on the CPU, in forks of one process.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

import pytest
from gpuwhy import bundled
from gpuwhy.collect import ranks, unchanged
from gpuwhy.collect.steps_gate import loss_rise
from gpuwhy.formats.steps_json import Found
from gpuwhy.harness import protocol
from gpuwhy.toolchain import process

HEAD = """\
import copy, gc, itertools, time, torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, get_worker_info
def net(outputs=1):
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, outputs))
def learn(model, x):
    model(x).square().mean().backward()
x = torch.randn(16, 8)
"""
OPTIMIZER = "optimizer = torch.optim.SGD(model.parameters(), lr=0.01)\n"
UPDATE = "optimizer.step(); optimizer.zero_grad()"
VALIDATION = "model = net()\nfor _ in range(60):\n    model(x)\n"


def training(model="net()", steps=200, then="pass"):
    return f"model = {model}\n{OPTIMIZER}for i in range({steps}):\n    learn(model, x)\n    {UPDATE}\n    {then}\n"


def module(forward):
    start = "class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
    return f"{start}        self.a, self.b = net(8), net(4)\n    def forward(self, x):\n        return {forward}\n"


def reading(dataset, loader="DataLoader(Data(), batch_size=4)", each_epoch="pass"):
    loop = f"for epoch in range(99):\n    {each_epoch}\n    for batch in loader:\n        learn(model, batch)\n"
    return f"{dataset}model = net()\n{OPTIMIZER}loader = {loader}\n{loop}        {UPDATE}\n"


def stream(numbers, sample="torch.full((8,), i / 200)"):
    return dedent(f"""\
        class Data(IterableDataset):
            def __iter__(self):
                k, n = (info.id, info.num_workers) if (info := get_worker_info()) else (0, 1)
                return ({sample} for i in {numbers})
        """)


def indexed(sample):
    return dedent(f"""\
        class Data(Dataset):
            draws, level = torch.Generator().manual_seed(0), 0.0
            def __len__(self):
                return 200
            def __getitem__(self, i):
                return {sample}
        """)


GAN = """\
maker, critic = net(8), net()
of_critic, of_maker = torch.optim.RMSprop(critic.parameters()), torch.optim.Adam(maker.parameters())
for i in range(200):
    for _ in range(5):
        learn(critic, maker(x).detach()); of_critic.step(); of_critic.zero_grad()
    learn(critic, maker(x)); of_maker.step(); of_maker.zero_grad()
"""
ACCUMULATION = f"""\
model = net()
{OPTIMIZER}for i in range(1, 999):
    learn(model, x); time.sleep(0.002)
    if i % 3 == 0:
        {UPDATE}
"""
NO_MODULE = "w = torch.ones(8, requires_grad=True)\nfor i in range(200):\n    (x @ w).sum().backward()\n"
INHERITED = f"""\
class Base:
    def turn(self, times=2):
        for _ in range(times):
            learn(model, x); {UPDATE}
class Runner(Base):
    pass
model = net()
{OPTIMIZER}for i in range(200):
    Runner().turn()
"""
SCHEDULER = """\
import warnings; warnings.simplefilter("error", UserWarning)
model = net()
optimizer = torch.optim.AdamW(model.parameters())
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=200)
torch.autograd.set_detect_anomaly(True)
for i in range(200):
    learn(model, x); optimizer.step(); optimizer.zero_grad(); scheduler.step()
    gc.collect()
"""
COPIES = f"""\
model = net()
{OPTIMIZER}for i in range(200):
    learn(model, x); {UPDATE}
    if i == 5:
        torch.save(model, "whole.pt")
        for other in copy.deepcopy(model), torch.load("whole.pt", weights_only=False):
            nn.utils.vector_to_parameters(torch.zeros(161), other.parameters())
            assert not other(x).any() and model(x).any()
"""
SPLITS = "[DataLoader(data, 4, persistent_workers=False) for data in (Data(), Changing())][0]"
CHANGING = "class Changing(Data):\n    def harden(self):\n        self.level += 1\n"
SLOW_FETCH = "list(DataLoader([0], collate_fn=lambda _: time.sleep(0.08)))"
RECORDS = "import os\nopen('records', 'wb').write(bytes(range(200)) * 999)\nfile = open('records', 'rb')\n"
SEEKING = "(file.seek(i * 999), torch.full((8,), file.read(1)[0] / 200))[1]"
SERVER = """\
import socket, threading
link, server = socket.socketpair()
threading.Thread(target=lambda: [server.send(server.recv(1)) for _ in range(9999)], daemon=True).start()
"""
# With no GPU there is no graph, so these check only the lines that go around one.
NO_COMPILER = "torch.compile = lambda function, **_: function\n"
KEPT_GRADIENTS = f"""\
model = net()
{OPTIMIZER}for i in range(200):
    learn(model, x)
    first = model[0].weight.grad
    with torch.inference_mode():
        model(x)
    learn(model, x)
    assert torch.allclose(model[0].weight.grad, 2 * first)
    {UPDATE}
"""
MARKED_STEPS = "    assert torch._inductor.cudagraph_trees.MarkStepBox.mark_step_counter == -2 - i\n"
STARTING_COMPILERS = """\
import concurrent.futures, functools, torch._inductor.async_compile as library
library.AsyncCompile.process_pool = functools.cache(lambda: concurrent.futures.ThreadPoolExecutor(1))
start = library.AsyncCompile.process_pool().submit(time.sleep, 0.7)
"""
BF16, WORKERS = {"apply": ["bf16"]}, {"apply": ["workers"]}
PROGRAMS = {
    "gan": (GAN, {}),
    "accumulation": (ACCUMULATION, {}),
    "inference": ("model = net()\nwith torch.inference_mode():\n    for i in range(200):\n        model(x)\n", BF16),
    "graphs, accumulation": (
        NO_COMPILER + KEPT_GRADIENTS,
        {"apply": ["cuda_graphs"], "known": {"models": 1, "accumulates": True}},
    ),
    "graphs, gan": (
        NO_COMPILER + GAN + MARKED_STEPS,
        {"apply": ["cuda_graphs"], "known": {"models": 2, "accumulates": True, "last_model": 0}},
    ),
    "compilers start": (STARTING_COMPILERS + training(then="start.done() or time.sleep(0.02)"), {"mode": "timing"}),
    "varying shapes": (training().replace("learn(model, x)", "learn(model, x[: 1 + i % 16])"), {}),
    "no module": (NO_MODULE, {}),
    "saves": (training(then="i % 5 or (torch.save(x, 'x.pt'), time.sleep(0.08))"), {}),
    "evaluates": (training(then=f"model.state_dict(); i % 5 or (model.eval(), {SLOW_FETCH}, model.train())"), {}),
    "always saves": (training(then="torch.save(x, 'x.pt'); time.sleep(0.01)"), {}),
    "sliced": (
        module("self.a(x) if x.stride(0) == 9 else 1 / 0") + "x = torch.randn(16, 9)[:, 1:]\n" + training("Net()"),
        BF16,
    ),
    "validation first": (VALIDATION + training("model"), {}),
    "only validation": (VALIDATION + OPTIMIZER, {}),
    "only validation, again": (VALIDATION + OPTIMIZER, {"known": {"step": "a call of Sequential"}}),
    "named": (INHERITED, {"step": "Runner.turn"}),
    "named with its module": (INHERITED, {"step": "train.Base.turn"}),
    "short": (training(steps=15), {}),
    "short, again": (training(steps=15), {"available": 11}),
    "crash": (training(then="assert i < 6, 'planted'"), {}),
    "fixes": (SCHEDULER, {"apply": ["bf16", "fused_optimizer", "no_gc_collect", "no_debug_checks"]}),
    "no effect": (training(), {"apply": ["channels_last"]}),
    "has bf16": (
        training(then="pass").replace("for ", "model.forward = torch.autocast('cpu')(model.forward)\nfor "),
        {},
    ),
    "copies": (COPIES, BF16),
    "checkpointed": (
        "from torch.utils.checkpoint import checkpoint\n"
        + module("checkpoint(self.b, self.a(x), use_reentrant=True)")
        + training("Net()"),
        BF16,
    ),
    "dropout": (training("nn.Sequential(nn.Dropout(), net())"), BF16),
    # bfloat16 keeps 8 bits, so 1000 + y is rounded to a multiple of 4.
    "cancellation": (module("self.b(self.a(x) + 1000 - 1000)") + training("Net()"), BF16),
    "classes": (module("self.a(x).gt(9).long()") + "model = Net()\nfor i in range(200):\n    model(x)\n", BF16),
    "sharded": (reading(stream("range(k, 200, n)")), WORKERS),
    "unsharded": (reading(stream("range(200)")), WORKERS),
    "endless, augmented": (reading(stream("itertools.count()", "i / 200 + torch.rand(8)")), WORKERS),
    "endless draws": (reading(stream("itertools.count()", "torch.randn(8)")), WORKERS),
    "remainder": (reading(stream("range(k * (101 // n), (k + 1) * (101 // n))")), WORKERS),
    "own generator": (reading(indexed("torch.randn(8, generator=self.draws)")), WORKERS),
    "own noise": (reading(indexed("i / 200 + torch.randn(8, generator=self.draws)")), WORKERS),
    "noise": (reading(indexed("i / 200 + torch.randn(8)"), "DataLoader(Data(), batch_size=None)"), WORKERS),
    "constant": (reading(indexed("torch.ones(8)"), "DataLoader(Data(), 4, False, None, None, 0)"), WORKERS),
    "changed": (reading(indexed("x[0] * self.level"), each_epoch="loader.dataset.level = epoch / 99"), WORKERS),
    "shared file": (RECORDS + reading(indexed(SEEKING)), WORKERS),
    "shared file, one worker": (RECORDS + reading(indexed(SEEKING)), {"apply": ["one_worker"]}),
    "shared stream": (RECORDS + reading(stream("iter(lambda: file.read(1)[0], None)")), WORKERS),
    "shared connection": (SERVER + reading(indexed("x[0] * link.send(bytes([i])) * link.recv(1)[0] / 200")), WORKERS),
    "idle connection": (SERVER + reading(indexed("x[0] * i / 200")), WORKERS),
    "placed reads": (RECORDS + reading(indexed("x[0] + os.pread(file.fileno(), 1, i)[0] / 200")), WORKERS),
    "logged reads": ("log = open('log', 'w+')\n" + reading(indexed("print(i, file=log, flush=True) or x[0]")), WORKERS),
    "unsharded, one worker": (reading(stream("range(200)")), {"apply": ["one_worker"]}),
    "splits": (reading(indexed("torch.randn(8)") + CHANGING, SPLITS), WORKERS),
}


JOIN = """\
import os, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", init_method=f"file://{os.environ['GPUWHY_REPORT']}.store", rank=rank, world_size=2)
"""
SHARDED = """\
from torch.distributed.fsdp import fully_shard
def sharded(model):
    fully_shard(model.a)
    return fully_shard(model)
"""
# A sum over the ranks inside the model, as in tensor parallelism. Only rank 1's gradients are chaotic.
SUMMING = module("(dist.all_reduce(torch.ones(1)), self.b(self.a(x)).mul(1 + 999 * rank).sin().mul(1e-4) + 1)[1]")
PIPELINE = """\
model = net(8)
with torch.no_grad():
    for i in range(200):
        dist.send(model(x), 1) if rank == 0 else (dist.recv(x, 0), model(x))
"""
OWN_PROFILER = "if rank == 0:\n    (own := torch.profiler.profile()).start()\n"
UNEVEN_WARM_UP = "if rank == 1:\n    iter(idle := DataLoader(range(9), num_workers=1, prefetch_factor=9))\n"
COLLECTS = "if rank:\n        gc.collect(0)\n    else:\n        gc.collect(1)"
JOBS = {
    "ddp": (
        UNEVEN_WARM_UP + training("DDP(net())", then=COLLECTS),
        {"apply": ["bf16", "no_gc_collect"]},
    ),
    "ddp, collecting": (training("DDP(net())", then="rank and gc.collect()"), {}),
    "ddp, timed": (training("DDP(net())"), {"mode": "timing"}),
    "ddp, short": (training("DDP(net())", steps=18), {}),
    "ddp, short again": (training("DDP(net())", steps=18), {"available": 14}),
    "ddp, no effect": (training("DDP(net())"), {"apply": ["channels_last"]}),
    "ddp, own profiler": (
        OWN_PROFILER + training("DDP(net())", then="rank or gc.collect(0)"),
        {"apply": ["no_gc_collect"]},
    ),
    "ddp, cancellation": (module("self.b(self.a(x) + 1000 * rank - 1000 * rank)") + training("DDP(Net())"), BF16),
    "ddp, repeats": (
        reading(stream("(range(200) if rank else range(k, 200, n))")).replace("= net()", "= DDP(net())"),
        WORKERS,
    ),
    "fsdp": (SHARDED + module("self.b(self.a(x))") + training("sharded(Net())"), BF16),
    "fsdp, cancellation": (SHARDED + module("self.b(self.a(x) + 1000 - 1000)") + training("sharded(Net())"), BF16),
    "summing": (SUMMING + training("DDP(Net())"), BF16),
    "pipeline": (PIPELINE, {}),
}
PROGRAMS |= {name: (JOIN + text, {"ranks": 2, **told}) for name, (text, told) in JOBS.items()}


@pytest.fixture(scope="module")
def temporary():
    """A worker's socket is made here, and its path must be short."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder


@pytest.fixture(scope="module")
def ran(torch_python, tmp_path_factory, temporary):
    """By program: what the harness found, its folder, and the lines that its patch adds and removes."""
    root = tmp_path_factory.mktemp("programs")
    folders = {name: root / str(number) for number, name in enumerate(PROGRAMS)}
    for name, (text, own) in PROGRAMS.items():
        (project := folders[name] / "project").mkdir(parents=True)
        (project / "train.py").write_text(HEAD + text)
        told = {"step": "auto", "apply": [], "available": None, "known": {}, "folder": str(project)}
        told |= {"shadow": str(folders[name] / "held"), "passing": [str(folders[name]), temporary]}
        (folders[name] / "told.json").write_text(json.dumps(told | own))
    runner = Path(__file__).with_name("forked_programs.py").read_text()
    env = os.environ | {
        "PYTHONPATH": str(bundled.ROOT / "workflow"),
        "PYTHONDONTWRITEBYTECODE": "",
        "TMPDIR": temporary,
    }
    subprocess.run([torch_python, "-c", runner, json.dumps(list(map(str, folders.values())))], env=env, check=True)

    def read(name):
        folder = folders[name]
        job = ranks.joined(folder / "report.json")
        assert job or (folder / protocol.FOUND).exists(), (folder / "log").read_text()
        assert (folder / protocol.CRASH).exists() == (name == "crash"), (folder / "log").read_text()
        patch = (folder / protocol.PATCH).read_text() if (folder / protocol.PATCH).exists() else ""
        changed = [line for line in patch.splitlines()[2:] if line[0] in "+-"]
        found = job or Found(**json.loads((folder / protocol.FOUND).read_text()))
        return SimpleNamespace(**vars(found), folder=folder, changed=changed)

    return read


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("gan", "a step of Adam"),
        ("accumulation", "a step of SGD"),
        ("inference", "a call of Sequential"),
        ("no module", "a backward pass"),
        ("validation first", "a step of SGD"),
        ("only validation, again", "a call of Sequential"),
        ("named", "a call of Runner.turn"),
        ("named with its module", "a call of train.Base.turn"),
    ],
)
def test_a_step_is_one_turn_of_the_main_loop(ran, name, step):
    found = ran(name)
    assert (found.step, found.fault) == (step, None)
    assert found.step_ns


def test_a_step_holds_all_the_batches_that_it_accumulates(ran):
    assert ran("accumulation").step_ns >= 3 * 2e6


def test_the_backward_passes_show_what_a_cuda_graph_must_keep(ran):
    shown = [(each.models, each.accumulates, each.last_model) for each in map(ran, ("accumulation", "saves", "gan"))]
    assert shown == [(1, True, None), (1, False, None), (2, True, 0)]


@pytest.mark.parametrize("name", ["graphs, accumulation", "graphs, gan"])
def test_the_lines_around_a_cuda_graph_copy_the_gradients_and_mark_each_step(ran, name):
    assert ran(name).steps >= 20  # each of which asserts that
    assert ran(name).fault == "cuda_graphs had no effect: the program does not use a GPU"


@pytest.mark.parametrize("name", ["saves", "evaluates"])
def test_steps_that_save_or_evaluate_are_not_timed(ran, name):
    assert ran(name).aside_ns >= 80e6
    assert ran(name).step_ns < 80e6 / 5  # their share of each step


def test_cuda_graphs_are_not_tried_where_the_inputs_keep_changing_shape(ran):
    assert "Sequential keep changing shape" in ran("varying shapes").obstacles["cuda_graphs"]
    assert "shape" not in ran("validation first").obstacles["cuda_graphs"]


def test_no_step_is_timed_while_the_compilers_helpers_start(ran):
    assert ran("compilers start").step_ns < 20e6


def test_a_pause_in_a_step_that_is_not_timed_is_no_share_of_the_others(ran):
    assert ran("evaluates").paused["data_loading"] == 0


def test_what_each_step_saves_is_part_of_it(ran):
    assert ran("always saves").aside_ns == 0
    assert ran("always saves").step_ns >= 10e6


def test_the_numbers_are_checked_on_a_batch_with_the_same_strides(ran):
    assert ran("sliced").fault is None
    assert ran("sliced").differences["outputs"] > 0


def test_the_trace_holds_whole_steps(ran):
    events = json.loads((ran("gan").folder / protocol.OPERATORS).read_text())["traceEvents"]
    names = [event["name"] for event in events]
    steps = sum(name.startswith("ProfilerStep#") for name in names)
    assert names.count("Optimizer.step#RMSprop.step") == 5 * names.count("Optimizer.step#Adam.step") == 5 * steps > 0


def test_a_program_that_ends_too_soon_says_how_many_steps_it_has(ran):
    assert ran("short").seen + ran("short").ended_after == 15
    assert ran("short, again").step_ns
    assert (ran("only validation").step, ran("only validation").ended_after) == ("a call of Sequential", 60)


def test_the_exception_that_ends_a_program_is_kept(ran):
    assert (ran("crash").folder / protocol.CRASH).read_text() == "raised AssertionError: planted"


def test_the_patch_makes_each_fix(ran):
    assert ran("fixes").fault is None
    assert ran("fixes").changed == [
        "+",
        "+",
        "+def as_float32(module, inputs, output):",
        "+    return output.float()",
        "+",
        "-optimizer = torch.optim.AdamW(model.parameters())",
        "+optimizer = torch.optim.AdamW(model.parameters(), fused=True)",
        "-torch.autograd.set_detect_anomaly(True)",
        '+model.forward = torch.autocast("cpu", dtype=torch.bfloat16)(model.forward.__func__).__get__(model)',
        "+model.register_forward_hook(as_float32)",
        "-    gc.collect()",
    ]


def test_a_fix_that_changes_nothing_is_refused_with_the_reason(ran):
    assert "convolutions" in ran("no effect").fault
    assert "under autocast already" in ran("has bf16").obstacles["bf16"]


def test_a_fixed_model_can_be_copied_and_saved_whole_and_the_copy_runs_its_own_weights(ran):
    assert not (ran("copies").folder / protocol.CRASH).exists()
    assert ran("copies").fault is None and ran("copies").step_ns


@pytest.mark.parametrize("name", ["inference", "checkpointed", "dropout"])
def test_bf16_passes_with_about_the_error_of_its_eight_bits(ran, name):
    assert ran(name).fault is None
    assert 2**-12 < ran(name).differences["outputs"] < 2**-4
    assert ("gradients" in ran(name).differences) == (name != "inference")


def test_bf16_is_rejected_where_it_loses_the_signal(ran):
    assert "the outputs of Net change" in ran("cancellation").fault


def test_a_model_that_gives_only_whole_numbers_is_compared_by_them(ran):
    assert (ran("classes").fault, ran("classes").differences) == (None, {"outputs": 0})


@pytest.mark.parametrize(
    "name", ["sharded", "endless draws", "constant", "noise", "placed reads", "logged reads", "idle connection"]
)
def test_workers_pass_where_they_give_what_one_process_would(ran, name):
    assert ran(name).fault is None
    assert ran(name).workers >= 2


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        *((name, "repeat samples") for name in ("unsharded", "endless, augmented", "own generator")),
        ("own noise", "repeat each other's random draws"),
        ("remainder", "drop"),
        *((name, "read wrong samples") for name in ("shared file", "shared file, one worker", "shared stream")),
        ("shared connection", "read wrong samples, since a connection"),
    ],
)
def test_workers_that_would_repeat_drop_or_spoil_samples_are_rejected(ran, name, harm):
    assert ran(name).fault.startswith(f"workers would {harm}")


def test_one_worker_passes_where_two_would_repeat_samples(ran):
    assert (ran("unsharded, one worker").fault, ran("unsharded, one worker").workers) == (None, 1)


def test_workers_do_not_outlive_an_epoch_after_which_the_dataset_may_change(ran):
    assert "persistent_workers=True" in ran("sharded").changed[-1]
    for name in ("changed", "splits"):
        assert "num_workers=" in ran(name).changed[-1]
        assert "persistent_workers=True" not in ran(name).changed[-1]


@pytest.mark.parametrize(
    ("new", "rise", "is_rejected"),
    [([1.05] * 8, 0.05, False), ([1.5] * 8, 0.5, True), ([1.0] * 7 + [float("nan")], None, True), ([9.0], None, False)],
)
def test_the_loss_may_rise_only_a_little(new, rise, is_rejected):
    found, fault = loss_rise(new, [1.0] * 8)
    assert (found, bool(fault)) == (pytest.approx(rise), is_rejected)


def traced(folder, rank, start=protocol.STEP_RANGE):
    events = json.loads((ranks.folder_of(folder, rank) / protocol.OPERATORS).read_text())["traceEvents"]
    return sorted(each["name"] for each in events if each.get("name", "").startswith(start))


@pytest.mark.parametrize("name", ["ddp", "ddp, timed", "ddp, short again", "fsdp", "summing", "pipeline"])
def test_all_ranks_time_the_same_steps_and_the_job_is_as_slow_as_the_slowest(ran, name):
    first, second = (job := ran(name)).ranks
    assert (job.folder / protocol.FINISHED).exists()
    assert (job.world_size, second.rank, second.first_step, second.steps) == (2, 1, first.first_step, first.steps)
    times = [each["wall_ns"] for each in json.loads((job.folder / "report.json").read_text())["repetitions"]]
    assert job.step_ns == max(first.step_ns, second.step_ns) == statistics.median(times)


def test_all_ranks_wait_out_the_longest_warm_up_and_trace_the_same_steps(ran):
    job = ran("ddp")
    assert job.ranks[0].first_step > 4 + 3 + 9  # finding the steps, the least warm-up, and rank 1's batches
    assert traced(job.folder, 0) == traced(job.folder, 1)
    assert len(traced(job.folder, 0)) == 4


def test_with_no_gpu_a_ranks_trace_has_no_frames_and_still_shows_each_collection(ran):
    folder = ran("ddp, collecting").folder
    assert [len(traced(folder, rank, "Python GC")) for rank in (0, 1)] == [0, 4]
    assert not traced(folder, 1, "train.py")


def test_a_job_that_ends_too_soon_says_how_many_steps_it_had(ran):
    assert ran("ddp, short").ended_after == 18 - 4


def test_the_lines_for_a_ddp_script_name_the_inner_model_and_join_what_each_rank_saw(ran):
    job = ran("ddp")
    assert job.fault is None
    assert "+model.module.register_forward_hook(as_float32)" in job.changed
    assert sum(".forward = torch.autocast" in line for line in job.changed) == 1
    assert [line.lstrip("- ") for line in job.changed if line[0] == "-"] == ["gc.collect(0)", "gc.collect(1)"]


def test_a_fix_is_rejected_for_no_effect_only_if_it_has_none_on_any_rank(ran):
    assert ran("ddp, no effect").fault.startswith("channels_last had no effect")
    assert ran("ddp, own profiler").fault is None


def test_a_rank_that_runs_its_own_profiler_holds_up_no_other(ran):
    job = ran("ddp, own profiler")
    assert [(ranks.folder_of(job.folder, each.rank) / protocol.OPERATORS).exists() for each in job.ranks] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("name", "harm"), [("ddp, cancellation", "the outputs of Net change"), ("ddp, repeats", "workers would repeat")]
)
def test_a_fix_that_fails_on_one_rank_is_rejected_with_that_rank(ran, name, harm):
    assert harm in ran(name).fault
    assert ran(name).fault.endswith("(rank 1)")


def test_a_model_that_holds_collectives_is_called_equally_often_on_ranks_that_find_different_things(ran):
    found = [json.loads((ranks.folder_of(ran("summing").folder, rank) / protocol.FOUND).read_text()) for rank in (0, 1)]
    assert found[0]["differences"]["gradients"] < 0.1 < found[1]["differences"]["gradients"]


def test_a_sharded_model_is_checked_against_itself_without_the_fixes(ran):
    assert ran("fsdp").fault is None
    assert all(
        2**-12 < ran("fsdp").differences[what] < 2**-5 for what in ("outputs", "gradients")
    )  # bfloat16 has 8 bits
    assert "the outputs of FSDPNet change" in ran("fsdp, cancellation").fault


def test_a_crash_is_reported_even_where_a_pipe_hides_it(tmp_path):
    for name in ("project", "scratch"):
        (tmp_path / name).mkdir()
    attempt = SimpleNamespace(results=tmp_path / "results")
    context = SimpleNamespace(folder=lambda _: tmp_path / "project", scratch=tmp_path / "scratch", attempt=attempt)
    env = os.environ | {protocol.MODE: "gate", protocol.REPORT: str(tmp_path / "scratch/report.json")}

    def start(words, env, until):
        return process.run_kept(words, cwd=tmp_path / "project", env=env, timeout_s=60, until=until)

    command = ["sh", "-c", '"$0" -c "1 / 0" | cat', sys.executable]
    *_, fault = unchanged.run(context, SimpleNamespace(steps="auto", apply=()), command, env, Found(), start)
    assert fault == "the program raised ZeroDivisionError: division by zero"


@pytest.mark.parametrize("python", [sys.executable, *os.environ.get("GPUWHY_TEST_PYTHONS", "").split()])
def test_the_harness_loads_with_only_the_standard_library(python):
    code = "from gpuwhy.harness import fixes; from gpuwhy.harness.steps import start; fixes.load()"
    subprocess.run([python, "-S", "-B", "-c", code], cwd=bundled.ROOT / "workflow", check=True)
