"""The two loops that can't be written as array operations. A large graph runs them compiled, from loops.c."""

import ctypes
from pathlib import Path

import numpy as np

from gpuwhy.formats.traces.trace import Ints
from gpuwhy.toolchain import native

COMPILED_FROM_EDGES = 50_000  # below this, interpreting every replay is quicker than compiling once


def compiled(edges: int) -> ctypes.CDLL | None:
    return native.load(Path(__file__).with_suffix(".c")) if edges >= COMPILED_FROM_EDGES else None


def _pointers(kind: type, *arrays: Ints) -> list[ctypes.c_void_p]:
    assert all(array.dtype == kind and array.flags.c_contiguous for array in arrays)
    return [ctypes.c_void_p(array.ctypes.data) for array in arrays]


def longest_paths(order: Ints, source: Ints, target: Ints, weight: Ints, nodes: int) -> tuple[Ints, Ints]:
    """Each node's earliest time, and the position of the edge that sets it. The last node is the origin, at time 0.

    `source` and `target` are in an order that respects dependencies; `order` gives each one's place in `weight`.
    """
    time, via = np.full(nodes, -1, np.int64), np.full(nodes, -1, np.int32)
    time[-1] = 0
    if library := compiled(len(order)):
        edges = _pointers(np.int32, order, source, target)
        library.relax(ctypes.c_int64(len(order)), *edges, *_pointers(np.int64, weight, time), *_pointers(np.int32, via))
        return time, via
    times, vias = time.data, via.data
    for position, (start, end, lag) in enumerate(zip(source.data, target.data, weight[order].data, strict=True)):
        if (arrival := times[start] + lag) > times[end]:
            times[end], vias[end] = arrival, position
    return time, via


def path_to(node: int, source: Ints, via: Ints) -> Ints:
    """The positions of the edges that lead to a node, earliest first."""
    path, length = np.empty(len(via), np.int32), 0
    if library := compiled(len(source)):
        library.walk_back.restype = ctypes.c_int64
        length = library.walk_back(
            ctypes.c_int64(node), ctypes.c_int64(len(via)), *_pointers(np.int32, source, via, path)
        )
    else:
        while length < len(via) and via[node] >= 0:
            path[length], node, length = via[node], source[via[node]], length + 1
    return path[:length][::-1].copy()
