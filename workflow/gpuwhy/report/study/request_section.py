"""Requests' times and rates, and the workload's own metrics, in a study's report."""

from collections.abc import Callable, Iterator, Sequence

from gpuwhy import units
from gpuwhy.analysis.requests.times import LEAST_BEYOND
from gpuwhy.claims.facts import Facts
from gpuwhy.files import Json
from gpuwhy.report import wording
from gpuwhy.report.render.blocks import Block, Code, Folded, Heading, Link, Paragraph, Table, Text, joined
from gpuwhy.report.study import links
from gpuwhy.study.requests import MEDIAN, STATISTICS, TIMES

TAIL = "p90"
FEW = "†"
_RATES = {
    "requests_per_s": "Requests a second",
    "input_tokens_per_s": "Input tokens a second",
    "output_tokens_per_s": "Output tokens a second",
}
Cite = Callable[[str, Json], Link]  # a figure, as a link to the timing of a row's subject


def section(outcome: Json, subjects: Sequence[Facts]) -> Iterator[Block]:
    def cite(figure: str, row: Json) -> Link:
        return links.on(figure, links.to(links.subject_of(row, subjects), "timing"))

    if served := outcome["requests"]:
        yield Heading(2, "Requests", "requests")
        yield from _times(served, cite)
        yield from _rates(served, cite)
    in_timing = {row["metric"]["name"] for row in outcome["timings"] if "metric" in row}
    if metrics := [row for row in outcome["metrics"] if row["name"] not in in_timing]:
        yield Heading(3 if served else 2, "The workload's own metrics")
        yield from _metrics(metrics, cite)


def _value(distribution: Json, name: str) -> str:
    return units.duration(distribution["values_ns"][name]) + FEW * (name in distribution["too_few"])


def _times(served: Sequence[Json], cite: Cite) -> Iterator[Block]:
    shown = [of for of in TIMES if any(of in row["times"] for row in served)]
    for name in (MEDIAN, TAIL):
        yield Table(
            ["Median" if name == MEDIAN else name, ">Completed", *(f">{TIMES[of].capitalize()}" for of in shown)],
            [
                [
                    Code(wording.subject(row)),
                    cite(f"{row['completed']:,} of {row['offered']:,}", row),
                    *(_value(row["times"][of], name) if of in row["times"] else "–" for of in shown),
                ]
                for row in served
            ],
        )
    rows: list[list[Text]] = [
        [
            Code(wording.subject(row)),
            TIMES[of],
            cite(f"{each['count']:,}", row),
            *(_value(each, name) for name in STATISTICS),
        ]
        for row in served
        for of in TIMES
        if (each := row["times"].get(of))
    ]
    yield Folded("All percentiles", [Table(["Variant", "Time", ">Count", *(f">{n}" for n in STATISTICS)], rows)])
    yield Paragraph(
        "Percentiles are by nearest rank, over the completed requests of all timed processes, with no profiler. Queue "
        "time, time to first token and latency run from the scheduled arrival. "
        f"{FEW} Too few requests: a percentile needs {LEAST_BEYOND} beyond it.",
        "note",
    )


def _rates(served: Sequence[Json], cite: Cite) -> Iterator[Block]:
    columns: list[tuple[str, str, Callable[[float], str]]] = [(*each, units.number) for each in _RATES.items()]
    columns += [("busy_share", "Server busy", units.percent)]
    columns = [column for column in columns if any(row[column[0]] is not None for row in served)]
    yield Table(
        ["Variant", *(f">{title}" for _, title, _ in columns)],
        [
            [
                Code(wording.subject(row)),
                *("–" if row[key] is None else cite(show(row[key]), row) for key, _, show in columns),
            ]
            for row in served
        ],
    )
    yield Paragraph(
        "A rate is what completed, over the time from each repetition's first arrival to its last end. Under a light "
        "load it follows the load, and is no capacity. “Busy” is the share of that time with a request in service.",
        "note",
    )


def _metrics(metrics: Sequence[Json], cite: Cite) -> Iterator[Block]:
    names = list(dict.fromkeys(metric["name"] for metric in metrics))
    rows: dict[str, dict[str, list[Link]]] = {}
    for metric in metrics:
        shown = units.amount(metric["value"], metric["unit"])
        rows.setdefault(wording.subject(metric), {}).setdefault(metric["name"], []).append(cite(shown, metric))
    yield Table(
        ["Variant", *(f">{name}" for name in names)],
        [[Code(label), *(joined(own.get(name, ["–"]), "; ") for name in names)] for label, own in rows.items()],
    )
    yield Paragraph("Each is the median, over the timed processes, of each one's median.", "note")
