"""The registry of measures that a claim may predict. To add one, add an entry to MEASURES."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gpuwhy.claims import timings
from gpuwhy.claims.facts import Facts

Values = list[float]


class Missing(Exception):
    """The evidence for a measure was not collected. That is a limit, never a zero."""


@dataclass(frozen=True)
class Measure:
    stage: Literal["timing", "capture"]  # one value a process, or one a captured repetition
    unit: Literal["count", "bytes", "ns"]
    name: Literal["none", "optional", "required"]
    values: Callable[[Facts, str | None], Values]
    names: Callable[[Facts], list[str]] = lambda facts: []


def _captured(facts: Facts) -> dict[str, list[float]]:
    if facts.repetitions is None:
        raise Missing(f"{facts.subject.variant} has no capture")
    return facts.repetitions


def _traced(table: str, amount: str, unit: Literal["count", "bytes", "ns"], name_required: bool = False) -> Measure:
    def names(facts: Facts) -> list[str]:
        return list((facts.repetitions or {}).get(table, ()))

    def values(facts: Facts, name: str | None) -> Values:
        size = len(_captured(facts)["window_ns"])
        assert facts.repetitions is not None
        if table in ("kernel", "copy") and facts.repetitions["whole_graphs"]:
            raise Missing("the work inside CUDA graphs was not traced; set `capture: {graphs: node}`")
        rows = [row for key, row in facts.repetitions[table].items() if name in (None, key)]

        def total(column: str) -> Values:
            return [sum(row[column][i] for row in rows) for i in range(size)]

        if amount != "mean_ns":
            return total(amount)
        means = [time / count for time, count in zip(total("total_ns"), total("count"), strict=True) if count]
        if not means:
            raise Missing(f'{facts.subject.variant} has no {table} "{name or "at all"}", so it has no mean')
        return means

    return Measure("capture", unit, "required" if name_required else "optional", values, names)


def _idle(facts: Facts, _: str | None) -> Values:
    captured = _captured(facts)
    return [window - busy for window, busy in zip(captured["window_ns"], captured["busy_ns"], strict=True)]


def _counter(facts: Facts, name: str | None) -> Values:
    if (values := timings.counter_medians(facts).get(name or "")) is None:
        raise Missing(f'{facts.subject.variant} does not report the counter "{name}"; count 0 if it is zero')
    return values


def _event_time(facts: Facts, _: str | None) -> Values:
    if (medians := timings.process_medians(facts, "gpu_ns")) is None:
        raise Missing(f"{facts.subject.variant} reports no CUDA-event time")
    return medians


MEASURES: dict[str, Measure] = {
    "api.calls": _traced("api", "count", "count"),
    "api.total_ns": _traced("api", "total_ns", "ns"),
    "kernel.count": _traced("kernel", "count", "count"),
    "kernel.total_ns": _traced("kernel", "total_ns", "ns"),
    "kernel.mean_ns": _traced("kernel", "mean_ns", "ns"),
    "copy.count": _traced("copy", "count", "count"),
    "copy.bytes": _traced("copy", "bytes", "bytes"),
    "copy.total_ns": _traced("copy", "total_ns", "ns"),
    "range.count": _traced("range", "count", "count", name_required=True),
    "range.total_ns": _traced("range", "total_ns", "ns", name_required=True),
    "range.mean_ns": _traced("range", "mean_ns", "ns", name_required=True),
    "gpu.busy_ns": Measure("capture", "ns", "none", lambda facts, _: _captured(facts)["busy_ns"]),
    "gpu.idle_ns": Measure("capture", "ns", "none", _idle),
    "gpu.event_ns": Measure("timing", "ns", "none", _event_time),
    "process.cpu_ns": Measure("timing", "ns", "none", lambda facts, _: [p["process_cpu_ns"] for p in facts.processes]),
    "counter": Measure("timing", "count", "required", _counter, lambda facts: list(timings.counter_medians(facts))),
}
