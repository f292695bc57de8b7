"""The study file's schema, and the examples in it that go with a mistake."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from gpuwhy import bundled, files
from gpuwhy.files import Json
from gpuwhy.study.starter import scalar
from gpuwhy.study.values import Where

_WIDTH = 90
_WORDS = re.compile(r"[A-Za-z][\w ./=?~-]*[\w.?]")  # these need no quotes


@cache
def load() -> Json:
    schema: Json = files.read_json(bundled.SCHEMAS / "study.schema.json")
    return schema


def whole(node: Json) -> Json:
    """With what it refers to."""
    return load()["$defs"][node["$ref"].rpartition("/")[2]] | node if "$ref" in node else node


def child(node: Json, key: str | int) -> Json:
    inner = node.get("properties", {}).get(key) or node.get("additionalProperties")
    return whole((node.get("items") if isinstance(key, int) else inner) or {})


def example(where: Where, data: Any = None, *, to_remove: bool = False) -> str:
    """As YAML: the innermost setting around this place that has examples, in the one most like the user's own.

    With `to_remove`, the key at this place must go, and so the example lacks it.
    """
    node, key = load(), where[-1] if where else None
    best = node["examples"][0]
    for depth, part in enumerate(where[:-1] if to_remove else where, 1):
        if not (node := child(node, part)):
            break
        data = data[part] if isinstance(data, list) and isinstance(part, int) else _mapping(data).get(part)
        if examples := [each for each in node.get("examples", ()) if not (to_remove and key in _keys(each))]:
            asked = {*where[depth:]}
            given = _mapping(data)
            best = {part: max(examples, key=lambda each: (_shared(each, given), len(asked & _keys(each))))}
    return "\n".join(as_yaml(best))


def _mapping(value: Any) -> Mapping[Any, Any]:
    return value if isinstance(value, dict) else {}


def _keys(value: Any) -> set[str | int]:
    return set(_mapping(value[0] if isinstance(value, list) else value))


def _shared(example: Any, given: Mapping[str, Any]) -> int:
    """A key counts once, and twice with the same value."""
    return sum((key in given) + (given.get(key) == value) for key, value in _mapping(example).items())


def as_yaml(settings: Mapping[str, Any]) -> Iterator[str]:
    """Each setting on one line, where it fits."""
    for key, value in settings.items():
        if len(line := f"{scalar(key)}: {_flow(value)}") <= _WIDTH and key != "variants":
            yield line
            continue
        yield f"{key}:"
        for item in value if isinstance(value, list) else [value]:
            for number, inner in enumerate(as_yaml(item) if isinstance(item, dict) else [_flow(item)]):
                yield f"  {('  ' if number else '- ') * isinstance(value, list)}{inner}"


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_flow(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    return value if _WORDS.fullmatch(value) else f"'{value}'"
