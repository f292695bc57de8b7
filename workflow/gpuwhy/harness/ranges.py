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


@cache
def _start_end_binding() -> tuple[Callable[[str], Any], Callable[[Any], object]]:
    for module_name, start_name, end_name in _START_END_BINDINGS:
        try:
            module = importlib.import_module(module_name)
            start, end = getattr(module, start_name), getattr(module, end_name)
            end(start("gpuwhy-probe"))
        except (ImportError, AttributeError, RuntimeError):
            continue
        return start, end
    return (lambda name: None), (lambda handle: None)


def begin(name: str) -> Callable[[], object]:
    """Start a range that may overlap others. Returns the function that ends it."""
    start, end = _start_end_binding()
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
