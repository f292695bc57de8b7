"""One call of an operator, by its name and its inputs."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec

from gpuwhy.formats.traces import tensors

Shape = tuple[int, ...]
_ARGUMENT = msgspec.json.Decoder(int | bool | list[int | bool])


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
        """A whole number, a flag, or a list of those. A list or a text in their place could be multiplied by a size."""
        try:
            return _ARGUMENT.decode(self.arguments[position].lower())
        except (IndexError, ValueError, msgspec.DecodeError):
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
