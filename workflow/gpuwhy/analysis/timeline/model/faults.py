"""The time that kernels and the host lose to page faults in managed memory."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.model.events import Events
from gpuwhy.formats.traces.ordering import nothing
from gpuwhy.formats.traces.trace import FULL, Direction, Flags, Ints, column

# A trace times the moving of pages, not the handling of the faults between. Moves this close are one burst (H100).
GPU_BURST_GAP_NS = 250_000
HOST_BURST_GAP_NS = 500_000
FIRST_MOVE_NS = 500_000  # from the start of a kernel that faults at once
LONG_BURST_NS = 1_000_000  # during a shorter one, a kernel's other warps have work to do


@dataclass(frozen=True)
class Faults:
    in_work: Ints  # the part of each kernel's time
    work_bytes: Ints
    in_gap: Ints  # the part of the gap before each call
    gap_bytes: Ints


def find(table: pa.Table, origin: int, events: Events, gap: Ints) -> Faults:
    calls, works = events.calls, events.works
    if not table.num_rows:
        return Faults(*(nothing(len(rows)) for rows in (works, works, calls, calls)))
    found = Faults(*(np.zeros(len(rows), np.int64) for rows in (works, works, calls, calls)))
    process, device, size = (column(table, name) for name in ("process", "device", "bytes"))
    start, end = (column(table, edge) - origin for edge in ("start", "end"))
    on_host = column(table, "direction") == Direction.TO_HOST

    def moved_bytes(rows: Flags, first: Ints, last: Ints) -> Ints:
        by_time = np.argsort(start[rows])
        times, so_far = start[rows][by_time], np.r_[0, np.cumsum(size[rows][by_time])]
        moved: Ints = so_far[np.searchsorted(times, last)] - so_far[np.searchsorted(times, first)]
        return moved

    for owner, gpu in set(zip(process[~on_host].tolist(), device[~on_host].tolist(), strict=True)):
        rows = ~on_host & (process == owner) & (device == gpu)
        ours = (works.process == owner) & (works.device == gpu) & works.computes
        bursts = _bursts(start[rows], end[rows], GPU_BURST_GAP_NS)
        found.in_work[ours] = _stalled(bursts, works.start[ours], works.end[ours], works.fill[ours])
        found.work_bytes[ours] = moved_bytes(rows, works.start[ours], works.end[ours])
    for owner in np.unique(process[on_host]):
        rows, ours = on_host & (process == owner), calls.process == owner
        first, last = (calls.start - gap)[ours], calls.start[ours]
        found.in_gap[ours] = _bursts(start[rows], end[rows], HOST_BURST_GAP_NS).overlap(first, last)
        found.gap_bytes[ours] = moved_bytes(rows, first, last)
    return found


def _bursts(start: Ints, end: Ints, gap_ns: int) -> Spans:
    merged = Spans.union(start, end + gap_ns)
    return Spans(merged.start, merged.end - gap_ns)


def _stalled(bursts: Spans, start: Ints, end: Ints, fill: Ints) -> Ints:
    """A kernel stands still during long bursts, and from its start through a first burst that is much of it."""
    long = bursts.end - bursts.start >= LONG_BURST_NS
    first = np.minimum(np.searchsorted(bursts.end, start, "right"), len(bursts) - 1)
    until = np.clip(bursts.end[first], start, end)
    at_once = bursts.start[first] < np.minimum(start + FIRST_MOVE_NS, end)
    until = np.where(at_once & (long[first] | (2 * (until - start) >= end - start)), until, start)
    stalled: Ints = until - start + Spans(bursts.start[long], bursts.end[long]).overlap(until, end)
    # Blocks that compute while others fault hide some of that. The last wave runs after the last page came, and so
    # shows what each wave takes. Where that would overfill the kernel, the faults had stopped before its last wave.
    last_page = bursts.end[np.maximum(np.searchsorted(bursts.start, end) - 1, 0)]
    computing = (np.maximum(end - last_page, 0) * np.maximum(fill / FULL, 1)).astype(np.int64)
    return np.where(computing <= end - start, np.minimum(stalled, end - start - computing), stalled)
