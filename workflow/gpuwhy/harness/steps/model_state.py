"""What a model keeps from one call to the next, such as a cache of keys and values, or a position in one."""

from __future__ import annotations

from typing import Any

from gpuwhy.harness.steps.tensors import tensors_in

_CONTAINERS = (list, tuple, dict)


class State:
    """As it is now. What a call writes into a tensor is not undone, since the same call writes the same again."""

    def __init__(self, torch: Any, module: Any) -> None:
        self._torch, self._pytorchs = torch, {*vars(torch.nn.Module()), "_compiled_call_impl"}
        self._parts = {
            name: (self._copied(self._attributes(part)), self._copied(part._buffers))
            for name, part in module.named_modules()
        }

    def restore(self, module: Any) -> None:
        """In that module, or in a copy of it."""
        for name, part in module.named_modules():
            if name in self._parts:
                attributes, buffers = self._parts[name]
                now = self._attributes(part)
                for key in now.keys() - attributes.keys():
                    if any(True for _ in tensors_in(self._torch, now[key])):
                        del vars(part)[key]
                for own, kept in ((vars(part), attributes), (part._buffers, buffers)):
                    own.update({key: value for key, value in self._copied(kept).items() if key in own})

    def _attributes(self, part: Any) -> dict[str, Any]:
        """A flag is left out, since a fix may have set it."""
        own = ((key, value) for key, value in vars(part).items() if key not in self._pytorchs)
        return {key: value for key, value in own if self._is_state(value)}

    def _is_state(self, value: Any) -> bool:
        if type(value) in _CONTAINERS:
            return all(map(self._is_state, value.values() if isinstance(value, dict) else value))
        return value is None or type(value) in (int, float, self._torch.Tensor)

    def _copied(self, value: Any) -> Any:
        """It shares the tensors, but not the graph that an earlier backward pass has freed."""
        if isinstance(value, dict):
            return {key: self._copied(each) for key, each in value.items()}
        if type(value) in _CONTAINERS:
            return type(value)(map(self._copied, value))
        return value.detach() if getattr(value, "grad_fn", None) else value
