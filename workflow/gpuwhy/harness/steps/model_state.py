"""What a model keeps from one call to the next, such as a cache of keys and values, or a position in one.

Its unchanged copy has made none of those calls, so it must be given that before the two are compared.
"""

from __future__ import annotations

from typing import Any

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

    def note_changes(self) -> None:
        for place, value in self._values().items():
            if not self._is_same(value, self._first.get(place, _ABSENT)):
                self._changed[place] = _copied(value, is_detached=True)

    def give(self, copy: Any) -> None:
        """A list or a dict is filled again, since something else may hold it too."""
        parts = dict(copy.named_modules())
        for (part, is_buffer, name), value in self._changed.items():
            if part in parts:
                own, new = parts[part]._buffers if is_buffer else vars(parts[part]), _copied(value)
                if type(new) in (list, dict) and type(old := own.get(name)) is type(new):
                    old.clear()
                    (old.update if isinstance(new, dict) else old.extend)(new)
                else:
                    own[name] = new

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


def _copied(value: Any, is_detached: bool = False) -> Any:
    """It shares the tensors. A backward pass may have freed their graphs."""
    if type(value) is dict:
        return {key: _copied(each, is_detached) for key, each in value.items()}
    if type(value) in _CONTAINERS:
        return type(value)(_copied(each, is_detached) for each in value)
    return value.detach() if is_detached and getattr(value, "grad_fn", None) else value
