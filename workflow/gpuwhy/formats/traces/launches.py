"""A trace's kernel launches, with what ncu needs to find one again."""

from dataclasses import dataclass

from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.traces import schemas
from gpuwhy.formats.traces.trace import Strings, Trace, Work

_HOST_ORDER = [(key, "ascending") for key in ("process", "correlation", "start_ns")]


@dataclass(frozen=True)
class Launch:
    start: int
    end: int
    name: str
    mangled: str  # empty in a PyTorch trace
    grid: tuple[int, int, int]
    block: tuple[int, int, int]


def of(trace: Trace) -> list[Launch]:
    """In the order in which the host made them."""
    strings = Strings()
    work = schemas.coded("work", trace.tables().work.sort_by(_HOST_ORDER), strings)
    kernels, texts = work["kind"] == Work.KERNEL, strings.all()
    columns = (work[key][kernels].tolist() for key in ("start", "end", "name", "mangled", *schemas.DIMENSIONS))
    rows = zip(*columns, strict=True)
    return [Launch(row[0], row[1], kernel_name(texts[row[2]]), texts[row[3]], row[4:7], row[7:10]) for row in rows]
