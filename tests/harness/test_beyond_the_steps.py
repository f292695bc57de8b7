"""What a program does before and after its timed steps, and what a library puts around them. All run on the CPU."""

import pytest
from support.step_programs import BF16, OPTIMIZER, TRAINER, WORKERS, indexed, module, reading, training

IMAGES = "import sys; sys.modules['safetensors'] = sys; x = torch.randn(4, 3, 8, 8)\n" + training(
    "nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh())"
)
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
# It is the real compiler, with no code generated.
COMPILER = "usual = torch.compile\ntorch.compile = lambda function: usual(function, backend='aot_eager')\n"
COMPILE = {"apply": ["compile"]}
LATER = {
    "unfrozen": "if i == 2: model.requires_grad_(); learn(model, x); assert model[0].bias.grad.any()",
    "hooked": "if i == 2: got = []; model[0].register_forward_hook(lambda *_: got.append(1)); model(x); assert got",
    "retained": "if i == 2: (y := model(x).sum()).backward(retain_graph=True); y.backward()",
    "traced": "assert i != 2 or torch.jit.trace(model, x).forward(x).equal(type(model).forward(model, x))",
}
FROZEN = "nn.Sequential(nn.Linear(8, 16).requires_grad_(False), nn.LayerNorm(16), nn.Linear(16, 1))"
IN_TRAINER = f"""\
class Trainer:
    def train(self, model):
        self.accelerator, self.eval_dataset, self.model = None, None, model
        exec({IMAGES!r}, globals())
Trainer().train(net())
"""
HELPER = (
    "class Test(IterableDataset):\n    def __iter__(self):\n        return iter(x)\n"
    + indexed("x[0] * i / 200")
    + "make = lambda data: DataLoader(data, 4)\n"
)
RECORDING = """\
class Later(Dataset):
    def __getitem__(self, i):
        self.ids.append(i)
submit = lambda data: data.ids
"""
FOLDS = f"""\
usual = torch.compile
torch.compile = lambda function: usual(function, backend='aot_eager')
for fold in range(99):
    model = net()
    {OPTIMIZER}    for _ in range(8):
        loss = model(x).square().mean()
        loss.backward(); optimizer.step()
"""
ATTENTION = training("net()").replace("\n", "; model.fused_attn = False\n", 1)  # as timm's has
EXPORTED = "assert i != 2 or 'bfloat16' not in str(torch.export.export(model, (x,)))"
SWITCHED = """\
model = net()
model._supports_sdpa = True
model.config, model.set_attn_implementation = type("Config", (), {"_attn_implementation": "eager"}), len
"""
PROGRAMS = {
    **{name: (COMPILER + training(FROZEN, then=then), COMPILE) for name, then in LATER.items()},
    "traced under autocast": (training(then=LATER["traced"]), BF16),
    "exported under autocast": (training(then=EXPORTED), BF16),
    "attention, prepared": (SWITCHED + training("model") + "accelerator.prepare(model)\n", {"apply": ["sdpa"]}),
    "traced first": (COMPILER + "model = net()\ntorch.jit.trace(model, x)\n" + training("model"), COMPILE),
    "script": ("x = torch.randn(4, 3, 8, 8)\n" + training("torch.jit.script(nn.Conv2d(3, 4, 3))"), CHANNELS_LAST),
    "script, compiled": (training("torch.jit.script(net())"), COMPILE),
    "penalty": (COMPILER + training() + "torch.autograd.grad(y, x, create_graph=True)\n", COMPILE),
    "attention's weights": (ATTENTION + "model(x, output_attentions=True)\n", {"apply": ["sdpa"]}),
    "a stream for the helper": (reading(HELPER, "make(Data())"), WORKERS),
    "a stream, and no helper": (reading(HELPER), WORKERS),
    "a record for the helper": (reading(HELPER + RECORDING, "make(Data())"), {"apply": ["one_worker"]}),
    "sparse later": (training() + "nn.Embedding(9, 8, sparse=True)\n", {}),
    "sparse by an option": (training() + "nn.Embedding(9, 8, sparse=args.sparse)\n", {}),
    "precision by an option": (training() + "Trainer(precision=args.precision, gradient_clip_val=1)\n", {}),
    "one precision": (training() + "Trainer(precision='32-true', gradient_clip_val=1), dict(sparse=False)\n", {}),
    "attention maps": (ATTENTION + "model.attn_drop.register_forward_hook(keep)\n", {}),
    "a stream by an option": (
        reading(HELPER + "data = Test() if len(x) < 9 else Data()\n", "DataLoader(data, 4)"),
        WORKERS,
    ),
    "a stream with its own loader": (reading(HELPER + "if len(x) < 9:\n    DataLoader(Test())\n"), WORKERS),
    "folds": (FOLDS, {"apply": ["bf16", "compile_loss"], "known": {"forward_site": "train.py:15"}}),
    "new optimizers": (
        training(then=f"if i % 5 == 4: kept.append(object.__new__(type(optimizer))); {OPTIMIZER}").replace(
            "for i", "kept = []\nfor i"
        ),
        {},
    ),
    "in a trainer": (IN_TRAINER, CHANNELS_LAST),
    "a row": (IMAGES + "model[0].weight.view(1, -1, 1, 1)\n", CHANNELS_LAST),
    "safetensors": (IMAGES + "save_file(model.state_dict(), 'last')\n", CHANNELS_LAST),
    "flat": (IMAGES + "model[0].weight.data.view(-1)\n", CHANNELS_LAST),
    "contiguous": (IMAGES + "last = {k: v.contiguous() for k, v in last}\nsave_file(last, 'last')\n", CHANNELS_LAST),
    "fabric": (FABRIC.format(False), BF16),
    "fabric, mixed": (FABRIC.format(True), {}),
    "detector": (DETECTOR.format("self.b(x).mean() * 1e-4 * (1 + (self.a(x).dtype == x.dtype))"), BF16),
    "detector, harmed": (DETECTOR.format("self.b(x).mean() * 0 + (self.a(x).dtype == x.dtype)"), BF16),
    "trains later": (EVALUATION + "for _ in range(200):\n    model(x).sum().backward(); optimizer.step()\n", {}),
    "never trains": (EVALUATION, {}),
    "foreach by an option": (training().replace("lr=0.01", "foreach=len(x) > 99"), {"apply": ["fused_optimizer"]}),
    "own arguments": (OWN_ARGUMENTS + training(), {"apply": ["no_nan_filter"]}),
}


@pytest.mark.parametrize("name", ["safetensors", "flat"])
def test_weights_keep_their_layout_where_a_later_line_needs_that(ran, name):
    assert "train.py:16 would raise an error for channels-last weights" in ran(name).fault
    assert ran("contiguous").fault is ran("a row").fault is None


def test_no_option_can_ask_for_foreach_beside_a_fused_optimizer(ran):
    assert ran("foreach by an option").changed[-1].endswith("foreach=None, fused=True)")


def test_and_where_trainer_would_save_them_as_they_are(ran):
    assert "Trainer can't save channels-last weights" in ran("in a trainer").fault


@pytest.mark.parametrize("name", LATER)
def test_a_compiled_model_follows_what_is_done_to_it_later(ran, name):
    assert ran(name).fault is None and ran(name).compilations  # each program asserts the rest
    # PyTorch 2.11 needs this for "unfrozen", and 2.13 does not.
    assert any("skip_tensor_guards_with_matching_dict_tags = False" in line for line in ran(name).changed)


def test_a_loss_under_autocast_is_compiled_once_for_all_folds(ran):
    assert (ran("folds").fault, ran("folds").compilations) == (None, 1) and ran("folds").steps > 8


def test_the_calls_of_a_tracer_are_not_the_programs_own(ran):
    assert ran("traced first").fault is None
    assert [line for line in ran("traced first").changed if "torch.compile(" in line] == [
        "+model.forward = torch.compile(model.forward.__func__).__get__(model)"
    ]


def test_torchscript_is_checked_on_its_latest_weights_and_is_not_compiled_again(ran):
    assert ran("script").fault is None and ran("script").differences["outputs"] < 1e-4
    assert ran("script, compiled").fault == "compile had no effect: the program compiles its model itself"


def test_a_model_is_exported_without_its_autocast(ran):
    assert ran("traced under autocast").fault is None and ran("traced under autocast").differences["outputs"] > 0


@pytest.mark.parametrize(
    ("name", "asked"), [("penalty", "a second derivative"), ("attention's weights", "the attention's")]
)
def test_a_fix_is_not_made_where_a_later_line_asks_for_what_it_takes_away(ran, name, asked):
    assert f" asks for {asked}" in ran(name).fault and not ran(name).changed


def test_a_helper_gets_no_workers_if_it_may_later_be_given_a_stream_that_they_would_repeat(ran):
    assert "is later given a Test" in ran("a stream for the helper").fault
    assert ran("a stream, and no helper").fault is None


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


def test_no_worker_is_added_to_a_helper_that_may_later_be_given_a_dataset_that_keeps_a_record(ran):
    assert (
        "later given a Later, workers would lose what fetching a sample adds to `ids`"
        in ran("a record for the helper").fault
    )


def test_no_optimizer_is_fused_where_a_later_layer_is_sparse(ran):
    assert ran("sparse later").obstacles["fused_optimizer"].startswith("train.py:15 may make sparse gradients")


def test_nor_where_another_option_would_then_raise_an_error(ran):
    assert "may make sparse gradients" in ran("sparse by an option").obstacles["fused_optimizer"]
    assert "Lightning can't clip" in ran("precision by an option").obstacles["fused_optimizer"]
    assert "fused_optimizer" not in ran("one precision").obstacles


def test_attention_stays_where_a_later_hook_reads_its_weights(ran):
    assert "hooks a layer inside the attention" in ran("attention maps").obstacles["sdpa"]


def test_no_workers_are_added_where_an_option_gives_the_loader_a_stream_that_they_would_repeat(ran):
    assert "is given a Test" in ran("a stream by an option").fault
    assert ran("a stream with its own loader").fault is None


def test_the_steps_go_on_where_the_optimizer_is_made_anew_every_few_steps(ran):
    assert ran("new optimizers").step == "a step of SGD" and ran("new optimizers").step_ns


def test_torch_export_gets_the_model_without_autocast(ran):
    assert ran("exported under autocast").fault is None  # the program asserts that


def test_attention_is_switched_inside_the_wrapper_that_more_gpus_would_bring(ran):
    assert '+getattr(model, "module", model).set_attn_implementation("sdpa")' in ran("attention, prepared").changed
