"""Change one of the user's files as Python loads it. The file on disk stays as it is, and so do its line numbers."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import Any, NamedTuple

_changes: dict[str, list[Callable[[ast.Module], None]]] = {}  # by file


class Change(NamedTuple):
    """Of an expression, to another. With no text, of a statement, which goes."""

    file: str  # from the program's folder
    span: tuple[int, int, int, int]  # its first line and column, and its last
    text: str

    @staticmethod
    def of(file: str, node: ast.AST, text: str) -> Change:
        return Change(file, _span(node), text)

    @staticmethod
    def all_of(stored: Iterable[Any]) -> list[Change]:
        """From JSON."""
        return [Change(file, (*span,), text) for file, span, text in stored]

    def node_in(self, tree: ast.AST) -> ast.AST | None:
        kind = ast.expr if self.text else ast.stmt
        return next((node for node in ast.walk(tree) if isinstance(node, kind) and _span(node) == self.span), None)


def _span(node: Any) -> tuple[int, int, int, int]:
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def with_changes(text: str, changes: Iterable[Change]) -> str:
    """Each lies within one line."""
    lines = text.encode().split(b"\n")
    for _, (line, start, _, end), new in sorted(changes, reverse=True):
        lines[line - 1] = lines[line - 1][:start] + new.encode() + lines[line - 1][end:]
    return b"\n".join(lines).decode()


def add_at_top(tree: ast.Module, text: str) -> None:
    at = next(at for at, each in enumerate(tree.body) if not _must_lead(each))
    tree.body[at:at] = ast.parse(text).body


def on_load(file: str, change: Callable[[ast.Module], None]) -> None:
    """Whether it is imported, or run with `python -m`, or is the script itself. `file` is a real path."""
    _changes.setdefault(file, []).append(change)
    if len(_changes[file]) > 1:
        return
    usual = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if os.path.realpath(loader.path) != file:
            return usual(loader, name)
        tree = ast.parse(loader.get_data(loader.path))
        for each in _changes[file]:
            each(tree)
        if name == "__main__":  # a script has no spec; with one, a spawned worker would not load it
            add_at_top(tree, "__spec__ = __package__ = __cached__ = None")
        return compile(tree, loader.path, "exec", dont_inherit=True)

    def find_script(path: str) -> Any:
        if os.path.realpath(path) != file:
            raise ImportError
        return _Script(path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    sys.path_hooks.insert(0, find_script)


def _must_lead(statement: ast.stmt) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")


class _Script:
    """Python asks whether a script's path is an archive to import from. If so, it runs the `__main__` of that."""

    def __init__(self, path: str) -> None:
        self._path = path

    def find_spec(self, name: str, target: Any = None) -> ModuleSpec | None:
        if name != "__main__":
            return None
        sys.path[sys.path.index(self._path)] = os.path.dirname(os.path.realpath(self._path))  # noqa: PTH120
        return spec_from_file_location(name, self._path, loader=SourceFileLoader(name, self._path))
