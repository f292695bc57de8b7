"""NVTX ranges, through whichever binding the measured interpreter has."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

_BINDINGS = (
    ("nvtx", "push_range", "pop_range"),
    ("cupy.cuda.nvtx", "RangePush", "RangePop"),
    ("torch.cuda.nvtx", "range_push", "range_pop"),
)
_START_END_BINDINGS = (("nvtx", "start_range", "end_range"), ("torch.cuda.nvtx", "range_start", "range_end"))


def _wake_nvtx() -> None:
    """The nvtx package asks the profiler whether it listens. An nsys before 2024.6 can't answer, and gets no ranges."""
    with suppress(ImportError, AttributeError):
        lib = importlib.import_module("nvtx._lib.lib")
        if lib.DomainHandle(None).enabled():
            return

        def listening(cls: type, name: str | None = None) -> Any:
            domain: Any = object.__new__(cls)
            domain.handle = lib.DomainHandle(name)
            return domain

        lib.Domain.__new__ = listening


if "NVTX_INJECTION64_PATH" in os.environ:  # before the workload is imported, so that its own ranges are kept too
    _wake_nvtx()


@cache
def _binding(overlapping: bool = False) -> tuple[Callable[[str], Any], Callable[..., object]]:
    """The functions that start and end a range. To end one that may overlap others, give what its start returned."""
    for module_name, start_name, end_name in _START_END_BINDINGS if overlapping else _BINDINGS:
        with suppress(ImportError, AttributeError, RuntimeError):
            module = importlib.import_module(module_name)
            start, end = getattr(module, start_name), getattr(module, end_name)
            handle = start("gpuwhy-probe")  # a CPU build of PyTorch has the functions, and raises when they are called
            end(*[handle] if overlapping else [])
            return start, end
    return (lambda name: None), (lambda *handle: None)


def begin(name: str) -> Callable[[], object]:
    """Start a range that may overlap others. Returns the function that ends it."""
    start, end = _binding(overlapping=True)
    return partial(end, start(name))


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
