"""Read an Nsight Systems SQLite export, of any version since 2020."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces import linking, ordering, trace
from gpuwhy.formats.traces.schemas import DIMENSIONS
from gpuwhy.formats.traces.sqlite import TIMED, Database
from gpuwhy.formats.traces.trace import (
    FULL,
    UNKNOWN,
    Columns,
    Direction,
    Ints,
    Strings,
    Style,
    Trace,
    Wait,
    Work,
    column,
    per_text,
)

CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
COPIES = "CUPTI_ACTIVITY_KIND_MEMCPY"
MEMSETS = "CUPTI_ACTIVITY_KIND_MEMSET"
GRAPHS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
WAITS = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION"
EVENTS = "CUPTI_ACTIVITY_KIND_CUDA_EVENT"
GPU_FAULTS = "CUDA_UM_GPU_PAGE_FAULT_EVENTS"
DEVICES = "TARGET_INFO_CUDA_DEVICE"
OVERHEADS = ("PROFILER_OVERHEAD", "CUPTI_ACTIVITY_KIND_OVERHEAD")
NVTX = "NVTX_EVENTS"
OS_CALLS = "OSRT_API"
STREAMS = "TARGET_INFO_CUDA_STREAM"
RANKS = "MPI_RANKS"
SETTINGS, VARIABLE = "META_DATA_CAPTURE", "PROCESS_0:ENVIRONMENT_VARIABLE"
# Where nsys puts a library's calls, when the library does not mark them itself with NVTX.
LIBRARY_CALLS = {"CUBLAS_EVENTS": "cuBLAS", "CUDNN_EVENTS": "cuDNN"}
# As torchrun, Open MPI, MPICH and Slurm set them: a process's rank, and how many there are. The first one holds.
RANK_VARIABLES = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "SLURM_PROCID": "SLURM_NTASKS",
}
VERSIONS = ("META_DATA_EXPORT", "EXPORT_META_DATA")

MOST_EVENTS = 60_000_000  # a diagnosis takes about 400 bytes of memory for each

_OPEN = -(2**62)  # in the place of an end that is NULL
_ID_BITS = 24  # a global id holds a thread in so many low bits, and its process in the next
_NO_ID = 0xFFFFFFFF
_PAGEABLE = 0
# A range that PyTorch's `emit_nvtx` made.
_OPERATOR = re.compile(
    r"(?P<name>[^,]+)(?=, (?:stashed seq|seq|op_id|sizes) ?=)(?:, (?:stashed )?seq ?= ?(?P<sequence>\d{1,18}))?"
    r"(?:, op_id = \d+)?(?:, sizes = (?P<shapes>\[[][\d, ]*\]))?"
)
_UNIFIED = (11, 12, 13)  # of _COPY_KINDS
_USER_PREFETCH = 1  # of the causes of such a copy
_DOMAIN_CREATE = 75
_STYLES = {59: Style.PUSH_POP, 70: Style.PUSH_POP, 60: Style.START_END, 71: Style.START_END}
# By CUPTI's copy kind. Old exports lack the table that names these.
_COPY_KINDS = (
    ("Unknown", Direction.NONE),
    ("Host-to-Device", Direction.TO_DEVICE),
    ("Device-to-Host", Direction.TO_HOST),
    ("Host-to-Array", Direction.TO_DEVICE),
    ("Array-to-Host", Direction.TO_HOST),
    ("Array-to-Array", Direction.ON_DEVICE),
    ("Array-to-Device", Direction.ON_DEVICE),
    ("Device-to-Array", Direction.ON_DEVICE),
    ("Device-to-Device", Direction.ON_DEVICE),
    ("Host-to-Host", Direction.NONE),
    ("Peer-to-Peer", Direction.ON_DEVICE),
    ("Unified Host-to-Device", Direction.TO_DEVICE),
    ("Unified Device-to-Host", Direction.TO_HOST),
    ("Unified Device-to-Device", Direction.ON_DEVICE),
)


def process_of(global_ids: Ints) -> Ints:
    return (global_ids >> _ID_BITS) & ((1 << _ID_BITS) - 1)


def host_ids(global_ids: Ints) -> Columns:
    return {"process": process_of(global_ids), "thread": global_ids & ((1 << _ID_BITS) - 1)}


def open_export(path: Path) -> Database:
    database = Database(path)
    if not database.has("StringIds", "id", "value"):
        raise GpuwhyError(f"{path}: a SQLite file, but no Nsight Systems export; make one with `nsys export -t sqlite`")
    return database


def read(path: Path) -> Trace:
    database = open_export(path)
    large = filter(database.has, (CALLS, KERNELS, COPIES, MEMSETS, NVTX, OS_CALLS))
    if sum(database.rows(f"SELECT coalesce(max(rowid), 0) FROM {table}")[0][0] for table in large) > MOST_EVENTS:
        raise GpuwhyError(
            f"{path}: over {MOST_EVENTS:,} events, the most that gpuwhy reads; export part of it with --times"
        )
    reader = _Reader(database)
    # These two add no strings, so another thread can read them.
    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(reader.calls)
        joined = pool.submit(reader.waits)
        work, ranges, samples = reader.work(), reader.ranges(), reader.samples()
    waits, records = joined.result()
    work = _with_prefetch_calls(work, calls.result(), reader.strings.all())
    found = Trace(
        source=reader.source(),
        gpus=reader.gpus(work),
        strings=reader.strings.all(),
        calls=calls.result(),
        work=work,
        ranges=ranges,
        waits=waits,
        records=records,
        streams=reader.streams(),
        samples=samples,
        tables=cache(lambda: linking.tables(found, reader.details(found))),
        program=cache(lambda: linking.program(found, reader.operators(found), reader.strings, {})),
    )
    return found


def _with_prefetch_calls(work: pa.Table, calls: pa.Table, strings: list[str]) -> pa.Table:
    """A prefetch's copies name no call, so each is given to the last prefetch that its process asked for."""
    unlinked = (column(work, "kind") == Work.COPY) & (column(work, "correlation") == 0)
    if not unlinked.any():
        return work
    asks = trace.taken(
        trace.columns(calls), per_text(strings, column(calls, "name"), lambda name: "MemPrefetch" in name, bool)
    )
    read = trace.columns(work)
    asked = ordering.last_at_or_before((asks["process"],), asks["start"], (read["process"],), read["start"] - 1)
    correlation = np.where(unlinked, ordering.pick(asks["correlation"], asked, 0), read["correlation"])
    return trace.table(trace.WORK, read | {"correlation": correlation})


def rank_variables(database: Database) -> dict[str, int]:
    """Those of `RANK_VARIABLES` that the profiled command was given."""
    if not database.has(SETTINGS, "name", "value"):
        return {}
    rows = database.rows(f"SELECT CAST(value AS TEXT) FROM {SETTINGS} WHERE name = '{VARIABLE}'")
    settings = filter(None, (re.fullmatch(r'(\w+)="?(\d{1,9})"?', value or "") for (value,) in rows))
    return {each[1]: int(each[2]) for each in settings if each[1] in (*RANK_VARIABLES, *RANK_VARIABLES.values())}


class _Reader:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.strings = Strings()
        named = database.rows("SELECT id, CAST(value AS TEXT) FROM StringIds WHERE typeof(id) = 'integer' ORDER BY id")
        self._ids = np.array([row[0] for row in named] + [np.iinfo(np.int64).max], np.int64)
        self._positions = np.array([self.strings[row[1] or ""] for row in named] + [0], np.int64)

    def _names(self, ids: Ints) -> Ints:
        found = np.searchsorted(self._ids, ids)
        return np.where(self._ids[found] == ids, self._positions[found], 0)

    def source(self) -> str:
        for name in filter(self.database.has, VERSIONS):
            for (version,) in self.database.rows(f"SELECT value FROM {name} WHERE name = 'EXPORT_PRODUCT_VERSION'"):
                return f"Nsight Systems {version}"
        return "Nsight Systems"

    def gpus(self, work: pa.Table) -> tuple[str, ...]:
        """Those that ran the work, where the export says which they are."""
        database = self.database
        if not database.has("TARGET_INFO_GPU", "name"):
            return ()
        cards = database.rows(f"SELECT {database.optional('TARGET_INFO_GPU', 'id', 0)}, name FROM TARGET_INFO_GPU")
        devices = column(work, "device")
        used = set(devices[ordering.changes(devices)].tolist())
        if database.has(DEVICES, "gpuId", "cudaId"):
            used = {card for card, device in database.rows(f"SELECT gpuId, cudaId FROM {DEVICES}") if device in used}
        names = [name for card, name in cards if card in used] or [name for _, name in cards]
        return tuple(dict.fromkeys(str(name) for name in names if name))

    def calls(self) -> pa.Table:
        read = self.database.integers(
            CALLS, TIMED, start="start", end="end", ids="globalTid", correlation="correlationId", name="nameId"
        )
        return trace.table(trace.CALLS, read | host_ids(read.pop("ids")) | {"name": self._names(read["name"])})

    def _work(self, table: str, **extra: str) -> dict[str, Ints]:
        read = self.database.integers(
            table,
            TIMED,
            start="start",
            end="end",
            process="globalPid",
            device="deviceId",
            stream="streamId",
            correlation="correlationId",
            **extra,
        )
        return read | {"process": process_of(read["process"])}

    def work(self) -> pa.Table:
        kernels = self._work(KERNELS, name="demangledName")
        source, target = (self.database.optional(COPIES, name, UNKNOWN) for name in ("srcKind", "dstKind"))
        pageable, cause = f"{_PAGEABLE} IN ({source}, {target})", self.database.optional(COPIES, "migrationCause", 0)
        copies = self._work(COPIES, bytes="bytes", kind="copyKind", pageable=pageable, cause=cause)
        unified = np.isin(copies["kind"], _UNIFIED)
        count = len(kernels["stream"])
        matters = count and (np.ptp(kernels["stream"]) or unified.any())
        kernels["fill"] = self._fill() if matters else np.full(count, FULL)
        copies["pageable"] = copies["pageable"] * ~unified
        faults = self.database.integers(GPU_FAULTS, TIMED, start="start", end="end", ids="globalPid", device="deviceId")
        kinds = np.where((copies["kind"] >= 0) & (copies["kind"] < len(_COPY_KINDS)), copies["kind"], 0)
        copies["name"] = np.array([self.strings[f"[CUDA memcpy {label}]"] for label, _ in _COPY_KINDS])[kinds]
        copies["direction"] = np.array([direction for _, direction in _COPY_KINDS])[kinds]
        parts: list[dict[str, Ints | int]] = [
            {**kernels, "kind": Work.KERNEL, "name": self._names(kernels["name"])},
            {**copies, "kind": np.where(unified & (copies["cause"] != _USER_PREFETCH), Work.MIGRATION, Work.COPY)},
            {**faults, "process": process_of(faults["ids"]), "kind": Work.FAULT, "name": self.strings["[page fault]"]},
            {**self._work(MEMSETS, bytes="bytes"), "kind": Work.MEMSET, "name": self.strings["[CUDA memset]"]},
            {**self._work(GRAPHS), "kind": Work.GRAPH, "name": self.strings["[CUDA graph]"]},
        ]
        return trace.stacked([trace.table(trace.WORK, part) for part in parts])

    def _launches(self, **extra: str) -> Columns:
        """A row for each kernel."""

        def optional(name: str, default: int = 0) -> str:
            return self.database.optional(KERNELS, name, default)

        sizes = {key: optional(f"{key[:-2]}{key[-1].upper()}") for key in DIMENSIONS}
        shared = f"{optional('staticSharedMemory', UNKNOWN)} + {optional('dynamicSharedMemory')}"
        registers = optional("registersPerThread")
        return self.database.integers(KERNELS, TIMED, **sizes, registers=registers, shared_bytes=shared, **extra)

    def _fill(self) -> Ints:
        table, names = "TARGET_INFO_GPU", ["smCount", "maxWarpsPerSm", "maxRegistersPerSm", "maxShmemPerSm"]
        if not self.database.has(table, names[0]):
            table = "TARGET_INFO_CUDA_GPU"
            names = [
                "numMultiprocessors",
                *(f"max{n}PerMultiprocessor" for n in ("Warps", "Registers", "SharedMemory")),
            ]
        sms, warps, registers, shared = (self.database.optional(table, name, 0) for name in names)
        gpus = self.database.integers(table, sms=sms, threads=f"32 * {warps}", registers=registers, shared_bytes=shared)
        return trace.fill(self._launches(), {name: int(values.max(initial=0)) for name, values in gpus.items()})

    def ranges(self) -> pa.Table:
        parts = [self._nvtx()]
        styles = {OS_CALLS: Style.OS_CALL} | dict.fromkeys(OVERHEADS, Style.ONE_OFF)
        for table, style in (styles | dict.fromkeys(LIBRARY_CALLS, Style.LIBRARY_CALL)).items():
            read = self.database.integers(table, TIMED, start="start", end="end", ids="globalTid", name="nameId")
            named = {"name": self._names(read["name"]), "domain": self.strings[LIBRARY_CALLS.get(table, "")]}
            parts.append(trace.table(trace.RANGES, {**read, **host_ids(read["ids"]), **named, "style": style}))
        return trace.stacked(parts)

    def _nvtx(self) -> pa.Table:
        database = self.database
        if not database.has(NVTX):
            return trace.table(trace.RANGES)
        where = f"start IS NOT NULL AND eventType IN {(*_STYLES, _DOMAIN_CREATE)}"
        text_id = database.optional(NVTX, "textId", UNKNOWN)
        read = database.integers(
            NVTX,
            f"{where} ORDER BY rowid",
            start="start",
            end=f"coalesce(end, {_OPEN})",
            ids="globalTid",
            kind="eventType",
            domain=database.optional(NVTX, "domainId", 0),
            text=text_id,
        )
        read |= host_ids(read["ids"]) | {"name": self._names(read["text"]), "unclosed": read["end"] == _OPEN}
        if (inline := read["text"] == UNKNOWN).any():
            texts = database.rows(
                f"SELECT CAST(text AS TEXT) FROM {NVTX} WHERE {where} AND {text_id} = {UNKNOWN} ORDER BY rowid"
            )
            read["name"][inline] = [self.strings[text or ""] for (text,) in texts]

        is_range, domains = read["kind"] != _DOMAIN_CREATE, np.zeros(len(read["kind"]), np.int64)
        for row in np.flatnonzero(~is_range):
            in_domain = (read["process"] == read["process"][row]) & (read["domain"] == read["domain"][row])
            domains[in_domain] = read["name"][row]
        if (read["unclosed"] & is_range).any():
            ((last,),) = database.rows(f"SELECT max(max(start), coalesce(max(end), 0)) FROM {NVTX}")
            read["end"] = np.where(read["unclosed"], last, read["end"])
        read |= {
            "domain": domains,
            "style": np.select([read["kind"] == kind for kind in _STYLES], list(_STYLES.values())),
        }
        return trace.table(trace.RANGES, trace.taken(read, is_range))

    def waits(self) -> tuple[pa.Table, pa.Table]:
        """Each wait, joined to the last record of its event before it; and those records."""

        def rows(table: str, **extra: str) -> Columns:
            read = self.database.integers(
                table,
                process="globalPid",
                correlation="correlationId",
                device="deviceId",
                stream="streamId",
                event=self.database.optional(table, "eventId", _NO_ID),
                sync=self.database.optional(table, "eventSyncId", 0),
                **extra,
            )
            stream = np.where(read["stream"] == _NO_ID, UNKNOWN, read["stream"])
            return read | {"process": process_of(read["process"]), "stream": stream}

        waits, records = rows(WAITS, kind="syncType"), rows(EVENTS)
        # New exports number each record (`sync`), and old ones leave it 0, so one key serves both.
        recorded, awaited = ((each["process"], each["event"], each["sync"]) for each in (records, waits))
        last = ordering.last_at_or_before(recorded, records["correlation"], awaited, waits["correlation"])
        last[~np.isin(waits["kind"], (Wait.EVENT, Wait.STREAM_ON_EVENT))] = UNKNOWN
        waits["record"] = ordering.pick(records["correlation"], last, UNKNOWN)
        return trace.table(trace.WAITS, waits), trace.table(trace.RECORDS, records)

    def streams(self) -> pa.Table:
        flagged = self.database.integers(
            STREAMS, process="processId", stream="streamId", kind=self.database.optional(STREAMS, "flag", 0)
        )
        return trace.table(trace.STREAMS, flagged)

    def samples(self) -> pa.Table:
        chains, events = "SAMPLING_CALLCHAINS", "COMPOSITE_EVENTS"
        if not (self.database.has(chains, "symbol", "stackDepth") and self.database.has(events)):
            return trace.table(trace.SAMPLES)
        where = "stackDepth = 0"
        leaves = self.database.integers(chains, where, id="id", name="symbol")
        taken = self.database.integers(events, id="id", time="start", ids="globalTid")
        _, in_leaves, in_taken = np.intersect1d(leaves["id"], taken["id"], return_indices=True)
        names = self._names(leaves["name"][in_leaves])
        columns = {"time": taken["time"][in_taken], "name": names, **host_ids(taken["ids"][in_taken])}
        return trace.table(trace.SAMPLES, columns)

    def details(self, found: Trace) -> linking.Details:
        kernels = self._launches(mangled=self.database.optional(KERNELS, "mangledName", "shortName"))
        kernels |= {"mangled": self._names(kernels["mangled"]), "collective": np.zeros_like(kernels["mangled"])}
        others = found.work.num_rows - len(kernels["mangled"])  # they follow the kernels
        work = {
            key: np.r_[values, np.full(others, UNKNOWN if key == "shared_bytes" else 0)]
            for key, values in kernels.items()
        }
        return linking.Details(self.strings, work, self.operators(found), *self._ranks(found))

    def operators(self, found: Trace) -> Columns:
        operators = per_text(found.strings, column(found.ranges, "name"), self._operator).reshape(-1, 3)
        ranges = dict(zip(("operator", "sequence", "shapes"), operators.T, strict=True))
        absent = ("dtypes", "strides", "arguments", "collective", "library")
        return ranges | dict.fromkeys(absent, np.zeros(len(operators), np.int64))

    def _operator(self, text: str) -> tuple[int, int, int]:
        if not (found := _OPERATOR.match(text)):
            return 0, UNKNOWN, 0
        return self.strings[found["name"]], int(found["sequence"] or UNKNOWN), self.strings[found["shapes"] or ""]

    def _ranks(self, found: Trace) -> tuple[dict[int, int], int | None]:
        """Each process's rank, and how many the job has. A launcher's variables say nothing of its children."""
        variables = rank_variables(self.database)
        name = next((name for name in RANK_VARIABLES if name in variables), "")
        processes = np.unique(column(found.calls, "process")).tolist()
        is_alone = name and len(processes) == 1
        listed = self.database.integers(RANKS, ids="globalTid", rank="rank")
        ranks = {processes[0]: variables[name]} if is_alone else {}
        ranks |= zip(process_of(listed["ids"]).tolist(), listed["rank"].tolist(), strict=True)
        return ranks, variables.get(RANK_VARIABLES[name]) if is_alone else None
