"""Mark a step at each call of a function that the user has named."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

_PLACEHOLDER = "the function to call"


def watch(name: str, mark: Callable[[], None]) -> None:
    """`name` is `function` or `Class.method`, with or without its module.

    Watching every call is slow, so that ends at the first one of it.
    """
    last = name.rpartition(".")[2]

    def look(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_code.co_name == last:
            owners = _functions_of(frame.f_code)
            if found := [each for each in owners if any(own.endswith(f".{name}") for own in _names(each, frame))]:
                sys.setprofile(None)
                threading.setprofile(None)
                for function in found:
                    _intercept(function, mark)

    sys.setprofile(look)
    threading.setprofile(look)


def _functions_of(code: CodeType) -> list[FunctionType]:
    was_frozen = gc.get_freeze_count()
    gc.unfreeze()  # or else the search would miss them
    found = [each for each in gc.get_referrers(code) if isinstance(each, FunctionType)]
    if was_frozen:
        gc.freeze()
    return found


def _names(function: FunctionType, frame: FrameType) -> Iterator[str]:
    """A script's module is named by its file, and a method by any class that inherits it."""
    for module in (function.__module__, Path(frame.f_code.co_filename).stem):
        yield f".{module}.{function.__qualname__}"
    for first in frame.f_code.co_varnames[:1] if "." in function.__qualname__ else ():
        yield from (f".{kind.__name__}.{function.__name__}" for kind in type(frame.f_locals.get(first)).__mro__)


def _intercept(function: FunctionType, mark: Callable[[], None]) -> None:
    """The function itself is changed, since the program may hold it under any number of names."""
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__

    def call(*args: Any, **kwargs: Any) -> Any:
        mark()
        return copy(*args, **kwargs)

    # A function's new code must have as many free variables as its old.
    free = ", ".join(f"v{number}" for number in range(len(function.__code__.co_freevars)))
    text = f"lambda {free}: lambda *a, **k: {_PLACEHOLDER!r}.__call__(*a, **k) if a is not None else [{free}]"
    code: CodeType = compile(text, __file__, "eval")
    for _ in range(2):
        (code,) = (each for each in code.co_consts if isinstance(each, CodeType))
    function.__code__ = code.replace(co_consts=tuple(call if each == _PLACEHOLDER else each for each in code.co_consts))
