"""The registry of measures that a claim may predict. To add one, add an entry to MEASURES."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from gpuwhy.claims import requests, timings
from gpuwhy.claims.facts import Facts, Missing
from gpuwhy.claims.stage_files import Repetitions
from gpuwhy.formats.names import is_called
from gpuwhy.formats.ncu.metric_names import usual_name
from gpuwhy.study.model import Prediction
from gpuwhy.study.requests import MEDIAN, STATISTICS, TIMES, Time, measure

Values = Sequence[float]
LEAST_SAMPLES = 1000  # fewer leave a count less sure than the slack that it is given


@dataclass(frozen=True)
class Measure:
    stage: Literal["timing", "capture", "profile", "sass", "sample"]  # a value a process, a captured repetition, or one
    unit: Literal["count", "bytes", "ns", "per_s", "own"]
    name: Literal["none", "optional", "required"]
    values: Callable[[Facts, Prediction], Values]
    names: Callable[[Facts], list[str]] = lambda facts: []
    metric: Literal["none", "ncu", "opcode", "stall"] = "none"  # what its `metric` is
    choices: tuple[str, ...] = ()  # its names, where they are known before anything is measured


def _captured(facts: Facts) -> Repetitions:
    if facts.repetitions is None:
        raise Missing(f"{facts.subject.variant} has no capture")
    return facts.repetitions


def _traced(table: str, amount: str, unit: Literal["count", "bytes", "ns"], name_required: bool = False) -> Measure:
    def names(facts: Facts) -> list[str]:
        return list(getattr(facts.repetitions, table)) if facts.repetitions else []

    def values(facts: Facts, asked: Prediction) -> Values:
        name, captured = asked.name, _captured(facts)
        if table in ("kernel", "copy") and captured.whole_graphs:
            raise Missing("the work inside CUDA graphs was not traced; set `capture: {graphs: node}`")
        rows = [
            row
            for key, row in getattr(captured, table).items()
            if (is_called(key, name) if table == "kernel" else name in (None, key))
        ]

        def total(column: str) -> Values:
            return [sum(getattr(row, column)[i] for row in rows) for i in range(captured.count)]

        if amount != "mean_ns":
            return total(amount)
        means = [time / count for time, count in zip(total("total_ns"), total("count"), strict=True) if count]
        if not means:
            raise Missing(f'{facts.subject.variant} has no {table} "{name or "at all"}", so it has no mean')
        return means

    return Measure("capture", unit, "required" if name_required else "optional", values, names)


def _idle(facts: Facts, _: Prediction) -> Values:
    captured = _captured(facts)
    return [window - busy for window, busy in zip(captured.window_ns, captured.busy_ns, strict=True)]


def _counter(facts: Facts, asked: Prediction) -> Values:
    if (values := timings.counter_medians(facts).get(asked.name or "")) is None:
        remedy = "count 0 if it is zero"
        if not facts.gate.harness:
            remedy = "counters need the harness (`self.count`; see docs/protocol.md)"
        raise Missing(f'{facts.subject.variant} does not report the counter "{asked.name}"; {remedy}')
    return values


def _event_time(facts: Facts, _: Prediction) -> Values:
    if (medians := timings.event_medians_ns(facts)) is None:
        raise Missing(f"{facts.subject.variant} reports no CUDA-event time")
    return medians


def _request_time(of: str) -> Measure:
    def values(facts: Facts, asked: Prediction) -> Values:
        medians = requests.process_times_ns(facts, time := Time(of, asked.name or MEDIAN))
        if few := requests.too_few(facts, time):
            raise Missing(few)
        return medians

    return Measure("timing", "ns", "optional", values, lambda facts: list(STATISTICS), choices=tuple(STATISTICS))


def _rate(amount: str | None) -> Measure:
    return Measure("timing", "per_s", "none", lambda facts, _: requests.process_rates(facts, amount))


def _own_names(facts: Facts) -> list[str]:
    return [each.name for each in requests.metrics(facts)]


def _own(facts: Facts, asked: Prediction) -> Values:
    variant, found = facts.subject.variant, [each for each in requests.metrics(facts) if each.name == asked.name]
    if len(found) != 1:
        raise Missing(f'{variant} reports the metric "{asked.name}" {"in several units" if found else "nowhere"}')
    if min(found[0].process_medians) < 0:
        raise Missing(f'the metric "{asked.name}" of {variant} is negative, so it has no ratio')
    return found[0].process_medians


def _sampled(as_share: bool) -> Measure:
    def values(facts: Facts, asked: Prediction) -> Values:
        if facts.stalls is None:
            raise Missing(f"{facts.subject.variant} has no PC samples; see the key `sample`")
        kernels = [
            each for each in facts.stalls.kernels if is_called(each.name, asked.name) or asked.name == each.mangled
        ]
        if (samples := sum(each.samples for each in kernels)) < LEAST_SAMPLES:
            where = f' in "{asked.name}"' * bool(asked.name)
            raise Missing(
                f"{facts.subject.variant} has {samples:,} PC samples{where}, and {LEAST_SAMPLES:,} are needed"
            )
        reasons = [reason for each in kernels for reason in each.reasons]
        cycles = sum(reason.cycles for reason in reasons if asked.metric in (None, reason.reason))
        return [cycles / (sum(reason.cycles for reason in reasons) if as_share else facts.stalls.repetitions)]

    return Measure("sample", "own" if as_share else "count", "optional", values, metric="stall")


# These three import what they need when called, so that checking a study file loads no analysis.
def _metric(facts: Facts, asked: Prediction) -> Values:
    from gpuwhy.claims import kernels

    metrics, metric = kernels.profile(facts, asked.name).metrics, asked.metric or ""
    if metric not in metrics and (metric := usual_name(metric)) not in metrics:
        near = get_close_matches(metric, list(metrics), n=1)
        hint = f'did you mean "{near[0]}"?' if near else "name one that `ncu --set full` collects"
        raise Missing(f'the profile of {facts.subject.variant} has no metric "{metric}"; {hint}')
    return [metrics[metric]]


def _executed(facts: Facts, asked: Prediction) -> Values:
    from gpuwhy.analysis.instructions.counting import executions
    from gpuwhy.claims import kernels
    from gpuwhy.formats.sass import profiled

    code = kernels.profile(facts, asked.name).instructions
    if (count := executions(profiled(code), asked.metric or "*")) is None:
        raise Missing(f"the profile of {facts.subject.variant} has no counts by instruction")
    return [count]


def _listed(facts: Facts, asked: Prediction) -> Values:
    from gpuwhy.analysis.instructions.counting import count
    from gpuwhy.claims import kernels

    return [count(kernels.instructions(facts, asked.name), asked.metric or "*")]


MEASURES: dict[str, Measure] = {
    "api.calls": _traced("api", "count", "count"),
    "api.total_ns": _traced("api", "total_ns", "ns"),
    "kernel.count": _traced("kernel", "count", "count"),
    "kernel.total_ns": _traced("kernel", "total_ns", "ns"),
    "kernel.mean_ns": _traced("kernel", "mean_ns", "ns"),
    "kernel.metric": Measure("profile", "count", "optional", _metric, metric="ncu"),
    "kernel.executed": Measure("profile", "count", "optional", _executed, metric="opcode"),
    "sass.count": Measure("sass", "count", "optional", _listed, metric="opcode"),
    "sample.cycles": _sampled(as_share=False),
    "sample.share": _sampled(as_share=True),
    "copy.count": _traced("copy", "count", "count"),
    "copy.bytes": _traced("copy", "bytes", "bytes"),
    "copy.total_ns": _traced("copy", "total_ns", "ns"),
    "range.count": _traced("range", "count", "count", name_required=True),
    "range.total_ns": _traced("range", "total_ns", "ns", name_required=True),
    "range.mean_ns": _traced("range", "mean_ns", "ns", name_required=True),
    "gpu.busy_ns": Measure("capture", "ns", "none", lambda facts, _: _captured(facts).busy_ns),
    "gpu.idle_ns": Measure("capture", "ns", "none", _idle),
    "gpu.event_ns": Measure("timing", "ns", "none", _event_time),
    "process.cpu_ns": Measure("timing", "ns", "none", lambda facts, _: [p.process_cpu_ns for p in facts.processes]),
    "counter": Measure("timing", "count", "required", _counter, lambda facts: list(timings.counter_medians(facts))),
    **{measure(of): _request_time(of) for of in TIMES},
    "request.failed": Measure("timing", "count", "none", lambda facts, _: requests.process_failures(facts)),
    "request.per_s": _rate(None),
    "request.input_tokens_per_s": _rate("input_tokens"),
    "request.output_tokens_per_s": _rate("output_tokens"),
    "metric": Measure("timing", "own", "required", _own, _own_names),
}
