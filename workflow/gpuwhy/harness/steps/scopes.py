"""What an expression in the user's source may stand for, given the objects that exist now. None of their code runs."""

from __future__ import annotations

import ast
import inspect
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, product
from types import FrameType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.fetching import enclosed
from gpuwhy.harness.steps.variables import last_name

Values = list[Any]  # each that it may be; empty where that is not known
MOST_VALUES = 32
MOST_NESTED = 2  # calls whose results are followed
_SAME_ITEMS = ("list", "tuple", "sorted", "reversed", "iter", "values", "copy")
_SEQUENCES = (list, tuple, set, frozenset, deque)


class Scope:
    def __init__(self, code: Any, names: Mapping[str, Any], given: dict[str, Values], dataset: Any, depth: int) -> None:
        """A loader that can't be told is taken for the one that reads `dataset`."""
        self.file, self.globals, self._dataset, self._depth = places.definition(code)[0], names, dataset, depth
        self.locals: dict[str, Values] = {name: [] for name in code.co_varnames + code.co_cellvars} | given
        # As in `Fetching.enclosed`: the variables that it may share with other functions.
        self.cells = {(code.co_filename, name) for name in code.co_cellvars + code.co_freevars}
        self._own = set(self.locals)
        self._first = given.get(code.co_varnames[0], []) if code.co_argcount else []

    @staticmethod
    def of_frame(frame: FrameType, dataset: Any) -> Scope:
        own = {} if frame.f_locals is frame.f_globals else {name: [each] for name, each in frame.f_locals.items()}
        return Scope(frame.f_code, frame.f_globals, own, dataset, 0)

    def is_local(self, variable: str) -> bool:
        return variable in self._own

    def called(self, call: ast.Call) -> Iterator[tuple[ast.AST, Scope]]:
        """The user's functions that it may run. A library is taken to call one that it is given, with the rest."""
        values, named = self._arguments(call)
        functions = self.values(call.func)
        yield from (own := [body for each in functions for body in entered(each, values, named, self._dataset)])
        if not own:
            given = [*values, *named.values()]
            for at, passed in enumerate(given):
                rest = [[*some, *items(some)] for some in given[at + 1 :]]
                for each in (each for each in passed if type(each) in (FunctionType, MethodType, partial)):
                    yield from entered(each, rest, {}, self._dataset)

    def is_own(self, call: ast.Call) -> bool:
        return any(next(entered(each, [], {}, self._dataset), None) for each in self.values(call.func))

    def bind(self, node: ast.AST) -> None:
        """For the statements after it. A variable keeps what it has where nothing is known of its new value."""
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value and (values := self.values(node.value)):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, values)
        for loop in [node] if isinstance(node, ast.For) else getattr(node, "generators", ()):
            self._loop(loop.target, loop.iter)

    def _loop(self, target: ast.expr, over: ast.expr) -> None:
        if not (isinstance(target, ast.Tuple) and isinstance(over, ast.Call)):
            self._assign(target, items(self.values(over)))
        elif last_name(over.func) == "items" and isinstance(over.func, ast.Attribute):
            self._loop(target.elts[-1], over.func.value)
        elif last_name(over.func) in ("enumerate", "zip"):
            for part, each in zip(target.elts[last_name(over.func) == "enumerate" :], over.args):
                self._loop(part, each)

    def _assign(self, target: ast.expr, values: Values) -> None:
        if isinstance(target, ast.Name) and values:
            self.locals[target.id] = values

    def values(self, node: ast.AST) -> Values:
        return list(islice((each for each in self._values(node) if each is not None), MOST_VALUES))

    def _values(self, node: ast.AST) -> Iterable[Any]:
        if isinstance(node, ast.Name):
            return self.locals.get(node.id, [self.globals.get(node.id)])
        if isinstance(node, ast.Attribute):
            if _is_super(node.value):
                return (each for owner in self._first for each in _inherited(owner, node.attr))
            owners = self.values(node.value)
            return [attribute(each, node.attr) for each in owners] or [self._dataset] * (node.attr == "dataset")
        if isinstance(node, ast.Subscript):
            return items(self.values(node.value), self._constants(node.slice))
        if isinstance(node, (ast.List, ast.Tuple)):
            return [deque(each for part in node.elts for each in self.values(part))]
        if isinstance(node, (ast.IfExp, ast.BoolOp)):
            parts = node.values if isinstance(node, ast.BoolOp) else (node.body, node.orelse)
            return (each for part in parts for each in self.values(part))
        return self._results(node) if isinstance(node, ast.Call) else self._constants(node)

    def _constants(self, node: ast.AST) -> Values:
        """A variable that holds a text now is taken to keep it. One that holds a number is likely to be a counter."""
        if isinstance(node, ast.Constant):
            return [node.value]
        if isinstance(node, ast.JoinedStr):
            parts = (
                self._constants(each.value if isinstance(each, ast.FormattedValue) else each) for each in node.values
            )
            return ["".join(map(str, each)) for each in islice(product(*parts), MOST_VALUES)]
        return [each for each in self.values(node) if type(each) is str] if isinstance(node, ast.Name) else []

    def _results(self, call: ast.Call) -> Iterator[Any]:
        name, given = last_name(call.func), call.args
        owners = self.values(call.func.value) if isinstance(call.func, ast.Attribute) else []
        if name == "getattr" and len(given) > 1:
            yield from (
                attribute(each, str(key)) for each in self.values(given[0]) for key in self._constants(given[1])
            )
        if name in ("get", "pop"):
            yield from items(owners, self._constants(given[0]) if given else [])
        if name == "vars" and given:  # to change that is to change the object
            yield from self.values(given[0])
        if name in _SAME_ITEMS:
            yield deque(items(self.values(given[0]) if given else owners))
        is_method = isinstance(call.func, ast.Attribute) and not _is_super(call.func.value)
        functions = [attribute(each, name) for each in owners] if is_method else self.values(call.func)
        for function in functions if self._depth < MOST_NESTED else ():
            for body, scope in entered(function, *self._arguments(call), self._dataset, self._depth + 1):
                results = (each.value for each in ast.walk(body) if isinstance(each, ast.Return) and each.value)
                yield from (value for each in results for value in scope.values(each))
                yield from [scope._made(function, body)] if issubclass(type(function), type) else ()

    def _made(self, kind: type, init: ast.AST) -> SimpleNamespace:
        """A stand-in for a new object, with its methods and what its `__init__` keeps."""
        own = vars(made := SimpleNamespace(_stands_for=kind))
        own.update((name, _bound(each, made)) for base in kind.__mro__[-2::-1] for name, each in vars(base).items())
        for node in (each for each in ast.walk(init) if isinstance(each, ast.Assign)):
            pairs = zip(*(getattr(each, "elts", [each]) for each in (node.targets[0], node.value)))
            own.update(
                (to.attr, each) for to, value in pairs if isinstance(to, ast.Attribute) for each in self.values(value)
            )
        return made

    def _arguments(self, call: ast.Call) -> tuple[list[Values], dict[str, Values]]:
        return list(map(self.values, call.args)), {
            each.arg: self.values(each.value) for each in call.keywords if each.arg
        }


def entered(
    function: Any, values: Sequence[Values], named: Mapping[str, Values], dataset: Any, depth: int = 0
) -> Iterator[tuple[ast.AST, Scope]]:
    """The syntax of the user's functions that a call of something runs, each with its variables."""
    if (kind := type(function)) is MethodType:
        yield from entered(function.__func__, [[function.__self__], *values], named, dataset, depth)
    elif kind is partial:
        keywords = {name: [each] for name, each in function.keywords.items()}
        yield from entered(
            function.func, [*([each] for each in function.args), *values], {**keywords, **named}, dataset, depth
        )
    elif issubclass(kind, type):
        yield from entered(inspect.getattr_static(function, "__init__"), [[], *values], named, dataset, depth)
    elif kind is not FunctionType:
        for method in (inspect.getattr_static(kind, name, None) for name in ("__call__", "forward")):
            yield from (
                entered(method, [[function], *values], named, dataset, depth) if type(method) is FunctionType else ()
            )
    else:
        code = function.__code__
        parameters = code.co_varnames[: code.co_argcount]
        known = (*zip(parameters[::-1], (function.__defaults__ or ())[::-1]), *enclosed(function))
        given = {**{name: [each] for name, each in known}, **dict(zip(parameters, values)), **named}
        for body in places.bodies(code):
            yield body, Scope(code, function.__globals__, given, dataset, depth)
        if type(inner := vars(function).get("__wrapped__")) in (FunctionType, MethodType):
            yield from entered(inner, values, named, dataset, depth)


def attribute(owner: Any, name: str) -> Any:
    """A property is taken to give the private attribute of its name."""
    own, of_class = places.attributes(owner), inspect.getattr_static(type(owner), name, None)
    if type(of_class) is property:
        return own.get(f"_{name}")
    return _bound(own[name], None) if name in own else _bound(of_class, owner)


def _is_super(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and last_name(node.func) == "super"


def _inherited(owner: Any, name: str) -> Values:
    kind = places.attributes(owner).get("_stands_for", type(owner))
    return [_bound(vars(each).get(name), owner) for each in kind.__mro__[1:]]


def _bound(member: Any, owner: Any) -> Any:
    if type(member) in (staticmethod, classmethod):
        return member.__func__ if type(member) is staticmethod else partial(member.__func__, type(owner))
    return MethodType(member, owner) if type(member) is FunctionType and owner is not None else member


def items(containers: Values, keys: Sequence[Any] = ()) -> Values:
    """With no `keys`, any of them."""
    found: Values = []
    for each in containers:
        if issubclass(kind := type(each), dict):
            found += [dict.get(each, key) for key in keys] or islice(dict.values(each), MOST_VALUES)
        elif kind in (list, tuple) and keys:
            found += [each[key] for key in keys if type(key) is int and key < len(each)]
        elif kind in _SEQUENCES:
            found += islice(each, MOST_VALUES)
    return found[:MOST_VALUES]
