"""Tie each figure of a study's report to the file that it comes from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpuwhy.claims.facts import Facts
from gpuwhy.claims.outcome import OfSubject, SavingClaim
from gpuwhy.report.render.blocks import Block, Figure, Folded, Heading, Link, Span, Table, Terms, Text, joined, spans
from gpuwhy.report.why.chain import FIRST_FILE


def subject_of(row: OfSubject | SavingClaim, subjects: Sequence[Facts]) -> Facts:
    """The subject of a row of claims.json. A claim's is its baseline."""
    return next(facts for facts in subjects if facts.key == row.key)


def timed(text: str, row: OfSubject | SavingClaim, subjects: Sequence[Facts]) -> Link:
    """A figure, as a link to the timing of a row's subject."""
    return on(text, to(subject_of(row, subjects), "timing"))


def to(facts: Facts, stage: str, name: str | None = None, kernel: str | None = None) -> Link:
    """A link to one of a subject's files: by default, the stage's first. It has the stage's name."""
    found = [each for each in facts.of_stage(stage) if "rank" not in each.record]
    item = next((each for each in found if each.record.get("kernel") == kernel), found[0])
    name = name or FIRST_FILE.get(stage)
    return Link(stage, item.relative(name) if name and name in item.names else item.record_path)


def on(text: str, link: Link) -> Link:
    return replace(link, text=text)


def cited(content: Iterable[Block], links: Sequence[Link]) -> Iterator[Block]:
    """Blocks whose figures all come from these files, with the links on each row and chart that has none yet."""
    for block in content:
        match block:
            case _ if not links:
                yield block
            case Table() if not all(map(_has_link, block.rows)):
                yield _table(block, links)
            case Figure() if not block.evidence:
                yield replace(block, evidence=links)
            case Terms():
                yield Terms([*block.items, ("Evidence", joined(links))])
            case Folded():
                yield replace(block, blocks=list(cited(block.blocks, links)))
            case _:
                yield block


def by_subject(heading: Heading, stage: str, parts: Sequence[tuple[Facts, Iterable[Block]]]) -> Iterator[Block]:
    """A section with one part a subject, each cited from its own `stage`. All but the first are folded."""
    for number, (facts, content) in enumerate(parts):
        blocks, label = list(cited(content, [to(facts, stage)])), facts.subject.label
        yield from [Folded(label, blocks)] if number else [heading, Heading(3, label), *blocks]


def _has_link(row: Sequence[Text]) -> bool:
    return any(isinstance(span, Link) for cell in row for span in spans(cell))


def _table(table: Table, links: Sequence[Link]) -> Table:
    """With one source, a row's first number is the link, which costs no width. A source may have its own column."""
    own = {link.text: link for link in links}
    if own.keys() >= set(table.headers[1:]):
        rows: list[list[Text]] = [
            [
                first,
                *(
                    [*spans(cell), " (", on("file", own[header]), ")"]
                    for header, cell in zip(table.headers[1:], rest, strict=True)
                ),
            ]
            for first, *rest in table.rows
        ]
        return Table(table.headers, rows)
    firsts = [_first_number(table.headers, row) for row in table.rows]
    if len(links) == 1 and None not in firsts:
        rows = [
            [on(cell, links[0]) if i == first and isinstance(cell, str) else cell for i, cell in enumerate(row)]
            for row, first in zip(table.rows, firsts, strict=True)
        ]
        return replace(table, rows=rows)
    cell: list[Span] = joined(links)
    return replace(table, headers=[*table.headers, "Evidence"], rows=[[*row, cell] for row in table.rows])


def _first_number(headers: Sequence[str], row: Sequence[Text]) -> int | None:
    numbers = (i for i, cell in enumerate(row) if isinstance(cell, str) and any(map(str.isdigit, cell)))
    return next((i for i in numbers if headers[i].startswith(">")), None)
