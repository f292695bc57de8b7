"""What a model's calls show of it, where the first call is unlike later ones. The programs run on the CPU."""

import pytest
from support import step_programs
from support.step_programs import BF16, module, training

EVALUATED = training(
    "Net()", then="assert i != 10 or [t.dtype for t in model.eval()(x)] == [torch.float32, torch.int64]; model.train()"
)
PROGRAMS = {
    **{name: step_programs.PROGRAMS[name] for name in ("validation first", "saves")},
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
            BF16 | {"known": {"with_loss": [0] * (name == "a loss")}},
        )
        for name, trains in {"bf16": "self.a(x)", "float32": "self.a(x).float()", "a loss": "self.a(x).mean()"}.items()
    },
    **{
        f"returns {name}": (
            module(outputs) + training("Net()").replace("learn(model, x)", "model(x)[-1].backward()"),
            {},
        )
        for name, outputs in {
            "logits and loss": "(y := self.b(self.a(x))), y.square().mean()",
            "only its loss": "[self.a(x).square().mean()]",
            "a penalty": "self.b(y := self.a(x)), y.square().mean()",
        }.items()
    },
    **{
        name: (
            module("(y := self.b(self.a(x))), y.square().mean()")
            + training("Net()").replace("learn(model, x)", f"logits, loss = model(x); ({total}).backward()"),
            {},
        )
        for name, total in {
            "a further loss": "loss + logits.softmax(-1).square().mean()",
            "a scaled loss": "loss / 4 + logits.detach().mean()",
        }.items()
    },
    "a later model holds the first": (
        module("self.b(x)")
        + "outer = Net()\nfor _ in range(5):\n    outer.a[0](x)\ntime.sleep(1)\n"
        + "for _ in range(200):\n    outer(x)\n",
        {},
    ),
}


def test_shapes_vary_if_there_are_many_even_where_most_steps_repeat_the_last(ran):
    assert ran("shapes that seldom change").varies and not ran("four shapes").varies


def test_a_later_process_goes_by_the_shapes_that_the_first_one_saw(ran):
    assert "keep changing shape" in ran("shapes that were seen to change").obstacles["cuda_graphs"]


def test_dropout_is_noticed_where_the_first_call_validates(ran):
    assert ran("dropout, validated first").is_random and not ran("validation first").is_random


def test_a_penalty_that_a_model_returns_is_not_taken_for_its_loss(ran):
    names = "returns logits and loss", "returns only its loss", "returns a penalty", "saves"
    assert [ran(name).with_loss for name in names] == [[0], [0], [], []]


@pytest.mark.parametrize("name", ["bf16", "float32", "a loss"])
def test_what_a_model_returns_only_when_it_validates_keeps_its_types(ran, name):
    assert ran(f"{name} in training").fault is None and ran(f"{name} in training").step_ns


def test_outputs_go_back_to_float32_where_the_program_adds_a_loss_to_the_models_own(ran):
    assert (ran("a further loss").with_loss, ran("a scaled loss").with_loss) == ([], [0])


def test_a_model_is_not_taken_for_compiled_because_its_part_is_watched(ran):
    found = ran("a later model holds the first")
    assert found.step == "a call of Net" and "compile" not in found.obstacles
