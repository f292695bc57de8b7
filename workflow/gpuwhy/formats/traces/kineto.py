"""Read a PyTorch profiler trace: Chrome's JSON, plain or gzipped, old or new."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces import collectives, kineto_columns, kineto_merged, linking, ordering, tensors, trace
from gpuwhy.formats.traces.kineto_columns import ABSENT, Table, coded, coded_lists, identity, numbers, whole
from gpuwhy.formats.traces.kineto_mending import windows_path
from gpuwhy.formats.traces.schemas import DIMENSIONS
from gpuwhy.formats.traces.trace import UNKNOWN, Columns, Direction, Ints, Strings, Style, Trace, Wait, Work, per_text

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
GPU_PROPERTIES = {
    "sms": "numSms",
    "threads": "maxThreadsPerMultiprocessor",
    "registers": "regsPerMultiprocessor",
    "shared_bytes": "sharedMemPerMultiprocessor",
}
_NO_STREAM = 0xFFFFFFFF
_LONG_AGO_NS = 10**12  # where all other times are past this, a time of 0 is a time that was not recorded


def read(path: Path) -> Trace:
    strings = Strings()
    found = kineto_columns.read(path, wanted(strings))
    calls, work, ranges, waits, flows = found.tables.values()
    limits = _drop_untimed(calls, work, ranges, flows)
    if not any(len(table["start"]) for table in (calls, work, ranges, waits)):
        what = "no event in it has a number for its time" if limits else "with no PyTorch profiler events"
        raise GpuwhyError(f"{path}: JSON, but {what}; write a trace with `profile.export_chrome_trace`")
    process_of = _processes(path, calls, work)
    for table in (work, waits):
        table["device"] = np.where(table["device"] == ABSENT, table["process"], table["device"])
        table["stream"] = np.where(table["stream"] == ABSENT, table["thread"], table["stream"])
        table["process"] = process_of(table)
    ids = np.unique(work["device"]).tolist()
    used = [each for each in devices(found) if each.get("id") in ids] or devices(found)
    _finish_work(work, strings, used)
    _finish_ranges(ranges, strings)
    records = _finish_waits(waits)
    if found.has_windows_paths:
        ranges["name"] = per_text(strings.all(), ranges["name"], lambda name: strings[windows_path(name)])
    job = distributed(found)
    ranks, is_merged = _ranks(calls, ranges, strings, job.get("rank", UNKNOWN))
    details = linking.Details(strings, work, ranges, ranks, job.get("world_size"))
    made: Trace = Trace(
        source="PyTorch profiler",
        gpus=tuple(filter(None, dict.fromkeys(map(_gpu_name, used)))),
        strings=strings.all(),
        calls=trace.table(trace.CALLS, calls),
        work=trace.table(trace.WORK, work),
        ranges=trace.table(trace.RANGES, ranges),
        waits=trace.table(trace.WAITS, waits),
        records=trace.table(trace.RECORDS, records),
        streams=trace.table(trace.STREAMS),
        samples=trace.table(trace.SAMPLES),
        tables=cache(lambda: linking.tables(made, details)),
        program=cache(lambda: linking.program(made, ranges, strings, flows)),
        limits=limits,
        is_merged=is_merged,
    )
    return made


def wanted(strings: Strings) -> dict[str, Table]:
    """All that is read of the events. A column is named as its field of `Args` is, and a list becomes its JSON."""

    def listed(name: str, check: Callable[[Any], Any] = lambda value: value) -> kineto_columns.Column:
        return coded_lists(f"args.{name}", lambda value: strings[json.dumps(check(value)) if value else ""])

    def owner(value: Any) -> int:
        return identity(value or 0)

    place = {"process": coded("pid", owner), "thread": coded("tid", owner)}
    every = place | {"name": coded("name", lambda name: strings[str(name)])}
    every |= {"rank": coded("args.rank", lambda rank: rank if tensors.is_shape([rank]) else UNKNOWN)}
    calls = every | {"correlation": numbers("args.correlation")}
    on_gpu = calls | {"device": coded("args.device", identity), "stream": coded("args.stream", identity)}
    work = {
        "bytes": numbers("args.bytes"),
        "grid": listed("grid", _extent),
        "block": listed("block", _extent),
        "registers": numbers("args.registers"),
        "shared_bytes": numbers("args.shared_bytes", UNKNOWN),
        "collective": kineto_columns.collectives(strings),
    }
    ranges = {
        **{name: listed(name) for name in ("old_shapes", *trace.INPUTS)},
        "sequence": numbers("args.sequence", UNKNOWN),
        "library": coded("args.library", bool),
        "collective": kineto_columns.collectives(strings),
    }
    waits = {
        "kind": coded("args.wait", lambda kind: UNKNOWN if kind is None else _WAITS.get(kind, 0)),
        "named_kind": coded("name", lambda name: _WAITS.get(name, 0)),
        "record": numbers("args.record", UNKNOWN),
        "record_stream": numbers("args.record_stream", UNKNOWN),
    }
    flows = {"id": coded("id", owner), "is_head": coded("ph", lambda phase: phase == "f")}
    return {
        "calls": Table(_CALLS, calls, has_positions=True),
        "work": Table(_WORK, on_gpu | work, has_positions=True),
        "ranges": Table(_STYLES, every | ranges),
        "waits": Table(["cuda_sync"], on_gpu | waits, has_positions=True),
        "flows": Table(["fwdbwd", "forward_backward"], place | flows, ("s", "f")),
    }


def _entry(found: kineto_columns.Read, key: str) -> Any:
    return json.loads(found.entries.get(key, b"null"), parse_int=lambda digits: int(digits[:20]))


def devices(found: kineto_columns.Read) -> list[dict[str, Any]]:
    listed = _entry(found, "deviceProperties")
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _gpu_name(device: dict[str, Any]) -> str:
    """Some of AMD's drivers give no name, or the same for every card. Such a card goes by its chip and its sizes."""
    name = str(device.get("name") or "")
    sizes: list[Any] = [device.get(key) for key in ("computeMajor", "computeMinor", "numSms", "totalGlobalMem")]
    if name not in ("", "AMD Radeon Graphics") or device.get("warpSize") != 64 or not tensors.is_shape(sizes):
        return name
    return "AMD gfx{}{}x with {} CUs and {:.0f} GiB".format(*sizes[:3], sizes[3] / 2**30)


def distributed(found: kineto_columns.Read) -> dict[str, int]:
    """The `rank` and `world_size` that the trace gives."""
    given = job if isinstance(job := _entry(found, "distributedInfo"), dict) else {}
    return {key: given[key] for key in ("rank", "world_size") if tensors.is_shape([given.get(key)])}


def _extent(shape: Any) -> list[int]:
    is_known = isinstance(shape, list) and len(shape) == 3 and None not in shape
    return [whole(size) for size in shape] if is_known else [0, 0, 0]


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


def _processes(path: Path, calls: Columns, work: Columns) -> Callable[[Columns], Ints]:
    """A GPU event's pid is its device, so its process is that of the call with its correlation id."""
    process, correlations = calls["process"], calls["correlation"]
    usual = process.min() if len(process) else 0

    def process_of(events: Columns) -> Ints:
        return ordering.pick(process, ordering.matching((), correlations, (), events["correlation"]), usual)

    if not ((process_of(calls) != process) & (correlations != 0)).any():
        return process_of
    if (told := kineto_merged.owners(calls, work)) is None:
        raise GpuwhyError(
            f"{path}: several processes use the same correlation ids, and nothing else tells their GPU work apart; "
            "give the traces from before they were merged"
        )
    return told


def _ranks(calls: Columns, ranges: Columns, strings: Strings, own: int) -> tuple[dict[int, int], bool]:
    """Each process's rank, and whether the file was merged. Then its `distributedInfo` is of one process at most."""
    process, told = (np.r_[calls[key], ranges[key]] for key in ("process", "rank"))
    working = calls["process"]
    if not len(working):
        working = ranges["process"][per_text(strings.all(), ranges["name"], collectives.ON_HOST.match, bool)]
    if not len(working) or not np.ptp(working):  # work that has no calls has the process 0
        return dict.fromkeys([0, *np.unique(process).tolist()], own), False
    each, first = np.unique(process[told >= 0], return_index=True)
    ranks = dict(zip(each.tolist(), told[told >= 0][first].tolist(), strict=True))
    return ranks, True


def _finish_work(work: Columns, strings: Strings, gpus: list[dict[str, Any]]) -> None:
    kind = work["kind"] = np.array(list(_WORK.values()))[work["category"]]
    work["direction"], work["pageable"] = (np.zeros(len(kind), np.int64) for _ in range(2))
    copies = kind == Work.COPY
    described = per_text(strings.all(), work["name"][copies], lambda name: _copy(name, strings)).reshape(-1, 3)
    work["name"][copies], work["direction"][copies], work["pageable"][copies] = described.T
    if (memsets := kind == Work.MEMSET).any():
        work["name"][memsets] = strings["[CUDA memset]"]
    first = gpus[0] if gpus else {}
    gpu = {key: first[name] for key, name in GPU_PROPERTIES.items() if isinstance(first.get(name), int)}
    extents = [
        per_text(strings.all(), work.pop(key), lambda text: json.loads(text or "[0, 0, 0]"))
        for key in ("grid", "block")
    ]
    work |= zip(DIMENSIONS, np.hstack([each.reshape(-1, 3) for each in extents]).T, strict=True)
    work["fill"] = np.where(kind == Work.KERNEL, trace.fill(work, gpu), 0)
    work["mangled"] = np.zeros(len(kind), np.int64)


def _copy(name: str, strings: Strings) -> tuple[int, Direction, bool]:
    """Its name as nsys has it, its direction, and whether its memory is pageable."""
    label, direction = next((found for tag, found in _COPIES.items() if tag in name), ("Unknown", Direction.NONE))
    return strings[f"[CUDA memcpy {label}]"], direction, "Pageable" in name


def _finish_ranges(ranges: Columns, strings: Strings) -> None:
    category = ranges.pop("category")
    ranges["style"] = np.array(list(_STYLES.values()))[category]
    # Before annotations had a category of their own, they were operators without a namespace.
    is_old = category == list(_STYLES).index("operator")
    ranges["style"][is_old & per_text(strings.all(), ranges["name"], lambda name: "::" not in name, bool)] = (
        Style.PUSH_POP
    )
    ranges["shapes"] = np.where(ranges["shapes"], ranges["shapes"], ranges.pop("old_shapes"))
    ranges["operator"], ranges["detail"] = ranges["name"] * (ranges["style"] == Style.OPERATOR), ranges["shapes"]


def _finish_waits(waits: Columns) -> Columns:
    """Returns the records of the events that are waited for."""
    waits["kind"] = np.where(waits["kind"] == UNKNOWN, waits["named_kind"], waits["kind"])
    waits["stream"][waits["stream"] == _NO_STREAM] = UNKNOWN
    _keep(waits, waits["kind"] > 0)
    known = waits["record"] != UNKNOWN
    keys = {"process": "process", "correlation": "record", "stream": "record_stream"}
    return {name: waits[key][known] for name, key in keys.items()}
