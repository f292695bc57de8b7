"""Find the models that take an earlier one's place, as in each fold or federated round. The patch reaches those too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from gpuwhy.harness.steps import places


def of(optimizer: Any, fixed: Sequence[tuple[Any, list[str]]]) -> Iterator[tuple[Any, list[str]]]:
    """Those that a new optimizer trains, each with the lines of the `fixed` module that is most like it."""
    trained = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
    wholes = (each for frame in places.frames() for each in places.modules_in(frame).values())
    held = {id(part): part for each in wholes for part in each.modules()}
    for module in held.values():
        alike = [(each, lines) for each, lines in fixed if type(each) is type(module)]
        if alike and trained.intersection(map(id, module.parameters())) and _is_new(module, fixed):
            same = [(each, lines) for each, lines in alike if _shapes(each) == _shapes(module)]
            # Any layer may be a Sequential, so one of PyTorch's classes says too little.
            if same or not type(module).__module__.startswith("torch."):
                yield module, (same or alike)[0][1]


def _is_new(module: Any, fixed: Sequence[tuple[Any, list[str]]]) -> bool:
    """A copy of a fixed one has its wrappers already."""
    is_wrapped = any("forward" in vars(part) for part in module.modules())
    return not (is_wrapped or any(module is part for each, _ in fixed for part in each.modules()))


def _shapes(module: Any) -> list[Any]:
    return [weight.shape for weight in module.parameters()]
