"""What a pair is: one program, written the slow way and with its usual fix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

# With no GPU the pairs shrink, which tries their code but measures nothing.
ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"

Step = Callable[[], object]
Build = Callable[[str], Step]


@dataclass(frozen=True)
class Pair:
    """`build` takes a variant's name, and returns its step. The second variant is the usual fix.

    The recorder sets PyTorch's global flags: TF32 for the variant `tf32`, and anomaly mode where `anomaly` names it.
    """

    build: Build
    cause: str
    variants: tuple[str, ...] = ("slow", "fixed")
    decoy: bool = False  # The pattern is there, but its fix should gain nothing.
    anomaly: str = ""
    slow_environment: tuple[tuple[str, str], ...] = ()  # With this, each variant has a process of its own.
    compiles: bool = False  # Warming up takes long, and little GPU memory.
    stacks: bool = True
    more_traces: tuple[str, ...] = ()  # Other ways to trace the slow variant, from `worker.PROFILER_OPTIONS`.
    settle_steps: int = 1  # Steps until a pause no longer shows, as it does while a loader has batches in hand.
    traced_steps: int = 3


PAIRS: dict[str, Pair] = {}


def pair(cause: str, **options: Any) -> Callable[[Build], Build]:
    """Registers a pair under its function's name. Pairs are recorded in the order of their file."""

    def register(build: Build) -> Build:
        PAIRS[build.__name__] = Pair(build, cause, **options)
        return build

    return register


def size(full: int, tiny: int = 2) -> int:
    return full if ON_GPU else tiny
