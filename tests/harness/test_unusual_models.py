"""Models that do more than layers do: they train inside forward(), draw their own numbers, or are replicated."""

import pytest
from support.step_programs import BF16, NO_COMPILER, module, training

CHANNELS_LAST = {"apply": ["channels_last"]}
# Once, it changes a weight between two uses, as an inner loop of meta-learning does.
ADAPTING = """\
class Net(nn.Linear):
    def forward(self, x, adapts=False):
        y = super().forward(x)
        if adapts:
            self.bias.data += 1
            assert (super().forward(x) - y).mean() > 0.5
            self.bias.data -= 1
        return y
"""
NOISY = """\
x = torch.randn(4, 3, 8, 8)
class Net(nn.Conv2d):
    def forward(self, x):
        return (y := super().forward(x)) + torch.{}(y)
""" + training("Net(3, 4, 3)")
IMAGES = "x = torch.randn(4, 3, 8, 8)\n" + training("nn.Conv2d(3, 4, 3)")
# It stands for one on two GPUs.
ON_TWO = "model = nn.DataParallel(net()); model.device_ids, model.forward = [0, 1], model.module.__call__\n"
MAY_REPLICATE = "model = net()\nif torch.cuda.device_count() > 1:\n    model = nn.DataParallel(model)\n"
CONVERTED = {"model.cpu()": True, "model.to('cpu')": True, "x.cpu(); model.to('cuda' if x else 'cpu')": False}
EVALUATION = "learn(model, x); last = model[0].bias.grad; model(x); assert (model[0].bias.grad is not last) == {}"
DRAWS = {"random": "random.random()", "numpy": "numpy.random.rand()"}
PROGRAMS = {
    "adapting": (ADAPTING + training("Net(8, 8)", then="i == 2 and model(x, adapts=True)"), BF16),
    "a list of weights": (
        module("self.a(x)") + "    parameters = lambda self: list(self.a.parameters())\n" + training("Net()"),
        BF16,
    ),
    **{
        name: (
            f"import {name}\n" + module(f"self.a(x) * torch.tensor([{draw} for _ in range(8)])") + training("Net()"),
            BF16,
        )
        for name, draw in DRAWS.items()
    },
    **{name: (NOISY.format(name), CHANNELS_LAST) for name in ("rand_like", "randn_like")},
    "no tensor": (module("self.a(x).sum().item()") + "model = Net()\nwhile True:\n    model(x)\n", BF16),
    "flat, in a line": (IMAGES + "torch.cat([p.data.view(-1) for p in model.parameters()])\n", CHANNELS_LAST),
    "flat, in a loop": (IMAGES + "for _, w in model.state_dict().items():\n    w.view(len(w), -1)\n", CHANNELS_LAST),
    "not flat": (IMAGES + "for p in model.parameters():\n    p.reshape(-1)\nx.view(-1)\n", CHANNELS_LAST),
    **{
        line: (
            NO_COMPILER + training(then=EVALUATION.format(copies)) + f"{line}\n",
            {"apply": ["cuda_graphs"], "known": {"models": 1}},
        )
        for line, copies in CONVERTED.items()
    },
    "on two GPUs": (ON_TWO + training("model"), BF16),
    "may be replicated": (MAY_REPLICATE + training("model"), BF16),
    "or have ranks": (MAY_REPLICATE + training("model") + "dist.init_process_group()\n", BF16),
}


@pytest.mark.parametrize("name", ["adapting", "a list of weights", *DRAWS, "rand_like", "randn_like", "not flat"])
def test_the_fix_passes_the_check(ran, name):
    assert ran(name).fault is None and ran(name).differences["outputs"] < 0.02


def test_a_model_that_returns_no_tensor_is_said_to(ran):
    assert ran("no tensor").fault.startswith("Net returns no tensor")


@pytest.mark.parametrize(("name", "line"), [("flat, in a line", 16), ("flat, in a loop", 17)])
def test_a_flat_view_of_each_weight_rules_out_channels_last(ran, name, line):
    assert f"train.py:{line} would raise an error" in ran(name).fault


def test_replicas_can_have_no_wrapper(ran):
    assert "nn.DataParallel copies the model to several GPUs" in ran("on two GPUs").fault


def test_so_a_patch_has_it_only_for_one_gpu_in_each_process(ran):
    assert "+if torch.cuda.device_count() < 2:" in ran("may be replicated").changed
    assert "+if (torch.cuda.device_count() < 2 or torch.distributed.is_initialized()):" in ran("or have ranks").changed


@pytest.mark.parametrize("line", CONVERTED)
def test_a_model_that_is_moved_later_takes_its_gradients_out_of_the_cuda_graph(ran, line):
    assert ran(line).steps >= 20  # each of which asserts that, or that nothing was copied in vain
