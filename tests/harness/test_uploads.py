"""Which copies of a batch are made not to wait. With no GPU, the "meta" device stands in for one."""

import json
import subprocess

import pytest
from gpuwhy.harness import protocol
from support.step_programs import HEAD, NO_COMPILER, OPTIMIZER, UPDATE, training

START = f"""\
device, model = torch.device("meta"), net()
{OPTIMIZER}loader = DataLoader([{{"a": x[0], "b": x[1]}}] * 400, batch_size=4)
"""
MOVE = "def move(t, where):\n    return t.to(where)\n"
COMPILED = 'cast = torch.compile(lambda t: t.to(torch.half), backend="eager", fullgraph=True)\n'
SUBCLASS = """\
class Own(torch.Tensor):
    __torch_function__ = classmethod(lambda cls, function, *_, known={torch.Tensor.to: "to"}: known.get(function))
"""


def loop(*lines, before=""):
    body = "".join(f"        {line}\n" for line in (*lines, "learn(model, x)", UPDATE))
    return f"{START}{before}for epoch in range(999):\n    for batch in loader:\n{body}"


# A program, and what each of its copies becomes.
FOUND = {
    "two on a line": (
        loop('a, b = batch["a"].to(device), batch["b"].to("meta", torch.half,)'),
        ['batch["a"].to(device, non_blocking=True)', 'batch["b"].to("meta", torch.half, non_blocking=True)'],
    ),
    "a view": (loop('batch["a"][:, 1:].to(device=device)'), ['batch["a"][:, 1:].to(device=device, non_blocking=True)']),
    "a comprehension": (loop("{k: v.to(device) for k, v in batch.items()}"), ["v.to(device, non_blocking=True)"]),
    "a helper that could copy back": (
        loop('move(batch["a"], device)', before=MOVE),
        ['t.to(where, non_blocking="cuda" in str(where))'],
    ),
    "a lambda that could": (
        loop('move(batch["a"], device)', before="move = lambda t, d: t.to(dtype=torch.half, device=d)\n"),
        ['t.to(dtype=torch.half, device=d, non_blocking="cuda" in str(d))'],
    ),
    "a helper with one device": (
        loop('move(batch["a"])', before="move = lambda t: t.to(device)\n"),
        ["t.to(device, non_blocking=True)"],
    ),
    "beside other calls": (
        loop('größe = batch["a"].to(device).to(torch.half), batch["b"].long().to(device), x.to("cpu")'),
        ['batch["a"].to(device, non_blocking=True)'],
    ),
    "changed through NumPy": (loop('batch["a"].to(device)', 'batch["a"].numpy()[:] = 0'), []),
    "changed after the step": (loop('batch["a"].to(device)') + '        batch["a"].mul_(0.5)\n', []),
    "changed now and then": (loop('batch["a"].to(device)', 'if epoch == 998: batch["a"].mul_(2)'), []),
    "changed now and then, by another name": (
        loop('row = batch["a"][0]', 'move(batch["a"], device)', "if epoch == 998: row.mul_(2)", before=MOVE),
        [],
    ),
    "changed now and then, in a function": (
        loop('batch["a"].to(device)', "log(batch)", before="def log(b):\n    if epoch == 998: b['a'].mul_(2)\n"),
        [],
    ),
    "one helper, called twice": (
        loop('move(batch["a"], device)', 'move(batch["b"], device)', before=MOVE),
        ['t.to(where, non_blocking="cuda" in str(where))'],
    ),
    "changed after a continue": (
        loop('batch["a"].to(device)') + '        if epoch < 998: continue\n        batch["a"].mul_(2)\n',
        [],
    ),
    "only its copy is changed now and then": (
        loop('a = batch["a"]', "a = a.to(device)", "if epoch == 998: a.mul_(2)"),
        ["a.to(device, non_blocking=True)"],
    ),
    "one buffer, filled anew": (
        loop('batch["a"].to(device)', before="loader.collate_fn = lambda _, own=x.clone(): {'a': own.normal_()}\n"),
        [],
    ),
    "its own pinned memory": (loop('batch["a"].to(device)', before="pin = lambda: x.pin_memory()\n"), []),
    "an object that would refuse it": (
        loop('batch["a"].to(device)', before="class Boxes:\n    def to(self, device): ...\n"),
        [],
    ),
    "in a text": (loop("""f'{batch["a"].to(device).shape}'"""), []),
    # The rest stop if the harness disturbs them.
    "vmap": (loop("torch.vmap(lambda row: row.to(torch.double).sum())(x)"), []),
    "compiled meanwhile": (loop('"to" in vars(torch.Tensor) and cast(x)', before=COMPILED), []),
    "compiled, by its class": (
        loop('"to" in vars(torch.Tensor) and cast(x)', before=COMPILED.replace("t.to(", "torch.Tensor.to(t, ")),
        [],
    ),
    "a subclass": (loop("assert x.as_subclass(Own).to(device) == 'to'", before=SUBCLASS), []),
    "a model that is copied": (loop("assert not copy.deepcopy(model)._forward_hooks"), []),
    "a helper that copies other things too": (loop('move(batch["a"], device); move(x, device)', before=MOVE), []),
    "no batch": (loop("x.to(device)"), []),
    "a new tensor": (loop('(batch["a"] * 2).to(device)'), []),
    "changed while it is copied": (loop('batch["a"].to(device)', 'batch["a"].zero_()'), []),
    "it stays on the CPU": (loop('batch["a"].to(torch.half)'), []),
    "its own choice": (loop('batch["a"].to(device, non_blocking=False)'), []),
    "unknown keywords": (loop('batch["a"].to(**{"device": device})'), []),
    "another stream": (loop('batch["a"].to(device)', before="side = lambda: torch.cuda.Stream()\n"), []),
}
# It stops unless its copy has the keyword.
SPY = """\
class Spy:
    def to(self, device, non_blocking=False):
        assert non_blocking
        return x
batch = Spy()
"""
COPY = "batch.to(device)"
PLAIN = f"{START}{SPY}while True:\n    learn(model, {COPY})\n    {UPDATE}\n"
WITH_LOSS = f"""{START}{NO_COMPILER.replace("function, **_", "function=None, **_")}{SPY}while True:
    output = model({COPY})
    loss = output.square().mean()
    loss.backward(); {UPDATE}
"""
# It makes its loaders as if there were a GPU, and reads none.
PINNING = f"""\
class OnGpu(torch.Tensor):
    is_cuda = True
usual, torch.cuda.is_available = torch.cuda.is_available, lambda: True
plain = DataLoader(x)
split = DataLoader(Subset(torch.utils.data.TensorDataset(x.as_subclass(OnGpu)), [0]))
moved = DataLoader(x, collate_fn=lambda rows: torch.stack(rows).to(device))
torch.cuda.is_available = usual
{training()}"""


def known(text):
    (number, line), *_ = ((at, each) for at, each in enumerate((HEAD + text).splitlines(), 1) if COPY in each)
    span = [number, line.index(COPY), number, line.index(COPY) + len(COPY)]
    return {
        "uploads": [["train.py", span, "batch.to(device, non_blocking=True)"]],
        "forward_site": f"train.py:{number}",
    }


PROGRAMS = {name: (text, {}) for name, (text, _) in FOUND.items()} | {
    "made": (PLAIN, {"apply": ["non_blocking"], "known": known(PLAIN)}),
    "made in moved lines": (WITH_LOSS, {"apply": ["non_blocking", "compile_loss"], "known": known(WITH_LOSS)}),
    "inference": ("model = net()\nwhile True:\n    model(x)\n", {}),
    "pinning": (PINNING, {"apply": ["non_blocking"]}),
    "nothing to make": (loop("pass"), {"apply": ["non_blocking"]}),
}


@pytest.mark.parametrize("name", FOUND)
def test_only_a_batchs_copy_that_is_safe_loses_its_wait(ran, name):
    assert [text for *_, text in ran(name).uploads] == FOUND[name][1]


@pytest.mark.parametrize("name", ["made", "made in moved lines"])
def test_the_running_program_and_the_patch_both_get_the_keyword(ran, name):
    found = ran(name)
    assert found.fault is None
    subprocess.run(["patch", "-p0", "-i", found.folder / protocol.PATCH], cwd=found.folder / "project", check=True)
    text = (found.folder / "project/train.py").read_text()
    compile(text, "train.py", "exec")
    assert (text.count("batch.to(device, non_blocking=True)"), text.count(COPY)) == (1, 0)


def test_only_a_loader_whose_batches_are_on_the_cpu_is_pinned(ran):
    assert ran("pinning").changed == ["-plain = DataLoader(x)", "+plain = DataLoader(x, pin_memory=True)"]


def test_with_nothing_to_change_the_fix_is_rejected(ran):
    assert "non_blocking had no effect" in ran("nothing to make").fault


@pytest.mark.parametrize("name", ["no batch", "inference"])
def test_the_launching_is_timed_with_the_profiler_and_without(ran, name):
    events = json.loads((ran(name).folder / protocol.OPERATORS).read_text())["traceEvents"]
    assert sum(each["name"].startswith(protocol.STEP_RANGE) for each in events) == 4
    assert ran(name).host_scale > 0
