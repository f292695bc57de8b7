"""A capacity claim's part of the report."""

from collections.abc import Iterator, Sequence

from matplotlib.ticker import FuncFormatter

from gpuwhy import units
from gpuwhy.analysis.requests.times import least_count
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.outcome import CapacityClaim, Outcome
from gpuwhy.report import wording
from gpuwhy.report.render.blocks import Block, Bullets, Code, Figure, Paragraph, Table, Text
from gpuwhy.report.study import figures, links
from gpuwhy.report.study.claim_section import closing, lead, opening, why_not, workload
from gpuwhy.report.study.evidence_section import Trail
from gpuwhy.report.study.request_section import FEW
from gpuwhy.study.requests import TIMES


def leads(outcome: Outcome, subjects: Sequence[Facts]) -> Iterator[Block]:
    for number, claim in enumerate(outcome.capacities, 1):
        found, timing = f" {wording.capacity(claim)} (", links.timed("timing", claim, subjects)
        yield lead(claim, f"capacity-{number}", Code(claim.label), found, timing, "). ", *why_not(claim))


def section(outcome: Outcome, subjects: Sequence[Facts], trail: Trail) -> Iterator[Block]:
    for number, claim in enumerate(outcome.capacities, 1):
        facts, anchor = links.subject_of(claim, subjects), f"capacity-{number}"
        timing = [links.to(facts, "timing")]
        terms: list[tuple[str, Text]] = [
            ("Claim", f"{claim.variant} completes {claim.at_least:g} requests a second within the objective."),
            ("Objective", f"{claim.objective.capitalize()}."),
            ("Workload", workload(facts.subject)),
        ]
        yield from opening(claim, anchor, terms, trail)
        if claim.sweep:
            yield from links.cited(_sweep(claim), timing)
            caption = "Each dot is one process. Red loads miss the objective in at least one."
            yield Figure(anchor, _figure(claim), caption, timing)
        if claim.limits:
            yield Bullets([f"Limit: {limit}" for limit in claim.limits])
        yield from closing(trail.chain(claim, outcome), anchor)


def _sweep(claim: CapacityClaim) -> Iterator[Block]:
    percentile, needed = f"p{claim.share * 100:g}", least_count(claim.share)
    yield Table(
        [
            *(">Load, requests a second", ">Met the objective", ">Processes within it"),
            *(f">{percentile} {TIMES[of]}" for of in claim.limits_ns),
            ">Met, a second",
        ],
        [
            [
                f"{point.load:g}",
                f"{point.met:,} of {point.offered:,}",
                f"{point.processes_within} of {point.processes}",
                *(
                    units.duration(ns) + FEW * (point.offered < needed) if ns is not None else "–"
                    for ns in map(point.percentiles_ns.get, claim.limits_ns)
                ),
                units.number(point.met_per_s),
            ]
            for point in claim.sweep
        ],
    )
    yield Paragraph(
        "The rate counts only the requests that completed inside every limit, over the time from the first arrival to "
        "the last end. The capacity is that rate at the highest load up to which every process is within it.",
        "note",
    )


def _figure(claim: CapacityClaim) -> str:
    with figures.canvas(2.8) as axes:
        loads = [point.load for point in claim.sweep]
        axes.plot(loads, loads, ":", color=figures.SOFT, label="the load")
        axes.axhline(claim.at_least, color=figures.INK, lw=0.6, label="least that the claim needs")
        axes.plot(loads, [point.met_per_s for point in claim.sweep], color=figures.PALE)
        for point in claim.sweep:
            verdict = "supported" if point.processes_within == point.processes else "refuted"
            rates = point.process_met_per_s
            axes.plot([point.load] * len(rates), rates, "o", color=figures.VERDICT_COLOURS[verdict], alpha=0.7)
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: units.number(value)))
        axes.set_xlabel("load: requests a second")
        axes.set_ylabel("met the objective, a second")
        axes.legend(frameon=False)
        return figures.svg(axes)
