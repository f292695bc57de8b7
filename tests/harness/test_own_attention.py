"""Attention as users write it. What is rewritten must give the same outputs and gradients, at any size."""

import json
import os
import subprocess
from pathlib import Path
from textwrap import indent

import pytest
from gpuwhy import bundled

LAYER = """\
import math, torch, torch.nn.functional as F
from torch import nn
class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(0.1)
        self.attend = nn.Softmax(-1)
        self.chosen = nn.Softmax(-1) if self.training else nn.Sigmoid()
        self.hooked = nn.Softmax(-1)
        self.off = nn.Dropout(0.1) if not self.training else nn.Identity()
        self.register_buffer("edited", torch.ones(16, 16).tril())
        if not self.training:
            self.edited.triu_(-6)
        self.register_buffer("foreign", torch.ones(16, 16).tril())
        self.get_buffer("foreign").triu_(-6)
        self.no_drop, self.scale = nn.Identity(), 0.3
        self.register_buffer("optional", torch.ones(16, 16).tril() if self.training else torch.ones(16, 16))
        self.hooked.register_forward_hook(lambda *_: None)
        self.learnt, self.plain = nn.Parameter(1 + torch.rand(3, 1, 1)), torch.ones(16, 16).tril()
        self.register_buffer("tril", torch.ones(16, 16).tril().view(1, 1, 16, 16))
        self.register_buffer("window", torch.ones(16, 16).tril().triu(-6))
        self.register_buffer("bias", torch.randn(16, 16))
    def forward(self, q, k, v, pad):
        T, S = q.size(2), k.size(2)
"""
SCORES, END = "s = q @ k.transpose(-2, -1)\n", "\nreturn s.softmax(-1) @ v"
CAUSAL = "is_causal=True if q.size(-2) > 1 else False"


def hiding(mask, value="float('-inf')"):
    return f"{SCORES}s = s.masked_fill({mask}, {value}){END}"


FUSED = {
    "return (q @ k.transpose(-1, -2) / math.sqrt(8)).softmax(dim=-1) @ v": "(q, k, v, scale=1 / math.sqrt(8))",
    "s = torch.matmul(q, k.transpose(2, 3)) * self.scale\ns /= 2\nreturn torch.matmul(torch.softmax(s, 3), v)": (
        "(q, k, v, scale=self.scale / 2)"
    ),
    "s = 0.5 * (q @ k.permute(0, 1, 3, 2))" + END: "k.permute(0, 1, 3, 2).mT",
    "s = (q * self.scale) @ k.mT" + END: "(q * self.scale, k, v, scale=1.0)",
    "s = q @ k.mT / self.learnt" + END: "(q / self.learnt, k, v, scale=1.0)",
    "s = torch.einsum(f'b h i d, b h j d -> bhij', q, k)\nreturn torch.einsum('bhij,bhjd->bhid', self.attend(s), v)": (
        "(q, k, v, scale=1.0)"
    ),
    SCORES + "w = F.softmax(s.float(), dim=-1).type_as(s)\nv = v + 1\nw = self.drop(w) @ v\nreturn w * 2": (
        "dropout_p=self.drop.p if self.drop.training else 0.0"
    ),
    SCORES + "s = s.softmax(-1)\nif T > 2:\n    s = F.dropout(s, p=0.2, training=self.training)\nreturn s @ v": (
        "dropout_p=0.2 if T > 2 and self.training else 0.0"
    ),
    "q, k, v = q[:, 0], k[:, 0], v[:, 0]\n" + hiding("pad[:, 0]"): "attn_mask=(~pad[:, 0]).unsqueeze(-3)",
    SCORES + "o = s.softmax(-1) @ v\nF = o.size(-1)\nreturn o / F": "nn.functional.scaled",
    hiding("pad"): "attn_mask=~pad",
    hiding("pad.logical_not() == 0", "-math.inf"): "attn_mask=pad.logical_not() != 0",
    hiding("pad", "-1e9"): "q.masked_fill(pad.all(-1, True), 0)",
    hiding("pad | (self.tril[:, :, :T, :S] == 0)", "torch.finfo(s.dtype).min"): "all(-1, True)",
    "q, k, v = q[:, 0], k[:, 0], v[:, 0]\n"
    + SCORES
    + "if pad is not None:\n    s = s.masked_fill(pad[:, 0], -1e4)"
    + END: "else None",
    SCORES
    + "s.masked_fill_(self.tril.bool()[..., :T, :T] == 0, -torch.inf)\nreturn torch.softmax(s / 3, dim=-1) @ v": CAUSAL,
    SCORES + "return self.off(s.softmax(-1)) @ v": "getattr(self.off, 'p', 0.0)",
    SCORES + "return torch.dropout(s.softmax(-1), 0.5, train=self.training) @ v": "0.5 if self.training else 0.0",
    SCORES + "if pad is not None:\n    pad = pad.clone()\n    s.masked_fill_(pad, -torch.inf)" + END: (
        "attn_mask=~pad if pad is not None else None"
    ),
    SCORES
    + "s = s.masked_fill(self.bias[:T, :S] > 1, -math.inf)\nif pad is not None:\n    s = s.masked_fill(pad, -math.inf)"
    + END: "| pad) if pad is not None else",
    hiding("self.tril[:, :, :T, :T] == 0"): CAUSAL,
    "later = torch.triu(torch.ones(T, T, device=q.device), diagonal=1).bool()\n" + hiding("later", "-1e9"): CAUSAL,
    SCORES + "s = s + torch.full((T, T), -math.inf).triu(1)" + END: CAUSAL,
    # Each of these is causal in the call that is seen, and need not be in another.
    hiding("self.window[:T, :T] == 0"): "attn_mask",
    hiding("self.optional[:T, :T] == 0"): "attn_mask",
    hiding("self.edited[:T, :T] == 0"): "attn_mask",
    hiding("self.foreign[:T, :T] == 0"): "attn_mask",
    hiding("self.plain[:T, :T] == 0"): "attn_mask",
    hiding("self.tril[:, :, S - T : S, :S] == 0"): "attn_mask",
    hiding("torch.ones(T, S).tril(S - T) == 0"): "attn_mask",
    "m = torch.ones(T, T).triu(1).bool()\nm[:, 7:] = True\n" + hiding("m"): "attn_mask",
    SCORES + "v = s.softmax(-1) @ v\ns = k @ k.mT\nv = s.softmax(-1) @ k + v.sum()\nreturn v": "(k, k, k, scale=1.0)",
}
NEEDED = [
    SCORES + "w = s.softmax(-1)\nreturn w @ v + w.sum()",
    SCORES + "w = s.softmax(-1)\nout = w @ v\nself.last = s\nreturn out",
    "s = v.sum()\nfor _ in range(2):\n    v = v * s.mean()\n    s = q @ k.mT\n    o = s.softmax(-1) @ v\nreturn o",
]
LEFT = [
    SCORES + "k = k * 2\nreturn s.softmax(-1) @ k",
    SCORES + "_ = q.data.mul_(2)" + END,
    SCORES + "return s.softmax(-2) @ v",
    SCORES + "return self.hooked(s) @ v",
    SCORES + "return self.chosen(s) @ v",
    SCORES + "s = s + 1e-8" + END,
    SCORES + "s = s + -1e9 * (pad | pad.mT)" + END,
    SCORES + "s = s + self.bias[:T, :S]" + END,
    "left = [2.0]\ns = q @ k.mT / left.pop()" + END,
    hiding("torch.rand(T, S) < 0.1", "-1e9"),
    SCORES + "return self.no_drop(s.softmax(-1)) @ v",
    "class Odd:\n    shape = property(lambda _: 1 / 0)\n    __rmul__ = lambda _, s: s\nodd = Odd()\ns = q @ k.mT * odd"
    + END,
    SCORES + "s = 5 * torch.tanh(s / 5)" + END,
    SCORES + "s = (s + self.bias[:T, :S]) * 2" + END,
    SCORES + "s = s * self.bias[:T, :S]" + END,
    hiding("pad", "0.0"),
    SCORES + "if T > 6:\n    s = s.masked_fill(pad, -1e9)\nelse:\n    s = s + 1" + END,
    SCORES + "wide = T > 3\nif wide:\n    wide = False\n    s = s.masked_fill(pad, -1e9)" + END,
    "s = torch.einsum('bhid,bhjd->bhji', q, k)" + END,
    SCORES + "create_graph = True" + END,
]
FORMS = [*FUSED, *NEEDED, *LEFT]


@pytest.fixture(scope="module")
def rewritten(torch_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("attention")
    for number, form in enumerate(FORMS):
        (folder / f"{number}.py").write_text(LAYER + indent(form, " " * 8) + "\n")
    runner = Path(__file__).with_name("attention_forms.py").read_text()
    env = os.environ | {"PYTHONPATH": str(bundled.ROOT / "workflow")}
    found = json.loads(subprocess.check_output([torch_python, "-c", runner, folder], env=env))
    return {form: found[str(number)] for number, form in enumerate(FORMS)}


@pytest.mark.parametrize("form", FUSED)
def test_attention_becomes_one_call_that_gives_the_same(rewritten, form):
    text = rewritten[form]["text"]
    assert ".scaled_dot_product_attention(" in text and FUSED[form] in text and "softmax" not in text
    assert rewritten[form]["off"] < 1e-4


@pytest.mark.parametrize("form", NEEDED + LEFT)
def test_other_code_is_left_as_it_is(rewritten, form):
    assert rewritten[form]["text"] == LAYER + indent(form, " " * 8) + "\n"


@pytest.mark.parametrize(("form", "line"), list(zip(NEEDED, (27, 28, 27), strict=True)))
def test_the_line_that_needs_the_weights_is_named(rewritten, form, line):
    assert f".py:{line} uses the attention's scores or weights" in rewritten[form]["reason"]
