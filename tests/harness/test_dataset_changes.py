"""A loader's workers would miss a change to the dataset during an epoch. These programs make one, or only seem to."""

import pytest
from support.dataset_programs import program
from support.step_programs import OPTIMIZER, UPDATE

CHANGES = {
    "a list": {"each_step": "examples.bad.append(i)"},
    "an attribute": {"fetch": "i += self.step", "each_step": "loader.dataset.dataset.step = i"},
    "by a method": {"each_step": "examples.memory.push(i)"},
}
IN_FUNCTIONS = {
    "in a function": {"before": "def mine(data):\n    data.bad.append(1)", "each_step": "i == 200 and mine(examples)"},
    "in a method": {
        "before": "class Miner:\n    def mine(self, data=None):\n        data.bad.append(1)\nminer = Miner()",
        "each_step": "i == 200 and (found := miner.mine(data=examples))",
    },
}
# Each changes something only after the steps that are run.
LATE = "if i > 5000: {}  # here"
GROWER = """\
class Grower:
    def __init__(self, data):
        self.data = data
    def grow(self):
        self.data.step = 1  # here
"""
RARELY = {
    name: {"fetch": read, "before": before, "each_step": LATE.format(change)}
    for name, read, before, change in [
        ("by another name", "self.step", "pass", "own = loader.dataset; own.dataset.step = 1"),
        ("in a dict", "self.step", "splits = {'train': examples}", "splits['train'].step = 1"),
        ("a global", "LEVEL", "LEVEL = 0", "LEVEL += 1"),
        ("of its class", "self.level", "Data.level = 0", "Data.level = 1"),
        ("by setattr", "self.step", "pass", "setattr(examples, 'step', 1)"),
        (
            "an option of its library's base class",
            "pass",
            "class Part(Subset):\n    def name(self): ...\nloader = DataLoader(Part(examples, range(999)), 4)",
            "loader.dataset.indices = range(9)",
        ),
        ("a library's option", "pass", "pass", "loader.dataset.indices = range(9)"),
        ("inside an expression", "pass", "pass", "i % 2 and examples.bad.append(1)"),
        ("a tensor, in place", "pass", "pass", "examples.total.add_(1)"),
        ("by a library's function", "pass", "import random", "random.shuffle(examples.slots)"),
        (
            "by a library's object",
            "pass",
            "plan = __import__('unittest.mock').mock.Mock(data=loader.dataset)",
            "plan.go()",
        ),
        ("any of several", "self.step", "parts = [Data(), examples]", "parts[i % 2].step = 1"),
    ]
}
GROW = "def grow(data=examples, *_):\n    data.step = 1  # here\n"
EVENTS = "def fire(event, *given):\n    for each in {}:\n        {}(examples)\n"
# No line of the loop names what changes the dataset.
RARELY |= {
    name: {"fetch": "self.step", "before": before, "each_step": f"if i > 5000: {call}"}
    for name, before, call in [
        ("a kept lambda", "later = {1: lambda: examples.bad.append(1)}  # here", "later.get(i)()"),
        ("a lambda's default", "later = [lambda data=examples: setattr(data, 'step', 1)]  # here", "later.pop()()"),
        ("a lambda that shuffles", "import random; mix = lambda: random.shuffle(examples.slots)  # here", "mix()"),
        ("a kept function", GROW + "later = {grow}", "later.pop()()"),
        ("a partial", GROW + "later = functools.partial(grow, examples)", "later()"),
        ("a decorated function", "@torch.no_grad()\n" + GROW, "grow()"),
        ("a function that is handed on", GROW.replace("=examples", ""), "Timer(9, grow, [examples]).start()"),
        ("a kept method", GROWER + "later = {Grower(examples).grow}", "later.pop()()"),
        ("any callback", GROWER + "callbacks = {Grower(examples)}", "[each.grow() for each in callbacks]"),
        ("an object that is called", GROWER + "    __call__ = grow\ngrower = Grower(examples)", "grower()"),
        ("an object that is made", GROWER, "Grower(examples).grow()"),
        ("a base class", GROWER + "class Own(Grower):\n    grow = lambda self: super().grow()", "Own(examples).grow()"),
        ("an event's callbacks", GROW + "on = {'step': [grow]}\n" + EVENTS.format("on[event]", "each"), "fire('step')"),
        ("an event's methods", GROWER + EVENTS.format("[Grower(examples)]", "getattr(each, event)"), "fire('grow')"),
        ("a name in parts", GROWER + EVENTS.format("[Grower(examples)]", "getattr(each, f'gr{event}')"), "fire('ow')"),
        ("a function's result", "def training():\n    return examples", "training().step = 1  # here"),
        ("its variables", "pass", "vars(examples).update(step=1)  # here"),
        ("each of several", "parts = {1: Data(), 2: examples}", "[v.bad.clear() for k, v in parts.items()]  # here"),
        ("a timer", GROW + "timer = Timer(999, grow, [examples]); timer.daemon = True; timer.start()", "pass"),
        ("a signal", GROW + "import signal; signal.signal(signal.SIGUSR1, lambda *_: grow())", "pass"),
        (
            "another thread",
            GROW.replace("\n", "\n    time.sleep(999)\n", 1) + "Thread(target=grow, daemon=True).start()",
            "pass",
        ),
    ]
}
RARELY["by a function's second call"] = {
    "fetch": "self.step",
    "before": "def raise_level(data):\n    data.step += 1  # here",
    "each_step": "if i > 5000: raise_level(model); raise_level(examples)",
}
IN_MAIN = f"""\
def main():
    model, scale = net(), 1
    {OPTIMIZER}\
    def later():
        nonlocal scale
        {{inner}}
    loader = DataLoader([x[0]] * 4000, 4, collate_fn=lambda rows: torch.stack(rows) * scale)
    for i, batch in enumerate(loader):
        learn(model, batch); {UPDATE}
        if i > 5000: {{outer}}
main()
"""
ENCLOSED = {
    "a variable of its function": IN_MAIN.format(inner="pass", outer="scale = 2  # here"),
    "a nonlocal": IN_MAIN.format(inner="scale = 2  # here", outer="later()"),
}
# It has the shape of Lightning's and of Hugging Face's, which are not installed here.
TRAINER = """\
class Holder:
    def __init__(self, **own):
        vars(self).update(own)
class Hooks(Holder):
    trainer = property(lambda self: self._trainer)
    def {hook}(self, trainer=None, module=None, **given):
        global LEVEL
        if LEVEL: {change}  # here
class Trainer:
    train_dataloader = property(lambda self: loader)
    def fit(self):
        for epoch in range(99):
            batches = iter(loader)
            exec({early!r}, globals())
            for batch in batches:
                learn(model, batch); {update}
trainer, LEVEL = Trainer(), 0
hooks = Hooks(_trainer=trainer, data=examples)
vars(trainer).update({{"callbacks": [], "datamodule": Holder(examples=examples), {parts}}})
trainer.fit()
"""


def trained(hook, change="self.data.step = 1", parts="'callbacks': [hooks]", early=""):
    start = program(fetch="self.step, LEVEL").partition("for epoch in")[0]
    return start + TRAINER.format(hook=hook, change=change, parts=parts, early=early, update=UPDATE)


OF_TRAINER = "'callback_handler': Holder(callbacks=[hooks]), 'args': Holder(eval_strategy={!r})"
OF_MODULE = "'strategy': Holder(_lightning_module=hooks)"
IN_TRAINERS = {
    "a callback's own": trained("on_train_batch_end"),
    "the trainer's loader": trained("on_train_batch_start", "trainer.train_dataloader.dataset.dataset.step = 1"),
    "a module's step": trained("training_step", "self.trainer.datamodule.examples.bad.append(1)", OF_MODULE),
    "a global, in a hook": trained("on_log", "LEVEL = 2", OF_TRAINER.format("no")),
    "a given loader": trained("on_step_end", "given['loader'].dataset.indices = []", OF_TRAINER.format("no")),
    "evaluating by steps": trained("on_evaluate", parts=OF_TRAINER.format("steps")),
    "validating by batches": trained("on_validation_end", parts="'callbacks': [hooks], 'val_check_interval': 1"),
}
BETWEEN_EPOCHS = {
    "at an epoch's start": trained("on_train_epoch_start", early="examples.step = 0"),
    "evaluating by epochs": trained("on_evaluate", parts=OF_TRAINER.format("epoch")),
    "validating by epochs": trained("validation_step", parts=f"{OF_MODULE}, 'val_check_interval': 1.0"),
    "a hook's own state": trained("on_train_batch_end", "self.step = 1"),
}
IN_THREAD = f"""\
def train():
    for batch in loader:
        learn(model, batch); {UPDATE}
def main():
    examples.step = 1
    (thread := Thread(target=train)).start(); thread.join()
main()
"""
HOOK = "examples.table, LEVEL = __import__('numpy').zeros(9), 0\nhooks = [lambda i: exec({!r}, globals())]"
BY_HOOKS = {
    name: {"fetch": read, "before": HOOK.format(change), "each_step": "hooks[0](i)"}
    for name, read, change in [
        ("step", "self.step", "examples.step += 1"),
        ("slots", "self.slots[i]", "examples.slots[900 + i] = 1.5"),
        ("total", "self.total", "examples.total.add_(1)"),
        ("table", "self.table", "examples.table[5] += 1"),
        ("LEVEL", "LEVEL", "LEVEL += 1"),
    ]
}
HARMLESS = {
    "a global with an attribute's name": {"fetch": "self.batch = i", "each_step": "batch[0] = 0"},
    "changed between epochs": {"late": "examples.step = epoch"},
    "a shared value": {
        "fetch": "self.handle.value",
        "before": "examples.handle = __import__('multiprocessing').Value('i')",
        "each_step": "examples.handle.value = i",
    },
    "options that it holds": {
        "before": "examples.options = options = __import__('argparse').Namespace(rate=1)",
        "each_step": "options.rate = i",
    },
    "another loader's dataset": {
        "fetch": "self.step",
        "before": "loaders = {'other': DataLoader(Data())}",
        "each_step": "loaders['other'].dataset.step = i",
    },
    "an option that fetching never reads": {"each_step": "examples.memory.turn = i"},
    "a trainer's own collate": {
        "method": "pass\nclass Runner:\n    collate = lambda self, rows: torch.stack(rows)\nrunner = Runner()",
        "keywords": "collate_fn=runner.collate",
        "before": "runner.losses = losses",
    },
    "only shown or saved": {"each_step": "if i > 5000: print(examples.bad); torch.save(examples.slots, 'slots.pt')"},
    "its sampler": {"keywords": "shuffle=True", "each_step": "if i > 5000: loader.sampler.set_epoch(i)"},
    "weights with an attribute's name": {
        "fetch": "self.data = x",
        "each_step": "for weight in model.parameters(): weight.data.mul_(1); weight.data = weight.data",
    },
    "a method that is called between epochs": {
        "fetch": "self.step",
        "before": f"{GROWER}grower = Grower(examples)",
        "late": "grower.grow()",
    },
    "a decorated function that is called between epochs": {
        "fetch": "self.step",
        "before": "@torch.no_grad()\ndef grow():\n    examples.step = 1",
        "late": "grow()",
    },
    "a base class's method": {
        "before": "class Meter(dict):\n    def reset(self):\n        super().__init__()\nmeter = Meter()",
        "each_step": "meter.reset()",
    },
    "another object's method of that name": {
        "fetch": "self.step",
        "method": "def train(self):\n        self.step = 1",
        "each_step": "for each in [net(), *model.children()]: each.train()",
    },
    "another event's callbacks": {
        "fetch": "self.step",
        "before": GROW
        + "on = {'epoch': [grow], 'step': [lambda data: 0]}\n"
        + EVENTS.format("on.get(event, [])", "each"),
        "each_step": "fire('step')",
        "late": "fire('epoch')",
    },
    "seeding its workers": {"fetch": "self.step", "before": GROW + "loader.worker_init_fn = grow"},
    "closed at the end": {"fetch": "self.step", "before": GROW + "import atexit; atexit.register(grow)"},
    "a tree of calls": {
        "before": "class Node:\n    def tell(self, by):\n        for each in nodes: each.tell(self)\n"
        "nodes = [Node() for _ in range(40)]",
        "each_step": "if i > 5000: nodes[0].tell(None)",
    },
    "a long chain of calls": {"each_step": "if i > 5000: losses = losses" + ".copy().get()" * 30},
    "a template": {
        "before": "open('a.j2', 'w').write('{% %}'); exec(compile('def render(): ...', 'a.j2', 'exec'))",
        "each_step": "render()",
    },
    "a kept lambda that only reads": {
        "before": "later = [lambda: len(examples.bad), lambda: print(examples.slots)]",
        "each_step": "i > 5000 and later[i]()",
    },
}
PROGRAMS = {
    **{name: (program(**parts), {}) for name, parts in (CHANGES | HARMLESS | IN_FUNCTIONS | RARELY).items()},
    **{name: (text, {}) for name, text in (ENCLOSED | IN_TRAINERS | BETWEEN_EPOCHS).items()},
    "another variable": (IN_MAIN.format(inner="pass", outer="batch = 2"), {}),
    "a function that is only defined": (IN_MAIN.format(inner="scale = 2", outer="pass"), {}),
    "another thread's past": (program(fetch="self.step").partition("for epoch in")[0] + IN_THREAD, {}),
    "before the first batch": (trained("on_train_epoch_start", early="examples.step = 1"), {}),
    **{f"a hook, {name}": (program(**parts), {}) for name, parts in BY_HOOKS.items()},
    "a hook, with workers": (program(), {"apply": ["workers"], "known": {"changed_in_pass": "step"}}),
}


@pytest.mark.parametrize(
    "name", [*HARMLESS, *BETWEEN_EPOCHS, "another variable", "a function that is only defined", "another thread's past"]
)
def test_workers_are_tried_where_nothing_would_be_lost(ran, name):
    assert ran(name).step_ns and "workers" not in ran(name).obstacles


@pytest.mark.parametrize("name", CHANGES)
def test_a_dataset_that_the_loop_changes_gets_none(ran, name):
    lines = ran(name).folder.joinpath("project/train.py").read_text().splitlines()
    assert f"workers would not see what train.py:{len(lines) - 1} changes" in ran(name).obstacles["workers"]


@pytest.mark.parametrize("name", IN_FUNCTIONS)
def test_nor_one_that_a_function_changes_in_a_later_step(ran, name):
    lines = ran(name).folder.joinpath("project/train.py").read_text().splitlines()
    line = 1 + next(at for at, each in enumerate(lines) if "data.bad.append" in each)
    assert f"workers would not see what train.py:{line} changes" in ran(name).obstacles["workers"]


@pytest.mark.parametrize("name", RARELY | ENCLOSED | IN_TRAINERS)
def test_nor_one_that_the_loop_or_a_trainers_hook_would_change_after_the_trial(ran, name):
    lines = ran(name).folder.joinpath("project/train.py").read_text().splitlines()
    line = 1 + next(at for at, each in enumerate(lines) if each.endswith("# here"))
    assert f"workers would not see what train.py:{line} changes" in ran(name).obstacles["workers"]


def test_nor_one_that_changes_once_its_workers_would_have_started(ran):
    assert "workers would not see that `step` changes" in ran("before the first batch").obstacles["workers"]


@pytest.mark.parametrize("name", BY_HOOKS)
def test_nor_one_that_is_seen_to_change_between_two_batches(ran, name):
    assert f"workers would not see that `{name}` changes" in ran(f"a hook, {name}").obstacles["workers"]
    assert "`step` changes" in ran("a hook, with workers").fault
