"""The user's code that may run at any moment, though no line of the loop names it."""

from __future__ import annotations

import ast
import gc
import inspect
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from gpuwhy.harness.steps import places

MOST_OF_A_CLASS = 16  # the other objects are taken to be like those
# These hold a function because it was defined, imported or decorated. So do the dicts that have one of these keys.
_DEFINING = (dict, CellType, FrameType, FunctionType, ModuleType)
_OF_NAMESPACES = ("__name__", "__module__", "__wrapped__")


class Kept(NamedTuple):
    functions: list[Any]  # those that the program has stored or handed on, as it does a callback
    objects: list[Any]  # of the user's classes


def find() -> Kept:
    running = places.frames()
    variables, by_kind = {id(frame.f_locals) for frame in running}, defaultdict[type, list[Any]](list)
    for each in gc.get_objects():
        if each is not by_kind and id(each) not in variables:
            by_kind[type(each)].append(each)
    holders = [each for kind, some in by_kind.items() if kind not in _DEFINING for each in some]
    holders += (each for each in by_kind[dict] if each.keys().isdisjoint(_OF_NAMESPACES))
    stored = {each for each in gc.get_referents(*holders) if type(each) is FunctionType and not _is_method(each)}
    functions = [each for each in by_kind[FunctionType] if each in stored or each.__name__ == "<lambda>"]
    left_out = {None, *(frame.f_code for frame in running)}
    return Kept(
        [each for each in (*functions, *by_kind[MethodType], *by_kind[partial]) if _code(each) not in left_out],
        [each for kind, some in by_kind.items() if _has_own_code(kind) for each in some[:MOST_OF_A_CLASS]],
    )


def in_other_threads() -> Iterator[tuple[ast.AST, FrameType]]:
    """What is left to run of the user's functions there."""
    others = (frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident())
    for frame, line in (each for innermost in others for each in traceback.walk_stack(innermost)):
        if places.is_users(frame.f_code.co_filename) and (function := places.definition(frame.f_code)[1]):
            yield ast.Module([each for each in function.body if each.end_lineno >= (line or 0)], []), frame


def bodies(code: CodeType) -> list[Any]:
    """The syntax of one of the user's functions. A lambda can't be told from the others on its line."""
    file, body = places.definition(code)
    if code.co_name != "<lambda>":
        return [body] if body else []
    nodes = ast.walk(places.tree_of(file))
    return [each for each in nodes if isinstance(each, ast.Lambda) and each.lineno == code.co_firstlineno]


def _code(function: Any) -> CodeType | None:
    """The user's, where it has some."""
    if type(function) in (MethodType, partial):
        return _code(function.func if type(function) is partial else function.__func__)
    return (
        inspect.unwrap(function).__code__
        if type(function) is FunctionType and places.is_own_function(function)
        else None
    )


def _has_own_code(kind: type) -> bool:
    return any(map(places.is_own_class, kind.__mro__))


def _is_method(function: FunctionType) -> bool:
    return function.__qualname__.rpartition(".")[0].rpartition(".")[2] not in ("", "<locals>")
