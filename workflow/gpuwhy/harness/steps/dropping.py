"""The statements by which the running program will let go of a model."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator
from types import FrameType
from typing import Any

from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.places import Site
from gpuwhy.harness.steps.variables import FUNCTIONS

NEAR = 4  # lines: a call of gc.collect() so soon after one does what is needed


def statements(module: Any) -> Iterator[tuple[FrameType, int]]:
    """Each by its line, with the frame that will run it. Those that the program follows with a collection are none."""
    frames = places.frames()
    for depth, frame in enumerate(frames):
        if not (name := places.name_of(module, frames[depth:])):
            continue
        found = [(frame, each.lineno) for each in _later(frame) if _drops(each, name, frame.f_code.co_filename)]
        code = frame.f_code
        if depth and re.split(r"\W", name)[0] in set(code.co_varnames) - set(inspect.getargs(code).args):
            caller = frames[depth - 1]  # the variable ends with its function
            found += [(caller, caller.f_lineno)] * (
                any(_later(caller)) and not places.loops_around(places.site_of(caller))
            )
        yield from (each for each in found if not _collects_after(places.site_of(each[0]).file, each[1]))


def _later(frame: FrameType) -> Iterator[ast.stmt]:
    """Those of its own function that stand after the one that is running."""
    around = places.around(site := places.site_of(frame))
    scope = _scope(around)
    inside = (each for each in ast.walk(scope or places.tree_of(site.file)) if isinstance(each, ast.stmt))
    after = (each for each in inside if each.lineno > site.line)
    return (each for each in after if _scope(places.around(Site(site.file, each.lineno))) is scope)


def _scope(around: list[ast.stmt]) -> ast.stmt | None:
    return next((each for each in reversed(around) if isinstance(each, (*FUNCTIONS, ast.ClassDef))), None)


def _drops(statement: ast.stmt, name: str, file: str) -> bool:
    """An assignment in a loop may come with each step, and give the same model again."""
    if not isinstance(statement, (ast.Delete, ast.Assign)):
        return False
    targets = (each for target in statement.targets for each in getattr(target, "elts", [target]))
    is_named = any(re.match(rf"{re.escape(ast.unparse(each))}($|[.\[])", name) for each in targets)
    return is_named and (isinstance(statement, ast.Delete) or not places.loops_around(Site(file, statement.lineno)))


def _collects_after(file: str, line: int) -> bool:
    return any(site.file == file and 0 <= site.line - line <= NEAR for site in places.mentions(r"\bgc\.collect\("))
