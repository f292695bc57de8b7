"""Where a study's settings break the schema, in the user's words."""

import json
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import islice
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator, ValidationError

from gpuwhy.errors import suggest
from gpuwhy.study import schema as schemas
from gpuwhy.study.values import Where

_KINDS = {
    "object": "a mapping of keys to values",
    "array": "a list",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
}
_LIMITS = {"minimum": "at least", "maximum": "at most", "exclusiveMinimum": "above", "exclusiveMaximum": "below"}
_MOST_FAULTS = 1000  # a file of anything else may have one in each of its values


class Fault(NamedTuple):
    where: Where
    message: str
    meant: Where | None = None  # the setting that a misspelt key is most like


def of(data: dict[str, Any]) -> list[Fault]:
    """One for each place."""
    errors = Draft202012Validator(schemas.load()).iter_errors(data)
    found: dict[Where, Fault] = {}
    for fault in islice((fault for error in errors for fault in _faults(error)), _MOST_FAULTS):
        found.setdefault(fault.where, fault)
    return list(found.values())


def _faults(error: ValidationError) -> Iterator[Fault]:
    where: Where = tuple(error.absolute_path)
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in where)[1:] or "the study"
    schema: Any = error.schema
    found: Any = error.instance
    if error.validator not in ("additionalProperties", "required"):
        yield Fault(where, _wrong_value(error, name))
        return
    known = schema.get("properties", {})
    unknown = [key for key in found if key not in known and schema.get("additionalProperties") is False]
    if error.validator == "additionalProperties":
        for key in unknown:
            meant = (*where, *get_close_matches(key, known, n=1))
            yield Fault((*where, key), f'unknown key "{key}" in {name}; {suggest(key, known)}', meant)
    elif not unknown:  # an unknown key is often the missing one, misspelt
        yield Fault(where, f'{name} needs the key "{next(key for key in schema["required"] if key not in found)}"')


def _wrong_value(error: ValidationError, name: str) -> str:
    schema: Any = error.schema
    found: Any = error.instance
    rule: Any = error.validator_value
    match error.validator:
        case "enum":
            return f'{name} can\'t be "{found}"; choose from: {", ".join(rule)}'
        case "type":
            kinds = [_KINDS.get(kind, "empty") for kind in ([rule] if isinstance(rule, str) else rule)]
            shown = "empty" if found is None else json.dumps(found, ensure_ascii=False)[:60]
            return f"{name} must be {' or '.join(kinds)}, but is {shown}"
        case "pattern" if "title" in schema:
            return f'{name} must be {schema["title"]}, but is "{found}"'
        case "pattern" if "propertyNames" in error.schema_path:
            return f'"{found}" can\'t be a name in {name}'
        case "exclusiveMaximum" if rule == 1:
            return f"{name} is a share below 1, but is {found}; write 20% as 0.2"
        case str(limit) if limit in _LIMITS:
            return f"{name} must be {_LIMITS[limit]} {rule:,}, but is {found}"
        case "minLength" | "minItems" | "minProperties":
            return f"{name} {'has an empty name' if 'propertyNames' in error.schema_path else 'is empty'}"
    return f"{name}: {error.message}"
