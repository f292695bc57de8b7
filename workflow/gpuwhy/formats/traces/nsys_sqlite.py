"""Read an Nsight Systems SQLite export, of any version since 2020."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.traces import nsys_waits, trace
from gpuwhy.formats.traces.nsys_ids import host_ids, process_of
from gpuwhy.formats.traces.sqlite import TIMED, Database
from gpuwhy.formats.traces.trace import FULL, UNKNOWN, Direction, Ints, Strings, Style, Trace, Work, column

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
VERSIONS = ("META_DATA_EXPORT", "EXPORT_META_DATA")

MOST_EVENTS = 60_000_000  # a diagnosis takes about 400 bytes of memory for each

_OPEN = -(2**62)  # in the place of an end that is NULL
_PAGEABLE = 0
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


@dataclass(frozen=True)
class Launch:
    """A kernel launch, with what ncu needs to find it again."""

    start: int
    end: int
    name: str
    mangled: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]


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
        joined = pool.submit(nsys_waits.read, database, WAITS, EVENTS)
        work, ranges, samples = reader.work(), reader.ranges(), reader.samples()
    waits, records = joined.result()
    work = _with_prefetch_calls(work, calls.result(), reader.strings.all())
    return Trace(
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
    )


def _with_prefetch_calls(work: pa.Table, calls: pa.Table, strings: list[str]) -> pa.Table:
    """A prefetch's copies name no call, so each is given to the last prefetch that its process asked for."""
    unlinked = (column(work, "kind") == Work.COPY) & (column(work, "correlation") == 0)
    if not unlinked.any():
        return work
    asks = np.isin(column(calls, "name"), [i for i, text in enumerate(strings) if "MemPrefetch" in text])
    correlation = column(work, "correlation").copy()
    for process in np.unique(column(calls, "process")[asks]):
        ours = np.flatnonzero(asks & (column(calls, "process") == process))
        ours, copies = ours[np.argsort(column(calls, "start")[ours])], unlinked & (column(work, "process") == process)
        asked = np.searchsorted(column(calls, "start")[ours], column(work, "start")[copies])
        correlation[copies] = np.r_[0, column(calls, "correlation")[ours]][asked]
    return trace.table(
        trace.WORK, {name: column(work, name) for name in work.column_names} | {"correlation": correlation}
    )


def read_launches(path: Path) -> list[Launch]:
    """Every kernel launch, in the order in which the host made them."""
    database = open_export(path)
    if not database.has(KERNELS):
        return []
    rows = database.rows(
        f"SELECT start, end, s.value, m.value, gridX, gridY, gridZ, blockX, blockY, blockZ FROM {KERNELS} "
        "JOIN StringIds s ON s.id = demangledName "
        f"JOIN StringIds m ON m.id = {database.optional(KERNELS, 'mangledName', 'shortName')} "
        "ORDER BY globalPid, correlationId, start"
    )
    return [Launch(row[0], row[1], kernel_name(row[2]), row[3], row[4:7], row[7:10]) for row in rows]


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
        used = set(np.unique(column(work, "device")).tolist())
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
        kernels["fill"] = self._fill(count) if matters else np.full(count, FULL)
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

    def _fill(self, kernels: int) -> Ints:
        names = [f"{part}{axis}" for part in ("grid", "block") for axis in "XYZ"]
        names += ["registersPerThread", "staticSharedMemory", "dynamicSharedMemory"]
        if not (present := {name: name for name in names if self.database.has(KERNELS, name)}):
            return np.full(kernels, FULL)
        read = dict.fromkeys(names, np.zeros(kernels, np.int64)) | self.database.integers(KERNELS, TIMED, **present)
        launches = {
            "blocks": read["gridX"] * read["gridY"] * read["gridZ"],
            "threads": read["blockX"] * read["blockY"] * read["blockZ"],
            "registers": read["registersPerThread"],
            "shared_bytes": read["staticSharedMemory"] + read["dynamicSharedMemory"],
        }
        table, names = "TARGET_INFO_GPU", ["smCount", "maxWarpsPerSm", "maxRegistersPerSm", "maxShmemPerSm"]
        if not self.database.has(table, names[0]):
            table = "TARGET_INFO_CUDA_GPU"
            names = [
                "numMultiprocessors",
                *(f"max{n}PerMultiprocessor" for n in ("Warps", "Registers", "SharedMemory")),
            ]
        sms, warps, registers, shared = (self.database.optional(table, name, 0) for name in names)
        gpus = self.database.integers(table, sms=sms, threads=f"32 * {warps}", registers=registers, shared_bytes=shared)
        return trace.fill(**launches, gpu={name: int(values.max(initial=0)) for name, values in gpus.items()})

    def ranges(self) -> pa.Table:
        parts = [self._nvtx()]
        for table, style in ((OS_CALLS, Style.OS_CALL), *((table, Style.ONE_OFF) for table in OVERHEADS)):
            read = self.database.integers(table, TIMED, start="start", end="end", ids="globalTid", name="nameId")
            named = {**read, **host_ids(read["ids"]), "name": self._names(read["name"]), "style": style}
            parts.append(trace.table(trace.RANGES, named))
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
        return trace.table(trace.RANGES, {name: values[is_range] for name, values in read.items()})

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
