"""What a model's calls show of it, where the first call is unlike later ones. The programs run on the CPU."""

import pytest
from support import step_programs
from support.step_programs import BF16, module, training

EVALUATED = training(
    "Net()", then="assert i != 10 or [t.dtype for t in model.eval()(x)] == [torch.float32, torch.int64]; model.train()"
)


def checking(call, *outputs):
    are_float32 = f"assert {{each.dtype for each in [{', '.join(outputs)}]}} == {{torch.float32}}"
    return training("Net()").replace("learn(model, x)", f"{call}; {are_float32}; {outputs[0]}.sum().backward()")


IN_HOLDERS = (
    "import dataclasses\nclass Fields(dict): ...\n"
    + "Out = dataclasses.make_dataclass('Out', ['logits', 'more'], frozen=True)\n"
    + module("[Out(y := self.a(x), Fields(policy=torch.distributions.Normal(y, 1.0)))]")
    + checking("(out,) = model(x)", "out.logits", "out.more['policy'].sample()")
)
BESIDE_LOSS = (
    "import dataclasses\n@dataclasses.dataclass\nclass Out:\n    logits: object\n"
    + step_programs.TRACING_COMPILER.format(spoilt=1)
    + module("Out(self.a(x))")
    + training("Net()").replace(
        "learn(model, x)", "out = model(x)\n    loss = out.logits.mean()\n    loss.backward(); out.logits.sum()"
    )
)
HEADS = """\
body, get = net(8), {{0: net(), 1: net()}}.get
optimizer = torch.optim.SGD(body.parameters())
for i in range(200):
    z = body(x)
    head = get({})
    loss = head(z).square().mean()
    loss.backward(); optimizer.step(); optimizer.zero_grad()
"""
UNFIXED = "assert not any('forward' in vars(part) for part in model.modules())\n"
# What is done with the model before its loop.
PREPARED = {
    "weights under weight_norm": (
        "model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(20)))\n"
        "for layer in model:\n    nn.init.orthogonal_(nn.utils.parametrizations.weight_norm(layer).weight)\n"
        "    layer.weight, layer.weight\n"
    ),
    "a part, probed in the constructor": (
        module("self.b(self.a(x))").replace("net(4)", "net(4); self.a(x)") + "model = Net()\n"
    ),
    "probed before it is moved to a GPU": (
        "usual, torch.cuda.device_count = torch.cuda.device_count, lambda: 1\n"
        "model = net()\nmodel(x); model(x)\ntorch.cuda.device_count = usual\n"
    ),
}
LOOP = "while True:\n    with torch.no_grad(): model(x)\n"
PROGRAMS = {
    **{name: (text + LOOP, {}) for name, text in PREPARED.items()},
    **{f"{name}, fixed": (text + UNFIXED + LOOP, BF16) for name, text in PREPARED.items()},
    "a loop in a constructor": (
        "class Job(nn.Module):\n    def __init__(self, model):\n        while True: model(x)\nJob(net())\n",
        {},
    ),
    "heads that take turns": (HEADS.format("i % 2"), {}),
    "one head": (HEADS.format(0), {}),
    "one head, with its loss": (
        step_programs.TRACING_COMPILER.format(spoilt=1) + HEADS.format(0),
        {"apply": ["bf16", "compile_loss"], "known": {"forward_site": "train.py:17"}},
    ),
    "validation first": step_programs.PROGRAMS["validation first"],
    "shapes that seldom change": (training().replace("(model, x)", "(model, x[: 16 - i // 3 % 12])"), {}),
    "shapes that were seen to change": (training(), {"known": {"varies": True}, "apply": ["gc_freeze"]}),
    "four shapes": (training().replace("(model, x)", "(model, x[: 16 - i // 3 % 4])"), {}),
    "dropout, validated first": (
        "model = nn.Sequential(nn.Dropout(), net()).eval()\nwith torch.no_grad():\n    model(x)\n"
        + training("model.train()"),
        {},
    ),
    **{
        f"{name} in training": (
            module(f"{trains} if self.training else (self.a(x), x.argmax())") + EVALUATED,
            BF16,
        )
        for name, trains in {"bf16": "self.a(x)", "float32": "self.a(x).float()", "a loss": "self.a(x).mean()"}.items()
    },
    "logits beside its loss": (
        module("(y := self.a(x)), y.square().mean()") + checking("logits, loss = model(x)", "logits"),
        BF16,
    ),
    "holders, watched": (IN_HOLDERS, {}),
    "holders": (IN_HOLDERS, BF16 | {"known": {"holders": ["Fields", "Normal", "Out"]}}),
    "a holder beside the loss": (
        BESIDE_LOSS,
        step_programs.LOSS_AT | {"known": {"forward_site": "train.py:27", "holders": ["Out"], "has_graphs": True}},
    ),
    "a changed input": (
        "import types\n"
        + module("setattr(x, 'value', self.b(x.value)) or x.value")
        + training("Net()").replace("(model, x)", "(model, types.SimpleNamespace(value=x))"),
        BF16,
    ),
    "a later model holds the first": (
        module("self.a(x)") + "outer = Net()\nfor _ in range(5):\n    outer.a[0](x)\nwhile True:\n    outer(x)\n",
        {},
    ),
    "a silence inside the later model's call": (
        "def until_watched():\n    while not (calls or nn.Module.__call__.__name__ == 'watched'): time.sleep(0.01)\n"
        + module("until_watched() or [layer(x) for layer in self.a][-1]").replace("net(8)", "nn.ModuleList(LAYERS)")
        + "LAYERS = [net(8) for _ in range(20)]\nfirst, second = net(), Net()\nfor _ in range(5):\n    first(x)\n"
        + "for calls in itertools.count():\n    second(x)\n",
        {},
    ),
}


@pytest.mark.parametrize("name", PREPARED)
def test_the_calls_that_prepare_a_model_make_no_model_and_no_fix(ran, name):
    assert ran(name).models == 1 and ran(name).step_ns
    fixed = ran(f"{name}, fixed")
    assert fixed.fault is None and fixed.differences.keys() == {"outputs"} and fixed.differences["outputs"] > 0
    assert not fixed.by_hand and sum("autocast" in line for line in fixed.changed) == 1


def test_a_model_that_runs_only_while_a_constructor_does_is_still_found(ran):
    assert (ran("a loop in a constructor").step, ran("a loop in a constructor").models) == ("a call of Sequential", 1)


def test_shapes_vary_if_there_are_many_even_where_most_steps_repeat_the_last(ran):
    assert ran("shapes that seldom change").varies and not ran("four shapes").varies


def test_a_later_process_goes_by_the_shapes_that_the_first_one_saw(ran):
    assert "keep changing shape" in ran("shapes that were seen to change").obstacles["cuda_graphs"]


def test_dropout_is_noticed_where_the_first_call_validates(ran):
    assert ran("dropout, validated first").is_random and not ran("validation first").is_random


@pytest.mark.parametrize("name", ["bf16", "float32", "a loss"])
def test_what_a_model_returns_only_when_it_validates_keeps_its_types(ran, name):
    assert ran(f"{name} in training").fault is None and ran(f"{name} in training").step_ns


def test_the_classes_in_which_a_model_returns_tensors_are_noted(ran):
    assert ran("holders, watched").holders == ["Fields", "Normal", "Out"] and not ran("four shapes").holders


@pytest.mark.parametrize("name", ["logits beside its loss", "holders"])
def test_each_output_goes_back_to_float32(ran, name):
    assert ran(name).fault is None and ran(name).differences["outputs"] > 0


def test_a_holder_that_is_returned_beside_a_compiled_loss_is_detached_and_copied(ran):
    found = ran("a holder beside the loss")
    assert (found.fault, found.compilations) == (None, 1)
    changes = [line.partition("return ")[2] for line in found.changed if "is_tensor(value)" in line]
    assert {each.partition("(")[0] for each in changes} == {"change", "torch.detach", "torch.clone"}


def test_the_check_has_the_input_as_it_was_before_the_model_set_a_field_of_it(ran):
    assert ran("a changed input").fault is None and ran("a changed input").differences["outputs"] > 0


def test_a_model_is_not_taken_for_compiled_because_its_part_is_watched(ran):
    found = ran("a later model holds the first")
    assert found.step == "a call of Net" and "compile" not in found.obstacles


def test_the_layers_of_a_call_that_is_under_way_when_the_first_model_falls_silent_are_no_models(ran):
    found = ran("a silence inside the later model's call")
    assert (found.step, found.models) == ("a call of Net", 2)


def test_a_loss_is_not_compiled_where_its_first_call_would_not_show_all_its_models(ran):
    assert "other models in some steps" in ran("heads that take turns").obstacles["compile_loss"]
    assert "compile_loss" not in ran("one head").obstacles


def test_nor_is_it_where_a_models_lines_would_be_moved_away_with_it(ran):
    assert "its lines pick a model" in ran("one head, with its loss").fault
