"""What a whole capture did, in the few counts by which captures are set side by side."""

import re
from dataclasses import dataclass

import pyarrow as pa

from gpuwhy.analysis.enclosing import NVTX
from gpuwhy.analysis.timeline.model.call_roles import Role, role
from gpuwhy.formats.names import call_name
from gpuwhy.formats.traces.trace import Style, Trace, column, per_text

CALL_KINDS = ("malloc", "free", "memcpy", "stream sync", "device sync", "launch", "other")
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


def library_ranges(trace: Trace) -> list[LibraryRange]:
    """The ranges that are named after a library's call, the largest total first."""
    from gpuwhy.analysis import summaries  # it loads pandas, which a report with no capture does not need

    ranges = summaries.events(trace.ranges)
    is_marked = ranges["style"].isin(NVTX) & per_text(
        trace.strings, column(trace.ranges, "name"), _LIBRARY_CALL.fullmatch, bool
    )
    calls = ranges[is_marked | ((ranges["style"] == Style.LIBRARY_CALL) & (ranges.ns >= 0))]
    calls = calls.assign(name=[call_name(trace.strings[name]) for name in calls.name])
    found = [
        LibraryRange(name, trace.strings[domain], len(ns), int(ns.sum()), float(ns.median()))
        for (domain, name, _), ns in calls.groupby(summaries.RANGE_KEYS).ns
    ]
    return sorted(found, key=lambda each: (-each.total_ns, each.name, each.source))
