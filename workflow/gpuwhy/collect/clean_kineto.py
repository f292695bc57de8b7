"""Copy what analysis needs of a PyTorch profiler trace into a fresh one.

A trace holds paths, the host's name, process ids, the time of day and the values of operators' arguments, and most of
its size is PyTorch's own frames. Only allowed events and fields are copied.
"""

import gzip
import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

from gpuwhy.formats import kineto

Event = dict[str, Any]

# A shorter frame that runs no operator and no CUDA call is left to its caller. A hot loop makes millions.
LEAST_USER_FRAME_US = 20
LEAST_LIBRARY_FRAME_US = 50
_CALLS = ("cuda_runtime", "cuda_driver")
_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
_NUMBERS = ("correlation", "device", "stream")
# These hold operators, and are none.
_WRAPPER = re.compile(r"^(torch::)?autograd::|Backward\d*$|^Torch-Compiled Region|^TorchDynamo|^CompiledFunction|^## ")
_FRAME = re.compile(r"(.+)\(\d+\): .+")
_MACHINERY = re.compile(r"(^|/)(torch|gpuwhy/harness)/|^nn\.Module: |^<built-in (method|function _)")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def clean_kineto(raw: Path, cleaned: Path, clean: Callable[[str], str], is_users: Callable[[str], bool]) -> None:
    """`is_users` says whether a frame's file is the user's own."""
    by_category: dict[str, list[Event]] = defaultdict(list)
    for event in kineto.parse(raw)["traceEvents"]:
        if event.get("ph") == "X" and event["ts"]:
            by_category[event.get("cat", "")].append(event)
    operators = list(_outermost([event for event in by_category["cpu_op"] if not _WRAPPER.search(event["name"])]))
    calls = [event for category in _CALLS for event in by_category[category]]
    kept = [
        *((event, {"Input Dims": _shapes(event.get("args", {}).get("Input Dims"))}) for event in operators),
        *((event, _numbers(event)) for event in (*calls, *(e for category in _WORK for e in by_category[category]))),
        *((event, {}) for event in by_category["user_annotation"]),
        *_frames(by_category["python_function"], [*operators, *calls], is_users),
    ]
    origin = min((event["ts"] for event, _ in kept), default=0)
    threads: dict[object, int] = {}
    name = cache(lambda text: clean(_ADDRESS.sub("", text)))
    events = [
        {
            "ph": "X",
            "cat": event["cat"],
            "name": name(event["name"]),
            "pid": 0 if event["cat"] in _WORK else 1,
            "tid": threads.setdefault((event["cat"] in _WORK, event["tid"]), len(threads) + 1),
            "ts": float(event["ts"] - origin),
            "dur": float(event["dur"]),
            "args": args,
        }
        for event, args in kept
    ]
    cleaned.write_bytes(gzip.compress(json.dumps({"traceEvents": events}, separators=(",", ":")).encode(), mtime=0))


def _numbers(event: Event) -> dict[str, Any]:
    return {key: value for key, value in event.get("args", {}).items() if key in _NUMBERS and isinstance(value, int)}


def _shapes(dims: object) -> list[Any]:
    """The shapes of the tensors, alone or in lists. Every other argument has an empty one."""
    found = (item if isinstance(item, int) else _shapes(item) for item in dims) if isinstance(dims, list) else ()
    return [item for item in found if item != []]


def _outermost(events: list[Event]) -> Iterator[Event]:
    ends: dict[object, Decimal] = {}
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        if event["ts"] >= ends.get(event["tid"], event["ts"]):
            ends[event["tid"]] = event["ts"] + event["dur"]
            yield event


def _frames(
    frames: list[Event], marks: list[Event], is_users: Callable[[str], bool]
) -> Iterator[tuple[Event, dict[str, Any]]]:
    """The user's functions, and the long calls into libraries other than PyTorch."""
    starts: dict[object, list[Decimal]] = defaultdict(list)
    for event in sorted(marks, key=lambda event: event["ts"]):
        starts[event["tid"]].append(event["ts"])
    for frame in frames:
        if _MACHINERY.search(frame["name"]):
            continue
        times, located = starts[frame["tid"]], _FRAME.fullmatch(frame["name"])
        holds_a_mark = bisect_left(times, frame["ts"]) < bisect_left(times, frame["ts"] + frame["dur"])
        if located and is_users(located[1]):
            if holds_a_mark or frame["dur"] >= LEAST_USER_FRAME_US:
                yield frame, {}
        # A built-in function around an operator is PyTorch's binding for it.
        elif frame["dur"] >= LEAST_LIBRARY_FRAME_US and (located or not holds_a_mark):
            yield frame, {kineto.LIBRARY: True}
