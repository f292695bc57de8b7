"""A summary table as CSV, or as aligned text."""

import csv
import io
from collections.abc import Iterable

import pyarrow as pa

from gpuwhy.report.render import terminal
from gpuwhy.units import shortened

NAME_WIDTH = 70
_FORMULA_STARTS = ("=", "+", "-", "@")


def to_csv(table: pa.Table) -> str:
    """As nsys writes it, except that a name which a spreadsheet would run as a formula gets a ' before it."""
    rows = zip(*table.to_pydict().values(), strict=True)
    return "".join(_csv_line(row) for row in (table.column_names, *rows))


def _csv_line(row: Iterable[object]) -> str:
    text = io.StringIO()
    # With its default line ending, the writer also quotes a lone carriage return, which would start a new row.
    csv.writer(text).writerow(map(_csv_cell, row))
    return text.getvalue().removesuffix("\r\n") + "\n"


def _csv_cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return f"{value:.1f}" if isinstance(value, float) else value


def to_text(table: pa.Table) -> str:
    def cell(value: object) -> str:
        if isinstance(value, str):
            return shortened(value, NAME_WIDTH)
        return f"{value:,.1f}" if isinstance(value, float) else f"{value:,}"

    headers = [each.name if pa.types.is_string(each.type) else f">{each.name}" for each in table.schema]
    rows = [list(map(cell, row)) for row in zip(*table.to_pydict().values(), strict=True)]
    return "".join(f"{line}\n" for line in terminal.table(headers, rows))
