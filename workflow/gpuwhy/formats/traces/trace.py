"""A timeline as Arrow tables, whichever profiler wrote it.

Times are integer nanoseconds. A `name` or `detail` is a position in `Trace.strings`, where 0 is the
empty string. A correlation id joins a host call to its GPU work, within one process only.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]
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


@dataclass(frozen=True)
class Trace:
    source: str  # the profiler, in words
    gpus: tuple[str, ...]
    strings: list[str]
    calls: pa.Table
    work: pa.Table
    ranges: pa.Table
    waits: pa.Table
    records: pa.Table
    streams: pa.Table
    samples: pa.Table
    limits: tuple[str, ...] = ()


def table(schema: pa.Schema, columns: Mapping[str, Any] | None = None) -> pa.Table:
    """A table of that schema. A single number stands for a whole column, and a column left out is zeros."""
    given = {name: np.asarray(values, np.int64) for name, values in (columns or {}).items()}
    count = max((len(values) for values in given.values() if values.ndim), default=0)
    arrays = [_filled(given.get(name), count) for name in schema.names]
    wrapped = [pa.Array.from_buffers(pa.int64(), count, [None, pa.py_buffer(array)]) for array in arrays]
    return pa.Table.from_arrays(wrapped, schema=schema)


def stacked(parts: Sequence[pa.Table]) -> pa.Table:
    """Several tables as one, in one piece of memory a column, so that reading a column copies nothing."""
    whole = pa.concat_tables(parts)
    return table(whole.schema, {name: integers(whole[name]) for name in whole.column_names})


def rows(source: pa.Table, chosen: Flags) -> pa.Table:
    return table(source.schema, {name: column(source, name)[chosen] for name in source.column_names})


def _filled(values: Ints | None, rows: int) -> Ints:
    if values is None or values.ndim == 0:
        return np.zeros(rows, np.int64) if not values else np.full(rows, values)
    return np.ascontiguousarray(values)


def column(source: pa.Table, name: str) -> Ints:
    return integers(source[name])


def integers(values: pa.ChunkedArray) -> Ints:
    """A column of 64-bit integers with no nulls. Arrow's own conversions import pandas, which takes 0.3 s."""
    chunks = [np.frombuffer(c.buffers()[1], np.int64, len(c), 8 * c.offset) for c in values.chunks if len(c)]
    return chunks[0] if len(chunks) == 1 else np.concatenate([np.zeros(0, np.int64), *chunks])


# Of threads, registers or bytes on an SM. No GPU comes near it, and a product of two stays within 64 bits.
_LARGEST_COUNT = 1 << 28


def fill(blocks: Ints, threads: Ints, registers: Ints, shared_bytes: Ints, gpu: Mapping[str, int]) -> Ints:
    """How much of the GPU a launch needs, by the resource that it runs out of first. Unknown counts as one wave."""
    gpu = {name: count for name, count in gpu.items() if 0 < count < _LARGEST_COUNT}
    threads, registers = (np.clip(counts, 0, _LARGEST_COUNT) for counts in (threads, registers))
    if not gpu.get("sms"):
        return np.full(len(blocks), FULL, np.int64)
    warps = np.maximum(-(-threads // 32), 1)
    limits = [
        (gpu.get("threads") or 2048) // (32 * warps),
        (gpu.get("registers") or 65536) // np.maximum(registers * 32 * warps, 1),
        (gpu.get("shared_bytes") or 65536) // np.maximum(shared_bytes, 1),
    ]
    resident = np.clip(np.minimum.reduce(limits), 1, 32) * gpu["sms"]
    return np.where(blocks > 0, np.minimum(blocks, _LARGEST_COUNT) * FULL // resident, FULL)


class Strings:
    """Builds `Trace.strings`, with each text once."""

    def __init__(self) -> None:
        self._positions = {"": 0}

    def __getitem__(self, text: str) -> int:
        return self._positions.setdefault(text, len(self._positions))

    def all(self) -> list[str]:
        return list(self._positions)
