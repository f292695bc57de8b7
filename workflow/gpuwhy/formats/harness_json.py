"""Read the JSON that a measured process writes. Any language may have written it, so every field is checked."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuwhy import files
from gpuwhy.formats import request_events
from gpuwhy.formats.request_events import Metric, Number, Request
from gpuwhy.harness import protocol


@dataclass(frozen=True)
class Repetition:
    wall_ns: Number
    gpu_ns: Number | None
    counters: dict[str, Number]
    metrics: dict[str, Metric] = field(default_factory=dict)
    requests: list[Request] = field(default_factory=list)
    load: float | None = None  # in a sweep


@dataclass(frozen=True)
class Report:
    warmups: list[Repetition]
    repetitions: list[Repetition]
    gate: tuple[bool, str] | None  # the program's own verdict, and its words
    cpus: list[int] | None
    threads: int | None
    sweep: list[Repetition] = field(default_factory=list)


def read(path: Path) -> Report:
    """Raises ValueError, with the cause, where the file breaks the protocol."""
    content = files.read_json(path)
    if not isinstance(content, dict) or content.get("protocol") != protocol.VERSION:
        raise ValueError(f'it needs "protocol": {protocol.VERSION}')
    repetitions = _repetitions(content, "repetitions")
    if not repetitions:
        raise ValueError('"repetitions" is empty')
    gate = content.get("gate")
    if gate is not None and not (isinstance(gate, dict) and isinstance(gate.get("passed"), bool)):
        raise ValueError('"gate" needs "passed": true or false')
    cpus, threads = content.get("cpus"), content.get("threads")
    return Report(
        warmups=_repetitions(content, "warmups"),
        repetitions=repetitions,
        gate=(gate["passed"], str(gate.get("detail", ""))) if gate else None,
        cpus=cpus if isinstance(cpus, list) and all(isinstance(cpu, int) for cpu in cpus) else None,
        threads=threads if isinstance(threads, int) else None,
        sweep=_repetitions(content, "sweep"),
    )


def _is_amount(value: object) -> bool:
    return request_events.is_number(value) and value >= 0


def _repetitions(content: dict[str, Any], name: str) -> list[Repetition]:
    given = content.get(name, [])
    if not isinstance(given, list):
        raise ValueError(f'"{name}" must be a list')
    for item in given:
        if not isinstance(item, dict) or not _is_amount(item.get("wall_ns")) or not item["wall_ns"]:
            raise ValueError(f'each of "{name}" needs a "wall_ns" above 0')
        counters = item.get("counters", {})
        if not isinstance(counters, dict) or not all(map(_is_amount, [item.get("gpu_ns") or 0, *counters.values()])):
            raise ValueError('"gpu_ns" and each of "counters" must be a finite number, 0 or more')
        if name == "sweep" and not _is_amount(item.get("load")):
            raise ValueError('each of "sweep" needs its "load"')
    return [
        Repetition(
            wall_ns=item["wall_ns"],
            gpu_ns=item.get("gpu_ns"),
            counters=item.get("counters", {}),
            metrics=request_events.metrics(item.get("metrics", {})),
            requests=request_events.requests(item.get("requests", [])),
            load=item["load"] if name == "sweep" else None,
        )
        for item in given
    ]
