"""Rows of JSON as pandas tables, and those as a notebook shows them."""

import html
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from gpuwhy.report.render.blocks import Block
from gpuwhy.report.render.html import fragment
from gpuwhy.units import counted, duration, number, percent, printable, shortened

MOST_ROWS_SHOWN = 30
_CELL_WIDTH = 400  # a templated kernel's name can run to thousands of characters
# Jupyter would read what lies between two dollar signs in a name as mathematics.
_AS_TEXT = "tex2jax_ignore mathjax_ignore"


def table(rows: Iterable[Mapping[str, Any]], columns: str) -> pd.DataFrame:
    """It has its columns even with no rows. A figure that is missing is NaN."""
    frame = pd.DataFrame(list(rows), columns=columns.split())
    figures = [name for name in frame if _format_of(name) and frame[name].dtype == object]
    return frame.astype(dict.fromkeys(figures, "float64"))


def _format_of(column: str) -> Callable[[float], str] | None:
    if column.endswith("_ns"):
        return duration
    if "saving" in column or column.endswith("share"):
        return percent
    if column in ("ratio", "ci_low", "ci_high"):
        return "{:,.3f}".format
    return number if column in ("flops", "bytes", "capacity", "at_least", "value", "baseline_value") else None


def page(title: str, content: Sequence[Block], tables: Mapping[str, pd.DataFrame], limits: Sequence[str]) -> str:
    """Every text in it is escaped: names come from traces and study files."""
    parts = [f"<h4>{_text(title)}</h4>", fragment(content)]
    for name, frame in tables.items():
        if len(frame):
            rest = len(frame) - MOST_ROWS_SHOWN
            more = f" (and {counted(rest, 'more row')})" if rest > 0 else ""
            parts += [f"<p><code>.{name}</code>{more}</p>", _html(frame.head(MOST_ROWS_SHOWN))]
    if limits:
        parts += ["<p><code>.limits</code></p><ul>", *(f"<li>{_text(limit)}</li>" for limit in limits), "</ul>"]
    return f'<div class="{_AS_TEXT}">{"".join(parts)}</div>'


def _text(text: str) -> str:
    return html.escape(printable(text))


def _html(frame: pd.DataFrame) -> str:
    def cells(name: str) -> list[str]:
        formatted = _format_of(name) or (lambda value: shortened(str(value), _CELL_WIDTH))
        return ["" if pd.isna(value) else formatted(value) for value in frame[name]]

    shown = pd.DataFrame({name.removesuffix("_ns"): column for name in frame if any(column := cells(name))})
    return str(shown.to_html(index=False, escape=True, border=0))
