"""A bf16 decoder with a KV cache, for one request at a time.

Prefill is eager, since its kernels outlast their launches. An eager decode step would be bound by its launches, so each
half layer is replayed as a CUDA graph.
"""

from collections.abc import Callable
from functools import partial

import torch
import weights
from torch import Tensor
from torch.nn import functional
from weights import Layer, Shape

CACHE_MULTIPLE = 64  # keeps the cache's matrix products aligned


def _activate_portably(gate: Tensor, up: Tensor, target: Tensor) -> None:
    for line in range(len(target)):
        torch.mul(functional.silu(gate[line]), up[line], out=target[line])


class Decoder:
    def __init__(self, shape: Shape, device: str, swap_axes: bool) -> None:
        self.shape, self._swap_axes = shape, swap_axes
        self._activate = _activate_portably
        if device == "cuda":
            from swiglu import activate

            self._activate = activate
        zeros = partial(torch.zeros, dtype=torch.bfloat16, device=device)
        slots = -(-shape.positions // CACHE_MULTIPLE) * CACHE_MULTIPLE
        self._layers = [weights.layer(shape, index, device) for index in range(shape.layers)]
        self._caches = zeros(shape.layers, 2, shape.heads, slots, shape.head_width)
        self._slots = torch.arange(slots, device=device)
        half = shape.head_width // 2
        angle = self._slots[:, None] * weights.ROTARY_BASE ** (-torch.arange(half, device=device) / half)
        cos, sin = torch.stack([angle.cos(), angle.cos()], 1), torch.stack([-angle.sin(), angle.sin()], 1)
        self._turns = torch.stack([cos, sin], 1).bfloat16()  # slot, cos or sin, which half, half

        # A graph replays fixed addresses, so a step's inputs and outputs live here.
        self.tables = zeros(2, shape.vocabulary, shape.width)
        self.tokens = torch.zeros(shape.positions, dtype=torch.int64, device=device)
        self.logits = zeros(1, shape.vocabulary)
        self.choice = torch.zeros(1, dtype=torch.int64, device=device)
        self.peaks = zeros(2 * shape.layers, 1)  # the residual's largest value after each half layer
        self._position = torch.zeros(1, dtype=torch.int64, device=device)
        self._x, self._mask = zeros(1, shape.width), zeros(1, 1, slots)
        self._turn = zeros(1, *self._turns.shape[1:])

        halves = [partial(half, i) for i in range(shape.layers) for half in (self._decode_attention, self._decode_mlp)]
        pieces: list[Callable[[], None]] = [self._begin_step, *halves, partial(self._choose, self._x)]
        self.begin_step, *self.half_layers, self.end_step = _as_graphs(pieces) if device == "cuda" else pieces

    def prefill(self) -> None:
        """Fill the cache from the prompt in `tokens`, and leave the first token in `logits` and `choice`."""
        count = self.shape.prompt_tokens
        x, turn = self.tables[0].index_select(0, self.tokens[:count]), self._turns[:count]
        for layer, cache in zip(self._layers, self._caches, strict=True):
            q, k, v = self._qkv(layer, x, turn)
            cache[0, :, :count], cache[1, :, :count] = k, v
            attended = functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]
            x.addmm_(attended.transpose(0, 1).reshape(count, -1), layer.out.T)
            gate, up = self._gate_up(layer, x)
            active = gate.new_empty(gate.shape)
            self._activate(*(each.T if self._swap_axes else each for each in (gate, up, active)))
            x.addmm_(active, layer.down.T)
        self._position.fill_(count - 1)
        self._choose(x[-1:])

    def _normed(self, x: Tensor, gain: Tensor | None) -> Tensor:
        return functional.rms_norm(x, (self.shape.width,), gain, weights.EPSILON)

    def _qkv(self, layer: Layer, x: Tensor, turn: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each is heads by tokens by head width."""
        count, heads = len(x), self.shape.heads
        projected = functional.linear(self._normed(x, layer.attention_norm), layer.qkv).view(count, 3 * heads, 2, -1)
        qk = projected[:, : 2 * heads]
        qk = torch.addcmul(qk * turn[:, :1], qk.flip(2), turn[:, 1:]).flatten(2).transpose(0, 1)
        return qk[:heads], qk[heads:], projected[:, 2 * heads :].flatten(2).transpose(0, 1)

    def _gate_up(self, layer: Layer, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(functional.linear(self._normed(x, layer.mlp_norm), layer.gate_up).chunk(2, -1))

    def _begin_step(self) -> None:
        self._position += 1
        torch.index_select(self.tables[0], 0, self.tokens.index_select(0, self._position), out=self._x)
        torch.index_select(self._turns, 0, self._position, out=self._turn)
        self._mask.zero_().masked_fill_(self._slots > self._position, -torch.inf)

    def _decode_attention(self, index: int) -> None:
        layer, (keys, values) = self._layers[index], self._caches[index]
        q, k, v = self._qkv(layer, self._x, self._turn)
        keys.index_copy_(1, self._position, k)
        values.index_copy_(1, self._position, v)
        scores = torch.baddbmm(self._mask, q, keys.transpose(1, 2), alpha=self.shape.head_width**-0.5)
        self._x.addmm_(torch.bmm(scores.softmax(-1), values).view(1, -1), layer.out.T)
        torch.amax(self._x, 1, out=self.peaks[2 * index])

    def _decode_mlp(self, index: int) -> None:
        layer = self._layers[index]
        gate, up = self._gate_up(layer, self._x)
        self._x.addmm_(functional.silu(gate) * up, layer.down.T)
        torch.amax(self._x, 1, out=self.peaks[2 * index + 1])

    def _choose(self, x: Tensor) -> None:
        torch.mm(self._normed(x, None), self.tables[1].T, out=self.logits)
        torch.argmax(self.logits, 1, out=self.choice)


def _as_graphs(pieces: list[Callable[[], None]]) -> list[Callable[[], None]]:
    """`torch.cuda.graph` would empty the allocator's cache for each piece, which is slow."""
    graphs, pool, stream = [torch.cuda.CUDAGraph() for _ in pieces], torch.cuda.graph_pool_handle(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for piece in pieces:  # libraries set themselves up on first use, which can't be captured
            piece()
        torch.cuda.synchronize()
        for graph, piece in zip(graphs, pieces, strict=True):
            graph.capture_begin(pool=pool)
            piece()
            graph.capture_end()
    torch.cuda.synchronize()
    return [graph.replay for graph in graphs]
