"""Operators, shapes and Python functions, in a study's report."""

from collections.abc import Iterator, Sequence

from gpuwhy.analysis.operators.result import Attribution, SiteShare
from gpuwhy.claims.facts import ATTRIBUTION, Facts
from gpuwhy.report.render.blocks import Block, Bullets, Code, Folded, Heading, Link, Paragraph, Strong, Table, Text
from gpuwhy.report.render.full_names import short
from gpuwhy.report.study import links
from gpuwhy.report.timeline import operator_text as text
from gpuwhy.units import percent

MOST_LEADS = 3
SITES_SHOWN = 3
KERNELS_SHOWN = 6
LEAST_LEAD_SHARE = 0.3  # of a finding: a cause that is spread more thinly is in no one function


def leads(subjects: Sequence[Facts]) -> Iterator[Block]:
    """The function behind each subject's top finding, or with no diagnosis, its heaviest."""
    found = []
    for facts in subjects:
        if not (attribution := facts.attribution):
            continue
        label, link = Strong(facts.subject.label), Link("Operators and functions", "#operators")
        for finding in attribution.findings[:1]:
            for site in (site for site in finding.sites[:1] if site.share >= LEAST_LEAD_SHARE):
                share = f": {percent(site.share)} of the critical path's "
                found.append([label, share, Code(finding.cause), " is in ", *text.function(site), ". ", link])
        for row in () if facts.diagnosis else attribution.functions[:1]:
            found.append([label, ": the heaviest function is ", *text.function(row), ". ", link])
    yield from (Paragraph(spans, "lead") for spans in found[:MOST_LEADS])


def section(subjects: Sequence[Facts]) -> Iterator[Block]:
    parts = [(facts, _subject(facts, facts.attribution)) for facts in subjects if facts.attribution]
    return links.by_subject(Heading(2, "Operators and functions", "operators"), "attribute", parts)


def _subject(facts: Facts, attribution: Attribution) -> Iterator[Block]:
    link = Link(ATTRIBUTION, facts.of_stage("attribute")[0].relative(ATTRIBUTION))
    if attribution.launches:
        yield from _sites("Cause", [(Code(f.cause), f.sites) for f in attribution.findings])
        kernels = attribution.kernels[:KERNELS_SHOWN]
        yield from _sites("Kernel", [([short(k.name), f" {percent(k.share)}"], k.sites) for k in kernels])
        note = (
            "A row's share is of its cause's time on the capture's critical path, or of its kernel's time. A kernel's "
            "is of all kernels' time. The names come from another process, under the PyTorch profiler: "
            f"{attribution.matched:,} of {attribution.launches:,} launches were matched by kernel, range and "
            "order. All rows are in "
        )
        yield Paragraph([note, link, "."], "note")
        yield Folded("The CPU's time under the PyTorch profiler", list(_heaviest(attribution, link)))
    else:
        yield from _heaviest(attribution, link)
    if attribution.limits:
        yield Bullets([f"Limit: {limit}" for limit in attribution.limits])


def _sites(title: str, named: Sequence[tuple[Text, list[SiteShare]]]) -> Iterator[Block]:
    rows: list[list[Text]] = []
    for name, sites in named:
        rows += [
            ["" if i else name, percent(site.share), text.function(site), text.operator(site) or "–"]
            for i, site in enumerate(sites[:SITES_SHOWN])
        ] or [[name, "–", "not found", "–"]]
    if rows:
        yield Table([title, ">Share", "Function", "Operator and input shapes"], rows)


def _heaviest(attribution: Attribution, link: Link) -> Iterator[Block]:
    if functions := attribution.functions:
        yield Table(
            ["Function", ">Share", ">In operators"],
            [[text.function(row), percent(row.share), percent(row.share_in_operators)] for row in functions],
        )
    if operators := attribution.operators:
        yield Table(
            ["Operator and input shapes", ">Share", "Called by"],
            [[text.operator(row), percent(row.share), text.function(row)] for row in operators],
        )
    note = (
        "Each share is of the main thread's time in the profiled repetitions, outside CUDA calls. A function's leaves "
        "out your other functions that it calls. Tracing slows Python most, so these are only a ranking. See "
    )
    yield Paragraph([note, link, "."], "note")
