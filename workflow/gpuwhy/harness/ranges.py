"""NVTX ranges, through whichever binding the measured interpreter has."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import cache

_BINDINGS = (
    ("nvtx", "push_range", "pop_range"),
    ("cupy.cuda.nvtx", "RangePush", "RangePop"),
    ("torch.cuda.nvtx", "range_push", "range_pop"),
)


@cache
def _binding() -> tuple[Callable[[str], object], Callable[[], object]]:
    for module_name, push_name, pop_name in _BINDINGS:
        try:
            module = importlib.import_module(module_name)
            push, pop = getattr(module, push_name), getattr(module, pop_name)
            push("gpuwhy-probe")  # a CPU build of PyTorch has the functions, and raises when they are called
            pop()
        except (ImportError, AttributeError, RuntimeError):
            continue
        return push, pop
    return (lambda name: None), (lambda: None)


class Range:
    """A push/pop range. It may be made once and entered many times."""

    __slots__ = ("_name", "_pop", "_push")

    def __init__(self, name: str) -> None:
        self._name = name
        self._push, self._pop = _binding()

    def __enter__(self) -> None:
        self._push(self._name)

    def __exit__(self, *exception: object) -> None:
        self._pop()
