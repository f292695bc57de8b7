"""A side-by-side block as two columns of plain text, for Markdown and the terminal."""

from itertools import zip_longest

from gpuwhy.report.render.blocks import Pane, SideBySide
from gpuwhy.units import shortened

COLUMN_WIDTH = 58  # two of them fit a terminal of 120


def columns(block: SideBySide) -> str:
    rows = [block.headers]
    for before, after in block.rows:
        rows.append(("-" * COLUMN_WIDTH, "-" * COLUMN_WIDTH))
        rows += zip_longest(_lines(before, "-"), _lines(after, "+"), fillvalue="")
    cells = [[shortened(cell, COLUMN_WIDTH) for cell in row] for row in rows]
    return "\n".join(f"{left:<{COLUMN_WIDTH}} | {right}".rstrip() for left, right in cells)


def _lines(pane: Pane | None, mark: str) -> list[str]:
    if pane is None:
        return []
    return [
        *filter(None, [pane.title, pane.source]),
        *(f"{mark if differs else ' '} {text}" for text, differs in pane.lines),
    ]
