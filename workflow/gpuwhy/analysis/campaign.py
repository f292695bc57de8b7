"""What a whole capture did, in the few counts by which captures are set side by side."""

import re
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import pyarrow as pa

from gpuwhy.analysis.timeline.model.call_roles import Role, role
from gpuwhy.formats.names import call_name
from gpuwhy.formats.traces import nsys_sqlite

CALL_KINDS = ("malloc", "free", "memcpy", "stream sync", "device sync", "launch", "other")
# Where nsys puts a library's calls, when the library does not mark them itself with NVTX.
_LIBRARY_TABLES = {"CUBLAS_EVENTS": "cuBLAS", "CUDNN_EVENTS": "cuDNN"}
_LIBRARY_CALL = re.compile(r"(cublas|cudnn|cusparse|cusolver|cufft|curand|cutensor|nccl)[A-Z]\w*")


@dataclass(frozen=True)
class Calls:
    count: int
    total_ns: int


@dataclass(frozen=True)
class LibraryRange:
    name: str
    source: str  # the NVTX domain or the traced library; empty for the program's own range
    count: int
    total_ns: int
    median_ns: float


def kind(name: str) -> str:
    found = role(name)
    if found in (Role.FREE, Role.POOLED) and "Free" in name:
        return "free"
    if found in (Role.ALLOCATE, Role.POOLED) and "alloc" in name.lower():
        return "malloc"
    if "Memcpy" in name and "Graph" not in name:
        return "memcpy"
    if re.search(r"Launch(Cooperative)?Kernel|GraphLaunch", name):
        return "launch"
    return {Role.STREAM_SYNC: "stream sync", Role.DEVICE_SYNC: "device sync"}.get(found, "other")


def calls_by_kind(cuda_api_sum: pa.Table) -> dict[str, Calls]:
    """Each row of the summary is in exactly one kind."""
    rows = [(kind(row["Name"]), row["Num Calls"], row["Total Time (ns)"]) for row in cuda_api_sum.to_pylist()]
    return {
        each: Calls(sum(row[1] for row in rows if row[0] == each), sum(row[2] for row in rows if row[0] == each))
        for each in CALL_KINDS
    }


def kernel_count(cuda_gpu_kern_sum: pa.Table) -> int:
    return sum(cuda_gpu_kern_sum["Instances"].to_pylist())


def library_ranges(nvtx_sum: pa.Table, export: Path) -> list[LibraryRange]:
    """The ranges that are named after a library's call, the largest total first."""
    found = []
    for row in nvtx_sum.to_pylist():
        domain, _, name = row["Range"].partition(":")
        if _LIBRARY_CALL.fullmatch(name):
            found.append(
                LibraryRange(call_name(name), domain, row["Instances"], row["Total Time (ns)"], row["Med (ns)"])
            )
    database = nsys_sqlite.open_export(export)
    for table in filter(database.has, _LIBRARY_TABLES):
        durations: dict[str, list[int]] = {}
        query = f"SELECT value, end - start FROM {table} JOIN StringIds ON id = nameId WHERE end >= start"
        for name, duration_ns in database.rows(query):
            durations.setdefault(call_name(name), []).append(duration_ns)
        found += [
            LibraryRange(name, _LIBRARY_TABLES[table], len(each), sum(each), median(each))
            for name, each in durations.items()
        ]
    return sorted(found, key=lambda each: (-each.total_ns, each.name, each.source))
