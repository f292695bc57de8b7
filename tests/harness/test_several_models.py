"""A patch reaches each model that takes the first one's place, and each only once. The patched programs are run."""

import json
import subprocess

import pytest
from support.step_programs import BF16

# At its end, a program has `used`: how many wrappers each model's calls went through.
START = """\
import os, pickle, sys, traceback
used, STEPS = {}, int(os.environ.get("STEPS", 200))
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)
    def forward(self, x):
        stack = traceback.walk_stack(sys._getframe())
        used[self] = sum(frame.f_code.co_name == "decorate_autocast" for frame, _ in stack)
        return self.layer(x)
def fit(model):
    for _ in range(STEPS):
        learn(model, x)
"""
RUNNER = """\
class Runner:
    def __init__(self):
        self.reset()
    def reset(self):
        self.model = Net()
    def again(self):
        self.reset()
    def fit(self):
        fit(self.model)
    def run(self):
        for fold in range(3):
            self.model = Net()
            self.fit()
runner = Runner()
"""
BASE = """\
class Base(nn.Module):
    def __init__(self):
        super().__init__()
    def fit(self):
        fit(self.net)
class Task(Base):
    def __init__(self):
        super().__init__()
        self.net = Net()
"""
FOLDS = "for fold in range(3):\n"
TAUGHT = "model = Net()\n{}\nfor _ in range(STEPS):\n    learn(model, x)\n    if {}:\n        teacher(x)\n"
THREE = {
    "made in the loop": f"{FOLDS}    model = Net()\n    fit(model)\n",
    "made in the call": f"{FOLDS}    fit(Net())\n",
    "reset before": f"{RUNNER}{FOLDS}    runner.reset()\n    runner.fit()\n",
    "reset after": f"{RUNNER}{FOLDS}    runner.fit()\n    runner.again()\n",
    "in an attribute": f"{RUNNER}runner.run()\n",
    "from a list": f"models = [Net(), Net(), Net()]\n{FOLDS}    fit(models[fold])\n",
    "put in a dict": f"models = {{}}\n{FOLDS}    models[fold] = Net()\n    fit(models[fold])\n",
    "picked further in": f"models = [Net(), Net(), Net()]\ndef run(i):\n    fit(models[i])\n{FOLDS}    run(fold)\n",
    "from a ModuleDict": "heads = nn.ModuleDict({'a': Net(), 'b-c': Net(), 'in': Net()})\nfor task in heads:\n"
    "    fit(heads[task])\n",
    "reset in another file": "open('other.py', 'w').write('def renew(it):\\n    it.' 'model = type(it.model)()')\n"
    "import types; from other import renew\n"
    f"runner = types.SimpleNamespace(model=Net())\n{FOLDS}    fit(runner.model)\n    renew(runner)\n",
    "saved whole": f"model = Net()\n{FOLDS}    fit(model)\n    model = pickle.loads(pickle.dumps(model))\n",
    "copied": f"model = Net()\n{FOLDS}    fit(model)\n    model = copy.deepcopy(model)\n",
    "by a getter": "get = dict(enumerate([Net(), Net(), Net()])).get\nfor i in range(3 * STEPS):\n"
    "    model = get(i % 3)\n    learn(model, x)\n",
    "each in turn": "nets = [Net(), Net(), Net()]\nfor _ in range(STEPS):\n    for m in nets:\n        learn(m, x)\n",
}
ONE = {
    "by a subclass": f"{BASE}Task().fit()\n",
    "in a decorated main": "@torch.enable_grad()\ndef main():\n    model = Net()\n    fit(model)\nmain()\n",
    "in a library's step": "get = iter(itertools.repeat(Net())).__next__\ndef step():\n    model = get()\n"
    "    learn(model, x)\nexec('for _ in range(STEPS): step()')\n",
    "made on first use": "model = None\nfor _ in range(STEPS):\n    if model is None:\n        model = Net()\n"
    "    learn(model, x)\n",
    "moved in the loop": "model = Net()\nfor _ in range(STEPS):\n    model = model.to('cpu')\n    learn(model, x)\n",
    "with a teacher of None": TAUGHT.format("teacher = Net() if STEPS > 9 else None", "teacher is not None"),
    "with None from a builder": TAUGHT.format(
        "def build():\n    if STEPS < 9:\n        return None\n    return Net()\nteacher = build()", "STEPS > 9"
    ),
    "with no key": TAUGHT.format("nets = {'t': Net()} if STEPS > 9 else {}", "STEPS > 9").replace(
        "teacher", "nets['t']"
    ),
    "with a shorter list": "nets = [Net() for _ in range(1 + (STEPS > 9))]\nfor _ in range(STEPS):\n"
    "    sum(each(x) for each in nets)\n",
    "beside another item": "nets = [Net(), 'name']\ndef run(nets, _):\n    fit(nets[0])\nrun(nets, nets[1])\n",
    "with no wrapper": "model = Net()\nif STEPS > 9:\n    model = nn.DataParallel(model)\nfit(model)\n",
    "with no first validation": "model = Net()\nif STEPS > 9:\n    model.eval()\n    model(x)\nfit(model)\n",
    "with no first validation, in a function": "def main(model):\n    if STEPS > 9:\n        with torch.no_grad():\n"
    "            model(x)\n    fit(model)\nmain(Net())\n",
    "loaded after a first validation": "model = Net()\nif STEPS > 9:\n    model(x)\nif STEPS < 9:\n    model = Net()\n"
    "fit(model)\n",
    "validated under another name": "model = Net()\nm = model if STEPS > 9 else Net()\nm(x)\nused.clear()\n"
    "fit(model)\n",
    "with a default of None": "def main(model, teacher=None):\n    for _ in range(STEPS):\n        if STEPS > 9:\n"
    "            teacher(x)\n        learn(model, x)\nmain(Net(), Net()) if STEPS > 9 else main(Net())\n",
    "beside a copy": "m = model = Net()\nif STEPS < 9:\n    m = copy.deepcopy(model)\nfit(model)\n",
    "with no teacher": TAUGHT.format("if STEPS > 9:\n    teacher = Net()", "STEPS > 9"),
}
PROGRAMS = {name: (START + text, BF16) for name, text in (THREE | ONE).items()}
# A library's code makes the model, and validates it before it trains.
VALIDATED = """\
def call(model):
    return model(torch.randn(2, 3, 8, 8)).sum()
exec('''
model = nn.Sequential(nn.Conv2d(3, 4, 3))
with torch.inference_mode():
    call(model)
for _ in range(STEPS):
    call(model).backward()
used[model] = int(not model[0].weight.is_contiguous() and not model[0].weight.is_inference())
''', globals(), {})
"""
PROGRAMS["validated first"] = START + VALIDATED, {"apply": ["channels_last"]}
# Both count a model only if it has been made channels-last as well.
CONVOLVED = """\
class Seeing(Net):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(4, 4, 2)
    def forward(self, x):
        y = super().forward(x) + self.first(x.view(2, 4, 4, 4)).sum()
        used[self] *= not self.first.weight.is_contiguous()
        return y
"""
TWO_FIXES = {
    "two fixes for each fold": f"{FOLDS}    model = Seeing()\n    fit(model)\n",
    "other fixes for each kind": THREE["each in turn"].replace("Net(), Net()]", "Seeing(), Seeing()]"),
}
BOTH = {"apply": ["channels_last", "bf16"], "known": {"models": 3}}
PROGRAMS |= {name: (START + CONVOLVED + text, BOTH) for name, text in TWO_FIXES.items()}
# Each of these fails by itself where the patch is wrong.
PROGRAMS["validated inline"] = (
    f"{START}{CONVOLVED}model = Seeing()\nwith torch.inference_mode():\n    model.zero_grad()\n    model(x)\n"
    "fit(model)\nassert not model.first.weight.is_inference()\n",
    BOTH,
)
PROGRAMS["with a variable named part"] = (
    f"{START}for part in ['a']:\n    model = Net()\n    fit(model)\n    assert part == 'a'\n"
    "lambda: torch.jit.trace(model)\n",
    BF16,
)
FREEZING = {"apply": ["bf16", "gc_freeze"]}
PROGRAMS["imports gc again"] = (
    f"{START}def main():\n    model = Net()\n    fit(model)\n    import gc\nmain()\n",
    FREEZING,
)
PROGRAMS["after a teacher that is absent"] = (
    f"{START}gc.unfreeze()\nmodel, teacher = Net(), Net() if STEPS > 9 else None\nfor _ in range(STEPS):\n"
    "    if teacher is not None:\n        teacher(x)\n    learn(model, x)\n    assert gc.get_freeze_count()\n",
    FREEZING,
)
PROGRAMS["in another mode"] = (
    f"{START}model = Net()\nif STEPS > 9:\n    fit(model)\nelse:\n    model(x)\nmodel(x)\nused[model] += 1\n",
    BF16,
)
PROGRAMS["compiled by an option"] = (
    f"{START}model = Net()\nif STEPS < 9:\n    used[0] = 1\n    model = torch.compile(net(), backend='eager')\n"
    "fit(model)\n",
    BF16,
)
PROGRAMS["frozen in each fold"] = START + THREE["made in the loop"], FREEZING
ALIKE = (
    "nets = [nn.Sequential(Net()), nn.Sequential(Seeing())]\nfor _ in range(STEPS):\n    for m in nets:\n        m(x)\n"
)
PROGRAMS["gc is imported in the loop"] = (
    f"{START}def main(model):\n    for _ in range(STEPS):\n        learn(model, x)\n        import gc\nmain(Net())\n",
    FREEZING,
)
PROGRAMS["gc is a variable"] = (
    f"{START}def main(gc):\n    model = Net()\n    for _ in range(STEPS):\n        learn(model, x)\nmain(32)\n",
    FREEZING,
)
PROGRAMS["of one class"] = START + CONVOLVED + ALIKE, BOTH
PROGRAMS["of one class, compiled"] = (
    f"{START}usual = torch.compile\ntorch.compile = lambda function, **_: usual(function, backend='eager')\n"
    "for _ in range(STEPS):\n    for m in (nets := globals().get('nets') or [net(), net()]):\n        m(x)\n",
    {"apply": ["compile"]},
)
# Here `used` says of each model whether it was compiled.
PROGRAMS["of one class, with weight_norm"] = (
    f"""{START}graphs = []
torch.compile = lambda function: torch._dynamo.optimize(lambda graph, _: graphs.append(graph) or graph)(function)
torch._dynamo.config.cache_size_limit = 1
for fold in range(3):
    model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(8, 8)))
    fit(model)
    used[fold] = len(graphs) > fold
""",
    {"apply": ["compile"]},
)
PROGRAMS["frozen until a return"] = (
    f"{START}def main(model):\n    for _ in range(STEPS):\n        if learn(model, x) is x: return\nmain(Net())\n",
    {"apply": ["gc_freeze"]},
)
# Here `used` has the number of models that were alive after each one's training.
COUNTED = """\
import weakref
gc.disable()
alive = weakref.WeakSet()
def large():
    alive.add(model := net())
    model.table = nn.Parameter(torch.empty(2_000_000), requires_grad=False)
    return model
def trial(number):
    model = large()
    for _ in range(STEPS):
        learn(model, x)
    used[number] = len(alive)
"""
LARGE = {
    "in a loop": "for fold in range(5):\n    model = large()\n    fit(model)\n    used[fold] = len(alive)\n",
    "in a function": "for fold in range(5):\n    trial(fold)\n",
    "in a library's search": "import heapq\nheapq.nsmallest(1, range(5), key=lambda number: trial(number) or 0)\n",
    "in its owner's constructor": (
        "class Owner(nn.Module):\n    def __init__(self):\n        super().__init__()\n        self.model = large()\n"
        "    def step(self):\n        learn(self.model, x)\n"
        "for fold in range(5):\n    steps = Owner().step\n    for _ in range(STEPS):\n        steps()\n"
        "    used[fold] = len(alive)\n"
    ),
    "alone": "def main():\n    torch.enable_grad()(trial)(0)\nmain()\n",
}
PROGRAMS |= {f"large, {name}": (START + COUNTED + text, BF16) for name, text in LARGE.items()}
DROPPED = {
    "deleted": "model = large()\nfit(model)\ndel model\n",
    "deleted with others": "def main():\n    a, model = 1, large()\n    fit(model)\n    del a, model\nmain()\n",
    "replaced": "model = large()\nfit(model)\nmodel = None\n",
    "in a holder": "nets = [large()]\nfit(nets[0])\ndel nets\n",
    "in an earlier stage": "trial(0)\n",
}
PROGRAMS |= {
    f"large, {name}": (f"{START}{COUNTED}{text}used = {{0: len(alive)}}\n", BF16) for name, text in DROPPED.items()
}
PROGRAMS["large, collected already"] = f"{START}{COUNTED}{DROPPED['deleted']}gc.collect()\n", BF16
PROGRAMS["large, frozen"] = (
    START
    + COUNTED.replace("    return model", "    model.itself = [model]\n    return model")
    + "list(map(trial, range(5)))\n",
    {"apply": ["gc_freeze"]},
)
# Each round is over long before the timing is, and fails unless its model has the fix once.
ROUNDS = """\
first = Net()
for _ in range(STEPS):
    model = {}
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(6):
        learn(model, x); optimizer.step()
    assert used[model] == 1
"""
SHORT = {
    "new": "Net()",
    "a copy": "copy.deepcopy(first)",
    "the last one's copy": "first = copy.deepcopy(first)",
    "one": "first",
}
PROGRAMS |= {f"short rounds, {name}": (START + ROUNDS.format(model), BF16) for name, model in SHORT.items()}
RUN_ALL = """\
import json, runpy, sys
def wrappers(path):
    try:
        return list(runpy.run_path(path, run_name="__main__")["used"].values())
    except Exception as error:
        return repr(error)
print(json.dumps(list(map(wrappers, sys.argv[1:]))))
"""


@pytest.fixture(scope="module")
def wrappers(ran, torch_python):
    """By program, once it is patched and takes only a few steps."""
    folders = [ran(name).folder / "project" for name in PROGRAMS]
    for folder in folders:
        subprocess.run(["patch", "-p0", "--quiet", "-i", "../changes.patch"], cwd=folder, check=False)
    command = [torch_python, "-c", RUN_ALL, *(folder / "train.py" for folder in folders)]
    said = subprocess.check_output(command, env={"STEPS": "3"}, cwd=folders[0])
    return dict(zip(PROGRAMS, json.loads(said), strict=True))


@pytest.mark.parametrize(
    "name", [name for name in PROGRAMS if not name.startswith(("frozen", "of one", "short", "large"))]
)
def test_each_model_gets_the_lines_once(ran, wrappers, name):
    assert (wrappers[name], ran(name).by_hand) == ([1] * (3 if name in THREE | TWO_FIXES else 1), [])


def test_a_function_that_may_be_given_any_model_changes_only_the_kind_that_was_checked(ran):
    assert any('if type(model).__name__ == "Net" and' in line for line in ran("made in the call").changed)


@pytest.mark.parametrize("name", SHORT)
def test_the_models_of_later_rounds_are_timed_with_the_fixes_as_the_patch_has_them(ran, wrappers, name):
    assert ran(f"short rounds, {name}").fault is None and ran(f"short rounds, {name}").steps >= 12
    assert set(wrappers[f"short rounds, {name}"]) == {1}


def test_what_is_frozen_is_made_before_the_outermost_loop_and_is_thawed_after_it(ran, wrappers):
    lines = (ran("frozen in each fold").folder / "project/train.py").read_text().splitlines()
    assert (lines[lines.index(FOLDS.strip()) - 1], lines[-1]) == ("gc.freeze()", "gc.unfreeze()")
    assert wrappers["frozen in each fold"] == [1, 1, 1]


def test_a_loop_that_may_return_is_thawed_by_its_caller(ran):
    assert ran("frozen until a return").changed == ["+    gc.collect()", "+    gc.freeze()", "+gc.unfreeze()"]


@pytest.mark.parametrize("name", [*LARGE, "frozen"])
def test_the_large_models_of_earlier_folds_do_not_stay_in_memory(wrappers, name):
    assert max(wrappers[f"large, {name}"]) <= 2


@pytest.mark.parametrize("name", DROPPED)
def test_a_large_model_is_freed_where_the_program_lets_go_of_it(wrappers, name):
    assert wrappers[f"large, {name}"] == [0]


def test_the_programs_own_collection_is_not_doubled(ran):
    assert not any("gc.collect" in line for line in ran("large, collected already").changed)


def test_a_small_model_or_the_only_one_is_not_worth_a_collection(ran):
    assert not any("gc.collect" in line for name in ("made in the loop", "large, alone") for line in ran(name).changed)


def test_what_only_one_of_two_models_of_a_class_needs_is_left_to_the_user(ran):
    assert ran("of one class").by_hand == [
        "Once the Sequential with 140 weights is made, with `model` as its name, add:\n"
        "model.to(memory_format=torch.channels_last)"
    ]


def test_the_user_is_not_asked_to_compile_the_second_of_them_twice(ran):
    found = ran("of one class, compiled")
    assert (found.fault, found.by_hand, sum("torch.compile(" in line for line in found.changed)) == (None, [], 1)


def test_models_that_each_need_their_own_compiled_code_all_get_it(wrappers):
    assert wrappers["of one class, with weight_norm"] == [True] * 3


def test_one_model_needs_no_condition(ran):
    assert not any(line.strip("+ ").startswith("if ") for line in ran("in a decorated main").changed)
