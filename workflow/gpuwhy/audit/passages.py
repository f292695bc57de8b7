"""A report as a reader meets it: paragraphs, list items, table rows and the labels of drawings, in either format."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import unquote

from markdown_it import MarkdownIt

ROW, LABEL = "tr", "text"  # two kinds of passage: a table's row, and a line in a drawing
_BLOCKS = {"p", "li", "dt", "h1", "h2", "h3", "h4", "h5", "h6", "pre", "summary", "figcaption", ROW, LABEL}
_UNSEEN = {"style", "title", "script"}
_EMBEDDED = "data:image/svg+xml;base64,"


@dataclass(frozen=True)
class Passage:
    kind: str  # its HTML tag
    section: str  # the heading above it; empty before the first
    subsection: str
    text: str
    stressed: tuple[str, ...]  # what is set in bold, or as a verdict
    code: tuple[str, ...]
    names: tuple[str, ...]  # a row's first cell, then both of those, in order


def plain(text: str) -> str:
    return " ".join(text.split())


def read(name: str, page: str, drawing: Callable[[str], str]) -> list[Passage]:
    """`drawing` gives the text of a file that the page shows as an image."""
    reader = _Reader(drawing)
    reader.feed(MarkdownIt().enable("table").render(page) if name.endswith(".md") else page)
    reader.close()
    reader.end_passage()
    return reader.passages


class _Reader(HTMLParser):
    def __init__(self, drawing: Callable[[str], str] | None, headings: tuple[str, str] = ("", "")) -> None:
        super().__init__()
        self.passages: list[Passage] = []
        self._drawing, self._headings = drawing, headings
        self._kind, self._text, self._unseen = "", "", False
        self._open: dict[str, int] = {}  # where each span's text starts
        self._spans: list[tuple[str, str]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag in _BLOCKS:
            self.end_passage(tag)
        elif tag in ("td", "th", "dd", "br"):
            self._text += " "
        self._unseen = tag in _UNSEEN
        if tag in ("strong", "code", "td") or "data-verdict" in given:
            self._open[tag] = len(self._text)
        if "data-verdict" in given:  # it colours the word
            self._spans.append(("strong", given["data-verdict"]))
        if tag in ("img", "source") and self._drawing:
            source = given.get("src") or given.get("srcset", "")
            inner = _Reader(None, self._headings)
            if source.startswith(_EMBEDDED):
                inner.feed(base64.b64decode(source.removeprefix(_EMBEDDED)).decode(errors="replace"))
            else:
                inner.feed(self._drawing(unquote(source)))
            self.passages += inner.passages

    def handle_endtag(self, tag: str) -> None:
        self._unseen = False
        if (start := self._open.pop(tag, None)) is not None:
            span = "strong" if tag == "span" else tag, plain(self._text[start:])
            if tag == "td" and not self._text[:start].strip():
                self._spans.insert(0, span)
            elif tag != "td" and not (tag == "span" and self._spans[-1:] == [span]):
                self._spans.append(span)
        if tag in _BLOCKS - {"dt"} or tag == "dd":
            self.end_passage()

    def handle_data(self, data: str) -> None:
        self._text += "" if self._unseen else data

    def end_passage(self, next_kind: str = "") -> None:
        if text := plain(self._text):
            if self._kind in ("h2", "h3"):
                self._headings = (text, "") if self._kind == "h2" else (self._headings[0], text)
            stressed, code = (tuple(each for tag, each in self._spans if tag == kind) for kind in ("strong", "code"))
            names = tuple(each for _, each in self._spans)
            self.passages.append(Passage(self._kind, *self._headings, text, stressed, code, names))
        self._kind, self._text, self._open, self._spans = next_kind, "", {}, []
