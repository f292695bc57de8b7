"""The two loops that can't be written as array operations. A large graph runs them compiled."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpuwhy.formats.trace import Ints

# Below this, interpreting every replay takes less time than importing Numba does.
COMPILED_FROM_EDGES = 150_000


def _relax(order: Any, source: Any, target: Any, weight: Any, time: Any, via: Any) -> None:
    for position in range(len(order)):
        edge = order[position]
        arrival = time[source[position]] + weight[edge]
        if arrival > time[target[position]]:
            time[target[position]] = arrival
            via[target[position]] = position


def _walk_back(source: Any, via: Any, node: Any, path: Any) -> Any:
    length = 0
    while via[node] >= 0:
        path[length] = via[node]
        node = source[via[node]]
        length += 1
    return length


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    import numba

    try:
        compiled: Callable[..., Any] = numba.njit(cache=True, nogil=True)(function)
    except RuntimeError:  # no folder can hold the cache
        compiled = numba.njit(nogil=True)(function)
    return compiled


def longest_paths(order: Ints, source: Ints, target: Ints, weight: Ints, nodes: int) -> tuple[Ints, Ints]:
    """Each node's earliest time, and the position of the edge that sets it. No node is earlier than time 0.

    `source` and `target` are in an order that respects dependencies; `order` gives each one's place in `weight`.
    """
    time, via = np.full(nodes, -1, np.int64), np.full(nodes, -1, np.int64)
    time[-1] = 0  # the origin
    if len(order) >= COMPILED_FROM_EDGES:
        _compiled(_relax)(order, source, target, weight, time, via)
        return time, via
    lists = [values.tolist() for values in (order, source, target, weight, time, via)]
    _relax(*lists)
    return np.array(lists[-2], np.int64), np.array(lists[-1], np.int64)


def path_to(node: int, source: Ints, via: Ints) -> Ints:
    """The positions of the edges that lead to a node, earliest first."""
    path = np.empty(len(via), np.int64)
    length = (_compiled(_walk_back) if len(source) >= COMPILED_FROM_EDGES else _walk_back)(source, via, node, path)
    return path[:length][::-1]


def warm_up() -> None:
    """Import Numba and load the compiled loops, so that another thread can do it while a large trace is read."""
    one = np.zeros(1, np.int64)
    _compiled(_relax)(one, one, one, one, one, one)
    _compiled(_walk_back)(one, one - 1, 0, one)
