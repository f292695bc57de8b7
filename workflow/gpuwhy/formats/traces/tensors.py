"""An operator's inputs as tensors: their shapes, and their types under PyTorch's names."""

import re
from typing import Any

import msgspec

# A trace has C++'s names for operators, and those of `c10::ScalarType` for collectives.
_DTYPES = {
    "float64": ("double",),
    "float32": ("float",),
    "float16": ("half",),
    "int64": ("long", "long int", "long long", "__int64"),
    "int32": ("int",),
    "int16": ("short", "short int"),
    "int8": ("char", "signed char"),
    "uint8": ("byte", "unsigned char"),
    "complex64": ("complex<float>", "complexfloat"),
    "complex128": ("complex<double>", "complexdouble"),
}
_NAMES = {written: name for name, spellings in _DTYPES.items() for written in spellings}
_NO_TENSORS = ("", "scalar", "scalarlist", "tensorlist", "genericlist")


def dtype(written: object) -> str | None:
    name = written.lower().rpartition("::")[2] if isinstance(written, str) else ""
    return None if name in _NO_TENSORS else _NAMES.get(name, name)


def size_bytes(elements: int | None, name: str | None) -> int | None:
    bits = re.search(r"\d+", "8" if name == "bool" else name or "")
    size = elements * int(bits[0]) // 8 if bits and elements is not None else -1
    return size if 0 <= size < 2**63 else None


def shapes(text: str) -> list[list[int]] | None:
    """From the JSON of shapes or strides. An input that is a list of tensors gives a shape for each."""
    return [shape for each in _inputs(text) for shape in each] or None


def dtypes(text: str, shapes_text: str) -> list[str | None] | None:
    """One for each of `shapes`."""
    written, inputs = listed(text), _inputs(shapes_text)
    if not written or len(written) != len(inputs):
        return None
    return [dtype(name) for name, each in zip(written, inputs, strict=True) for _ in each]


def is_shape(value: object) -> bool:
    return isinstance(value, list) and all(type(size) is int and abs(size) < 2**63 for size in value)


def _inputs(text: str) -> list[list[list[int]]]:
    def tensors(value: Any) -> list[list[int]]:
        if is_shape(value):
            return [value]
        return value if isinstance(value, list) and all(map(is_shape, value)) else [[]]

    return [tensors(value) for value in listed(text)]


def listed(text: str) -> list[Any]:
    try:
        return msgspec.json.decode(text, type=list)
    except (msgspec.DecodeError, RecursionError):
        return []
