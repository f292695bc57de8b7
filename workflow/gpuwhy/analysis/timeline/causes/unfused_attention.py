"""Attention runs as separate kernels, each of which reads or writes the whole matrix of scores."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, prod

import numpy as np

from gpuwhy.analysis.pytorch.operator import Operator, Shape
from gpuwhy.analysis.timeline.cause import Cause, Predicted, fewer_kernels
from gpuwhy.analysis.timeline.kernels import products, times
from gpuwhy.analysis.timeline.model.costs import Costs, Model
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.formats.traces.trace import UNKNOWN, Floats, Ints

# In the letters of `KernelOrder`. The copies at either end lay the heads out for the products; SDPA needs none.
PATTERN = re.compile("s{0,2}c{0,3}P[ecsrhx]{0,30}S[ecsr]{0,10}Pc?|c?PP[ecsr]{0,10}B[ecsr]{0,10}PPc{0,2}")
# The compiler names a kernel after the operators in it. The first that matches gives the letter of an eager one.
COMPILED = {"B": r"__softmax_backward", "S": r"__(safe_)?softmax_", "c": r"_clone_"}
SDPA = "^aten::scaled_dot_product_attention$"


@dataclass(frozen=True)
class Fused:
    """How fast the fused kernels are, on an H100."""

    peak: str
    forward: float  # shares of that peak, by the FLOPs of the separate products
    backward: float
    tile: int  # both lengths are rounded up to this
    of_products: float  # with no shapes or no peaks: their time, as a multiple of the separate products'


HALF, FP32 = Fused("fp16", 0.35, 0.2, 128, 0.5), Fused("fp32", 0.5, 0.38, 64, 1.1)
UNDER_AUTOCAST = 0.17  # what is left of the float32 kernel's time
LEAST_HEAD = 64  # a smaller head takes the fused kernels as long, on an H200
HOST_LAUNCHES = 3.0  # SDPA takes the host as long as this many usual launches

CODE = """out = torch.nn.functional.scaled_dot_product_attention(
    q, k, v, attn_mask=mask, dropout_p=p)  # for a causal mask, pass is_causal=True instead"""
HUGGING_FACE = 'model = AutoModel.from_pretrained(name, attn_implementation="sdpa")'
TIMM = "timm.layers.set_fused_attn(True)  # before the model is made"
MULTI_HEAD = "out, _ = attention(q, k, v, need_weights=False)"


@dataclass(frozen=True)
class Found:
    group: Ints  # for each position of the kernels' order: one pass, forward or backward, through one attention
    fused_ns: Floats  # for each group
    softmax: list[int]  # likewise, its position


@times.once
def find(model: Model) -> Found:
    order = times.order_of(model)
    group, fused_ns, softmaxes = np.full(len(order), UNKNOWN), list[float](), list[int]()
    spent, in_float32 = order.total(model.costs.duration), products.in_float32(order)
    for match in PATTERN.finditer(letters := _letters(model)):
        positions = range(*match.span())
        pair = [at for at in positions if letters[at] == "P"]
        softmax = next(at for at in positions if letters[at] in "SB")
        forward = letters[softmax] == "S"
        if (order.operator[pair] >= 0).all() and not order.in_graph[softmax]:
            is_attention = all("bmm" in order.operator_at(at).name for at in pair)
        else:  # A classifier's or a router's softmax is not scaled, masked or laid out by head.
            is_attention = pair[-1] - pair[0] > 2 and "x" not in match[0] if forward else bool(softmaxes)
        if not is_attention:
            continue
        group[positions] = len(softmaxes)
        softmaxes.append(softmax)
        fused = FP32 if in_float32[pair].any() else HALF
        by_shapes = _by_shapes(model, fused, order.flops[pair].sum(), _scores(model, softmax), forward)
        # In half precision it is never slower than the products alone. In float32, they may have had TF32.
        most_ns = spent[pair if fused is HALF else positions].sum()
        fused_ns.append(min(by_shapes, most_ns) if by_shapes else fused.of_products * spent[pair].sum())
    return Found(group, np.array(fused_ns), softmaxes)


@times.once
def _letters(model: Model) -> str:
    order = times.order_of(model)
    letters = np.frombuffer(order.letters.encode(), np.uint8).copy()
    for letter, pattern in COMPILED.items() if "C" in order.letters else ():
        letters[(letters == ord("C")) & order.named(pattern)] = ord(letter)
    return letters.tobytes().decode()


def _by_shapes(model: Model, fused: Fused, flops: float, scores: Shape, forward: bool) -> float | None:
    """None for the one query of a decoding step too, for which memory is the limit."""
    if not (flops and model.peaks and fused.peak in model.peaks.flops and min(scores[-2:], default=1) > 1):
        return None
    padded = max(flops, (4 if forward else 8) * LEAST_HEAD * prod(scores))  # two products, or four
    padded *= prod(ceil(length / fused.tile) * fused.tile / length for length in scores[-2:])
    rate = (fused.forward if forward else fused.backward) * model.peaks.flops[fused.peak]
    return products.LEAST_NS + padded / rate * 1e9


def _scores(model: Model, softmax: int) -> Shape:
    order = times.order_of(model)
    return () if order.letters[softmax] == "C" else order.operator_at(softmax).shape(0)


def _advice(model: Model, softmax: int) -> tuple[str, str | None, str]:
    """What is seen, the fix where it is not the usual one, and its code."""
    ops, order = model.operators, times.order_of(model)
    if (row := order.operator[softmax]) >= 0 and (called := ops.nearest(ops.named(SDPA))[row]) >= 0:
        reason, fix = _fallback(ops[called])
        code = "with torch.nn.attention.sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):"
        return f"SDPA falls back to its `math` kernels, {reason}", fix, code
    seen, sites, work = "Attention runs as separate products and a softmax", model.sites, order.work[softmax]
    if sites.names[sites.module_of_work[work]].endswith("MultiheadAttention"):
        return seen, "Ask `MultiheadAttention` for no weights, so that it uses one fused kernel.", MULTI_HEAD
    place = sites.names[sites.inner_of_work[work]]
    return seen, None, HUGGING_FACE if "transformers/" in place else TIMM if "timm/" in place else CODE


def _fallback(op: Operator) -> tuple[str, str]:
    query, key = op.shape(0), op.shape(1)
    if query and key:
        if op.dtype(0) == "float64":
            return "since its inputs are float64", "Give it float32 or bfloat16."
        if len(query) != 4:
            return "since its inputs are not 4-D", "Give it [batch, heads, length, head size]."
        if query[:2] != key[:2]:
            return "perhaps since keys have fewer heads than queries", "Use bfloat16, or repeat the keys and values."
        if query[-1] % 8:
            return f"perhaps for its head size of {query[-1]}", "Pad the head size to a multiple of 8."
    return "perhaps since the others are turned off", "Ask for a fused kernel. PyTorch then says what rules it out."


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model = graph.model
    if not model.pytorch or not (found := find(model)).softmax:
        return
    old, chosen = times.Times.of(model, costs), found.group >= 0
    softmax = max(found.softmax, key=lambda at: (_letters(model)[at] == "S", old.gpu[at]))
    seen, fix, code = _advice(model, softmax)
    scores = "×".join(map(str, _scores(model, softmax)))
    scores = f"the {scores} scores" if scores else "all the scores"
    yield Predicted(
        times.saved_ns(graph, costs, old.merged(found.group, found.fused_ns, HOST_LAUNCHES * old.host.mean())),
        f"{seen}. They pass {scores} through memory{times.module(model, chosen)}: {times.amount(model, chosen)}.",
        times.site(model, chosen),
        code,
        fix,
        apply="sdpa",
    )


CAUSE = Cause(
    label="Unfused attention",
    colour="#b07aa1",
    scope="kernel",
    fix="Use `scaled_dot_product_attention` (SDPA), which is one kernel and never writes the scores out.",
    predict=predict,
    claim=fewer_kernels("Attention's separate kernels each move the whole matrix of scores through memory."),
    changes=times.kernels_at(lambda model: find(model).group >= 0),
    new_kernels={"bf16": UNDER_AUTOCAST},  # the kernel for float32 ignores TF32, and the compiler leaves it alone
    doubt=0.1,
)
