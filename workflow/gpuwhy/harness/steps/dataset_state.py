"""Each of a DataLoader's workers has its own copy of the dataset. Find what the program would lose by that.

What a worker adds to its copy never reaches the program. What the program changes never reaches a worker that lives on.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Sized
from typing import Any

from gpuwhy.harness.steps import places, variables, writes
from gpuwhy.harness.steps.fetching import Fetching
from gpuwhy.harness.steps.places import Site
from gpuwhy.harness.steps.writes import Place

LEAST_CACHED = 24  # samples; a few steps fetch more, and a dataset seldom keeps so many open files
_MAKING = ("__init__", "__post_init__")
_TIDYING = ("close", "__del__", "__getstate__")


def lost_record(fetching: Fetching) -> tuple[str, Site] | None:
    """Something that fetching a sample adds to, and where other code reads that."""
    added = {writes.name_of(node): (node, place) for node, place in _additions(fetching)}
    for place in writes.everywhere() if added else ():
        node, writer = added.get(name := writes.name_of(place.node), (None, None))
        if not (name and writer) or writes.is_stored(place.node) or _is_shared(fetching.held.get(name, [])):
            continue
        is_own = isinstance(place.node, ast.Attribute) and writes.name_of(place.node.value) == "self"
        is_same = place.owner is writer.owner if is_own else isinstance(place.node, (ast.Attribute, type(node)))
        if is_same and not (place.is_in(fetching.functions) or place.is_named(*_MAKING, *_TIDYING, "__len__")):
            return name, place.site
    return None


def filled_cache(fetching: Fetching) -> str | None:
    """The name of something in which it has kept many samples so far."""
    names = {writes.name_of(node) for node, place in _additions(fetching) if not _is_appended(place)}
    for name, values in fetching.held.items():
        counts = [each.cache_info().currsize for each in values if hasattr(type(each), "cache_info")]
        counts += [len(each) for each in values if name in names and isinstance(each, Sized) and not _is_shared([each])]
        if max(counts, default=0) >= LEAST_CACHED:
            return name
    return None


def may_change(fetching: Fetching) -> bool:
    """Whether any other code of the user's may change what a worker reads. In doubt, it may."""
    frames, held = places.frames(), {name for name, values in fetching.held.items() if values}
    outside = {name for frame in frames for name in places.names_for(frame, fetching.holds)}
    running = {places.start_of(frame.f_code) for frame in frames}

    def is_theirs(node: ast.Name, place: Place) -> bool:
        """A function that is not running has its own variables."""
        return place.is_in(running) or not any(node.id in writes.own_variables(each) for each in place.functions)

    def is_held(node: ast.Name | ast.Attribute, place: Place) -> bool:
        if isinstance(node, ast.Attribute):
            return node.attr in held | outside
        return node.id in outside | (held & fetching.variables) and is_theirs(node, place)

    bindings: Counter[tuple[str, str]] = Counter()
    for place in (each for each in writes.everywhere() if not each.is_in(fetching.functions)):
        node, is_stored = place.node, writes.is_stored(place.node)
        if isinstance(node, ast.Name) and is_stored and node.id in fetching.variables and is_theirs(node, place):
            is_again = place.is_in_loop or any(node.id in variables.declared(each) for each in place.functions)
            bindings[place.site.file, node.id] += 1 + is_again
        is_set = isinstance(node, ast.Attribute) and is_stored and node.attr in fetching.attributes
        if not place.is_named(*_MAKING) and (is_set or any(is_held(each, place) for each in writes.touched(place))):
            return True
    return any(count > 1 for count in bindings.values())


def is_read_once(names: set[tuple[Site, str]]) -> bool:
    """Whether each of a loader's variables, as some line sees it, is looped over or passed on in only one place.

    Workers that live on have one position, so a second pass in the middle of an epoch would end the epoch.
    """
    for at, name in names:
        named = [
            each for each in writes.everywhere() if each.site.file == at.file and writes.name_of(each.node) == name
        ]
        scope = next((each.functions[-1:] for each in writes.everywhere() if each.site == at), [])
        is_local = any(name in writes.own_variables(each) for each in scope)
        if sum(_hands_on(each) for each in named if not is_local or scope[0] in each.functions) > 1:
            return False
    return True


def _hands_on(place: Place) -> bool:
    parent = place.around[-1]
    is_measured = isinstance(parent, ast.Call) and writes.name_of(parent.func) == "len"
    return not (writes.is_stored(place.node) or is_measured or isinstance(parent, (ast.Attribute, ast.Subscript)))


def _additions(fetching: Fetching) -> Iterator[tuple[ast.AST, Place]]:
    own = (place for place in writes.everywhere() if place.is_in(fetching.functions))
    return ((node, place) for place in own if (node := writes.added_to(place)))


def _is_appended(place: Place) -> bool:
    """A list that only grows is a log, or a stream's buffer."""
    return isinstance(place.node, ast.Call) and writes.name_of(place.node.func) not in ("setdefault", "update")


def _is_shared(values: list[Any]) -> bool:
    """With the workers, as a tensor in shared memory and the objects of `multiprocessing` are."""
    in_memory = (each.is_shared() for each in values if hasattr(type(each), "is_shared"))
    return any(in_memory) or any(type(each).__module__.startswith("multiprocessing") for each in values)
