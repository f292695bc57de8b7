"""Sentences and tables for a terminal."""

import textwrap
from collections.abc import Sequence

from gpuwhy.units import printable

WIDTH = 118


def wrapped(text: str, indent: int = 0, hanging: int = 4) -> str:
    """Later lines are indented by `hanging` more. No word is broken, so a name or a path can be copied."""
    return textwrap.fill(
        printable(text),
        WIDTH,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hanging),
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Its lines. A header that starts with > is of a column of numbers."""
    cells = [[header.removeprefix(">") for header in headers], *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    styles = [f"{'>' if header[0] == '>' else '<'}{width}" for header, width in zip(headers, widths, strict=True)]
    return ["  ".join(map(format, row, styles)).rstrip() for row in cells]
