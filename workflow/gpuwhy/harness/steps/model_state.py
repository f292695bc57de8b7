"""What a model keeps from one call to the next, such as a cache of keys and values, or a position in one.

Its unchanged copy has made none of those calls, so it must be given that before the two are compared.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

MOST_PUT_BACK = 2**22  # values; a larger tensor is most likely a cache, where both calls write the same place
_CONTAINERS, _ABSENT = (list, tuple, dict), object()
_Place = tuple[str, bool, str]  # a part's name, whether it is among that part's buffers, and its own name


class State:
    """It begins as the fixes have been made, so that what they have set is no change."""

    def __init__(self, torch: Any, module: Any) -> None:
        self._torch, self._module = torch, module
        self._kinds = (type(None), bool, int, float, str, torch.Size, torch.Tensor)
        self._pytorchs = {*vars(torch.nn.Module()), "_compiled_call_impl"}
        self._first = self._values()
        self._changed: dict[_Place, Any] = {}
        self._versions = [
            (place, leaf, leaf._version)
            for place, value in self._first.items()
            for leaf in torch.utils._pytree.tree_leaves(value)
            if torch.is_tensor(leaf) and not leaf.is_inference()  # which has no version
        ]
        self._overwritten: list[tuple[Any, Any]] = []  # a tensor that calls change in place, and a copy of it

    def note_changes(self, runs_in_float32: bool) -> None:
        def usable(leaf: Any) -> Any:
            """A backward pass may have freed its graph, and a fix's autocast may have lowered its precision."""
            if not self._torch.is_tensor(leaf):
                return leaf
            leaf = leaf.detach() if leaf.grad_fn else leaf
            return leaf.float() if runs_in_float32 and leaf.dtype == self._torch.bfloat16 else leaf

        written = [(place, each.detach()) for place, each, version in self._versions if each._version != version]
        self._overwritten = [(each, each.clone()) for _, each in written if self._can_be_put_back(each)]
        written_places = {place for place, _ in written}
        for place, value in self._values().items():
            if place in written_places or not self._is_same(value, self._first.get(place, _ABSENT)):
                self._changed[place] = _copied(value, usable)

    def give(self, copy: Any) -> None:
        """A list or a dict is filled again, since something else may hold it too."""
        for shared, values in self._overwritten:
            shared.copy_(values)
        parts = dict(copy.named_modules())
        for (part, is_buffer, name), value in self._changed.items():
            if part in parts:
                own, new = parts[part]._buffers if is_buffer else vars(parts[part]), _copied(value)
                if type(new) in (list, dict) and type(old := own.get(name)) is type(new):
                    old.clear()
                    (old.update if isinstance(new, dict) else old.extend)(new)
                else:
                    own[name] = new

    def _can_be_put_back(self, tensor: Any) -> bool:
        """An expanded view can't be written, and changes with its base."""
        return bool(tensor.numel() <= MOST_PUT_BACK and tensor.layout == self._torch.strided and tensor.is_contiguous())

    def _values(self) -> dict[_Place, Any]:
        return {
            (path, own is part._buffers, name): _copied(value)
            for path, part in self._module.named_modules()
            if not isinstance(part, self._torch.jit.ScriptModule)
            for own in (vars(part), part._buffers)
            for name, value in own.items()
            if name not in self._pytorchs and self._is_plain(value)
        }

    def _is_plain(self, value: Any, depth: int = 4) -> bool:
        if type(value) in _CONTAINERS and depth:
            return all(self._is_plain(each, depth - 1) for each in _items(value))
        return type(value) in self._kinds

    def _is_same(self, one: Any, other: Any) -> bool:
        if type(one) is not type(other) or self._torch.is_tensor(one):
            return one is other
        if type(one) in _CONTAINERS:
            return len(one) == len(other) and all(map(self._is_same, _items(one), _items(other)))
        return bool(one == other)


def _items(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _copied(value: Any, of_leaf: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
    """It shares the tensors."""
    if type(value) is dict:
        return {key: _copied(each, of_leaf) for key, each in value.items()}
    if type(value) in _CONTAINERS:
        return type(value)(_copied(each, of_leaf) for each in value)
    return of_leaf(value)
