"""Read the JSON that a measured process writes. Any language may have written it, so every field is checked."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from gpuwhy import files
from gpuwhy.formats import request_events
from gpuwhy.formats.request_events import LARGEST, Metric, Request, is_number
from gpuwhy.harness import protocol

Amount = Annotated[int, Meta(ge=0, lt=2**63 - 1)] | Annotated[float, Meta(ge=0, lt=LARGEST)]


@dataclass(frozen=True)
class Repetition:
    wall_ns: Amount
    gpu_ns: Amount | None = None
    counters: dict[str, Amount] = field(default_factory=dict)
    metrics: dict[str, Metric] = field(default_factory=dict)
    requests: list[Request] = field(default_factory=list)
    load: Amount | None = None  # in a sweep


@dataclass(frozen=True)
class Verdict:
    passed: bool
    detail: Any = ""


@dataclass(frozen=True)
class Report:
    repetitions: Annotated[list[Repetition], Meta(min_length=1)]
    warmups: list[Repetition] = field(default_factory=list)
    sweep: list[Repetition] = field(default_factory=list)
    gate: Verdict | None = None  # the program's own
    cpus: list[int] | None = None
    threads: int | None = None
    floor_ns: Annotated[float, Meta(ge=0, lt=LARGEST)] | None = None  # what an empty repetition took
    # Which of the study's `timing` settings it obeyed.
    batch: Any = 1
    graph: Any = False
    cache: Any = "warm"


def left_by(writer: str, path: Path) -> tuple[Report | None, str | None]:
    """The report, if a process wrote one; or else what is wrong with it."""
    try:
        return read(path) if path.exists() else None, None
    except ValueError as error:
        return None, f"the JSON that {writer} wrote to ${protocol.REPORT} is not valid: {error}"


def read(path: Path) -> Report:
    """Raises ValueError, with the cause, where the file breaks the protocol."""
    content = files.read_json(path)
    if not isinstance(content, dict) or content.get("protocol") != protocol.VERSION:
        raise ValueError(f'it needs "protocol": {protocol.VERSION}')
    for name in ("warmups", "repetitions", "sweep"):
        if not isinstance(given := content.get(name, []), list):
            raise ValueError(f'"{name}" must be a list')
        for item in given:
            if not isinstance(item, dict) or not is_number(item.get("wall_ns")) or item["wall_ns"] <= 0:
                raise ValueError(f'each of "{name}" needs a "wall_ns" above 0')
            if name != "sweep":
                item.pop("load", None)
            elif item.get("load") is None:
                raise ValueError('each of "sweep" needs its "load"')
            item["requests"] = request_events.requests(item.get("requests", []))
    cpus, threads = content.get("cpus"), content.get("threads")  # they only describe, so an odd one is left out
    content["cpus"] = cpus if isinstance(cpus, list) and all(type(cpu) is int for cpu in cpus) else None
    content["threads"] = threads if type(threads) is int else None
    try:
        return msgspec.convert(content, Report)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
