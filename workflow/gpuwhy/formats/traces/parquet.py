"""A trace as a folder of Parquet files, one for each of its tables."""

import json
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.arrow_files import read_parquet, write_parquet
from gpuwhy.formats.traces import TABLE_FILES, TABLES, schemas
from gpuwhy.formats.traces import trace as integer
from gpuwhy.formats.traces.trace import UNKNOWN, Columns, Program, Strings, Style, Tables, Trace

FILES = TABLE_FILES


def write(trace: Trace, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file, table in zip(FILES, trace.tables(), strict=True):
        write_parquet(table, folder / file)


def read(folder: Path) -> Trace:
    return of_tables(Tables(*(_table(folder / file, name) for name, file in zip(TABLES, FILES, strict=True))))


def of_tables(stored: Tables) -> Trace:
    strings = Strings()

    def coded(name: str, *wanted: str) -> Columns:
        table = getattr(stored, name)
        present = [key for key in table.column_names if key.removesuffix("_ns") in wanted]
        return schemas.coded(name, table.select(present), strings)

    def plain(name: str, schema: pa.Schema, **constants: int) -> pa.Table:
        return integer.table(schema, coded(name, *schema.names) | constants)

    # An operator that was marked with NVTX is among the ranges already.
    unmarked = coded("operators", "range")["range"] == UNKNOWN
    operators = integer.rows(plain("operators", integer.RANGES, style=Style.OPERATOR), unmarked)
    frames = plain("frames", integer.RANGES, style=Style.PYTHON)
    (about,) = stored.about.to_pylist()
    return Trace(
        source=about["source"],
        gpus=tuple(about["gpus"]),
        calls=plain("calls", integer.CALLS),
        work=plain("work", integer.WORK),
        ranges=integer.stacked([plain("ranges", integer.RANGES), operators, frames]),
        waits=plain("waits", integer.WAITS),
        records=plain("records", integer.RECORDS),
        streams=plain("streams", integer.STREAMS),
        samples=plain("samples", integer.SAMPLES),
        strings=strings.all(),
        tables=lambda: stored,
        program=cache(lambda: _program(stored)),
        limits=tuple(about["limits"]),
    )


def _program(stored: Tables) -> Program:
    strings = Strings()
    operators, frames = (schemas.coded(name, getattr(stored, name), strings) for name in ("operators", "frames"))
    code = cache(lambda packed: strings[json.dumps(value) if (value := json.loads(packed)) else ""])  # few differ
    for key in ("shapes", "dtypes", "strides"):
        operators[key] = np.fromiter(map(code, map(msgspec.json.encode, stored.operators[key].to_pylist())), np.int64)
    operators["arguments"] = np.zeros_like(operators["name"])  # their values are the user's data, and are not stored
    return Program(operators, frames, strings.all())


def _table(path: Path, name: str) -> pa.Table:
    try:
        return read_parquet(path).cast(schemas.SCHEMAS[name])
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0][:200]
        raise GpuwhyError(f"{path}: not a table as gpuwhy writes it ({cause}); make the tables again") from None
