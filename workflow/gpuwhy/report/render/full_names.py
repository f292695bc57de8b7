"""Shorten long names, and list them whole at the end of a page. A tooltip alone would fail a phone and a printer."""

from collections.abc import Iterator, Sequence

from gpuwhy.formats.names import kernel_name
from gpuwhy.report.render import blocks as b
from gpuwhy.units import shortened

TITLE = "Shortened names, in full"
LONGEST_SIGNATURE = 40  # characters; a longer one is cut to its function's name


def short(name: str, width: int = 60) -> b.Code:
    """A long C++ name, cut to its function's name, with the whole at hand."""
    is_signature = "(" in name and len(name) > LONGEST_SIGNATURE
    return standing_for(shortened(kernel_name(name) if is_signature else name, width), name)


def cut(text: str, width: int = 60) -> b.Code:
    return standing_for(shortened(text, width), text)


def standing_for(shown: str, *names: str | None) -> b.Code:
    whole = "; ".join(dict.fromkeys(filter(None, names)))
    return b.Code(shown, whole if whole and whole != shown else None)


def linked(name: b.Code, target: str) -> list[b.Span]:
    """A shortened name is a link to the whole, so its file gets a link of its own."""
    return [name, " (", b.Link("file", target), ")"] if name.full else [b.Link(name.text, target)]


def anchors(content: Sequence[b.Block]) -> dict[b.Code, str]:
    """The anchor of each shortened name, in the order of the page."""
    found = dict.fromkeys(span for text in _texts(content) for span in b.spans(text) if isinstance(span, b.Code))
    listed = [code for code in found if code.full not in (None, code.text)]
    return {code: f"name-{number}" for number, code in enumerate(listed, 1)}


def _texts(content: Sequence[b.Block]) -> Iterator[b.Text]:
    for block in content:
        match block:
            case b.Heading() | b.Paragraph():
                yield block.text
            case b.Bullets():
                yield from block.items
            case b.Terms():
                yield from (text for _, text in block.items)
            case b.Table():
                yield from (cell for row in block.rows for cell in row)
            case b.Split():
                yield block.title
            case b.Folded():
                yield block.summary
                yield from _texts(block.blocks)
