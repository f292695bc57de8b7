"""A report as plain data. Both renderers escape every string, so a user's text can only ever be text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

REST_COLOUR = "#c5ccd6"  # in a bar, of all that has no part of its own
LEAST_REST = 0.005  # less would read as 0%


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
    is_open: bool = False  # in HTML, what follows a heading of level 2 opens on request, unless this is set


@dataclass(frozen=True)
class Paragraph:
    text: Text
    kind: str = ""  # "lead", "note" or "banner"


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
    shown: int | None = None  # in HTML, the rows after so many appear on request


@dataclass(frozen=True)
class Share:
    label: str
    share: float
    amount: str
    colour: str


@dataclass(frozen=True)
class Split:
    """One bar, whose parts make a whole."""

    title: Text
    parts: Sequence[Share]
    note: str = ""


@dataclass(frozen=True)
class Choice:
    """A place in a chart that the reader can choose."""

    label: str
    anchor: str
    colour: str


@dataclass(frozen=True)
class Figure:
    name: str
    svg: str
    caption: str
    evidence: Sequence[Link] = ()
    narrow_svg: str | None = None  # the same, drawn for a phone
    linked_svg: str | None = None  # the same with links, set into an HTML page as it is; its maker escapes its text
    chart: Mapping[str, object] | None = None  # the same as data, which charts.js draws so that it can be explored
    choices: Sequence[Choice] = ()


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
    summary: Text
    blocks: Sequence["Block"]
    is_open: bool = False
    colour: str | None = None  # with one, it is set as a card


Block = Heading | Paragraph | Bullets | Terms | Table | Split | Figure | Listing | SideBySide | Folded


def as_sections(folds: Iterable[Folded]) -> Iterator[Block]:
    """For a page of its own, what is a fold within another page."""
    for fold in folds:
        yield from (Heading(2, fold.summary, is_open=fold.is_open), *fold.blocks)


def figures(content: Sequence[Block]) -> Iterator[Figure]:
    for block in content:
        if isinstance(block, Figure):
            yield block
        elif isinstance(block, Folded):
            yield from figures(block.blocks)
