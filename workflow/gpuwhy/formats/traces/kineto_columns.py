"""Turn a PyTorch profiler trace's events into tables of integer columns.

To read one more argument, declare it in `Args`, and give a table a column of it. What is not declared is skipped
without being decoded. Each column is made by one pass over a piece's events, since Python that runs for each event
would take longer than the decoding.
"""

import json
import re
import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, field

from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces.kineto_json import Document
from gpuwhy.formats.traces.trace import UNKNOWN, Columns, Ints, Strings

ABSENT = -(2**62)  # a time or an id that an event lacks; every other value is nearer to 0
_LONGEST_ID = 40  # characters
_MALFORMED = (TypeError, ValueError, ArithmeticError, AttributeError)
_NULL = Raw(b"null")


class Args(msgspec.Struct, frozen=True, gc=False):
    """A list is left as its text, and decoded once for each different one."""

    correlation: Any = 0
    device: Any = None
    stream: Any = None
    bytes: Any = 0
    grid: Raw = _NULL
    block: Raw = _NULL
    registers: Any = field(default=0, name="registers per thread")
    shared_bytes: Any = field(default=UNKNOWN, name="shared memory")
    shapes: Raw = field(default=_NULL, name="Input Dims")
    old_shapes: Raw = field(default=_NULL, name="Input dims")
    dtypes: Raw = field(default=_NULL, name="Input type")
    strides: Raw = field(default=_NULL, name="Input Strides")
    arguments: Raw = field(default=_NULL, name="Concrete Inputs")
    sequence: Any = field(default=UNKNOWN, name="Sequence number")
    wait: Any = field(default=None, name="cuda_sync_kind")
    record: Any = field(default=UNKNOWN, name="wait_on_cuda_event_record_corr_id")
    record_stream: Any = field(default=UNKNOWN, name="wait_on_stream")
    rank: Any = UNKNOWN  # no profiler's: a tool that merges traces may add it
    library: Any = 0  # gpuwhy's own mark, on a Python frame that is not the user's
    collective: Any = field(default=None, name="Collective name")
    dtype: Any = None
    elements: Any = field(default=None, name="In msg nelems")
    output_elements: Any = field(default=None, name="Out msg nelems")
    group: Any = field(default=None, name="Process Group Name")
    group_size: Any = field(default=None, name="Group size")
    members: Any = field(default=None, name="Process Group Ranks")
    number: Any = field(default=None, name="Seq")
    source: Any = field(default=None, name="Src Rank")
    target: Any = field(default=None, name="Dst Rank")


COLLECTIVE = Args.__struct_fields__[Args.__struct_fields__.index("collective") :]
_NO_ARGS = Args()


class Event(msgspec.Struct, gc=False):
    ph: Any = None
    cat: Any = None
    name: Any = ""
    pid: Any = 0
    tid: Any = 0
    id: Any = 0  # of an arrow
    ts: Raw = _NULL  # as text, since a double can't hold nanoseconds at the size of an epoch time
    dur: Raw = Raw(b"0")
    args: Args | None = _NO_ARGS


Column = Callable[[list[Event]], Ints]


@dataclass(frozen=True)
class Table:
    """Its rows are the events of some categories. Each has a `start`, an `end` and a `category` besides."""

    categories: Collection[str]  # in lower case; `category` is a position among them
    columns: Mapping[str, Column]
    phases: Collection[str] = ("X",)  # complete events
    has_positions: bool = False  # a column `position` counts all of the file's events


@dataclass(frozen=True)
class Read:
    tables: dict[str, Columns]  # in the file's order; `start` is ABSENT where a time is no finite number
    entries: Mapping[str, bytes]  # the JSON of what the file has beside its events
    has_windows_paths: bool


class _Once(dict[Any, int]):
    def __init__(self, convert: Callable[[Any], int]) -> None:
        self._convert = convert

    def __missing__(self, value: Any) -> int:
        return self.setdefault(value, self._convert(value))

    def of(self, values: list[Any]) -> Ints:
        if len(values) < 2 or values.count(values[0]) == len(values):
            return np.full(len(values), self[values[0]] if values else 0, np.int64)
        return np.fromiter(itemgetter(*values)(self), np.int64, len(values))


def whole(value: Any) -> int:
    number = value if isinstance(value, int) else Decimal(value)
    if not ABSENT < number < -ABSENT:
        raise ValueError(value)
    return round(number)


def identity(value: Any) -> int:
    """Old traces give ids as text, such as "stream 7"."""
    if not isinstance(value, str):
        return ABSENT if value is None else whole(value)
    digits = re.search(r"-?\d+$", value[-_LONGEST_ID:])
    return whole(digits[0] if digits else zlib.crc32(value.encode()))


def numbers(path: str, otherwise: int = 0) -> Column:
    """A field such as `args.correlation`. `otherwise` stands for a null."""
    get = attrgetter(path)

    def column(events: list[Event]) -> Ints:
        with suppress(*_MALFORMED):
            return np.fromiter(map(get, events), np.int64, len(events))
        return np.array([otherwise if value is None else whole(value) for value in map(get, events)], np.int64)

    return column


def coded(path: str, convert: Callable[[Any], int]) -> Column:
    """For a field with few different values: `convert` is called once for each."""
    get, once = attrgetter(path), _Once(convert)
    return lambda events: once.of(list(map(get, events)))


def coded_lists(path: str, convert: Callable[[Any], int]) -> Column:
    """As `coded`, for a field that is declared `Raw`."""
    get, once = attrgetter(path), _Once(lambda text: convert(msgspec.json.decode(text)))

    def column(events: list[Event]) -> Ints:
        texts = b"\0".join(map(get, events)).split(b"\0")  # far quicker than making bytes of each
        return once.of(texts[: len(events)])

    return column


def collectives(strings: Strings) -> Column:
    """The JSON of the arguments in `COLLECTIVE`, which few events have."""

    values, known = attrgetter(*COLLECTIVE), dict[bytes, int]()

    def code(args: Any) -> int:
        if (key := msgspec.json.encode(given := values(args))) not in known:
            pairs = zip(COLLECTIVE, given, strict=True)
            known[key] = strings[json.dumps({name: value for name, value in pairs if value is not None})]
        return known[key]

    def column(events: list[Any]) -> Ints:
        return np.array([code(each.args) if each.args.collective else 0 for each in events], np.int64)

    return column


def read(path: Path, tables: Mapping[str, Table]) -> Read:
    document = Document(path, msgspec.json.Decoder(list[Event]))
    places = {
        (phase, category): (table << 8) + position
        for table, each in enumerate(tables.values())
        for position, category in enumerate(each.categories)
        for phase in each.phases
    }
    place_of, kind_of = (
        _Once(lambda kind: places.get((kind[0], str(kind[1]).lower()), UNKNOWN)),
        attrgetter("ph", "cat"),
    )

    def converted(events: list[Event], before: int = 0) -> dict[str, Columns]:
        place = place_of.of(list(map(kind_of, events)))
        every = np.fromiter(events, object, len(events))
        return {
            name: _columns(table, every[rows].tolist(), place[rows] & 0xFF)
            | ({"position": before + rows} if table.has_positions else {})
            for i, (name, table) in enumerate(tables.items())
            if len(rows := np.flatnonzero(place >> 8 == i)) or not events
        }

    parts = {name: {key: [values] for key, values in columns.items()} for name, columns in converted([]).items()}
    count = 0
    for events in document.pieces():
        try:
            found = converted(events, count)
        except _MALFORMED:
            position = count + next(i for i, event in enumerate(events) if _fails(converted, event))
            cause = "a name, id or size in it is of the wrong kind"
            raise GpuwhyError(f"{path}: event {position} is malformed: {cause}; export the trace again") from None
        for name, columns in found.items():
            for key, values in columns.items():
                parts[name][key].append(values)
        count += len(events)
    joined = {name: {key: np.concatenate(each.pop(key)) for key in list(each)} for name, each in parts.items()}
    return Read(joined, document.entries, document.mender.met_windows_paths)


def _fails(convert: Callable[[list[Event]], object], event: Event) -> bool:
    with suppress(*_MALFORMED):
        convert([event])
        return False
    return True


def _columns(table: Table, events: list[Event], category: Ints) -> Columns:
    start, duration = _nanoseconds([event.ts for event in events]), _nanoseconds([event.dur for event in events])
    end = start + np.maximum(duration, 0)
    start[(duration == ABSENT) | (end >= -ABSENT)] = ABSENT
    for event in [event for event in events if event.args is None]:
        event.args = _NO_ARGS
    found = {key: column(events) for key, column in table.columns.items()}
    return found | {"start": start, "end": end, "category": category}


_FLOATS = msgspec.json.Decoder(list[float])


def _nanoseconds(microseconds: list[Raw]) -> Ints:
    """Each number is split at its point into two that a double does hold. A minus sign marks the fraction."""
    text = msgspec.json.encode(microseconds)[1:-1]
    if not text.translate(None, b"0123456789.,"):
        with suppress(msgspec.DecodeError):
            parts = np.array(_FLOATS.decode(b"[%b]" % text.replace(b".", b",-0.")), float)
            if parts.max(initial=0) < -ABSENT // 1000:
                is_whole = ~np.signbit(parts)
                scaled = np.where(is_whole, parts.astype(np.int64) * 1000, np.rint(parts * -1000).astype(np.int64))
                return np.add.reduceat(scaled, np.flatnonzero(is_whole))
    return np.array([_odd_nanoseconds(bytes(each)) for each in microseconds], np.int64)


def _odd_nanoseconds(text: bytes) -> int:
    with suppress(*_MALFORMED):
        return whole(Decimal(text.decode().strip('"')) * 1000)
    return ABSENT
