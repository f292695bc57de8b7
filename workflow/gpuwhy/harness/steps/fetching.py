"""What a DataLoader's worker would run and read: the user's functions, and the objects that they reach."""

from __future__ import annotations

import ast
import dis
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from gpuwhy.harness.steps import places

MOST_ITEMS = 16  # of a list or a dict; the others are taken to be like those
MOST_OBJECTS = 5000
_ENTRIES = ("__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward")
_BARE = ("Dataset", "IterableDataset", "Iterable", "Iterator", "Module")  # base classes that read nothing
_CONSTANTS = (str, bytes, int, float, complex, range, type(None))


class Fetching:
    def __init__(self, dataset: Any, collate: Any) -> None:
        self.dataset = dataset
        self.held: dict[str, list[Any]] = {}  # by the name of an attribute or a variable: what may be changed in place
        self.functions: list[ast.AST] = []
        self._globals: list[tuple[Mapping[str, Any], str]] = []  # those that they read
        self.enclosed: set[tuple[str, str]] = set()  # the file and name of each that they take from a function
        self._attributes: list[Mapping[str, Any]] = []  # of each object
        self.named = {*_ENTRIES, "tensors"}  # what its functions mention, and what a TensorDataset reads
        self._members: dict[tuple[object, str], Any] = {}  # by owner and name, until some function names them
        self._namespaces: list[Any] = []  # the user's classes and modules that it reaches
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

    def read(self) -> Iterator[tuple[tuple[int, str], Any]]:
        """Each global and attribute that it reads, as it is now. The key has its owner and its name."""
        named = ((own, name) for own in self._attributes for name in self.named & own.keys())
        return (((id(own), name), own.get(name)) for own, name in (*self._globals, *named))

    def holds(self, value: Any) -> bool:
        return any(value is each for values in self.held.values() for each in values)

    def reads(self, owner: Any, attribute: str) -> bool:
        """A library's dataset, transform or collator is taken to read each that it has."""
        is_held = self.holds(owner)
        if attribute in self.named:
            return is_held or any(owner is each for each in self._namespaces)
        return is_held and attribute in places.attributes(owner) and _runs_library_code(type(owner))

    def reads_global(self, names: Mapping[str, Any], name: str) -> bool:
        return any(names is own and name == each for own, each in self._globals)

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
            self._namespaces += [value] * bool(own)
            self._members |= {(value, key): each for key, each in own.items()}
        else:
            owners = list(filter(places.is_own_class, (value if issubclass(kind, type) else kind).__mro__))
            self._namespaces += owners
            self._members |= {(owner, key): each for owner in owners for key, each in vars(owner).items()}
            own = {} if issubclass(kind, type) else places.attributes(value)
            self._attributes.append(own)
            is_dataset = hasattr(kind, "__getitem__") or hasattr(kind, "__iter__")
            if owners and not is_dataset:  # it may be the whole trainer, so only what is named counts
                self._members |= {(id(value), key): each for key, each in own.items()}
            else:
                yield from list(own.items())

    def _of_function(self, function: Any) -> Iterator[tuple[str, Any]]:
        yield function.__name__, vars(function).get("__wrapped__")
        if not places.is_users((code := function.__code__).co_filename):
            return
        self.functions += filter(None, [places.definition(code)[1]])
        self.named |= {name for each in _codes(code) for name in each.co_names}
        steps = (step for each in _codes(code) for step in dis.get_instructions(each))
        for name in sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")}):
            self._globals.append((function.__globals__, name))
            yield name, function.__globals__.get(name)
        self.enclosed |= {(code.co_filename, name) for name in code.co_freevars}
        yield from enclosed(function)


def _runs_library_code(kind: type) -> bool:
    """As it is indexed, read or called."""
    bare = _BARE if places.is_own_class(kind) else ()
    bases = (each for each in kind.__mro__ if each.__name__ not in bare and not places.is_own_class(each))
    return any(name in vars(each) for each in bases for name in ("__getitem__", "__iter__", "__call__"))


def enclosed(function: Any) -> Iterator[tuple[str, Any]]:
    """The variables that it takes from the functions around it."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    yield from (each for inner in code.co_consts if isinstance(inner, CodeType) for each in _codes(inner))
