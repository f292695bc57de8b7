"""The columns of `Tables`, as docs/tables.md gives them, and the way between those and a `Trace`'s integers."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpuwhy.formats.traces.trace import UNKNOWN, Columns, Direction, Ints, Stream, Strings, Style, Wait, Work, integers


class Kind(NamedTuple):
    type: pa.DataType
    null: int | None = None  # the integer that stands for a null
    labels: type[IntEnum] | None = None


_WORDS = pa.dictionary(pa.int32(), pa.string())
NUMBER, FLAG, TEXT = Kind(pa.int64()), Kind(pa.bool_()), Kind(_WORDS, 0)
ID, AMOUNT = Kind(pa.int64(), UNKNOWN), Kind(pa.int64(), 0)  # each may be null; an ID counts from 0
TEXTS, NUMBERS, SHAPES = Kind(pa.list_(pa.string())), Kind(pa.list_(pa.int64())), Kind(pa.list_(pa.list_(pa.int64())))
DIMENSIONS = tuple(f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz")

_EVENT = {"id": NUMBER, "name": TEXT, "start_ns": NUMBER, "end_ns": NUMBER, "rank": ID, "process": NUMBER}
_ON_HOST = _EVENT | {"thread": NUMBER}
COLUMNS: dict[str, dict[str, Kind]] = {
    "about": {"source": TEXT, "gpus": TEXTS, "world_size": AMOUNT, "limits": TEXTS},
    "calls": _ON_HOST | {"correlation": AMOUNT, "range": ID, "operator": ID, "frame": ID},
    "work": {
        **_EVENT,
        "kind": Kind(_WORDS, UNKNOWN, Work),
        "device": NUMBER,
        "stream": NUMBER,
        "correlation": AMOUNT,
        "call": ID,
        "bytes": AMOUNT,
        "direction": Kind(_WORDS, Direction.NONE, Direction),
        "pageable": FLAG,
        "mangled": TEXT,
        **dict.fromkeys((*DIMENSIONS, "registers"), AMOUNT),
        "shared_bytes": ID,
        "fill": AMOUNT,
    },
    "ranges": {
        **_ON_HOST,
        "style": Kind(_WORDS, UNKNOWN, Style),
        "domain": TEXT,
        "parent": ID,
        "detail": TEXT,
        "unclosed": FLAG,
    },
    "operators": {
        **_ON_HOST,
        "parent": ID,
        "shapes": SHAPES,
        "dtypes": TEXTS,
        "strides": SHAPES,
        "detail": TEXT,
        "sequence": ID,
        "forward": ID,
        "frame": ID,
        "range": ID,
    },
    "frames": _ON_HOST | {"parent": ID, "function": TEXT, "file": TEXT, "line": ID, "module": TEXT, "library": FLAG},
    "collectives": {
        **_EVENT,
        "kind": TEXT,
        "group": TEXT,
        "group_size": AMOUNT,
        "members": NUMBERS,
        "sequence": ID,
        "peer": ID,
        "dtype": TEXT,
        "bytes": ID,
        "output_bytes": ID,
        "work": ID,
    },
    "waits": {
        "process": NUMBER,
        "correlation": AMOUNT,
        "kind": Kind(_WORDS, 0, Wait),
        "device": NUMBER,
        "stream": ID,
        "record": ID,
    },
    "records": {"process": NUMBER, "correlation": AMOUNT, "stream": ID},
    "streams": {"process": NUMBER, "stream": NUMBER, "kind": Kind(_WORDS, 0, Stream)},
    "samples": {"time_ns": NUMBER, "process": NUMBER, "thread": NUMBER, "name": TEXT},
}
SCHEMAS = {name: pa.schema([(key, kind.type) for key, kind in kinds.items()]) for name, kinds in COLUMNS.items()}


def readable(name: str, columns: Mapping[str, Any], strings: Sequence[str]) -> pa.Table:
    """The table of that name, from integer columns. Those of lists are given as Arrow arrays."""
    given = {"id": np.arange(len(columns["process"])), **columns}
    arrays = [_readable(given[key.removesuffix("_ns")], kind, strings) for key, kind in COLUMNS[name].items()]
    return pa.Table.from_arrays(arrays, schema=SCHEMAS[name])


def _readable(values: Any, kind: Kind, strings: Sequence[str]) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    is_null = None if kind.null is None else values == kind.null
    if kind.labels:
        is_null = ~np.isin(values, [label for label in kind.labels if label != kind.null])
    if kind.type != _WORDS:
        return pa.array(values, mask=is_null).cast(kind.type)
    distinct = pa.array(values, mask=is_null).dictionary_encode()
    texts = [kind.labels(code).name.lower() if kind.labels else strings[code] for code in distinct.dictionary.tolist()]
    return pa.DictionaryArray.from_arrays(distinct.indices, pa.array(texts, pa.string()))


def coded(name: str, table: pa.Table, strings: Strings) -> Columns:
    """The way back, for each column of `table` that holds no lists."""
    kinds = {key: COLUMNS[name][key] for key in table.column_names if not pa.types.is_list(table[key].type)}
    return {key.removesuffix("_ns"): _coded(table[key], kind, strings) for key, kind in kinds.items()}


def _coded(values: pa.ChunkedArray, kind: Kind, strings: Strings) -> Ints:
    if kind.type != _WORDS:
        return integers(values, kind.null or 0)
    parts = [np.zeros(0, np.int64)]
    for chunk in values.chunks:
        codes = [kind.labels[text.upper()] if kind.labels else strings[text] for text in chunk.dictionary.tolist()]
        parts.append(np.array([*codes, kind.null], np.int64)[integers(chunk.indices, len(codes))])
    return np.concatenate(parts)
