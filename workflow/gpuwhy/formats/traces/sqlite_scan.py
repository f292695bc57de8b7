"""The quick way to read a large table of plain integers: sqlite_scan.c."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpuwhy.formats.traces.trace import Ints
from gpuwhy.toolchain import native


def scan(path: Path, root_page: int, positions: Sequence[int], rows: int) -> Ints | None:
    """One row of the result for each of some different columns, by position. None where SQLite must read the table."""
    if (library := native.load(Path(__file__).with_suffix(".c"))) is None:
        return None
    content = np.memmap(path, np.uint8, "r")
    slots, out = np.full(max(positions) + 1, -1, np.int64), np.empty((len(positions), rows), np.int64)
    slots[list(positions)] = np.arange(len(positions))
    pointer, number = ctypes.c_void_p, ctypes.c_int64
    library.scan_table.argtypes = [pointer, number, number, pointer, number, pointer, number]
    library.scan_table.restype = number
    found = library.scan_table(
        content.ctypes.data, len(content), root_page, slots.ctypes.data, len(slots), out.ctypes.data, rows
    )
    return out if found == rows else None
