"""Copy what analysis needs of a PyTorch profiler trace into a fresh one.

A trace holds paths, the host's name, process ids, the time of day and the values of operators' arguments, and most of
its size is PyTorch's own frames. Only the events and fields that the reader decodes are copied.
"""

import gzip
import json
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gpuwhy.formats.traces import kineto, kineto_columns, linking, ordering
from gpuwhy.formats.traces.kineto_columns import ABSENT, Args, Table
from gpuwhy.formats.traces.linking import FRAME, MODULE, TALLIED, TALLY
from gpuwhy.formats.traces.trace import Columns, Flags, Strings, per_text, taken
from gpuwhy.harness.protocol import LINES_ORIGIN

Clean = Callable[[str], str]

# A shorter frame that runs no operator and no CUDA call is left to its caller. A hot loop makes millions.
LEAST_USER_FRAME_NS = 20_000
LEAST_LIBRARY_FRAME_NS = 50_000
_AT_ONCE = 10_000  # events that are Python objects at one time
_MACHINERY = re.compile(r"(^|/)(torch|gpuwhy/harness)/|^<built-in (method|function _)")
_OF_WAITS = re.compile("|".join([linking.SCALER_STEP, linking.TO_LIST, linking.NEW_TENSOR]))
_OF_PINNING = re.compile(f"{linking.ONE_BATCH}|{linking.PINNING}")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_ARGUMENTS = {field.name: field for field in msgspec.structs.fields(Args)}
_LISTS = {name for name, field in _ARGUMENTS.items() if field.type is msgspec.Raw}


def clean_kineto(
    raw: Path,
    cleaned: Path,
    clean: Clean,
    is_users: Callable[[str], bool],
    tally: bool = False,
    origin: Callable[[int], int] = lambda first_ns: first_ns,
    lines: Path | None = None,
) -> None:
    """`is_users` says whether a frame's file is the user's own.

    With `tally`, the frames that are left out are counted, since a diagnosis must know what recording them cost.
    `origin` gives the time that becomes 0, from that of the first event. `lines` is the harness's file of them.
    """
    strings = Strings()
    found = kineto_columns.read(raw, wanted := kineto.wanted(strings))
    if lines:
        own = kineto_columns.read(lines, wanted).tables["ranges"]
        found.tables["ranges"] = _with_lines(found.tables["ranges"], own, strings[LINES_ORIGIN])
    tally_name = strings[TALLY] if tally else None
    tables, texts = {name: taken(table, table["start"] > 0) for name, table in found.tables.items()}, strings.all()
    del tables["ranges"]["arguments"]
    tables["ranges"] = _with_fewer_frames(
        tables["ranges"], wanted["ranges"], tables["calls"], texts, is_users, tally_name
    )
    first_ns = min((int(table["start"].min()) for table in tables.values() if len(table["start"])), default=0)
    events = _events(tables, wanted, texts, clean, origin(first_ns))
    devices = [
        {key: _cleaned(device[key], clean) for key in ("id", "name", *kineto.GPU_PROPERTIES.values()) if key in device}
        for device in kineto.devices(found)
    ]
    head = msgspec.json.encode({"distributedInfo": kineto.distributed(found), "deviceProperties": devices})
    with cleaned.open("wb") as file, gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
        packed.write(head[:-1] + b',"traceEvents":[')
        for position, some in enumerate(iter(lambda: list(islice(events, _AT_ONCE)), [])):
            packed.write(b"," * bool(position) + msgspec.json.encode(some)[1:-1])
        packed.write(b"]}")


def _with_lines(ranges: Columns, lines: Columns, origin: int) -> Columns:
    """Each line becomes a frame, inside that of its function. So it may begin a little late, but never early."""
    if not len(rows := np.flatnonzero(ranges["name"] == origin)):
        return ranges
    row = rows[ranges["start"][rows].argmin()]
    lines = lines | {key: lines[key] + ranges["end"][row] for key in ("start", "end")}
    lines |= {key: np.full_like(lines[key], ranges[key][row]) for key in ("process", "thread")}
    return {key: np.r_[ranges[key], lines[key]] for key in ranges}


def _cleaned(value: Any, clean: Clean | None) -> Any:
    """Whole numbers, and text where there is a way to clean it. Anything else becomes a null."""
    if isinstance(value, list):
        return [_cleaned(item, clean) for item in value]
    if isinstance(value, str) and clean:
        return clean(_ADDRESS.sub("", value))
    return value if isinstance(value, int) else None


def _events(
    tables: dict[str, Columns], wanted: dict[str, Table], texts: list[str], clean: Clean, origin: int
) -> Iterator[dict[str, Any]]:
    name = cache(lambda code: _cleaned(texts[code], clean))
    processes, threads = Strings(), Strings()  # each numbers its own from 1

    @lru_cache(_AT_ONCE)
    def argument(key: str, value: int) -> dict[str, Any]:
        if key not in _LISTS and key != "collective":
            return {} if value in (ABSENT, _ARGUMENTS[key].default) else {_ARGUMENTS[key].encode_name: value}
        if not value:
            return {}
        given = {key: json.loads(texts[value])} if key in _LISTS else json.loads(texts[value])
        of_text = clean if key in ("dtypes", "collective") else None
        return {_ARGUMENTS[part].encode_name: _cleaned(each, of_text) for part, each in given.items()}

    for kind, table in tables.items():
        categories, keys = list(wanted[kind].categories), [key for key in table if key in _ARGUMENTS]
        on_gpu = "device" in table
        for row in _rows(table):
            event = {
                "ph": "sf"[row["is_head"]] if "is_head" in row else "X",
                "cat": categories[row["category"]],
                "name": name(row.get("name", 0)),
                "pid": 0 if on_gpu else processes[str(row["process"])],
                "tid": threads[f"{on_gpu} {row['thread']}"],
                "ts": (row["start"] - origin) / 1000,
                "dur": (row["end"] - row["start"]) / 1000,
                "args": {label: value for key in keys for label, value in argument(key, row[key]).items()},
            }
            yield event | {"id": row["id"], "bp": "e"} if "is_head" in row else event


def _rows(table: Columns) -> Iterator[dict[str, int]]:
    for first in range(0, len(table["start"]), _AT_ONCE):
        columns = [values[first : first + _AT_ONCE].tolist() for values in table.values()]
        yield from (dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True))


def _with_fewer_frames(
    ranges: Columns, table: Table, calls: Columns, texts: list[str], is_users: Callable[[str], bool], tally: int | None
) -> Columns:
    """The user's functions and modules stay, as do long calls into other libraries, and what explains a wait."""
    is_frame, is_operator = (
        ranges["category"] == list(table.categories).index(each) for each in ("python_function", "cpu_op")
    )
    thread, marked = (np.r_[ranges[key][is_operator], calls[key]] for key in ("thread", "start"))
    last_mark = ordering.last_at_or_before((thread,), marked, (ranges["thread"],), ranges["end"] - 1)
    holds_a_mark, length = ordering.pick(marked, last_mark, ABSENT) >= ranges["start"], ranges["end"] - ranges["start"]

    def named(test: Callable[[str], object]) -> Flags:
        return per_text(texts, ranges["name"], test, bool)

    users = named(lambda name: (found := FRAME.fullmatch(name)) and is_users(found["file"]))
    of_user = holds_a_mark | (length >= LEAST_USER_FRAME_NS)
    # A built-in function around an operator is PyTorch's binding for it.
    of_library = (length >= LEAST_LIBRARY_FRAME_NS) & (named(FRAME.fullmatch) | ~holds_a_mark)
    is_module = named(lambda name: name.startswith(MODULE))
    stays = np.select([is_module, users], [holds_a_mark, of_user], of_library) & ~named(_MACHINERY.search)
    stays |= ~is_frame | (holds_a_mark & named(_OF_WAITS.search))
    stays |= (length >= LEAST_LIBRARY_FRAME_NS) & named(_OF_PINNING.search)
    ranges = ranges | {"library": (is_frame & ~users & ~is_module).astype(np.int64)}
    if tally is not None:
        gone = np.flatnonzero(~stays)
        marks = np.zeros(len(stays), bool)
        marks[gone[np.lexsort((ranges["start"][gone], ranges["thread"][gone]))][::TALLIED]] = True
        changed: dict[str, Any] = {"name": tally, "end": ranges["start"] + 1, "library": 1}
        ranges |= {key: np.where(marks, value, ranges[key]) for key, value in changed.items()}
        stays |= marks
    return taken(ranges, stays)
