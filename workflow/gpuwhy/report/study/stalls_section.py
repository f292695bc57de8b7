"""PC samples, in a study's report."""

from collections.abc import Iterator, Sequence

from gpuwhy.analysis.samples.stalls import Line, Stalls
from gpuwhy.claims.facts import Facts
from gpuwhy.report.kernel.kernel_text import place
from gpuwhy.report.render.blocks import Block, Bullets, Code, Heading, Paragraph, Table, Text
from gpuwhy.report.render.full_names import short
from gpuwhy.report.samples import stalls_text as text
from gpuwhy.report.study import links
from gpuwhy.units import percent


def section(subjects: Sequence[Facts]) -> Iterator[Block]:
    parts = [(facts, _subject(facts.stalls)) for facts in subjects if facts.stalls]
    return links.by_subject(Heading(2, "Where warps wait", "stalls"), "stalls", parts)


def _subject(stalls: Stalls) -> Iterator[Block]:
    yield Paragraph(text.coverage(stalls))
    yield Table(["Warps are", ">Share"], [[text.why(row), percent(row.share)] for row in text.top(stalls.reasons)])
    kernels = text.top(stalls.kernels, text.KERNELS_SHOWN)
    rows: list[list[Text]] = [
        [
            short(kernel.name),
            Code(place(row)),
            percent(kernel.share * row.share),
            text.why(row),
            _for(row),
        ]
        for kernel in kernels
        for row in text.top(kernel.lines)
    ]
    if rows:
        yield Table(["Kernel", "Line", ">Share", "Mostly", "Waits for"], rows)
    yield Paragraph("A share is of all the samples in this variant's kernels.", "note")
    limits: list[Text] = [["Limit: ", short(each.name), f": {each.limit}."] for each in kernels if each.limit]
    if limits := [*limits, *(f"Limit: {limit}" for limit in stalls.limits)]:
        yield Bullets(limits)


def _for(row: Line) -> Text:
    awaited = row.waits_for
    return [Code(awaited.sass), " at ", Code(place(awaited))] if awaited else "–"
