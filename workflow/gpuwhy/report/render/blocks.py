"""A report as plain data. Both renderers escape every string, so a user's text can only ever be text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Strong:
    text: str


@dataclass(frozen=True)
class Code:
    text: str
    full: str | None = None  # where `text` is shortened


@dataclass(frozen=True)
class Verdict:
    text: str


@dataclass(frozen=True)
class Link:
    text: str
    target: str  # a path relative to the report, or #anchor


Span = str | Strong | Code | Verdict | Link
Text = Span | list[Span]


def spans(text: Text) -> list[Span]:
    return text if isinstance(text, list) else [text]


def joined(items: Sequence[Span], separator: str = ", ") -> list[Span]:
    return [span for item in items for span in (separator, item)][1:]


def with_code(sentence: str) -> list[Span]:
    """One of gpuwhy's own sentences, with what it put between backticks set as code."""
    return [Code(part) if i % 2 else part for i, part in enumerate(sentence.split("`")) if part]


@dataclass(frozen=True)
class Heading:
    level: int
    text: Text
    anchor: str | None = None


@dataclass(frozen=True)
class Paragraph:
    text: Text
    kind: str = ""  # "lead", "finding", "note" or "banner"


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Text]


@dataclass(frozen=True)
class Terms:
    items: Sequence[tuple[str, Text]]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]  # one that starts with > is a column of numbers
    rows: Sequence[Sequence[Text]]


@dataclass(frozen=True)
class Figure:
    name: str
    svg: str
    caption: str
    evidence: Sequence[Link] = ()
    narrow_svg: str | None = None  # the same, drawn for a phone
    linked_svg: str | None = None  # the same with links, set into an HTML page as it is; its maker escapes its text


@dataclass(frozen=True)
class Listing:
    text: str  # shown as it is, in a fixed-width font


@dataclass(frozen=True)
class Pane:
    title: str
    source: str | None
    lines: Sequence[tuple[str, bool]]  # each line's text, and whether it differs from the other pane


@dataclass(frozen=True)
class SideBySide:
    headers: tuple[str, str]
    rows: Sequence[tuple[Pane | None, Pane | None]]


@dataclass(frozen=True)
class Folded:
    summary: str
    blocks: Sequence["Block"]


Block = Heading | Paragraph | Bullets | Terms | Table | Figure | Listing | SideBySide | Folded


def figures(content: Sequence[Block]) -> Iterator[Figure]:
    for block in content:
        if isinstance(block, Figure):
            yield block
        elif isinstance(block, Folded):
            yield from figures(block.blocks)
