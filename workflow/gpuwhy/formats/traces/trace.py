"""A timeline, whichever profiler wrote it.

`Tables` is all that is known of it, as it is stored and as a user reads it. `Trace` has what a replay needs of those
tables, as plain integers. There, a `name` or `detail` is a position in `Trace.strings`, where 0 is the empty string.
Times are nanoseconds. A correlation id joins a host call to its GPU work, within one process only.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Columns = dict[str, Ints]
UNKNOWN = -1
FULL = 1_000_000


class Work(IntEnum):
    KERNEL = 0
    COPY = 1
    MEMSET = 2
    GRAPH = 3  # a CUDA graph traced whole
    MIGRATION = 4  # a copy of managed memory that a page fault set off
    FAULT = 5  # a page fault that the trace records by itself
    MISSING = 6  # in no file: it stands for work whose record is lost


class Direction(IntEnum):
    NONE = 0
    TO_DEVICE = 1
    TO_HOST = 2
    ON_DEVICE = 3


class Style(IntEnum):
    PUSH_POP = 0
    START_END = 1
    OPERATOR = 2  # a framework's operator; `detail` holds its shapes
    PYTHON = 3
    OS_CALL = 4
    ONE_OFF = 5  # the profiler's own work, or CUDA's: its name says which
    LIBRARY_CALL = 6  # one that nsys traced itself; its domain names the library


class Wait(IntEnum):
    EVENT = 1  # the host waits for an event
    STREAM_ON_EVENT = 2
    STREAM = 3
    DEVICE = 4


class Stream(IntEnum):
    BLOCKING = 1  # takes turns with the default stream
    NON_BLOCKING = 2
    DEFAULT = 3


def _schema(*names: str) -> pa.Schema:
    return pa.schema([(name, pa.int64()) for name in names])


CALLS = _schema("start", "end", "process", "thread", "correlation", "name")
# `fill` is how much of the GPU a kernel's blocks need: FULL for each wave of them. It is read only where it matters.
WORK = _schema(
    "start",
    "end",
    "process",
    "device",
    "stream",
    "correlation",
    "name",
    "kind",
    "bytes",
    "direction",
    "pageable",
    "fill",
)
# A range that was never closed ends where nsys ends it: at the last NVTX time stamp.
RANGES = _schema("start", "end", "process", "thread", "name", "domain", "style", "detail", "unclosed")
# `record` is the correlation id of the call that recorded the event, where the trace says so.
WAITS = _schema("process", "correlation", "kind", "device", "stream", "record")
RECORDS = _schema("process", "correlation", "stream")
STREAMS = _schema("process", "stream", "kind")
SAMPLES = _schema("time", "process", "thread", "name")  # CPU samples, by their innermost function


class Tables(NamedTuple):
    """Their columns are declared in `schemas.py`."""

    about: pa.Table
    calls: pa.Table
    work: pa.Table
    ranges: pa.Table
    operators: pa.Table
    frames: pa.Table
    collectives: pa.Table
    waits: pa.Table
    records: pa.Table
    streams: pa.Table
    samples: pa.Table


INPUTS = ("shapes", "dtypes", "strides", "arguments")  # of an operator


class Program(NamedTuple):
    """The tables of those names, as integers. Text, and the JSON of each of `INPUTS`, are positions in `texts`."""

    operators: Columns
    frames: Columns
    texts: list[str]


@dataclass(frozen=True)
class Trace:
    source: str  # the profiler, in words
    gpus: tuple[str, ...]
    strings: list[str]
    calls: pa.Table
    work: pa.Table
    ranges: pa.Table  # with the operators and the frames
    waits: pa.Table
    records: pa.Table
    streams: pa.Table
    samples: pa.Table
    # Of the whole file as it was read, whatever is cut from a copy or mended in it. They are made when first asked for.
    tables: Callable[[], Tables] = field(compare=False, repr=False)
    program: Callable[[], Program] = field(compare=False, repr=False)
    limits: tuple[str, ...] = ()
    is_merged: bool = False  # it was made by joining the traces of several processes


def table(schema: pa.Schema, columns: Mapping[str, Any] | None = None) -> pa.Table:
    """A table of that schema. A single number stands for a whole column, and a column left out is zeros."""
    given = {name: np.asarray(values, np.int64) for name, values in (columns or {}).items()}
    count = max((len(values) for values in given.values() if values.ndim), default=0)
    arrays = [_filled(given.get(name), count) for name in schema.names]
    wrapped = [pa.Array.from_buffers(pa.int64(), count, [None, pa.py_buffer(array)]) for array in arrays]
    return pa.Table.from_arrays(wrapped, schema=schema)


def stacked(parts: Sequence[pa.Table]) -> pa.Table:
    """Several tables as one, in one piece of memory a column, so that reading a column copies nothing."""
    return table(parts[0].schema, columns(pa.concat_tables(parts)))


def rows(source: pa.Table, chosen: Flags) -> pa.Table:
    return table(source.schema, taken(columns(source), chosen))


def taken(source: Columns, chosen: Flags | Ints) -> Columns:
    return {name: values[chosen] for name, values in source.items()}


def _filled(values: Ints | None, rows: int) -> Ints:
    if values is None or values.ndim == 0:
        return np.zeros(rows, np.int64) if not values else np.full(rows, values)
    return np.ascontiguousarray(values)


def column(source: pa.Table, name: str) -> Ints:
    return integers(source[name])


def columns(source: pa.Table) -> Columns:
    return {name: column(source, name) for name in source.column_names}


def integers(values: pa.ChunkedArray | pa.Array, null: int = 0) -> Ints:
    """Arrow's own conversions import pandas, which takes 0.3 s."""
    whole = values if values.type == pa.int64() else values.cast(pa.int64())
    parts = [_numbers(chunk, null) for chunk in getattr(whole, "chunks", [whole]) if len(chunk)]
    return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, np.int64), *parts])


def _numbers(chunk: pa.Array, null: int) -> Ints:
    numbers = np.frombuffer(chunk.buffers()[1], np.int64, len(chunk), 8 * chunk.offset)
    return np.where(integers(chunk.is_null()), null, numbers) if chunk.null_count else numbers


def per_text(strings: Sequence[str], codes: Ints, of: Callable[[str], Any], kind: type = np.int64) -> NDArray[Any]:
    """A function of each row's text, which is called once for each different one."""
    used = np.bincount(codes) > 0
    results: NDArray[Any] = np.array([of(strings[code]) for code in np.flatnonzero(used).tolist()], kind)
    return results.take((np.cumsum(used) - 1)[codes], axis=0)


# Of threads, registers or bytes on an SM. No GPU comes near it, and a product of two stays within 64 bits.
_LARGEST_COUNT = 1 << 28


def fill(launches: Columns, gpu: Mapping[str, int]) -> Ints:
    """How much of the GPU a launch needs, by the resource that it runs out of first. Unknown counts as one wave."""

    def count(*factors: str) -> Ints:
        product: NDArray[np.floating] = np.prod([launches[name] for name in factors], 0, float)
        return product.clip(0, _LARGEST_COUNT).astype(np.int64)

    gpu = {name: limit for name, limit in gpu.items() if 0 < limit < _LARGEST_COUNT}
    blocks, threads = count("grid_x", "grid_y", "grid_z"), count("block_x", "block_y", "block_z")
    registers, shared_bytes = count("registers"), launches["shared_bytes"]
    if not gpu.get("sms"):
        return np.full(len(blocks), FULL, np.int64)
    warps = np.maximum(-(-threads // 32), 1)
    limits = [
        (gpu.get("threads") or 2048) // (32 * warps),
        (gpu.get("registers") or 65536) // np.maximum(registers * 32 * warps, 1),
        (gpu.get("shared_bytes") or 65536) // np.maximum(shared_bytes, 1),
    ]
    resident = np.clip(np.minimum.reduce(limits), 1, 32) * gpu["sms"]
    return np.where(blocks > 0, blocks * FULL // resident, FULL)


class Strings:
    """Builds `Trace.strings`, with each text once."""

    def __init__(self) -> None:
        self._positions = {"": 0}

    def __getitem__(self, text: str) -> int:
        return self._positions.setdefault(text, len(self._positions))

    def all(self) -> list[str]:
        return list(self._positions)
