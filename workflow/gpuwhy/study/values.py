"""What the readers of a study's settings share."""

import copy
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

from gpuwhy.errors import GpuwhyError
from gpuwhy.harness import protocol

Where = tuple[str | int, ...]  # the place of a value in the study file

DEFAULT_CASE = "default"
# In a study's data: the place and the text of each parameter that would be printed otherwise, such as 3.10 or 0x10.
TYPED = "typed"
PADDED = re.compile(r"\d+\.\d+0|0\d+")  # as numbers, 3.10 and 007 would lose their zeros
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?")


class Mistake(GpuwhyError):
    """In a study's settings. Their document can give it its line."""

    def __init__(self, where: Where, message: str) -> None:
        super().__init__(message)
        self.where = where


class Typed(str):
    """A parameter as it was typed, with the value that YAML gives it."""

    value: Any

    def __repr__(self) -> str:
        return str(self)


def put(data: Any, values: Iterable[tuple[Sequence[Any], Any]]) -> None:
    for where, value in values:
        reduce(getitem, where[:-1], data)[where[-1]] = value


def as_typed(data: Mapping[str, Any]) -> Mapping[str, Any]:
    """A study's data, with a Typed for each parameter that has a spelling of its own."""
    spelled = copy.deepcopy(data) if TYPED in data else data
    for where, text in data.get(TYPED, ()):
        typed = Typed(text)
        typed.value = reduce(getitem, where, data)
        if typed.value == text or not isinstance(typed.value, str):  # or else it was a secret, and has been cleaned
            put(spelled, [(where, typed)])
    return spelled


def as_values(value: Any, *, marked: bool = False) -> Any:
    """With no Typed in it. `marked` is for a Python workload, whose harness makes 3.10 a number that prints so."""
    if isinstance(value, dict):
        return {key: as_values(item, marked=marked) for key, item in value.items()}
    if isinstance(value, list):
        return [as_values(item, marked=marked) for item in value]
    if not isinstance(value, Typed):
        return value
    # 0.10 is a share more often than a version, and a compiler such as torch.compile wants a plain float.
    is_marked = marked and PADDED.fullmatch(value) and not value.startswith("0.") and value.value != value
    return {protocol.SPELLED: [value.value, str(value)]} if is_marked else value.value


def _whole(value: Any) -> Any:
    """JSON Schema takes 1e3 as an integer, and so must we."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def fields(settings: Mapping[str, Any], *only: str) -> dict[str, Any]:
    """As a frozen dataclass takes them: all, or `only` those of some keys."""
    chosen = {key: value for key, value in settings.items() if key in only or not only}
    return {key: tuple(value) if isinstance(value, list) else _whole(value) for key, value in chosen.items()}


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else _as_json(value)


def _as_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)}: {_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_json, value))}]"
    if not isinstance(value, Typed):
        return json.dumps(value)
    return str(value) if _JSON_NUMBER.fullmatch(value) else json.dumps(value.value)


def case_label(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={as_text(value)}" for key, value in sorted(point.items())) or DEFAULT_CASE
