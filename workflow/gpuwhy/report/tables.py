"""A summary table as CSV, or as aligned text."""

import csv
import io

import pyarrow as pa

from gpuwhy.units import shortened

NAME_WIDTH = 70


def to_csv(table: pa.Table) -> str:
    """As nsys writes it: names are whole and unchanged."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(table.column_names)
    for row in zip(*table.to_pydict().values(), strict=True):
        writer.writerow(f"{value:.1f}" if isinstance(value, float) else value for value in row)
    return text.getvalue()


def to_text(table: pa.Table) -> str:
    def cell(value: object) -> str:
        if isinstance(value, str):
            return shortened(value, NAME_WIDTH)
        return f"{value:,.1f}" if isinstance(value, float) else f"{value:,}"

    columns = []
    for name, values in table.to_pydict().items():
        cells = [name, *map(cell, values)]
        align, width = str.ljust if pa.types.is_string(table[name].type) else str.rjust, max(map(len, cells))
        columns.append([align(text, width) for text in cells])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))
