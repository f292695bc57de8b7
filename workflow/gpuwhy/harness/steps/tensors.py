"""The tensors in a call's arguments or outputs, whatever holds them."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from gpuwhy.harness.steps import places

MOST_SPAN = 8  # of its own size: a column of a whole dataset is not copied with its gaps


def tensors_in(torch: Any, value: Any, depth: int = 4) -> Iterator[Any]:
    if torch.is_tensor(value):
        yield from [value] * (value.numel() > 0)
    elif depth and not isinstance(value, torch.nn.Module):
        inner = value.values() if isinstance(value, Mapping) else value
        for each in inner if isinstance(value, (Mapping, list, tuple)) else getattr(value, "__dict__", {}).values():
            yield from tensors_in(torch, each, depth - 1)


def _is_cache(value: Any) -> bool:
    return type(value).__name__.endswith("Cache")


def _is_holder(torch: Any, leaf: Any) -> bool:
    return not (torch.is_tensor(leaf) or _is_cache(leaf)) and next(tensors_in(torch, leaf), None) is not None


def holders_in(torch: Any, value: Any, depth: int = 3) -> Iterator[Any]:
    for leaf in torch.utils._pytree.tree_leaves(value) if depth else ():
        if _is_holder(torch, leaf) and (fields := dict(leaf if isinstance(leaf, dict) else places.attributes(leaf))):
            yield leaf
            yield from holders_in(torch, fields, depth - 1)


def copied(torch: Any, arguments: Any) -> Any:
    """A call may change its arguments, as it does a cache of keys and values, or a field of a dataclass."""

    def one(leaf: Any) -> Any:
        if torch.is_tensor(leaf):
            return _with_strides(torch, leaf.detach()).requires_grad_(leaf.requires_grad)
        if _is_cache(leaf):
            return copy.deepcopy(leaf)
        return copy.copy(leaf) if _is_holder(torch, leaf) else leaf

    return torch.utils._pytree.tree_map(one, arguments)


def _with_strides(torch: Any, tensor: Any) -> Any:
    """A copy. A plain one of a slice has other strides, for which the model would be compiled again."""
    if type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_nested and tensor.numel():
        span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
        if span <= MOST_SPAN * tensor.numel():
            return tensor.as_strided((span,), (1,)).clone().as_strided(tensor.shape, tensor.stride()).detach()
    return tensor.clone()
