"""A capacity claim's part of the report."""

from collections.abc import Iterator, Sequence

from matplotlib.ticker import FuncFormatter

from gpuwhy import units
from gpuwhy.analysis.requests.times import least_count
from gpuwhy.claims.facts import Facts
from gpuwhy.files import Json
from gpuwhy.report import wording
from gpuwhy.report.render.blocks import (
    Block,
    Bullets,
    Code,
    Figure,
    Heading,
    Link,
    Paragraph,
    Table,
    Terms,
    Verdict,
    with_code,
)
from gpuwhy.report.study import evidence_section, figures, links
from gpuwhy.report.study.claim_section import workload
from gpuwhy.report.study.request_section import FEW
from gpuwhy.study.requests import TIMES


def leads(outcome: Json, subjects: Sequence[Facts]) -> Iterator[Block]:
    for number, claim in enumerate(outcome["capacities"], 1):
        yield Paragraph(
            [
                *(Verdict(claim["verdict"]), *evidence_section.mark(claim), " "),
                *(Code(wording.subject(claim)), f" {wording.capacity(claim)} ("),
                *(links.to(links.subject_of(claim, subjects), "timing"), "). "),
                Link(f"Claim: {claim['id']}", f"#capacity-{number}"),
            ],
            "lead",
        )


def section(outcome: Json, subjects: Sequence[Facts], trail: evidence_section.Trail) -> Iterator[Block]:
    for number, claim in enumerate(outcome["capacities"], 1):
        facts, anchor = links.subject_of(claim, subjects), f"capacity-{number}"
        timing = [links.to(facts, "timing")]
        yield Heading(2, [f"Claim: {claim['id']} ", Verdict(claim["verdict"]), *evidence_section.mark(claim)], anchor)
        yield Bullets([with_code(reason) for reason in claim["reasons"]])
        yield Terms(
            [
                (
                    "Claim",
                    f"{claim['variant']} completes {claim['at_least']:g} requests a second within the objective.",
                ),
                ("Objective", f"{claim['objective'].capitalize()}."),
                ("Workload", workload(facts.subject)),
                evidence_section.written(claim, trail),
            ]
        )
        if claim["sweep"]:
            yield from links.cited(_sweep(claim), timing)
            caption = "Each dot is one process. Red loads miss the objective in at least one."
            yield Figure(anchor, _figure(claim), caption, timing)
        if claim["limits"]:
            yield Bullets([f"Limit: {limit}" for limit in claim["limits"]])
        yield from evidence_section.of_claim(trail.chain(claim, outcome), anchor)


def _sweep(claim: Json) -> Iterator[Block]:
    percentile, needed = f"p{claim['share'] * 100:g}", least_count(claim["share"])
    yield Table(
        [
            *(">Load, requests a second", ">Met the objective", ">Processes within it"),
            *(f">{percentile} {TIMES[of]}" for of in claim["limits_ns"]),
            ">Met, a second",
        ],
        [
            [
                f"{point['load']:g}",
                f"{point['met']:,} of {point['offered']:,}",
                f"{point['processes_within']} of {point['processes']}",
                *(
                    units.duration(ns) + FEW * (point["offered"] < needed) if ns is not None else "–"
                    for ns in map(point["percentiles_ns"].get, claim["limits_ns"])
                ),
                units.number(point["met_per_s"]),
            ]
            for point in claim["sweep"]
        ],
    )
    yield Paragraph(
        "The rate counts only the requests that completed inside every limit, over the time from the first arrival to "
        "the last end. The capacity is that rate at the highest load up to which every process is within it.",
        "note",
    )


def _figure(claim: Json) -> str:
    with figures.canvas(2.8) as axes:
        loads = [point["load"] for point in claim["sweep"]]
        axes.plot(loads, loads, ":", color=figures.SOFT, label="the load")
        axes.axhline(claim["at_least"], color=figures.INK, lw=0.6, label="least that the claim needs")
        axes.plot(loads, [point["met_per_s"] for point in claim["sweep"]], color=figures.PALE)
        for point in claim["sweep"]:
            verdict = "supported" if point["processes_within"] == point["processes"] else "refuted"
            rates = point["process_met_per_s"]
            axes.plot([point["load"]] * len(rates), rates, "o", color=figures.VERDICT_COLOURS[verdict], alpha=0.7)
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: units.number(value)))
        axes.set_xlabel("load: requests a second")
        axes.set_ylabel("met the objective, a second")
        axes.legend(frameon=False)
        return figures.svg(axes)
