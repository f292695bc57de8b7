"""Lines that wrap a model's forward(). Unlike a hook, a wrapper is left out where the whole model is saved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model

_TREE = "torch.utils._pytree"
_IN_HOLDERS = """\
    def changed(value):
        if type(value).__name__ in {holders}:
            fields = value if isinstance(value, dict) else vars(value)
            fields.update({tree}.tree_map(changed, dict(fields)))
        return change(value) if torch.is_tensor(value) else value

"""
_EACH_OUTPUT = """\
def each_output(change, forward):
{inner}    @functools.wraps(forward, updated=())
    def call(*args, **kwargs):
        return {tree}.{mapping}, forward(*args, **kwargs))

    return call"""


def wrapping(model: Model | None, wrapper: str, name: str = "{model}") -> str:
    """A line that wraps forward(), which `wrapper` calls {}. It stays a method, so that a copy runs its own weights."""
    if model and not is_method(model):
        return f"{name}.forward = {wrapper.replace('{}', f'{name}.forward')}"
    return f"{name}.forward = {wrapper.replace('{}', f'{name}.forward.__func__')}.__get__({name})"


def is_method(model: Model) -> bool:
    return hasattr(model.module.forward, "__func__")


def each_output(holders: Sequence[str]) -> str:
    """The function of that name. `holders` are the classes, such as dataclasses, that PyTorch does not look into."""
    inner = _IN_HOLDERS.format(holders=list(holders), tree=_TREE) if holders else ""
    mapping = "tree_map(changed" if holders else "tree_map_only(torch.Tensor, change"
    return _EACH_OUTPUT.format(inner=inner, tree=_TREE, mapping=mapping)
