"""Read a PyTorch profiler trace: Chrome's JSON, plain or gzipped, old or new."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces import kineto_columns, trace
from gpuwhy.formats.traces.kineto_columns import ABSENT, Columns, Table, coded, coded_lists, identity, numbers, whole
from gpuwhy.formats.traces.kineto_mending import windows_path
from gpuwhy.formats.traces.trace import UNKNOWN, Direction, Ints, Strings, Style, Trace, Wait, Work

_CALLS = ("cuda_runtime", "cuda_driver", "runtime")
_WORK = {
    "kernel": Work.KERNEL,
    "gpu_memcpy": Work.COPY,
    "memcpy": Work.COPY,
    "gpu_memset": Work.MEMSET,
    "memset": Work.MEMSET,
}
_STYLES = {
    "user_annotation": Style.PUSH_POP,
    "cpu_op": Style.OPERATOR,
    "operator": Style.OPERATOR,
    "python_function": Style.PYTHON,
    "overhead": Style.ONE_OFF,
}
_WAITS = {
    "Event Sync": Wait.EVENT,
    "Stream Wait Event": Wait.STREAM_ON_EVENT,
    "Stream Sync": Wait.STREAM,
    "Context Sync": Wait.DEVICE,
}
_COPIES = {
    "HtoD": ("Host-to-Device", Direction.TO_DEVICE),
    "DtoH": ("Device-to-Host", Direction.TO_HOST),
    "DtoD": ("Device-to-Device", Direction.ON_DEVICE),
    "PtoP": ("Peer-to-Peer", Direction.ON_DEVICE),
    "HtoH": ("Host-to-Host", Direction.NONE),
}
_GPU_PROPERTIES = {
    "sms": "numSms",
    "threads": "maxThreadsPerMultiprocessor",
    "registers": "regsPerMultiprocessor",
    "shared_bytes": "sharedMemPerMultiprocessor",
}
# gpuwhy's own mark on a Python frame that is not the user's: a key of its arguments, and then its `detail`.
LIBRARY = "library"
_NO_STREAM = 0xFFFFFFFF
_LONG_AGO_NS = 10**12  # where all other times are past this, a time of 0 is a time that was not recorded


def read(path: Path) -> Trace:
    strings = Strings()
    found = kineto_columns.read(path, _tables(strings))
    calls, work, ranges, waits = (found.tables[name] for name in ("calls", "work", "ranges", "waits"))
    limits = _drop_untimed(calls, work, ranges)
    if not any(len(table["start"]) for table in found.tables.values()):
        what = "no event in it has a number for its time" if limits else "with no PyTorch profiler events"
        raise GpuwhyError(f"{path}: JSON, but {what}; write a trace with `profile.export_chrome_trace`")
    process_of = _processes(path, calls)
    for table in (work, waits):
        table["device"] = np.where(table["device"] == ABSENT, table["process"], table["device"])
        table["stream"] = np.where(table["stream"] == ABSENT, table["thread"], table["stream"])
        table["process"] = process_of(table["correlation"])
    devices = _devices(found.entries.get("deviceProperties", b"[]"), work["device"])
    _finish_work(work, strings, devices)
    _finish_ranges(ranges, strings)
    records = _finish_waits(waits)
    return Trace(
        source="PyTorch profiler",
        gpus=tuple(dict.fromkeys(str(device["name"]) for device in devices if device.get("name"))),
        strings=[windows_path(text) for text in strings.all()] if found.has_windows_paths else strings.all(),
        calls=trace.table(trace.CALLS, calls),
        work=trace.table(trace.WORK, work),
        ranges=trace.table(trace.RANGES, ranges),
        waits=trace.table(trace.WAITS, waits),
        records=trace.table(trace.RECORDS, records | {"process": process_of(records["correlation"])}),
        streams=trace.table(trace.STREAMS),
        samples=trace.table(trace.SAMPLES),
        limits=limits,
    )


def _tables(strings: Strings) -> dict[str, Table]:
    def shapes(dims: Any) -> int:
        return strings[str(dims) if dims else ""]

    def owner(value: Any) -> int:
        return identity(value or 0)

    every = {
        "process": coded("pid", owner),
        "thread": coded("tid", owner),
        "name": coded("name", lambda name: strings[str(name)]),
    }
    calls = every | {"correlation": numbers("args.correlation")}
    on_gpu = calls | {"device": coded("args.device", identity), "stream": coded("args.stream", identity)}
    work = {
        "bytes": numbers("args.size"),
        "blocks": coded_lists("args.grid", _volume),
        "threads": coded_lists("args.block", _volume),
        "registers": numbers("args.registers"),
        "shared_bytes": numbers("args.shared_bytes"),
    }
    ranges = {
        "detail": coded_lists("args.shapes", shapes),
        "old_detail": coded_lists("args.old_shapes", shapes),
        "library": coded("args.library", lambda mark: strings[LIBRARY * bool(mark)]),
    }
    waits = {
        "kind": coded("args.wait", lambda kind: UNKNOWN if kind is None else _WAITS.get(kind, 0)),
        "named_kind": coded("name", lambda name: _WAITS.get(name, 0)),
        "record": numbers("args.record", UNKNOWN),
        "record_stream": numbers("args.record_stream", UNKNOWN),
    }
    return {
        "calls": Table(_CALLS, calls),
        "work": Table(_WORK, on_gpu | work),
        "ranges": Table(_STYLES, every | ranges),
        "waits": Table(["cuda_sync"], on_gpu | waits),
    }


def _volume(shape: Any) -> int:
    is_known = isinstance(shape, list) and len(shape) == 3 and None not in shape
    return whole(math.prod(map(whole, shape))) if is_known else 0


def _keep(table: Columns, rows: trace.Flags) -> None:
    for name in () if rows.all() else table:
        table[name] = table[name][rows]


def _drop_untimed(*tables: Columns) -> tuple[str, ...]:
    starts = [table["start"] for table in tables]
    earliest = min(start.min(initial=-ABSENT, where=(start != 0) & (start != ABSENT)) for start in starts)
    count = 0
    for table, start in zip(tables, starts, strict=True):
        untimed = (start == ABSENT) | ((start == 0) & (_LONG_AGO_NS <= earliest < -ABSENT))
        count += int(untimed.sum())
        _keep(table, ~untimed)
    return (f"The profiler gave no time to {count:,} of the events, which are left out.",) if count else ()


def _processes(path: Path, calls: Columns) -> Callable[[Ints], Ints]:
    """A GPU event's pid is its device, so its process is that of the call with its correlation id."""
    process = calls["process"]
    usual = process.min() if len(process) else 0
    if (process == usual).all():
        return lambda correlation: np.full(len(correlation), usual)
    ids, first, which = np.unique(calls["correlation"], return_index=True, return_inverse=True)
    if ((process[first][which] != process) & (calls["correlation"] != 0)).any():
        raise GpuwhyError(
            f"{path}: several processes use the same correlation ids, so their GPU work can't be told apart; "
            "diagnose each process's own trace, or capture them together with nsys"
        )

    def process_of(correlation: Ints) -> Ints:
        at = np.minimum(np.searchsorted(ids, correlation), len(ids) - 1)
        return np.where(ids[at] == correlation, process[first[at]], usual)

    return process_of


def _devices(properties: bytes, used: Ints) -> list[dict[str, Any]]:
    """Those that ran the work, or all where the trace does not say."""
    listed = json.loads(properties, parse_int=lambda digits: int(digits[:20]))
    devices = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    ids = np.unique(used).tolist()
    return [each for each in devices if each.get("id") in ids] or devices


def _finish_work(work: Columns, strings: Strings, devices: list[dict[str, Any]]) -> None:
    kind = work["kind"] = np.array(list(_WORK.values()))[work["category"]]
    work["direction"], work["pageable"] = (np.zeros(len(kind), np.int64) for _ in range(2))
    texts, copies = strings.all(), np.flatnonzero(kind == Work.COPY)
    names, which = np.unique(work["name"][copies], return_inverse=True)
    described = np.array([_copy(texts[name], strings) for name in names], np.int64).reshape(-1, 3)
    work["name"][copies], work["direction"][copies], work["pageable"][copies] = described[which].T
    if (memsets := kind == Work.MEMSET).any():
        work["name"][memsets] = strings["[CUDA memset]"]
    first = devices[0] if devices else {}
    gpu = {key: first[name] for key, name in _GPU_PROPERTIES.items() if isinstance(first.get(name), int)}
    fill = trace.fill(work.pop("blocks"), work.pop("threads"), work.pop("registers"), work.pop("shared_bytes"), gpu)
    work["fill"] = np.where(kind == Work.KERNEL, fill, 0)


def _copy(name: str, strings: Strings) -> tuple[int, Direction, bool]:
    """Its name as nsys has it, its direction, and whether its memory is pageable."""
    label, direction = next((found for tag, found in _COPIES.items() if tag in name), ("Unknown", Direction.NONE))
    return strings[f"[CUDA memcpy {label}]"], direction, "Pageable" in name


def _finish_ranges(ranges: Columns, strings: Strings) -> None:
    category = ranges.pop("category")
    ranges["style"] = np.array(list(_STYLES.values()))[category]
    # Before annotations had a category of their own, they were operators without a namespace.
    if (old := category == list(_STYLES).index("operator")).any():
        ranges["style"][old & np.array(["::" not in text for text in strings.all()])[ranges["name"]]] = Style.PUSH_POP
    for fallback in ("old_detail", "library"):
        ranges["detail"] = np.where(ranges["detail"], ranges["detail"], ranges.pop(fallback))


def _finish_waits(waits: Columns) -> Columns:
    """Returns the records of the events that are waited for."""
    waits["kind"] = np.where(waits["kind"] == UNKNOWN, waits["named_kind"], waits["kind"])
    waits["stream"][waits["stream"] == _NO_STREAM] = UNKNOWN
    _keep(waits, waits["kind"] > 0)
    known = waits["record"] != UNKNOWN
    return {"correlation": waits["record"][known], "stream": waits["record_stream"][known]}
