"""A patch's lines come after the statement that makes their model, even if a trainer calls that."""

import pytest
from support.step_programs import BF16, module, training

# A library's loop, which has no source of the user's.
LOOP = training("m").replace("learn(model, x)", "m.training_step().backward()")
FIT = f"m = Net()\nexec({'m.setup()' + chr(10) + LOOP!r})\n"
IN_LIBRARY = f"exec({training('m = MAKE').replace('learn(model, x)', 'm(x).sum().backward()')!r})\n"


def in_setup(statement, call):
    methods = f"    def setup(self):\n        {statement}\n    def training_step(self):\n        return {call}.sum()\n"
    return module("self.late(x)") + methods + FIT, BF16


RUNNER = "class Runner:\n    def run(self):\n        self.model = net()\n        for i in range(200):\n"
PROGRAMS = {
    "a part": in_setup("self.late = net()", "self.late(x)"),
    "a copy": in_setup("self.late = copy.deepcopy(self.a)", "self.late(x)"),
    "a part of a part": in_setup("self.late = nn.ModuleList([net()])", "self.late[0](x)"),
    "its own layers": in_setup("self.late = net()", "self(x)"),
    "an early part": in_setup("self.late = net()", "self.a(x)"),
    "by a call": in_setup("self.add_module('late', net())", "self.late(x)"),
    "in a loop": in_setup("for name in 'cd':\n            setattr(self, name, net())", "self.c(x)"),
    "returned": in_setup("return self.add_module('late', net())", "self.late(x)"),
    "changed before": (
        "def make():\n    made = net()\n    made[2] = nn.Linear(16, 1)\n    return made\n"
        + "class Net(nn.Module):\n    def __init__(self, a):\n        super().__init__()\n        self.a = a\n"
        + "    def training_step(self):\n        return self.a(x).sum()\n"
        + f"exec({'m = Net(make())' + chr(10) + LOOP!r})\n",
        BF16,
    ),
    "made anew": (
        "def make():\n    return net()\nm = make()\n" + IN_LIBRARY.replace("MAKE", "make()"),
        BF16,
    ),
    "by a library": ("m = net()\n" + IN_LIBRARY.replace("MAKE", "nn.Sequential(nn.Linear(8, 1))"), BF16),
    "in a method": (RUNNER + "            self.model(x)\nrunner = Runner()\nrunner.run()\n", BF16),
}


def before_the_lines(found):
    lines = (found.folder / "changes.patch").read_text().splitlines()
    first = next(at for at, line in enumerate(lines) if ".forward = torch.autocast" in line)
    return lines[first - 1].strip(), lines[first].strip("+ ").partition(".forward")[0]


@pytest.mark.parametrize(
    ("name", "statement", "model"),
    [
        ("a part", "self.late = net()", "self.late"),
        ("a copy", "self.late = copy.deepcopy(self.a)", "self.late"),
        ("a part of a part", "self.late = nn.ModuleList([net()])", "self.late[0]"),
        ("its own layers", "self.late = net()", "self"),
        ("by a call", "self.add_module('late', net())", "self.late"),
        ("in a loop", "setattr(self, name, net())", "self.c"),
        ("changed before", "self.a = a", "self.a"),
        ("an early part", "m = Net()", "m.a"),
        ("in a method", "self.model = net()", "self.model"),
    ],
)
def test_the_lines_follow_the_statement_that_makes_their_model(ran, name, statement, model):
    assert before_the_lines(ran(name)) == (statement, model) and not ran(name).by_hand


@pytest.mark.parametrize(("name", "line"), [("returned", 16), ("made anew", 10), ("by a library", 10)])
def test_otherwise_the_user_is_told_where_it_is_made(ran, name, line):
    assert not ran(name).changed and f" is made at train.py:{line}, with `model`" in ran(name).by_hand[0]


def test_they_come_after_the_loop_that_makes_it(ran):
    assert any(line.startswith("+        self.c.forward = ") for line in ran("in a loop").changed)
