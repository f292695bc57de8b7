"""What a DataLoader's worker would run and read: the user's functions, and the objects that they reach."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.variables import FUNCTIONS

MOST_ITEMS = 16  # of a list or a dict; the others are taken to be like those
MOST_OBJECTS = 5000
_ENTRIES = ("__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward")
_CONSTANTS = (str, bytes, int, float, complex, range, type(None))


class Fetching:
    def __init__(self, dataset: Any, collate: Any) -> None:
        self.held: dict[str, list[Any]] = {}  # by the name of an attribute or a variable: what may be changed in place
        self._starts: set[places.Site] = set()  # each function's first line, with its decorators
        self.named = set(_ENTRIES)  # each attribute and global that those functions mention
        self._members: dict[tuple[object, str], Any] = {}  # by owner and name, until some function names them
        seen: dict[int, Any] = {}
        waiting = deque([("dataset", dataset), ("collate_fn", collate)])
        while waiting and len(seen) < MOST_OBJECTS:
            name, value = waiting.popleft()
            if not issubclass(type(value), _CONSTANTS):
                is_code = issubclass(type(value), (FunctionType, MethodType, ModuleType, type))
                self.held.setdefault(name, []).extend([value] * (not is_code))
                waiting += [] if id(value) in seen else list(self._inside(name, value))
                seen[id(value)] = value
                waiting.extendleft(
                    [(key[1], self._members.pop(key)) for key in list(self._members) if key[1] in self.named]
                )

    @cached_property
    def functions(self) -> list[ast.AST]:
        trees = {file: places.tree_of(file) for file, _ in self._starts}
        found = ((file, node) for file, tree in trees.items() for node in ast.walk(tree) if isinstance(node, FUNCTIONS))
        return [
            node
            for file, node in found
            if (file, min(each.lineno for each in (node, *node.decorator_list))) in self._starts
        ]

    def holds(self, value: Any) -> bool:
        return any(value is each for values in self.held.values() for each in values)

    def _inside(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        kind = type(value)
        if kind is FunctionType:
            yield from self._of_function(value)
        elif kind in (MethodType, partial):
            yield from (
                (name, getattr(value, part, None)) for part in ("__func__", "__self__", "func", "args", "keywords")
            )
        elif kind in (property, staticmethod, classmethod):
            yield name, value.fget if kind is property else value.__func__
        elif issubclass(kind, dict):
            yield from ((name, each) for each in islice(dict.values(value), MOST_ITEMS))
        elif kind in (list, tuple):
            yield from ((name, each) for each in value[:MOST_ITEMS])
        elif kind is ModuleType:
            own = vars(value) if places.is_users(str(vars(value).get("__file__"))) else {}
            self._members |= {(value, key): each for key, each in own.items()}
        else:
            owners = list(filter(places.is_own_class, (value if issubclass(kind, type) else kind).__mro__))
            self._members |= {(owner, key): each for owner in owners for key, each in vars(owner).items()}
            own = {} if issubclass(kind, type) else dict(places.attributes(value))
            is_dataset = hasattr(kind, "__getitem__") or hasattr(kind, "__iter__")
            if owners and not is_dataset:  # it may be the whole trainer, so only what is named counts
                self._members |= {(id(value), key): each for key, each in own.items()}
            else:
                yield from own.items()

    def _of_function(self, function: Any) -> Iterator[tuple[str, Any]]:
        yield function.__name__, vars(function).get("__wrapped__")
        if not places.is_users((code := function.__code__).co_filename):
            return
        self._starts.add(places.start_of(code))
        self.named |= (names := {name for each in _codes(code) for name in each.co_names})
        yield from ((name, function.__globals__.get(name)) for name in sorted(names))
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # it has no value yet
                yield name, cell.cell_contents


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    yield from (each for inner in code.co_consts if isinstance(inner, CodeType) for each in _codes(inner))
