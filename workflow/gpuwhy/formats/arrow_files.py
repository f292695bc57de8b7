"""Files that Arrow reads or writes."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def opened(path: Path, mode: str = "r") -> pa.NativeFile:
    """Given a name, Arrow takes `run:1/a` for a URI, and refuses one that is not UTF-8.

    Given a Python file, its threads may still hold that as Python ends, which aborts the process.
    """
    return pa.OSFile(os.fsencode(path.absolute()), mode)


def read_parquet(path: Path) -> pa.Table:
    with opened(path) as file:
        return pq.ParquetFile(file).read()


def write_parquet(table: pa.Table, path: Path) -> None:
    with opened(path, "w") as file:
        pq.write_table(table, file, compression="zstd")
