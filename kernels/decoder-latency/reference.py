"""The right logits: FP32, all positions at once, with no cache, graph, fused kernel or code of the served model's."""

import torch
import weights
from torch import Tensor
from weights import Shape


def logits(shape: Shape, tenant: int, tokens: Tensor, device: str) -> Tensor:
    """One row for each output token."""
    embedding, head = weights.tables(shape, tenant, device)
    x = embedding[tokens.to(device)].float()
    count, half = len(x), shape.head_width // 2
    position = torch.arange(count, device=device)
    angle = position[:, None] * weights.ROTARY_BASE ** (-torch.arange(half, device=device) / half)
    future = position[None, :] > position[:, None]

    def normed(values: Tensor) -> Tensor:
        return values / (values.square().mean(-1, keepdim=True) + weights.EPSILON).sqrt()

    def rotated(values: Tensor) -> Tensor:
        a, b = values[..., :half], values[..., half:]
        return torch.cat([a * angle.cos() - b * angle.sin(), a * angle.sin() + b * angle.cos()], -1)

    for index in range(shape.layers):
        layer = weights.layer(shape, index, device)
        projected = (normed(x) * layer.attention_norm.float()) @ layer.qkv.float().T
        q, k, v = (part.reshape(count, shape.heads, -1).transpose(0, 1) for part in projected.chunk(3, -1))
        scores = rotated(q) @ rotated(k).transpose(1, 2) / shape.head_width**0.5
        attended = scores.masked_fill(future, -torch.inf).softmax(-1) @ v
        x = x + attended.transpose(0, 1).reshape(count, -1) @ layer.out.float().T
        gate, up = ((normed(x) * layer.mlp_norm.float()) @ layer.gate_up.float().T).chunk(2, -1)
        x = x + (gate * gate.sigmoid() * up) @ layer.down.float().T
    return normed(x[shape.prompt_tokens - 1 :]) @ head.float().T
