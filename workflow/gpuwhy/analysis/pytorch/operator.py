"""One call of an operator, by its name and its inputs."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

from gpuwhy.formats.traces import tensors

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Operator:
    """What the profiler did not record is empty. An input that is a list of tensors has a shape for each."""

    name: str
    shapes: tuple[Shape, ...] = ()
    dtypes: tuple[str | None, ...] = ()
    strides: tuple[Shape, ...] = ()
    arguments: tuple[str, ...] = ()  # one for each input: the value of one that is no tensor, as text

    @staticmethod
    def of(name: str, shapes: str, dtypes: str, strides: str, arguments: str) -> "Operator":
        """From the profiler's JSON of each."""
        return Operator(name, _shapes(shapes), _dtypes(dtypes, shapes), _shapes(strides), _arguments(arguments))

    def shape(self, position: int) -> Shape:
        return self.shapes[position] if position < len(self.shapes) else ()

    def dtype(self, position: int) -> str | None:
        return self.dtypes[position] if position < len(self.dtypes) else None

    @property
    def tensors(self) -> list[tuple[Shape, str | None]]:
        return [(shape, self.dtype(i)) for i, shape in enumerate(self.shapes) if shape or self.dtype(i)]

    def argument(self, position: int, default: Any = None) -> Any:
        try:
            return json.loads(self.arguments[position].lower())
        except (IndexError, ValueError, RecursionError):
            return default


@cache
def _shapes(text: str) -> tuple[Shape, ...]:
    return tuple(map(tuple, tensors.shapes(text) or ()))


@cache
def _dtypes(text: str, shapes: str) -> tuple[str | None, ...]:
    return tuple(tensors.dtypes(text, shapes) or ())


@cache
def _arguments(text: str) -> tuple[str, ...]:
    return tuple(map(str, tensors.listed(text)))
