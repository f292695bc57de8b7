"""Find code that changes a dataset during a pass. Workers that have their copies by then would not see that.

It goes by the user's source, since a few steps may never reach the line that matters. None of the user's code runs.
"""

from __future__ import annotations

import ast
import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from gpuwhy.harness.steps import kept_code, places
from gpuwhy.harness.steps.dataset_state import COLLECTING, is_shared, loops_around
from gpuwhy.harness.steps.fetching import MOST_ITEMS, Fetching, enclosed
from gpuwhy.harness.steps.places import Site

# What Lightning and Hugging Face's Trainer call between two batches, and what they call when they validate.
_IN_PASS = re.compile(r"on_\w*(batch|step|backward|zero_grad)\w*|\w+_step|compute_loss|(on_)?log|on_save")
_IN_VALIDATION = re.compile(r"(on_)?(validation|evaluat|prediction)\w*")
# A library's methods that change their object, and its functions that only read what they are given.
_CHANGING = re.compile(
    "|".join([*COLLECTING, r"pop\w*|clear|remove|discard|sort|reverse|fill|reset|\w*seed|set_\w+|\w*[^_]_"])
)
_READING = re.compile(r"\w*(print|log|save|dump|write|plot|show|assert)\w*|info|debug|warn\w*|add_\w+")


class _Scope(NamedTuple):
    file: str
    globals: Mapping[str, Any]
    locals: dict[str, Any]  # None for a value that is not known
    cells: set[tuple[str, str]]  # as in `Fetching.enclosed`: those that it may share with other functions


def first(fetching: Fetching) -> Site | None:
    """A line of the running loop, a trainer's hook, another thread, a kept function, or a function that those call."""
    reader = _Reader(fetching, (kept := kept_code.find()).objects)
    loops = ((loop, frame) for frame in places.frames()[::-1] for loop in loops_around(places.site_of(frame))[::-1])
    running = (
        reader.of_code(code, _scope_of(frame)) for code, frame in chain(islice(loops, 1), kept_code.in_other_threads())
    )
    called = (reader.of_function(*each) for each in chain(_hooks(), ((each, []) for each in kept.functions)))
    return next(chain.from_iterable(chain(running, called)), None)


def _scope_of(frame: FrameType) -> _Scope:
    code = frame.f_code
    own = dict.fromkeys(code.co_varnames + code.co_cellvars) | dict(frame.f_locals)
    cells = {(code.co_filename, name) for name in code.co_cellvars + code.co_freevars}
    return _Scope(places.site_of(frame).file, frame.f_globals, {} if frame.f_locals is frame.f_globals else own, cells)


def _hooks() -> Iterator[tuple[Any, Sequence[Any]]]:
    """Of each running trainer, with their first arguments. Lightning gives a callback the trainer and the module."""
    running = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
    for trainer in {id(each): each for each in running}.values():
        own = places.attributes(trainer)
        callbacks = places.attributes(own.get("callback_handler", trainer)).get("callbacks")
        if not isinstance(callbacks, list):
            continue
        module = places.attributes(own.get("strategy")).get("_lightning_module")
        by_steps = places.attributes(own.get("args")).get("eval_strategy") == "steps"
        validates_in_pass = by_steps or repr(own.get("val_check_interval", 1.0)) != "1.0"  # 1 is after each batch
        owners = [[trainer], [module], [own.get("datamodule")], *([each, trainer, module] for each in callbacks)]
        for values in owners:
            for name in dir(kind := type(values[0])):
                if validates_in_pass if _IN_VALIDATION.fullmatch(name) else _IN_PASS.fullmatch(name):
                    yield inspect.getattr_static(kind, name, None), values


class _Reader:
    def __init__(self, fetching: Fetching, objects: Sequence[Any]) -> None:
        self._fetching, self._objects, self._seen = fetching, objects, set[object]()

    def of_function(self, function: Any, values: Sequence[Any], /, **named: Any) -> Iterator[Site]:
        """Or of anything else that can be called."""
        if (kind := type(function)) is MethodType:
            yield from self.of_function(function.__func__, [function.__self__, *values], **named)
        elif kind is partial:
            yield from self.of_function(function.func, [*function.args, *values], **function.keywords | named)
        elif kind is not FunctionType:
            for name in ("__call__", "forward"):
                yield from self._of_method(function, name, values, named)
        elif places.is_own_function(function):
            yield from self._of_own(inspect.unwrap(function), values, named)

    def _of_method(self, owner: Any, name: str, values: Sequence[Any], named: dict[str, Any]) -> Iterator[Site]:
        if type(method := inspect.getattr_static(type(owner), name, None)) is FunctionType:
            yield from self.of_function(method, [owner, *values], **named)

    def _of_own(self, function: Any, values: Sequence[Any], named: dict[str, Any]) -> Iterator[Site]:
        code = function.__code__
        parameters = code.co_varnames[: code.co_argcount]
        given = dict(zip(parameters[::-1], (function.__defaults__ or ())[::-1])) | dict(enclosed(function))
        given |= dict(zip(parameters, values)) | named
        for body in kept_code.bodies(code):
            call = body, tuple(map(id, given.values()))
            if body not in self._fetching.functions and call not in self._seen:
                self._seen.add(call)
                own = dict.fromkeys(code.co_varnames + code.co_cellvars) | given
                cells = {(code.co_filename, name) for name in code.co_freevars}
                yield from self.of_code(body, _Scope(places.definition(code)[0], function.__globals__, own, cells))

    def of_code(self, code: ast.AST, scope: _Scope) -> Iterator[Site]:
        nodes = (each for each in ast.walk(code) if isinstance(each, (ast.stmt, ast.expr)))
        for node in sorted(nodes, key=lambda each: each.lineno):
            if self._is_change(node, scope):
                yield Site(scope.file, node.lineno)
            if isinstance(node, ast.Assign) and (value := self._value(node.value, scope)) is not None:
                scope.locals.update({each.id: value for each in node.targets if isinstance(each, ast.Name)})
            if isinstance(node, ast.For) and isinstance(node.target, ast.Name):
                scope.locals[node.target.id] = self._any_item(self._value(node.iter, scope))
            if isinstance(node, ast.Call):
                yield from self._of_call(node, scope)

    def _of_call(self, call: ast.Call, scope: _Scope) -> Iterator[Site]:
        """A method of an object that can't be told may be that of any object of the user's."""
        function, values = self._value(call.func, scope), [self._value(each, scope) for each in call.args]
        named = {each.arg: self._value(each.value, scope) for each in call.keywords if each.arg}
        if function is None and isinstance(call.func, ast.Attribute):
            known, name = self._value(call.func.value, scope), call.func.attr
            for owner in self._objects if known is None and not _is_inherited(call.func) else [known]:
                yield from self._of_method(owner, name, values, named)
        yield from self.of_function(function, values, **named)
        for given in (each for each in (*values, *named.values()) if type(each) in (FunctionType, MethodType)):
            yield from self.of_function(given, [])

    def _is_change(self, node: ast.AST, scope: _Scope) -> bool:
        """A store to a variable, an attribute or an item, or a call that is made for its effect."""
        if isinstance(node, (ast.Assign, ast.AugAssign)):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            return any(self._is_read(each.id, scope) for each in targets if isinstance(each, ast.Name))
        if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
            owner = self._value(node.value, scope)
            if isinstance(node, ast.Attribute):
                return self._fetching.reads(owner, node.attr) and not is_shared(owner)
            return self._is_copied(owner)
        if isinstance(node, ast.Call) and _called(node) == "setattr" and len(node.args) == 3:
            owner, name = self._value(node.args[0], scope), node.args[1]
            is_read = not isinstance(name, ast.Constant) or self._fetching.reads(owner, str(name.value))
            return is_read and self._is_copied(owner)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and _CHANGING.fullmatch(node.func.attr):
            return self._is_copied(self._value(node.func.value, scope))
        is_shuffle = isinstance(node, ast.Call) and _called(node) == "shuffle"  # as in a lambda
        call = node.value if isinstance(node, ast.Expr) else node if is_shuffle else None
        return isinstance(call, ast.Call) and self._acts_on_dataset(call, scope)

    def _acts_on_dataset(self, call: ast.Call, scope: _Scope) -> bool:
        """Its result is not used. A library's source is not read, so that may change whatever it is given."""
        method = call.func if isinstance(call.func, ast.Attribute) else None
        owner, function = method and self._value(method.value, scope), self._value(call.func, scope)
        if method and places.is_own_class(type(owner)):
            return ast.unparse(method.value) != "self" and self._is_copied(owner)
        if _READING.fullmatch(_called(call)) or (type(function) is FunctionType and places.is_own_function(function)):
            return False
        if any(each is self._fetching.dataset for each in places.attributes(owner).values()):
            return not issubclass(type(owner), (ModuleType, sys.modules["torch"].utils.data.Sampler))
        given = [self._value(each, scope) for each in call.args[:1]]
        return any(hasattr(type(each), "__len__") and self._is_copied(each) for each in given)

    def _is_read(self, variable: str, scope: _Scope) -> bool:
        if variable in scope.locals:
            return any(name == variable for _, name in scope.cells & self._fetching.enclosed)
        return self._fetching.reads_global(scope.globals, variable)

    def _is_copied(self, value: Any) -> bool:
        return self._fetching.holds(value) and not is_shared(value)

    def _value(self, node: ast.AST, scope: _Scope) -> Any:
        """Of a variable, or of its attribute or item. A loader that can't be told is taken for the one being read."""
        if isinstance(node, ast.Attribute):
            owner = self._value(node.value, scope)
            return self._fetching.dataset if owner is None and node.attr == "dataset" else _attribute(owner, node.attr)
        if isinstance(node, ast.Subscript):
            if not isinstance(node.slice, ast.Constant):
                return self._any_item(self._value(node.value, scope))
            items, key = self._value(node.value, scope), node.slice.value
            if type(items) in (list, tuple) and isinstance(key, int) and key < len(items):
                return items[key]
            return dict.get(items, key) if issubclass(type(items), dict) else None
        return scope.locals.get(node.id, scope.globals.get(node.id)) if isinstance(node, ast.Name) else None

    def _any_item(self, items: Any) -> Any:
        """One that fetching reads, if there is one."""
        every = dict.values(items) if issubclass(type(items), dict) else items if type(items) in (list, tuple) else ()
        return next(filter(self._fetching.holds, islice(every, MOST_ITEMS)), None)


def _is_inherited(method: ast.Attribute) -> bool:
    return method.attr.startswith("__") or ast.unparse(method).startswith("super(")


def _called(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _attribute(owner: Any, name: str) -> Any:
    """A property is taken to give the private attribute of its name."""
    is_property = isinstance(inspect.getattr_static(type(owner), name, None), property)
    return places.attributes(owner).get(f"_{name}" if is_property else name)
