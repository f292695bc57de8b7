"""The overheads that a trace lists: the profiler's own, and CUDA's, which the program pays with no profiler too."""

import re
from collections.abc import Iterator
from enum import Enum

import numpy as np

from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.model.columns import Calls, Ranges
from gpuwhy.formats.traces.trace import Flags, Ints, Style, Trace


class Overhead(Enum):
    """Each value is its name for a reader."""

    JIT = "CUDA's JIT compiler"
    LOADING = "CUDA's lazy loading of modules and kernels"
    FULL_QUEUE = "a full command buffer"
    PROFILER = "the profiler's own work"


_NAMES = {
    Overhead.JIT: re.compile(r"JIT|(?i:compil)"),
    Overhead.LOADING: re.compile(r"(?i)lazy|(module|function).loading"),
    Overhead.FULL_QUEUE: re.compile(r"(?i)command.buffer"),
}


def _kind(name: str) -> Overhead:
    return next((kind for kind, pattern in _NAMES.items() if pattern.search(name)), Overhead.PROFILER)


def spans(trace: Trace, origin: int, calls: Calls, kind: Overhead) -> Iterator[tuple[Spans, Ints]]:
    """For each thread, its overheads of one kind, and its calls. PyTorch's profiler names no thread, so all count."""
    listed = Ranges.of(trace, [Style.ONE_OFF]).since(origin)
    for process, thread, found in listed.take(listed.named(lambda name: _kind(name) is kind)).by_thread():
        near = (calls.end >= found.start[0]) & (np.r_[found.end[-1], calls.end[:-1]] <= found.end[-1])
        hit = np.flatnonzero(near | ((calls.end >= found.start[0]) & np.r_[True, np.diff(calls.thread) != 0]))
        yield found, hit[((calls.process[hit] == process) & (calls.thread[hit] == thread)) | (process < 0)]


def queue_full(trace: Trace, origin: int, calls: Calls) -> Flags:
    """The calls that waited for the GPU to make room for them."""
    found = np.zeros(len(calls), bool)
    for full, rows in spans(trace, origin, calls, Overhead.FULL_QUEUE):
        found[rows] |= full.overlap(calls.start[rows], calls.end[rows]) > 0
    return found
