"""Copy what analysis needs of a PyTorch profiler trace into a fresh one.

A trace holds paths, the host's name, process ids, the time of day and the values of operators' arguments, and most of
its size is PyTorch's own frames. Only allowed events and fields are copied.
"""

import gzip
import json
import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gpuwhy.formats.traces import kineto, kineto_columns
from gpuwhy.formats.traces.kineto_columns import ABSENT, Columns, Table, coded, coded_lists, identity, numbers
from gpuwhy.formats.traces.trace import Flags, Ints, Strings

Row = dict[str, int]

# A shorter frame that runs no operator and no CUDA call is left to its caller. A hot loop makes millions.
LEAST_USER_FRAME_NS = 20_000
LEAST_LIBRARY_FRAME_NS = 50_000
_CATEGORIES = {
    "operators": ("cpu_op",),
    "calls": ("cuda_runtime", "cuda_driver"),
    "work": ("kernel", "gpu_memcpy", "gpu_memset"),
    "annotations": ("user_annotation",),
    "frames": ("python_function",),
}
_NUMBERS = ("correlation", "device", "stream")
_AT_ONCE = 10_000  # events that are Python objects at one time
# These hold operators, and are none.
_WRAPPER = re.compile(r"^(torch::)?autograd::|Backward\d*$|^Torch-Compiled Region|^TorchDynamo|^CompiledFunction|^## ")
_FRAME = re.compile(r"(.+)\(\d+\): .+")
_MACHINERY = re.compile(r"(^|/)(torch|gpuwhy/harness)/|^nn\.Module: |^<built-in (method|function _)")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def clean_kineto(raw: Path, cleaned: Path, clean: Callable[[str], str], is_users: Callable[[str], bool]) -> None:
    """`is_users` says whether a frame's file is the user's own."""
    tables, texts = _read(raw)
    operators = tables["operators"]
    tables["operators"] = _outermost(_rows(operators, ~_named(operators, texts, _WRAPPER.search)))
    tables["frames"] = _frames(tables["frames"], [tables["operators"], tables["calls"]], texts, is_users)
    events = _events(tables, texts, cache(lambda name: clean(_ADDRESS.sub("", texts[name]))))
    with cleaned.open("wb") as file, gzip.GzipFile("", "wb", fileobj=file, mtime=0) as packed:
        packed.write(b'{"traceEvents":[')
        for position, some in enumerate(iter(lambda: list(islice(events, _AT_ONCE)), [])):
            packed.write(b"," * bool(position) + msgspec.json.encode(some)[1:-1])
        packed.write(b"]}")


def _read(raw: Path) -> tuple[dict[str, Columns], list[str]]:
    strings = Strings()
    every = {"name": coded("name", lambda name: strings[str(name)]), "thread": coded("tid", identity)}
    ids = {"correlation": numbers("args.correlation")} | {key: coded(f"args.{key}", identity) for key in _NUMBERS[1:]}
    shapes = {"shapes": coded_lists("args.shapes", lambda dims: strings[json.dumps(_shapes(dims))])}
    own = {"operators": shapes, "calls": ids, "work": ids}
    wanted = {name: Table(categories, every | own.get(name, {})) for name, categories in _CATEGORIES.items()}
    tables = kineto_columns.read(raw, wanted).tables
    return {name: _rows(table, table["start"] > 0) for name, table in tables.items()}, strings.all()


def _events(tables: dict[str, Columns], texts: list[str], name: Callable[[int], str]) -> Iterator[dict[str, Any]]:
    origin = min((int(table["start"].min()) for table in tables.values() if len(table["start"])), default=0)
    threads: dict[tuple[bool, int], int] = {}
    for kind, table in tables.items():
        for row in chain.from_iterable(_some(table, at) for at in range(0, len(table["start"]), _AT_ONCE)):
            args: dict[str, Any] = {key: row[key] for key in _NUMBERS if row.get(key, ABSENT) != ABSENT}
            if kind == "operators":
                args["Input Dims"] = msgspec.Raw(texts[row["shapes"]])
            if row.get("is_library"):
                args[kineto.LIBRARY] = True
            yield {
                "ph": "X",
                "cat": _CATEGORIES[kind][row["category"]],
                "name": name(row["name"]),
                "pid": 0 if kind == "work" else 1,
                "tid": threads.setdefault((kind == "work", row["thread"]), len(threads) + 1),
                "ts": (row["start"] - origin) / 1000,
                "dur": (row["end"] - row["start"]) / 1000,
                "args": args,
            }


def _some(table: Columns, first: int) -> Iterator[Row]:
    columns = [values[first : first + _AT_ONCE].tolist() for values in table.values()]
    return (dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True))


def _rows(table: Columns, rows: Flags | Ints) -> Columns:
    return {key: values[rows] for key, values in table.items()}


def _named(table: Columns, texts: list[str], test: Callable[[str], object]) -> Flags:
    """Whether each row's name passes the test."""
    names, which = np.unique(table["name"], return_inverse=True)
    return np.array([bool(test(texts[name])) for name in names], bool)[which]


def _shapes(dims: object) -> list[Any]:
    """The shapes of the tensors, alone or in lists. Every other argument has an empty one."""
    found = (item if isinstance(item, int) else _shapes(item) for item in dims) if isinstance(dims, list) else ()
    return [item for item in found if item != []]


def _outermost(table: Columns) -> Columns:
    order, ends, kept = np.lexsort((-table["end"], table["start"])), dict[int, int](), []
    for row, thread, start, end in zip(order, *(table[key][order] for key in ("thread", "start", "end")), strict=True):
        if start >= ends.get(thread, start):
            ends[thread] = end
            kept.append(row)
    return _rows(table, np.array(kept, np.int64))


def _frames(frames: Columns, marks: list[Columns], texts: list[str], is_users: Callable[[str], bool]) -> Columns:
    """The user's functions, and the long calls into libraries other than PyTorch."""
    frames = _rows(frames, ~_named(frames, texts, _MACHINERY.search))
    start, end = frames["start"], frames["end"]
    holds_a_mark = np.zeros(len(start), bool)
    for thread in np.unique(frames["thread"]):
        times = np.sort(np.concatenate([table["start"][table["thread"] == thread] for table in marks]))
        own = frames["thread"] == thread
        holds_a_mark[own] = np.searchsorted(times, start[own]) < np.searchsorted(times, end[own])
    located = _named(frames, texts, _FRAME.fullmatch)
    users = _named(frames, texts, lambda name: (found := _FRAME.fullmatch(name)) and is_users(found[1]))
    of_user = holds_a_mark | (end - start >= LEAST_USER_FRAME_NS)
    # A built-in function around an operator is PyTorch's binding for it.
    of_library = (end - start >= LEAST_LIBRARY_FRAME_NS) & (located | ~holds_a_mark)
    return _rows(frames | {"is_library": (~users).astype(np.int64)}, np.where(users, of_user, of_library))
