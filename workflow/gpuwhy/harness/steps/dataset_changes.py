"""Find code that changes a dataset during a pass. Workers that have their copies by then would not see that.

It goes by the user's source, since a few steps may never reach the line that matters.
"""

from __future__ import annotations

import ast
import inspect
import re
import sys
from collections import Counter, deque
from types import ModuleType
from typing import Any

from gpuwhy.harness.steps import in_pass, places
from gpuwhy.harness.steps.dataset_state import COLLECTING, is_shared
from gpuwhy.harness.steps.fetching import Fetching
from gpuwhy.harness.steps.places import Site
from gpuwhy.harness.steps.scopes import Scope
from gpuwhy.harness.steps.variables import last_name

MOST_READINGS = 32  # of one function, each with other arguments
# A library's methods that change their object, and its functions that only read what they are given.
_CHANGING = re.compile(
    rf"{'|'.join(COLLECTING)}|pop\w*|clear|remove|discard|sort|reverse|fill|reset|\w*seed|set_\w+|\w*[^_]_"
)
_READING = re.compile(r"\w*(print|log|save|dump|write|plot|show|assert)\w*|info|debug|warn\w*|error|exception|add_\w+")


def first(fetching: Fetching) -> Site | None:
    """A line of the code that runs during a pass, or of a function that it calls."""
    waiting, reader = deque(in_pass.code(fetching.dataset)), _Reader(fetching)
    seen, readings = dict[object, Scope](), Counter[ast.AST]()  # a scope keeps its values, and so their ids
    while waiting:
        body, scope = waiting.popleft()
        call = body, *(id(each) for values in scope.locals.values() for each in values)
        if body in fetching.functions or call in seen or readings[body] == MOST_READINGS:
            continue
        seen[call], readings[body] = scope, readings[body] + 1
        nodes = (each for each in ast.walk(body) if isinstance(each, (ast.stmt, ast.expr)))
        for node in sorted(nodes, key=lambda each: each.lineno):
            if reader.is_change(node, scope):
                return Site(scope.file, node.lineno)
            scope.bind(node)
            waiting += scope.called(node) if isinstance(node, ast.Call) else ()
    return None


class _Reader:
    def __init__(self, fetching: Fetching) -> None:
        self._fetching = fetching

    def is_change(self, node: ast.AST, scope: Scope) -> bool:
        """A store to a variable, an attribute or an item, or a call that is made for its effect."""
        if isinstance(node, (ast.Assign, ast.AugAssign)):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            return any(self._is_read(each.id, scope) for each in targets if isinstance(each, ast.Name))
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            return any(self._reads(owner, node.attr) for owner in scope.values(node.value))
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            return any(map(self._is_copied, scope.values(node.value)))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            return self._acts_on_dataset(node.value, scope)
        if not isinstance(node, ast.Call):
            return False
        if last_name(node.func) == "setattr" and len(node.args) == 3:
            owners, name = filter(self._is_copied, scope.values(node.args[0])), node.args[1]
            return any(not isinstance(name, ast.Constant) or self._reads(each, str(name.value)) for each in owners)
        if isinstance(node.func, ast.Attribute) and _CHANGING.fullmatch(node.func.attr):
            return any(map(self._is_copied, scope.values(node.func.value)))
        return last_name(node.func) == "shuffle" and self._acts_on_dataset(node, scope)  # as in a lambda

    def _acts_on_dataset(self, call: ast.Call, scope: Scope) -> bool:
        """Its result is not used. A library's source is not read, so that may change whatever it is given."""
        method = call.func if isinstance(call.func, ast.Attribute) else None
        owners = scope.values(method.value) if method else []
        if method and (own := [each for each in owners if places.is_own_class(type(each))]):
            return ast.unparse(method.value) != "self" and any(map(self._is_copied, own))
        if _READING.fullmatch(last_name(call.func)) or last_name(call.func) == "setattr" or scope.is_own(call):
            return False
        readers = ModuleType, sys.modules["torch"].utils.data.Sampler
        kept = (
            value
            for each in owners
            if not issubclass(type(each), readers)
            for value in places.attributes(each).values()
        )
        given = (each for first in call.args[:1] for each in scope.values(first) if hasattr(type(each), "__len__"))
        return any(each is self._fetching.dataset for each in kept) or any(map(self._is_copied, given))

    def _is_read(self, variable: str, scope: Scope) -> bool:
        if scope.is_local(variable):
            return any(name == variable for _, name in scope.cells & self._fetching.enclosed)
        return self._fetching.reads_global(scope.globals, variable)

    def _reads(self, owner: Any, attribute: str) -> bool:
        """A property is taken to set something that is read."""
        is_property = type(inspect.getattr_static(type(owner), attribute, None)) is property
        return (
            self._is_copied(owner) if is_property else self._fetching.reads(owner, attribute) and not is_shared(owner)
        )

    def _is_copied(self, value: Any) -> bool:
        return self._fetching.holds(value) and not is_shared(value)
