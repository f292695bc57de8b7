"""The fixed replay: each request's tenant, tokens and arrival."""

import random
from itertools import accumulate

import torch
from torch import Tensor
from weights import Shape

TENANTS = 2
GAP_SHAPE = 4.0  # of the gamma distribution of the gaps: their spread is half their mean


def tenant(request: int) -> int:
    return request % TENANTS


def tokens(shape: Shape, request: int) -> Tensor:
    """The prompt, and the continuation that is fed back.

    The continuation is fixed because a near tie between two logits could send two right decoders down different texts.
    """
    generator = torch.Generator().manual_seed(shape.seed * 1000 + request)
    return torch.randint(shape.vocabulary, (shape.positions,), generator=generator)


def arrivals_ns(count: int, load: float, seed: int) -> list[int]:
    """`count` arrivals from time 0, in `count / load` seconds. Another load stretches the same pattern."""
    generator = random.Random(seed)
    times = list(accumulate((generator.gammavariate(GAP_SHAPE, 1) for _ in range(count - 1)), initial=0.0))
    return [round(time / (times[-1] or 1) * count / load * 1e9) for time in times]
