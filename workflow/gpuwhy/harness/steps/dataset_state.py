"""Each of a DataLoader's workers has its own copy of the dataset. Find what the program would lose by that.

Most of it goes by the user's source, since a few steps may never reach the line that matters.
"""

from __future__ import annotations

import ast
import linecache
import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from gpuwhy.harness.steps import places, variables
from gpuwhy.harness.steps.fetching import MOST_ITEMS, Fetching
from gpuwhy.harness.steps.places import Site
from gpuwhy.harness.steps.variables import FUNCTIONS, last_name

MOST_COMPARED = 100_000  # of the items of a list or an array
MOSTLY_KEPT = 0.7  # of the samples that were fetched; some may have come twice
COLLECTING = (*variables.COLLECTING, "appendleft", "setdefault")
_UNIMPORTANT = ("__init__", "__post_init__", "__len__", "__del__", "__getstate__", "close")


def is_read_again() -> bool:
    """Whether the loader whose pass begins now may have further passes. A trainer's has."""
    sites = [places.site_of(frame) for frame in places.frames()]
    loops = sum(len(places.loops_around(site)) for site in sites)
    is_kept = bool(sites) and "iter(" in linecache.getline(*sites[-1])
    return loops != (0 if is_kept else 1) or bool(places.mentions("StopIteration"))


def lost_record(fetching: Fetching) -> tuple[str, Site] | None:
    """Something that fetching a sample adds to, and where other code reads that."""
    for name, (target, writer) in _additions(fetching).items():
        for file in (each for each in places.own_files() if name.encode() in Path(each).read_bytes()):
            for node, owner in _reads(places.tree_of(file), name, fetching.functions):
                is_of_self = isinstance(node, ast.Attribute) and last_name(node.value) == "self"
                if (owner and writer in owner.body) if is_of_self else isinstance(node, (ast.Attribute, type(target))):
                    return name, Site(file, node.lineno)
    return None


def own_counter(fetching: Fetching) -> str | None:
    """A number that each fetch counts up, and that fetching goes by, as a curriculum does."""
    nodes = [node for function in fetching.functions for node in ast.walk(function)]
    idle = {each for node in nodes if _is_cyclic_or_shown(node) for each in ast.walk(node)}
    read = {last_name(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Load) and node not in idle}
    for name, (target, function) in _additions(fetching).items():
        is_each_time = any(getattr(each, "target", None) is target for each in ast.iter_child_nodes(function))
        if is_each_time and name in read and name not in fetching.held:
            return name
    return None


def _is_cyclic_or_shown(node: ast.AST) -> bool:
    is_printed = isinstance(node, ast.Call) and last_name(node.func) == "print"
    return is_printed or isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "op", None), ast.Mod)


def saved_position(fetching: Fetching) -> Site | None:
    """Where the program asks a stream how far it has been read, as for a checkpoint."""
    stream = sys.modules["torch"].utils.data.IterableDataset
    named = (each for frame in places.frames() for each in {**frame.f_globals, **frame.f_locals}.items())
    held = ((name, each) for name, values in fetching.held.items() for each in values)
    streams = ((name, each) for name, each in (*held, *named) if issubclass(type(each), stream))
    names = {name for name, each in streams if hasattr(type(each), "state_dict") and fetching.holds(each)}
    return next(iter(places.anywhere(rf"\b({'|'.join(names)})\.state_dict\(")), None) if names else None


def filled_cache(fetching: Fetching, fetched: int, length: int) -> str | None:
    """The name of something that has an item for each sample that was `fetched` so far, or for each that there is."""
    names = _additions(fetching)
    for name, values in fetching.held.items():
        counts = [each.cache_info().currsize for each in values if hasattr(type(each), "cache_info")]
        counts += [_length(each) for each in values if name in names]
        if any(MOSTLY_KEPT * min(fetched, length) <= count <= fetched or count >= length for count in counts):
            return name
    return None


def fingerprints(fetching: Fetching) -> dict[tuple[int, str], object]:
    """Of each thing that fetching reads. One differs if that has been changed, by whatever code."""
    return {key: _fingerprint(value) for key, value in fetching.read()}


def _fingerprint(value: Any, depth: int = 2) -> object:
    kind = type(value)
    if kind in (bool, int, float, str):
        return repr(value)
    if issubclass(kind, sys.modules["torch"].Tensor):
        return id(value), None if is_shared(value) or value.is_inference() else value._version
    if kind.__name__ == "ndarray" and kind.__module__ == "numpy":
        return id(value), hash(value.flat[:: value.size // MOST_COMPARED + 1].tobytes())
    if kind in (list, tuple, dict, deque, set) and depth:
        items = list(islice(value.values() if kind is dict else value, MOST_COMPARED if depth > 1 else MOST_ITEMS))
        return len(value), [
            _fingerprint(each, depth - 1) if at < MOST_ITEMS else id(each) for at, each in enumerate(items)
        ]
    return id(value)


def _additions(fetching: Fetching) -> dict[str, tuple[ast.expr, ast.AST]]:
    """By name: what fetching counts up or collects in, other than a local variable, and the function that does so."""
    found = {}
    for function in fetching.functions:
        own = set(variables.bound(function)) - variables.declared(function) - {"self", "cls"}
        for target in filter(None, map(_added_to, ast.walk(function))):
            root, values = target, fetching.held.get(name := last_name(target), [None])
            while isinstance(root, (ast.Attribute, ast.Subscript)):
                root = root.value
            if isinstance(root, ast.Name) and root.id not in own and not all(map(is_shared, values)):
                found[name] = target, function
    return found


def _added_to(node: ast.AST) -> ast.expr | None:
    target: ast.expr | None = None
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in COLLECTING:
        target = node.func.value
    elif isinstance(node, ast.AugAssign):
        target = node.target
    elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        target = node
    while isinstance(target, ast.Subscript):
        target = target.value
    return target


def _reads(node: ast.AST, name: str, skipped: list[ast.AST], owner: Any = None) -> Iterator[tuple[Any, Any]]:
    """Each use of a name, other than as a function, with the class that it is in."""
    if isinstance(node, FUNCTIONS) and (node in skipped or node.name in _UNIMPORTANT):
        return
    if last_name(node) == name and isinstance(getattr(node, "ctx", None), ast.Load):
        yield node, owner
    for inner in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.Call) and inner is node.func and last_name(inner) == name):
            yield from _reads(inner, name, skipped, node if isinstance(node, ast.ClassDef) else owner)


def _length(value: Any) -> int:
    is_array = hasattr(type(value), "ndim") and value.ndim
    return len(value) if is_array or isinstance(value, (list, dict)) else 0


def is_shared(value: Any) -> bool:
    """With the workers, as a tensor in shared memory and the objects of `multiprocessing` are."""
    in_memory = hasattr(type(value), "is_shared") and value.is_shared()
    return bool(in_memory or type(value).__module__.startswith("multiprocessing"))
