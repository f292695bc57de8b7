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
from itertools import chain
from types import FunctionType
from typing import Any, NamedTuple

from gpuwhy.harness.steps import places, variables
from gpuwhy.harness.steps.dataset_state import COLLECTING, is_shared, loops_around
from gpuwhy.harness.steps.fetching import Fetching, enclosed
from gpuwhy.harness.steps.places import Site

# What Lightning and Hugging Face's Trainer call between two batches, and what they call when they validate.
_IN_PASS = re.compile(r"on_\w*(batch|step|backward|zero_grad)\w*|\w+_step|compute_loss|(on_)?log|on_save")
_IN_VALIDATION = re.compile(r"(on_)?(validation|evaluat|prediction)\w*")


class _Scope(NamedTuple):
    file: str
    globals: Mapping[str, Any]
    locals: dict[str, Any]  # None for a value that is not known
    cells: set[tuple[str, str]]  # as in `Fetching.enclosed`: those that it may share with other functions


def first(fetching: Fetching) -> Site | None:
    """A line of the running loop, of a trainer's hook, or of a function that those call."""
    of_hooks = (site for hook, values in _hooks() for site in _Reader(fetching).of_function(hook, values, {}))
    return next(chain(_of_loop(_Reader(fetching)), of_hooks), None)


def _of_loop(reader: _Reader) -> Iterator[Site]:
    for frame in reversed(places.frames()):
        if loops := loops_around(site := places.site_of(frame)):
            own = dict.fromkeys(frame.f_code.co_varnames + frame.f_code.co_cellvars) | dict(frame.f_locals)
            cells = {(frame.f_code.co_filename, name) for name in frame.f_code.co_cellvars + frame.f_code.co_freevars}
            scope = _Scope(site.file, frame.f_globals, {} if frame.f_locals is frame.f_globals else own, cells)
            return reader.of_code(loops[-1], scope)
    return iter(())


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
    def __init__(self, fetching: Fetching) -> None:
        self._fetching, self._seen = fetching, set[object]()

    def of_function(self, function: Any, values: Sequence[Any], named: dict[str, Any]) -> Iterator[Site]:
        if type(function) is not FunctionType or not places.is_own_function(function):
            return
        code = (function := inspect.unwrap(function)).__code__
        file, body = places.definition(code)
        call = body, tuple(map(self._fetching.holds, (*values, *named.values())))
        if body and body not in self._fetching.functions and call not in self._seen:
            self._seen.add(call)
            own = dict.fromkeys(set(variables.bound(body)) - variables.declared(body)) | dict(enclosed(function))
            own |= dict(zip(code.co_varnames[: code.co_argcount], values)) | named
            cells = {(code.co_filename, name) for name in code.co_freevars}
            yield from self.of_code(body, _Scope(file, function.__globals__, own, cells))

    def of_code(self, code: ast.AST, scope: _Scope) -> Iterator[Site]:
        nodes = (each for each in ast.walk(code) if isinstance(each, (ast.stmt, ast.expr)))
        for node in sorted(nodes, key=lambda each: each.lineno):
            if self._is_change(node, scope):
                yield Site(scope.file, node.lineno)
            if isinstance(node, ast.Assign) and (value := self._value(node.value, scope)) is not None:
                scope.locals.update({each.id: value for each in node.targets if isinstance(each, ast.Name)})
            if isinstance(node, ast.Call):
                yield from self._of_call(node, scope)

    def _of_call(self, call: ast.Call, scope: _Scope) -> Iterator[Site]:
        function, values = self._value(call.func, scope), [self._value(each, scope) for each in call.args]
        if function is None and isinstance(call.func, ast.Attribute):
            owner = self._value(call.func.value, scope)
            function, values = inspect.getattr_static(type(owner), call.func.attr, None), [owner, *values]
        named = {each.arg: self._value(each.value, scope) for each in call.keywords if each.arg}
        return self.of_function(function, values, named)

    def _is_change(self, node: ast.AST, scope: _Scope) -> bool:
        """A store to a variable, an attribute or an item, or a call of a method whose result is not used."""
        if isinstance(node, (ast.Assign, ast.AugAssign)):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            return any(self._is_read(each.id, scope) for each in targets if isinstance(each, ast.Name))
        if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
            owner = self._value(node.value, scope)
            if isinstance(node, ast.Attribute):
                return self._fetching.reads(owner, node.attr) and not is_shared(owner)
            return self._is_copied(owner)
        call = node.value if isinstance(node, ast.Expr) else None
        if isinstance(call, ast.Call) and ast.unparse(call.func) == "setattr" and len(call.args) == 3:
            owner, name = self._value(call.args[0], scope), call.args[1]
            is_read = not isinstance(name, ast.Constant) or self._fetching.reads(owner, str(name.value))
            return is_read and self._is_copied(owner)
        if isinstance(call, ast.Call) and isinstance(method := call.func, ast.Attribute):
            owner, is_self = self._value(method.value, scope), ast.unparse(method.value) == "self"
            is_own = not is_self and places.is_own_class(type(owner))
            return (is_own or method.attr in COLLECTING) and self._is_copied(owner)
        return False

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
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            items, key = self._value(node.value, scope), node.slice.value
            if type(items) in (list, tuple) and isinstance(key, int) and key < len(items):
                return items[key]
            return dict.get(items, key) if issubclass(type(items), dict) else None
        return scope.locals.get(node.id, scope.globals.get(node.id)) if isinstance(node, ast.Name) else None


def _attribute(owner: Any, name: str) -> Any:
    """A property is taken to give the private attribute of its name."""
    is_property = isinstance(inspect.getattr_static(type(owner), name, None), property)
    return places.attributes(owner).get(f"_{name}" if is_property else name)
