"""A decoder's shape, and its seeded random weights. Each tensor has its own seed, so one layer can be made alone."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import Tensor

EPSILON = 1e-5
ROTARY_BASE = 10_000.0
# Attention scores get this gain squared as their spread. At a spread of 1, attention over a long prompt is nearly an
# average, and a fault in the cache would hardly move the logits.
QUERY_KEY_GAIN = 1.4
# The MLP adds about as much to the residual as attention does.
DOWN_GAIN = 0.4


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    hidden: int
    vocabulary: int
    prompt_tokens: int
    output_tokens: int
    seed: int

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Self:
        shape = cls(**{field.name: int(params[field.name]) for field in fields(cls)})
        if shape.width % (2 * shape.heads):
            raise SystemExit("`width` must be a multiple of twice `heads`")
        return shape

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def positions(self) -> int:
        """The last output token is never fed back."""
        return self.prompt_tokens + self.output_tokens - 1


@dataclass(frozen=True)
class Layer:
    """Each matrix is outputs by inputs."""

    attention_norm: Tensor
    qkv: Tensor
    out: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor


def layer(shape: Shape, index: int, device: str) -> Layer:
    width, generator = shape.width, torch.Generator(device).manual_seed(shape.seed * 1000 + index)

    def normal(*size: int, mean: float = 0.0, std: float) -> Tensor:
        return torch.empty(size, dtype=torch.bfloat16, device=device).normal_(mean, std, generator=generator)

    qkv = normal(3 * width, width, std=width**-0.5)
    qkv[: 2 * width] *= QUERY_KEY_GAIN
    return Layer(
        attention_norm=normal(width, mean=1.0, std=0.1),
        qkv=qkv,
        out=normal(width, width, std=width**-0.5),
        mlp_norm=normal(width, mean=1.0, std=0.1),
        gate_up=normal(2 * shape.hidden, width, std=width**-0.5),
        down=normal(width, shape.hidden, std=DOWN_GAIN * shape.hidden**-0.5),
    )


def tables(shape: Shape, tenant: int, device: str) -> Tensor:
    """A tenant's embedding table and output head. The logits have a spread of 1."""
    generator = torch.Generator(device).manual_seed(shape.seed * 1000 + 999 - tenant)
    both = torch.empty(2, shape.vocabulary, shape.width, dtype=torch.bfloat16, device=device)
    both[0].normal_(0.0, 1.0, generator=generator)
    both[1].normal_(0.0, shape.width**-0.5, generator=generator)
    return both
