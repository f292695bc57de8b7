"""What a DataLoader's worker would run and read: the user's functions, and the objects and names that they reach."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from gpuwhy.harness.steps import places

MOST_ITEMS = 64  # of a list or a dict that is looked into
MOST_OBJECTS = 5000
_ENTRIES = ("__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward")
_CONSTANTS = (str, bytes, int, float, complex, range, type(None))


class Fetching:
    def __init__(self, dataset: Any, collate: Any) -> None:
        self.functions: set[places.Site] = set()  # the first line of each, with its decorators
        self.attributes: set[str] = set(_ENTRIES)  # those that it may read, of any object
        self.variables: set[str] = set()  # those that its functions take from around them
        self.held: dict[str, list[Any]] = {}  # by the name of an attribute or a variable: what may be changed in place
        self._seen: dict[int, Any] = {}
        self._methods: dict[tuple[type, str], Any] = {}  # of the objects' classes, until some function names them
        waiting = [("dataset", dataset), ("collate_fn", collate)]
        while waiting and len(self._seen) < MOST_OBJECTS:
            name, value = waiting.pop(0)
            if not issubclass(type(value), _CONSTANTS):
                is_code = issubclass(type(value), (FunctionType, MethodType, ModuleType, type))
                self.held.setdefault(name, []).extend([value] * (not is_code))
                waiting += [] if id(value) in self._seen else list(self._inside(name, value))
                self._seen[id(value)] = value
            named = [key for key in self._methods if key[1] in self.attributes] * (not waiting)
            waiting += [(key[1], self._methods.pop(key)) for key in named]

    def holds(self, value: Any) -> bool:
        return any(value is each for values in self.held.values() for each in values)

    def _inside(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        kind = type(value)
        if kind is FunctionType:
            yield from self._of_function(value)
        elif kind in (MethodType, partial):
            parts = ("__func__", "__self__", "func", "args", "keywords")
            yield from ((name, getattr(value, part, None)) for part in parts)
        elif kind in (property, staticmethod, classmethod):
            yield name, value.fget if kind is property else value.__func__
        elif issubclass(kind, (list, tuple, dict)):
            items = value.values() if issubclass(kind, dict) else value
            yield from ((name, each) for each in (items if len(value) <= MOST_ITEMS else ()))
        elif kind is ModuleType:
            own = vars(value) if places.is_users(str(vars(value).get("__file__"))) else {}
            self._methods |= {(value, key): each for key, each in own.items()}
        else:
            owners = (each for each in (value if issubclass(kind, type) else kind).__mro__ if places.is_own_class(each))
            self._methods |= {(owner, key): each for owner in owners for key, each in vars(owner).items()}
            own = {} if issubclass(kind, type) else getattr(value, "__dict__", {})
            self.attributes.update(own)
            yield from list(own.items())

    def _of_function(self, function: Any) -> Iterator[tuple[str, Any]]:
        yield from ((function.__name__, each) for each in [vars(function).get("__wrapped__")])
        if not places.is_users((code := function.__code__).co_filename):
            return
        self.functions.add(places.start_of(code))
        names = {name for each in _codes(code) for name in each.co_names}
        around = {name: value for name, value in function.__globals__.items() if name in names}
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # it has no value yet
                around[name] = cell.cell_contents
        self.attributes |= names
        self.variables |= {*around, *code.co_freevars}
        yield from around.items()


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    yield from (each for inner in code.co_consts if isinstance(inner, CodeType) for each in _codes(inner))
