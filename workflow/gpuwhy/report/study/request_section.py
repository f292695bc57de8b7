"""Requests' times and rates, and the workload's own metrics, in a study's report."""

from collections.abc import Callable, Iterator, Sequence

from gpuwhy import units
from gpuwhy.analysis.requests.times import LEAST_BEYOND
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.outcome import Distribution, Outcome, Reported, Served
from gpuwhy.report.render.blocks import Block, Code, Folded, Heading, Link, Paragraph, Table, Text, joined
from gpuwhy.report.study import links
from gpuwhy.study.requests import MEDIAN, STATISTICS, TIMES

TAIL = "p90"
FEW = "†"
_RATES: dict[str, tuple[Callable[[Served], float | None], Callable[[float], str]]] = {
    "Requests a second": (lambda row: row.requests_per_s, units.number),
    "Input tokens a second": (lambda row: row.input_tokens_per_s, units.number),
    "Output tokens a second": (lambda row: row.output_tokens_per_s, units.number),
    "Server busy": (lambda row: row.busy_share, units.percent),
}


def section(outcome: Outcome, subjects: Sequence[Facts]) -> Iterator[Block]:
    if served := outcome.requests:
        yield Heading(2, "Requests", "requests")
        yield from _times(served, subjects)
        yield from _rates(served, subjects)
    in_timing = {row.metric.name for row in outcome.timings if row.metric}
    if metrics := [row for row in outcome.metrics if row.name not in in_timing]:
        yield Heading(3 if served else 2, "The workload's own metrics")
        yield from _metrics(metrics, subjects)


def _value(distribution: Distribution, name: str) -> str:
    return units.duration(distribution.values_ns[name]) + FEW * (name in distribution.too_few)


def _times(served: Sequence[Served], subjects: Sequence[Facts]) -> Iterator[Block]:
    shown = [of for of in TIMES if any(of in row.times for row in served)]
    for name in (MEDIAN, TAIL):
        yield Table(
            ["Median" if name == MEDIAN else name, ">Completed", *(f">{TIMES[of].capitalize()}" for of in shown)],
            [
                [
                    Code(row.label),
                    links.timed(f"{row.completed:,} of {row.offered:,}", row, subjects),
                    *(_value(row.times[of], name) if of in row.times else "–" for of in shown),
                ]
                for row in served
            ],
        )
    rows: list[list[Text]] = [
        [
            Code(row.label),
            TIMES[of],
            links.timed(f"{each.count:,}", row, subjects),
            *(_value(each, name) for name in STATISTICS),
        ]
        for row in served
        for of in TIMES
        if (each := row.times.get(of))
    ]
    yield Folded("All percentiles", [Table(["Variant", "Time", ">Count", *(f">{n}" for n in STATISTICS)], rows)])
    yield Paragraph(
        "Percentiles are by nearest rank, over the completed requests of all timed processes, with no profiler. Queue "
        "time, time to first token and latency run from the scheduled arrival. "
        f"{FEW} Too few requests: a percentile needs {LEAST_BEYOND} beyond it.",
        "note",
    )


def _rates(served: Sequence[Served], subjects: Sequence[Facts]) -> Iterator[Block]:
    shown = {title: (of, show) for title, (of, show) in _RATES.items() if any(of(row) is not None for row in served)}

    def cells(row: Served) -> Iterator[Text]:
        for of, show in shown.values():
            yield "–" if (value := of(row)) is None else links.timed(show(value), row, subjects)

    yield Table(["Variant", *(f">{title}" for title in shown)], [[Code(row.label), *cells(row)] for row in served])
    yield Paragraph(
        "A rate is what completed, over the time from each repetition's first arrival to its last end. Under a light "
        "load it follows the load, and is no capacity. “Busy” is the share of that time with a request in service.",
        "note",
    )


def _metrics(metrics: Sequence[Reported], subjects: Sequence[Facts]) -> Iterator[Block]:
    names = list(dict.fromkeys(metric.name for metric in metrics))
    rows: dict[str, dict[str, list[Link]]] = {}
    for metric in metrics:
        shown = units.amount(metric.value, metric.unit)
        rows.setdefault(metric.label, {}).setdefault(metric.name, []).append(links.timed(shown, metric, subjects))
    yield Table(
        ["Variant", *(f">{name}" for name in names)],
        [[Code(label), *(joined(own.get(name, ["–"]), "; ") for name in names)] for label, own in rows.items()],
    )
    yield Paragraph("Each is the median, over the timed processes, of each one's median.", "note")
