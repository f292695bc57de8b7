"""What a program does before and after its timed steps, and what a library puts around them. All run on the CPU."""

import pytest
from support.step_programs import BF16, OPTIMIZER, TRAINER, module, training

IMAGES = "x = torch.randn(4, 3, 8, 8)\n" + training("nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh())")
CHANNELS_LAST = {"apply": ["channels_last"]}
# As Lightning Fabric's does, it hands what is set on it to the model, and calls that under its own autocast.
FABRIC = """\
class _FabricModule(nn.Module):
    def __init__(self, inner):
        super().__init__()
        super().__setattr__("_forward_module", inner)
    def __setattr__(self, name, value):
        setattr(self._forward_module, name, value)
    def forward(self, x):
        with torch.autocast("cpu", enabled={}):
            return self._forward_module(x)
""" + training("_FabricModule(net())")
# It samples at random, and only when it trains does it give losses. One of them is tiny, and rounding moves it far.
DETECTOR = module(
    "[self.a(x)[torch.randperm(16)].square().mean(), {}] if self.training "
    "else [self.a(x)[: 1 + (self.a(x).dtype == x.dtype)]]"
) + training("Net()").replace("learn(model, x)", "sum(model(x)).backward()")
IMPATIENT = "import gpuwhy.harness.steps.finder as finder\nfinder.PATIENCE_S = 0.05\n"
EVALUATION = f"{IMPATIENT}model = net()\n{OPTIMIZER}for _ in range(200):\n    model(x); time.sleep(0.003)\n"
OWN_ARGUMENTS = TRAINER.replace("assert not TrainingArguments().logging_nan_inf_filter", "") + (
    "import dataclasses\nSFTConfig = dataclasses.make_dataclass('SFTConfig', [], bases=(TrainingArguments,))\n"
    "trainer = eval('lambda arguments: type(arguments)()')\narguments = SFTConfig()\ntrainer(arguments)\n"
)
PROGRAMS = {
    "safetensors": (IMAGES + "save_file(model.state_dict(), 'last')\n", CHANNELS_LAST),
    "flat": (IMAGES + "model[0].weight.data.view(-1)\n", CHANNELS_LAST),
    "contiguous": (IMAGES + "last = {k: v.contiguous() for k, v in last}\nsave_file(last, 'last')\n", CHANNELS_LAST),
    "fabric": (FABRIC.format(False), BF16),
    "fabric, mixed": (FABRIC.format(True), {}),
    "detector": (DETECTOR.format("self.b(x).mean() * 1e-4 * (1 + (self.a(x).dtype == x.dtype))"), BF16),
    "detector, harmed": (DETECTOR.format("self.b(x).mean() * 0 + (self.a(x).dtype == x.dtype)"), BF16),
    "trains later": (EVALUATION + "for _ in range(200):\n    model(x).sum().backward(); optimizer.step()\n", {}),
    "never trains": (EVALUATION, {}),
    "own arguments": (OWN_ARGUMENTS + training(), {"apply": ["no_nan_filter"]}),
}


@pytest.mark.parametrize("name", ["safetensors", "flat"])
def test_weights_keep_their_layout_where_a_later_line_needs_that(ran, name):
    assert "train.py:16 would raise an error for channels-last weights" in ran(name).fault
    assert ran("contiguous").fault is None


def test_the_model_inside_fabrics_wrapper_gets_the_fixes(ran):
    assert ran("fabric").fault is None and ran("fabric").differences["outputs"] > 0
    assert ran("fabric").changed[-1].startswith("+model._forward_module.forward = ")
    assert "under autocast already" in ran("fabric, mixed").obstacles["bf16"]


def test_a_model_that_gives_losses_only_when_it_trains_is_checked_on_those(ran):
    assert ran("detector").fault is None and ran("detector").differences["gradients"] > 0
    assert "the outputs of Net change by" in ran("detector, harmed").fault


def test_training_is_awaited_for_longer_where_the_source_shows_that_it_is_to_come(ran):
    assert (ran("trains later").step, ran("trains later").waited_s) == ("a step of SGD", 0)
    assert (ran("never trains").step, ran("never trains").waited_s) == ("a call of Sequential", 0.05)


def test_a_subclass_of_trainers_arguments_is_edited_and_a_trainers_own_copy_is_not(ran):
    assert ran("own arguments").changed[-1] == "+arguments = SFTConfig(logging_nan_inf_filter=False)"
    assert not ran("own arguments").by_hand
