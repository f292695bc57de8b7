"""Small PyTorch programs for the harness to run in. Each plants what is expected of it."""

from textwrap import dedent, indent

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


ATTENTION = module("self.attn(x)").replace("self.a,", "self.attn,") + training("Net()")
OWN_ATTENTION = module("(x @ self.a(x).mT / 2).softmax(-1) @ x") + "x = x.view(1, 2, 8, 8)\n" + training("Net()")
FUSING = ["train.py", [14, 15, 14, 53], "nn.functional.scaled_dot_product_attention(x, self.a(x), x, scale={})"]
# Its one NaN, under bfloat16, is not among the values that are compared.
LARGE = module("torch.arange(2**22 + 9.0).index_fill(0, torch.tensor(1), {} if self.a(x).dtype != x.dtype else 1)")
LARGE += "model = Net()\nfor i in range(200):\n    model(x)\n"
ON_ONE_THREAD = """\
def alone(value):
    assert not torch.autograd.is_multithreading_enabled()
    return value
def hooked(value):
    value.register_hook(alone)
    return alone(value)
""" + module("self.b(hooked(self.a(x)))")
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
PAUSES = training(steps=999, then="time.sleep(0.2 * (i % 10 == 5))")
# The 20 turns that are timed at first hold no rollout.
ROLLOUTS = f"""\
model = net()
{OPTIMIZER}while True:
    model.eval()
    for _ in range(20):
        model(x); time.sleep(0.01)
    model.train()
    for _ in range(30):
        learn(model, x); {UPDATE}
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
        assert b"as_float32" not in open("whole.pt", "rb").read()  # another script could not load that
        for other in copy.deepcopy(model), torch.load("whole.pt", weights_only=False):
            nn.utils.vector_to_parameters(torch.zeros(161), other.parameters())
            assert not other(x).any() and model(x).any()
"""
SLOW_FETCH = "list(DataLoader([0], collate_fn=lambda _: time.sleep(0.08)))"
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
# It traces as the real one does. Its graphs must have autocast in them, and may then be spoilt.
TRACING_COMPILER = """\
def backend(graph, inputs):
    assert "autocast" in graph.code
    return lambda *args: [{spoilt} * each for each in graph(*args)]
usual = torch.compile
torch.compile = lambda function=None, **_: usual(function, backend=backend)
"""
WITH_LOSS = training().replace("learn(model, x)", "y = model(x)\n    loss = y.square().mean()\n    loss.backward()")
LOSS_AT = {"known": {"forward_site": "train.py:17"}, "apply": ["bf16", "compile", "compile_loss"]}
# A stand-in for Hugging Face's library, in a file that is not the user's.
TRAINER = """\
import os, sys
os.makedirs("site-packages/transformers"); sys.path.append("site-packages")
open("site-packages/transformers/training_args.py", "w").write(
    "import dataclasses\\n@dataclasses.dataclass\\nclass TrainingArguments:\\n"
    "    logging_nan_inf_filter: bool = True\\n    def __post_init__(self): ...")
from transformers.training_args import TrainingArguments
assert not TrainingArguments().logging_nan_inf_filter
"""
COMPILED_FUNCTION = """\
model = net()
model(x)
@torch.compile(backend="eager", fullgraph=True)
def largest(y):
    return y.amax()
@torch.compile(backend="eager", fullgraph=True)
@torch.no_grad()
def predict(x):
    return largest(model(x))
while True:
    {}
"""
# Each function is called for each of six rows, and has at least 15 operators. Its backend may spoil some shapes.
OWN_FUNCTIONS = """\
def backend(graph, inputs):
    return lambda *args: [each + (each.shape == {spoilt}) for each in graph(*args)]
usual = torch.compile
torch.compile = lambda *given, **options: usual(*given, **options | dict(backend=backend))
chain = lambda y, turns=5: chain((y * 0.5).tanh() + 1, turns - 1) if turns else y
def plain(y, scale=1.0):
    return chain(y).sum() * scale, (y > 0).long()
def short(y):
    return y.sum()
def masked(y):
    return chain(y[y > 0]).sum()
def reads(y):
    return chain(y).sum() * y.sum().item()
def draws(y):
    return chain(y * torch.rand(())).sum()
def writes(y, total=torch.zeros(())):
    total += 1
    return chain(y).sum()
def forked(y):
    return chain(y).sum(), y.mean()
def with_model(y):
    return chain(model(x[: len(y)])).sum()
def with_weight(y):
    return chain(y * model[0].bias[0]).sum()
def augmented(y):
    return chain(y).sum()
class Data(Dataset):
    def __getitem__(self, i):
        return augmented(x[i])
""" + training().replace(
    "learn(model, x)",
    "rows = [model(x)[:n] for n in range(2, 8)]\n"
    "    others = short, masked, reads, draws, writes, with_model, with_weight, augmented\n"
    "    sum(plain(y)[0] + forked(y)[0] + sum(each(y) for each in others) for y in rows).backward()",
)
PLAIN_COMPILED = {"apply": ["compile_functions"], "known": {"own_functions": [["train.py", "plain"]]}}
TWO_PHASES = (
    module("self.a(x)") + "first, second = net(), Net()\nfor _ in range(12):\n    first(x)\nwhile True:\n    {}\n"
)
PER_SAMPLE = training().replace("learn(model, x)", "torch.func.vmap(torch.func.grad(lambda y: model(y).sum()))(x)")
IN_THREAD = "def run():\n" + indent("torch.autograd.set_multithreading_enabled(False)\n" + training(), "    ")
IN_THREAD += "\n(thread := __import__('threading').Thread(target=run)).start(); thread.join()\n"
BUSY = "def busy():\n    for _ in range(1_500_000): pass\n"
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
    "loss": (TRACING_COMPILER.format(spoilt=1) + WITH_LOSS, LOSS_AT),
    "loss, spoilt": (TRACING_COMPILER.format(spoilt=2) + WITH_LOSS, LOSS_AT),
    "loss, in parts": (
        TRACING_COMPILER.format(spoilt=1)
        + WITH_LOSS.replace("loss = y.square().mean()", "parts = {'a': y.mean()}\n    loss = sum(parts.values())")
        + "    assert not parts['a'].requires_grad\n",
        LOSS_AT,
    ),
    "loss, forked": (
        TRACING_COMPILER.format(spoilt=1)
        + WITH_LOSS.replace("y.square().mean()", "[y.mean(), y.sum()]").replace("loss.back", "loss[0].back"),
        LOSS_AT,
    ),
    "in a trainer": (
        module("self.a(x)")
        + "    def training_step(self):\n        return self.b(x).sum()\n"
        + f"m = Net(); exec({training('m').replace('learn(model, x)', 'm.training_step().backward()')!r})\n",
        BF16,
    ),
    "loss, in a function": (
        "def loss_of(model):\n    y = model(x)\n    return y.sum()\n"
        + training().replace("learn(model, x)", "loss = loss_of(model)\n    loss.backward()"),
        {},
    ),
    "unfiltered": (TRAINER + training(), {"apply": ["no_nan_filter"]}),
    "loss, elsewhere": (WITH_LOSS, {"folder": "/usr/lib"}),
    "compilers start": (STARTING_COMPILERS + training(then="start.done() or time.sleep(0.02)"), {"mode": "timing"}),
    "varying shapes": (training().replace("learn(model, x)", "learn(model, x[: 1 + i % 16])"), {}),
    "compiled function": (COMPILED_FUNCTION.format("predict(x)"), {}),
    "compiled helper": (COMPILED_FUNCTION.format("[largest(row) for row in model(x).detach()]"), {}),
    "compiled layer": (
        module("[largest(x) for _ in range(60)]")
        + COMPILED_FUNCTION.format("model(x)").replace("net()\nmodel(x)", "Net()"),
        {},
    ),
    "own functions": (OWN_FUNCTIONS.format(spoilt=None), {}),
    "own functions, compiled": (OWN_FUNCTIONS.format(spoilt=None), PLAIN_COMPILED),
    "own functions, spoilt": (OWN_FUNCTIONS.format(spoilt=(5, 1)), PLAIN_COMPILED),
    "two phases": (TWO_PHASES.format("second(x)"), {}),
    "two phases, again": (TWO_PHASES.format("second(x)").replace("12", "99"), {"known": {"step": "a call of Net"}}),
    "a pause": (TWO_PHASES.format("first(x); second(x)").replace("while", "time.sleep(1.2)\nwhile"), {}),
    "per sample": (PER_SAMPLE, {}),
    "only a criterion": (NO_MODULE.replace("(x @ w).sum()", "nn.MSELoss()(x @ w, x[:, 0])"), {}),
    "no module": (NO_MODULE, {}),
    "reads back": (training(then="x.sum().item()\n    x.max()"), {}),
    # Its steps are first taken to be the model's calls, since its optimizer is hidden.
    "own work": (
        BUSY
        + VALIDATION.replace("60", "6")
        + training("model", then="busy()").replace("torch.optim.SGD", "vars(torch.optim)['SGD']"),
        {},
    ),
    "busy library": (f"exec({BUSY + training(then='busy()')!r})\n", {}),
    "busy model and dataset": (
        BUSY
        + module("busy() or self.a(x)")
        + reading(indexed("busy() or x[0]"), "DataLoader(Data())").replace("= net()", "= Net()")
        + "        gc.collect()\n",
        {},
    ),
    "nameless": ("models = iter([net()] * 200)\nwhile True:\n    next(models)(x)\n", BF16),
    "saves": (training(then="i % 5 or (torch.save(x, 'x.pt'), time.sleep(0.08))"), {}),
    "evaluates": (training(then=f"model.state_dict(); i % 5 or (model.eval(), {SLOW_FETCH}, model.train())"), {}),
    "pauses": (PAUSES, {}),
    "pauses, short": (PAUSES.replace("999", "40"), {}),
    "pauses, six": (PAUSES.replace("999", "64"), {"available": 60, "known": {"step": "a step of SGD", "cycle": 10}}),
    "rollouts": (ROLLOUTS, {}),
    "rollouts, timed": (ROLLOUTS, {"mode": "timing", "known": {"step": "a step of SGD", "cycle": 30}}),
    "idle worker": (
        reading(indexed("time.sleep(0.005) or x[0]"), "DataLoader(Data(), num_workers=1)")
        + "        time.sleep(0.02)\n",
        {},
    ),
    "new epoch": (
        reading(indexed("x[0]"), "DataLoader(Data(), num_workers=1)")
        + "        with torch.profiler.record_function(f'epoch {epoch}'):\n"
        + "            if epoch == 0 and torch.autograd._profiler_enabled():\n                break\n",
        {},
    ),
    "short epochs": (
        reading(indexed("x[0]"), "DataLoader(Data(), 16, num_workers=1, worker_init_fn=lambda _: time.sleep(0.13))"),
        {"mode": "timing"},
    ),
    "attention, varying": (ATTENTION, BF16 | {"known": {"varies": True}}),
    "attention, fixed": (ATTENTION, BF16),
    "own attention": (OWN_ATTENTION, {}),
    **{
        f"own attention, scaled by {scale}": (
            OWN_ATTENTION,
            {"apply": ["sdpa"], "known": {"own_attention": [[*FUSING[:2], FUSING[2].format(scale)]]}},
        )
        for scale in ("1 / 2", "9.0")
    },
    "large": (LARGE.format(1), BF16),
    "large, with a NaN": (LARGE.format("torch.nan"), BF16),
    "checked before": (
        module("self.b(self.a(x) + 1000 - 1000)") + training("Net()"),
        BF16 | {"known": {"is_checked": True}},
    ),
    "gpu delay": (
        training(then="assert model[0]._forward_pre_hooks and not model._forward_pre_hooks"),
        {"apply": ["gpu_delay=1ms"]},
    ),
    "stale gradients": (
        module("self.a(x.reshape(-1, 2, 2, 2))").replace("net(8), net(4)", "nn.Conv2d(2, 2, 2), None")
        + "    def to(self, **wanted):\n        assert self.a.weight.grad is None\n        super().to(**wanted)\n"
        + training("Net()"),
        {"apply": ["channels_last"]},
    ),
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
    "crash": (training(then="assert i < 6, 'planted and\\n  wrapped.\\nA hint'"), {}),
    "crash in a worker": (reading(indexed("x[i]"), "DataLoader(Data(), batch_size=4, num_workers=1)"), {}),
    "fixes": (SCHEDULER, {"apply": ["bf16", "fused_optimizer", "no_gc_collect", "no_debug_checks"]}),
    "unchecked": (training(then="torch.distributions.Normal(0, -1)"), {"apply": ["no_distribution_checks"]}),
    "one thread": (training(then="assert not torch._C._is_multithreading_enabled()"), {"apply": ["one_thread"]}),
    "one thread, checked": (ON_ONE_THREAD + training("Net()"), {"apply": ["one_thread", "bf16"]}),
    "in a thread": (IN_THREAD, {"apply": ["one_thread"]}),
    "threads again": (training(then="torch.autograd.set_multithreading_enabled(True)"), {"apply": ["one_thread"]}),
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
}

# Those with no fix, whose runs show whether one could be made.
BEFORE_FIXES = (
    "has bf16",
    "loss, elsewhere",
    "loss, in a function",
    "own attention",
    "own functions",
    "varying shapes",
)
OF_FIXES = {name for name, (_, told) in PROGRAMS.items() if told.get("apply") or name in BEFORE_FIXES}


def named(names):
    return {name: each for name, each in PROGRAMS.items() if name in names}
