"""Parameters such as 3.10 and 007: numbers to compute with, which print as they were typed."""

from __future__ import annotations

from typing import Any

from gpuwhy.harness import protocol


class _Spelled:
    text: str

    def __repr__(self) -> str:
        return self.text

    __str__ = __repr__


class Float(_Spelled, float):
    pass


class Int(_Spelled, int):
    pass


def restored(content: dict[str, Any]) -> Any:
    """Of one object in the parameters' JSON."""
    if protocol.SPELLED not in content:
        return content
    value, text = content[protocol.SPELLED]
    number = Int(value) if isinstance(value, int) else Float(value)
    number.text = text
    return number
