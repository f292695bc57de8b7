"""Wrap the calls of one module. Unlike a hook, that is not saved or copied with it, and turns off no fast path."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_CALL = "_compiled_call_impl"


def wrap(module: Any, wrapper: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Callable[[], None]:
    """`wrapper` is given the usual call, and gives the new one. Returns what undoes that."""
    own = vars(module).get(_CALL)
    vars(module)[_CALL] = wrapper(own or module._call_impl)
    return lambda: vars(module).update({_CALL: own})
