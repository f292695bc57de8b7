"""Programs that only run a model: with a warm-up, a cache, threads or generate(). They run on the CPU."""

import pytest
from support.step_programs import BF16, module, training

# bfloat16 keeps 8 bits, so 1000 + y is rounded to a multiple of 4. That leaves a 0 as it is.
SENSITIVE = (
    module("x @ torch.eye(8) + 1000 - 1000") + "model = Net()\n{}\nwhile True:\n    with torch.no_grad(): model(x)\n"
)
REMEMBERING = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)
        {start}
    def forward(self, x):
        {call}
        return self.layer(x + {kept})
model = Net()
with torch.no_grad():
    while True: model(x)
"""
STATES = {
    "a tensor": ("self.past = None", "self.past = x if self.past is None else self.past + x", "self.past"),
    "a new attribute": ("pass", "self.past = getattr(self, 'past', 0) + x", "self.past"),
    "a buffer": ("self.register_buffer('past', x)", "self.past = self.past + x", "self.past"),
    "a cell's state, which autocast makes bfloat16": (
        "self.memory, self.past = nn.Linear(8, 8), (x, x)",
        "self.past = self.memory(self.past[0]), self.memory(x)",
        "self.past[1]",
    ),
    "a buffer, in place": ("self.register_buffer('past', x.clone())", "self.past.neg_()", "self.past"),
    "a list's tensor, in place": ("self.past = [x.clone()]", "self.past[0].add_(x)", "self.past[0]"),
    "an expanded view": (
        "self.sign = x[0, 0].clone(); self.past = self.sign.expand(8)",
        "self.sign.neg_()",
        "self.past",
    ),
    "a list": ("self.past = []", "self.past.append(x)", "len(self.past)"),
    "a position": ("self.position = 0", "self.position += 1", "self.position"),
    "a flag": (
        "self.ready = False",
        "if not self.ready: self.ready, self.fixed = True, torch.tensor(time.time() % 1)",
        "self.fixed",
    ),
    "a shared dict": ("self.told = self.layer.told = {}", "self.told['x'] = x + 1", "self.layer.told['x']"),
    "a hook's dict": (
        "self.seen = seen = {}; self.layer.register_forward_hook(lambda *call: seen.update(y=call[-1]))",
        "self.layer(x); return self.seen['y']",
        "0",
    ),
    "a hook's attribute": (
        "self.layer.register_forward_hook(lambda *call: setattr(self, 'y', call[-1]))",
        "self.layer(x); return self.y",
        "0",
    ),
    "a part in TorchScript": ("self.part = torch.jit.script(nn.SiLU())", "pass", "self.part(x)"),
}
THREADS = """\
from concurrent.futures import ThreadPoolExecutor
from threading import Thread
model = net()
def predict(count):
    for _ in range(count):
        model(x); time.sleep(0.001)
"""
# A stand-in for Hugging Face's library, in a file that is not the user's.
GENERATION = """\
import torch, types
class StoppingCriteriaList(list):
    def __call__(self, tokens):
        return any(each(tokens).all() for each in self)
class GenerationMixin:
    def generate(self, x, stopping_criteria=(), **_):
        encoded, logits, tokens = self.get_encoder()(x), [], torch.zeros(len(x), 1).long()
        for _ in range(9):
            logits.append(self(encoded))
            tokens = torch.cat([tokens, logits[-1].argmax(-1, keepdim=True)], 1)
            if StoppingCriteriaList(stopping_criteria)(tokens):
                break
        return types.SimpleNamespace(logits=logits, sequences=tokens)
"""
GENERATING = f"""\
import os, sys, types
os.makedirs("site-packages/transformers/generation"); sys.path.append("site-packages")
open("site-packages/transformers/generation/utils.py", "w").write({GENERATION!r})
from transformers.generation.utils import GenerationMixin
class Writer(nn.Module, GenerationMixin):
    def __init__(self):
        super().__init__()
        self.encoder, self.head, self.config = net(8), nn.Linear(8, 5), types.SimpleNamespace(is_encoder_decoder=True)
        self.encoder[0].register_forward_hook(lambda *call: types_seen.add(call[-1].dtype))
    def get_encoder(self): return self.encoder
    def get_output_embeddings(self): return self.head
    def forward(self, encoded): return self.head(encoded)
embedder, writer, types_seen = net(), Writer(), set()
"""
INDEX = "for _ in range(10): embedder(x)\n"
SAMPLED = GENERATING + "writer.generate(x)\n" + training("writer")
PROGRAMS = {
    "warmed up on zeros": (SENSITIVE.format("with torch.no_grad(): model(0 * x)"), BF16),
    "warmed up with gradients": (SENSITIVE.format("for _ in range(9): model(0 * x)"), BF16),
    **{
        name: (REMEMBERING.format(start=start, call=call, kept=kept), BF16)
        for name, (start, call, kept) in STATES.items()
    },
    "a pool": (THREADS + "list(ThreadPoolExecutor(4).map(predict, [999] * 4))\n", {}),
    "one worker": (THREADS + "list(ThreadPoolExecutor(1).map(predict, [1] * 999))\n", BF16),
    "a thread for each answer": (
        THREADS + "while True:\n    (thread := Thread(target=predict, args=[9])).start(); thread.join()\n",
        {},
    ),
    "sorted prompts": (GENERATING + "for _ in sorted(['a'] * 999, key=len): writer.generate(x)\n", {}),
    "an index, then answers": (GENERATING + INDEX + "while True: writer.generate(x)\n", {}),
    "an index, then a search and an answer": (GENERATING + INDEX + "while True: embedder(x); writer.generate(x)\n", {}),
    "a sample, then training": (SAMPLED, {}),
    "a sample, then training, fixed": (SAMPLED, BF16 | {"known": {"step": "a step of SGD"}}),
    "generating": (
        GENERATING + "while True:\n    logits = writer.generate(x).logits[0]\n"
        "    assert (logits.dtype, types_seen) == (torch.float32, {torch.bfloat16})\n",
        BF16,
    ),
}


@pytest.mark.parametrize("name", ["warmed up on zeros", "warmed up with gradients"])
def test_the_numbers_are_checked_on_a_batch_of_the_timed_loop(ran, name):
    assert "the outputs of Net change by" in ran(name).fault


@pytest.mark.parametrize("name", STATES)
def test_both_calls_of_the_check_begin_with_what_the_model_has_kept(ran, name):
    assert ran(name).fault is None and 0 < ran(name).differences["outputs"] < 0.02


def test_steps_on_several_threads_at_once_are_refused_for_that_reason(ran):
    assert "steps run on several threads" in ran("a pool").fault


def test_threads_that_follow_one_another_are_traced(ran):
    assert ran("a thread for each answer").fault is None and ran("a thread for each answer").step_ns


def test_a_function_that_a_pool_calls_wraps_its_model_only_once(ran):
    assert any('not hasattr(model.forward, "has_speed_fixes")' in line for line in ran("one worker").changed)


@pytest.mark.parametrize("name", ["an index, then answers", "an index, then a search and an answer"])
def test_a_model_that_generates_is_found_after_another_has_marked_steps(ran, name):
    assert (ran(name).step, ran(name).models) == ("one generated token", 2)


def test_bf16_reaches_the_encoder_of_a_model_that_generates_and_leaves_its_logits_in_float32(ran):
    assert ran("generating").fault is None and ran("generating").differences["outputs"] > 0


def test_a_model_that_gives_a_sample_before_it_trains_is_checked_as_it_trains(ran):
    assert (ran("a sample, then training").step, ran("a sample, then training").models) == ("a step of SGD", 1)
    assert ran("a sample, then training, fixed").differences["gradients"] > 0


def test_prompts_that_are_sorted_by_length_hold_each_process_to_the_same_tokens(ran):
    first, last = ran("sorted prompts").same_steps
    assert last - first + 1 == ran("sorted prompts").steps and ran("an index, then answers").same_steps == []
