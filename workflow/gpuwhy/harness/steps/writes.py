"""What the user's source changes anywhere, by its syntax. A few steps would not reach what it does in a later epoch."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from gpuwhy.harness.steps import places, variables
from gpuwhy.harness.steps.places import Site
from gpuwhy.harness.steps.variables import FUNCTIONS

_COLLECTING = ("append", "appendleft", "add", "extend", "insert", "update", "setdefault")
_ONLY_READING = ("len", "print")
_LOOPS = (ast.For, ast.AsyncFor, ast.While)


class Place(NamedTuple):
    node: ast.AST
    site: Site
    around: tuple[ast.AST, ...]  # from the file inwards

    @property
    def functions(self) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
        return [each for each in self.around if isinstance(each, FUNCTIONS)]

    @property
    def owner(self) -> ast.AST | None:
        """The class that it is in."""
        return next((each for each in self.around if isinstance(each, ast.ClassDef)), None)

    @property
    def is_in_loop(self) -> bool:
        return any(isinstance(each, _LOOPS) for each in self.around)

    def is_in(self, starts: set[Site]) -> bool:
        """One of the functions that begin at these lines."""
        firsts = (min(node.lineno for node in (each, *each.decorator_list)) for each in self.functions)
        return any(Site(self.site.file, line) in starts for line in firsts)

    def is_named(self, *names: str) -> bool:
        """Whether its function is."""
        return any(each.name in names for each in self.functions[-1:])


def everywhere() -> Iterator[Place]:
    """Each name, attribute, subscript and call in the user's files that have been loaded."""
    return (place for file in places.own_files() for place in _places(file))


@cache
def _places(file: str) -> list[Place]:
    found: list[Place] = []
    waiting: list[tuple[ast.AST, tuple[ast.AST, ...]]] = [(places.tree_of(file), ())]
    for node, around in waiting:
        if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript, ast.Call)):
            found.append(Place(node, Site(file, node.lineno), around))
        inner = (*around, node)
        waiting += [(each, inner) for each in ast.iter_child_nodes(node)]
    return sorted(found, key=lambda place: place.site)


def name_of(node: ast.AST) -> str | None:
    """`b` of `a.b` and of `a.b[0]`."""
    if isinstance(node, ast.Subscript):
        return name_of(node.value)
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else None


def is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del))


def touched(place: Place) -> list[ast.Name | ast.Attribute]:
    """What it may change in place: by a store into that, or by a call whose result is not used."""
    node, parent = place.node, place.around[-1]
    if isinstance(node, ast.Call):
        return _named(node) if isinstance(parent, ast.Expr) else []
    if not is_stored(node):
        return []
    return _named(node if isinstance(parent, ast.AugAssign) else getattr(node, "value", ast.Pass()))


def _named(node: ast.AST) -> list[ast.Name | ast.Attribute]:
    if isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Call) and name_of(node.func) in _ONLY_READING):
        return []
    inner = [each for child in ast.iter_child_nodes(node) for each in _named(child)]
    return [node, *inner] if isinstance(node, (ast.Name, ast.Attribute)) else inner


@cache
def own_variables(function: ast.AST) -> set[str]:
    return set(variables.bound(function)) - variables.declared(function)


def added_to(place: Place) -> ast.AST | None:
    """What it counts up or collects in, unless that is its function's own variable."""
    node, parent = place.node, place.around[-1]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _COLLECTING:
        node = node.func.value if isinstance(parent, ast.Expr) or node.func.attr == "setdefault" else ast.Pass()
    elif not (is_stored(node) and (isinstance(node, ast.Subscript) or isinstance(parent, ast.AugAssign))):
        return None
    while isinstance(node, ast.Subscript):
        node = node.value
    root = node
    while isinstance(root, (ast.Attribute, ast.Subscript)):
        root = root.value
    if not isinstance(root, ast.Name) or not place.functions:
        return None
    return node if root.id not in own_variables(place.functions[-1]) or root.id in ("self", "cls") else None
