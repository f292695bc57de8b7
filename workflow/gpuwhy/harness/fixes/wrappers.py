"""Lines that wrap a model's forward(). Unlike a hook, a wrapper is left out where the whole model is saved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gpuwhy.harness.steps import places

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model

_TREE = "torch.utils._pytree"
_IN_HOLDERS = """\
    def changed(value):
        if type(value).__name__ in {holders}:
            fields = value if isinstance(value, dict) else vars(value)
            fields.update({tree}.tree_map(changed, dict(fields)))
        return {change}(value) if torch.is_tensor(value) else value

"""
_EACH_OUTPUT = """\
def each_output(change, forward):
{inner}    @functools.wraps(forward, updated=())
    def call(*args, **kwargs):
        return {mapping}, forward(*args, **kwargs))

    return call"""


def wrapping(model: Model | None, wrapper: str, name: str = "{model}") -> str:
    """A line that wraps forward(), which `wrapper` calls {}. It stays a method, so that a copy runs its own weights."""
    return _wrapping(name, wrapper, not model or is_method(model))


def wrapping_part(model: Model, part: Any, wrapper: str) -> str:
    """Likewise, of one of the modules in it."""
    path = next(path for path, each in model.module.named_modules() if each is part)
    return _wrapping("{model}" + places.way(model.module, path), wrapper, hasattr(part.forward, "__func__"))


def _wrapping(name: str, wrapper: str, is_bound: bool) -> str:
    if not is_bound:
        return f"{name}.forward = {wrapper.replace('{}', f'{name}.forward')}"
    return f"{name}.forward = {wrapper.replace('{}', f'{name}.forward.__func__')}.__get__({name})"


def is_method(model: Model) -> bool:
    return hasattr(model.module.forward, "__func__")


def each_output(holders: Sequence[str]) -> str:
    """The function of that name. `holders` are the classes, such as dataclasses, that PyTorch does not look into."""
    inner, mapping = _mapping("change", holders)
    return _EACH_OUTPUT.format(inner=inner, mapping=mapping)


def each_tensor(change: str, holders: Sequence[str]) -> list[str]:
    """The body of a function that returns its `results`, with `change` applied to each tensor in them."""
    inner, mapping = _mapping(change, holders)
    return f"{inner}    return {mapping}, results)".splitlines()


def _mapping(change: str, holders: Sequence[str]) -> tuple[str, str]:
    """Any function that it needs, and a call up to its last argument."""
    if not holders:
        return "", f"{_TREE}.tree_map_only(torch.Tensor, {change}"
    return _IN_HOLDERS.format(holders=list(holders), tree=_TREE, change=change), f"{_TREE}.tree_map(changed"
