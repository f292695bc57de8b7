"""The requests and metrics in a harness's JSON."""

from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Annotated, Any, TypeGuard

from msgspec import Meta

from gpuwhy.errors import suggest

MOMENTS = ("arrival_ns", "start_ns", "first_token_ns", "end_ns")
Number = int | float  # read from JSON as such, a whole number stays whole
LARGEST = 1e300


@dataclass(frozen=True)
class Request:
    """Times count from the repetition's first arrival."""

    arrival_ns: Number  # as scheduled, however late it was sent or seen
    end_ns: Number
    start_ns: Number | None = None  # of its service; a client can't see this
    first_token_ns: Number | None = None
    input_tokens: Number | None = None
    output_tokens: Number | None = None
    failed: bool = False


@dataclass(frozen=True)
class Metric:
    value: Annotated[int, Meta(ge=-(2**63), lt=2**63 - 1)] | Annotated[float, Meta(gt=-LARGEST, lt=LARGEST)]
    unit: str


_KEYS = [field.name for field in fields(Request)]


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < LARGEST


def requests(given: object) -> list[Request]:
    """Raises ValueError, with the cause, on a broken one."""
    if not isinstance(given, list):
        raise ValueError('"requests" must be a list')
    checked = [_checked(item, f"request {number}") for number, item in enumerate(given, 1)]
    # Whole numbers are subtracted exactly, where a double would lose nanoseconds since the epoch.
    origin_ns = min((item["arrival_ns"] for item in checked), default=0)
    return [Request(**item | {name: item[name] - origin_ns for name in MOMENTS if name in item}) for item in checked]


def _checked(item: object, which: str) -> dict[str, Any]:
    if not isinstance(item, dict):
        raise ValueError(f"{which} must be an object")
    known = {name: value for name, value in item.items() if value is not None}
    if (stray := next((name for name in known if name not in _KEYS), None)) is not None:
        raise ValueError(f'{which} has the unknown key "{stray}"; {suggest(stray, _KEYS)}')
    for name in MOMENTS:
        if (name in known or name in ("arrival_ns", "end_ns")) and not is_number(known.get(name)):
            raise ValueError(f'{which} needs a finite number as "{name}"')
    for earlier, later in pairwise(name for name in MOMENTS if name in known):
        if known[later] < known[earlier]:
            raise ValueError(f'{which} has "{later}" before "{earlier}"; take all its times from one steady clock')
    for name in ("input_tokens", "output_tokens"):
        if not is_number(count := known.get(name, 0)) or count < 0 or count != int(count):
            raise ValueError(f'{which} needs a whole number, 0 or more, as "{name}"')
    if not isinstance(known.get("failed", False), bool):
        raise ValueError(f'{which} needs true or false as "failed"')
    return known
