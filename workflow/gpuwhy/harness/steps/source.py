"""Edit a Python file by its syntax, and leave the rest byte for byte. Each edit says whether it found its place."""

from __future__ import annotations

import ast
import codecs
import difflib
import json
import os
import re
from collections.abc import Container, Iterator, Mapping
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any

from gpuwhy.harness.steps import variables
from gpuwhy.harness.steps.pasting import Splice, spliced
from gpuwhy.harness.steps.rewriting import Change
from gpuwhy.harness.steps.variables import FUNCTIONS, LOOPS, bound, holds

# A line that need not come twice in one place: an import, a setting for the whole process, or a collection.
ONCE_IS_ENOUGH = ("import ", "torch._", "gc.collect()")


class Source:
    def __init__(self, file: str) -> None:
        self._text = Path(file).read_bytes()
        self._tree = ast.parse(self._text if _is_editable(self._text) else "")
        body = self._text.removeprefix(codecs.BOM_UTF8)
        self._lines = body.splitlines(keepends=True)
        self._starts = list(accumulate(map(len, self._lines), initial=len(self._text) - len(body)))
        self._newline = "\r\n" if b"\r\n" in self._text else "\n"
        self._changes: list[Splice] = []
        self._removed: list[ast.stmt] = []
        self._keywords: set[tuple[ast.Call, str]] = set()
        self._added: set[tuple[int, str]] = set()
        self._at_top: list[list[str]] = []

    def add_after_imports(self, lines: list[str]) -> bool:
        """After the one that names PyTorch `torch`, or else the last before any loop or definition."""
        body = self._tree.body
        is_import = [isinstance(each, (ast.Import, ast.ImportFrom)) for each in body]
        early = takewhile(lambda at: not isinstance(body[at], (*LOOPS, *FUNCTIONS, ast.ClassDef)), range(len(body)))
        if (last := self._imports_torch_at()) is None:
            last = max((at for at in early if is_import[at]), default=None)
        if last is None:
            return False
        # What follows a semicolon may be what the lines are for.
        run = (body[at] for at in takewhile(is_import.__getitem__, range(last, len(body))))
        if not (end := max((each.end_lineno or 0 for each in run if self._ends_its_line(each)), default=0)):
            return False
        if lines not in self._at_top:
            is_parted = bool(self._at_top) and not (self._at_top[-1][-1] or lines[0])  # by two blank lines
            self._add(end + 1, "", lines if is_parted else ["", *lines])
            self._at_top.append(lines)
        return True

    def add_before(self, statement: ast.stmt, lines: list[str]) -> bool:
        if not self._tree.body:
            return False
        indent = self._lines[statement.lineno - 1][: statement.col_offset].decode()
        if indent.strip() or re.match(r"elif\b", self._of(statement)):
            return False
        first, earlier = statement.lineno, self._last_end_before(statement.lineno)
        while first > earlier + 1 and self._lines[first - 2].startswith(f"{indent}#".encode()):
            first -= 1  # its comment stays with it
        self._add(first, indent, lines)
        return True

    def add_after(self, line: int, lines: list[str]) -> bool:
        """After the statement at a line, or after the outermost loop around that in its function."""
        return self._add_after(self._loop_or_statement(line), lines)

    def add_right_after(self, line: int, lines: list[str]) -> bool:
        """The statement at a line, even in a loop."""
        return self._add_after(next(reversed(self._around(line)), None), lines)

    def _add_after(self, statement: ast.stmt | None, lines: list[str]) -> bool:
        if statement is None or _returns(statement):
            return False
        last = statement.end_lineno or 0
        indent = self._lines[statement.lineno - 1][: statement.col_offset].decode()
        if is_alone := not indent.strip() and self._ends_its_line(statement):
            self._add(last + 1, indent, lines)
        return is_alone

    def _ends_its_line(self, statement: ast.stmt) -> bool:
        return variables.ends_line(statement, self._lines[(statement.end_lineno or 0) - 1])

    def add_before_loop(self, line: int, lines: list[str]) -> bool:
        """Before the statement at a line, or before the outermost loop around that in its function."""
        statement = self._loop_or_statement(line)
        return bool(statement and self.add_before(statement, lines))

    def imported_before(self, line: int) -> set[str]:
        """At the top level, and for certain."""
        imports = (each for each in self._tree.body if isinstance(each, ast.Import) and each.lineno < line)
        return {name for each in imports for name in bound(each)}

    def _loop_or_statement(self, line: int) -> ast.stmt | None:
        around = self._around(line)
        loops = (each for each in variables.in_own_function(around) if isinstance(each, LOOPS))
        return next(loops, around[-1] if around else None)

    def add_to_constructor(self, line: int, lines: list[str]) -> bool:
        """At the end of `__init__`, in the class that holds a line."""
        for owner in [each for each in self._around(line) if isinstance(each, ast.ClassDef)][-1:]:
            for method in (each for each in owner.body if isinstance(each, FUNCTIONS) and each.name == "__init__"):
                indent = self._lines[method.body[0].lineno - 1][: method.body[0].col_offset].decode()
                if not indent.strip() and not _returns(method):
                    self._add((method.end_lineno or 0) + 1, indent, lines)
                    return True
        return False

    def set_keywords(
        self,
        line: int,
        called: str,
        wanted: Mapping[str, Any],
        given: Container[str],
        seen: int = 1,
        in_place_of: Mapping[str, str] | None = None,
    ) -> bool:
        """A line that holds several such calls is edited only if as many were `seen` to need the keywords.

        `given` names the keywords that they were seen to pass. A keyword that is wanted only `in_place_of` one value
        keeps any other that an option gives it.
        """
        calls = [node for node in ast.walk(self._tree) if isinstance(node, ast.Call) and holds(node, line)]
        calls = [node for node in calls if variables.last_name(node.func) == called]
        if not 0 < len(calls := [node for node in calls if node.lineno == line] or calls) <= seen:
            return False
        for call in calls:
            written = [keyword.arg for keyword in call.keywords]
            if written.count(None) != 1 and any(name in given and name not in written for name in wanted):
                return False
            if len(call.args) == 1 and self._span(call.args[0])[1] == self._span(call)[1]:  # a bare generator
                return False
        for call in calls:
            self._set_keywords(call, wanted, in_place_of or {})
        return True

    def _set_keywords(self, call: ast.Call, wanted: Mapping[str, Any], in_place_of: Mapping[str, str]) -> None:
        written = {keyword.arg: keyword.value for keyword in call.keywords}
        texts = {name: json.dumps(value) if isinstance(value, str) else repr(value) for name, value in wanted.items()}
        texts = {name: text for name, text in texts.items() if (call, name) not in self._keywords}
        self._keywords |= {(call, name) for name in texts}
        mappings = [keyword.value for keyword in call.keywords if keyword.arg is None]
        for name, usual in in_place_of.items():
            old = written.get(name, mappings[0] if mappings else None)
            if name in texts and old and not isinstance(old, ast.Constant):
                chosen = f"({self._of(old)})" if isinstance(old, (ast.IfExp, ast.BoolOp, ast.BinOp)) else self._of(old)
                chosen += f'.get("{name}", "{usual}")' * (name not in written)
                texts[name] += f' if {chosen} == "{usual}" else {chosen}'
        for name in texts.keys() & written.keys():
            self._change(*self._span(written[name]), texts[name])
        if new := [f"{name}={text}" for name, text in texts.items() if name not in written]:
            self._override(mappings[0], new) if len(mappings) == 1 else self._append(call, new)

    def _override(self, mapping: ast.expr, keywords: list[str]) -> None:
        """In the mapping after `**`. It may hold one of them already, and to pass that twice is an error."""
        span = self._span(mapping)
        start = next((text[:-1] for *at, text in self._changes if (*at,) == span), f"dict({self._of(mapping)}")
        self._changes = [each for each in self._changes if each[:2] != span]
        self._change(*span, f"{start}, {', '.join(keywords)})")

    def remove(self, line: int, pattern: str) -> bool:
        """A simple statement, with any `if` that is then idle, or the only item of a `with`."""
        for statement in reversed(self._around(line)):
            if isinstance(statement, (ast.Expr, ast.Assign)) and re.fullmatch(pattern, self._of(statement), re.DOTALL):
                self._removed += [statement] * (statement not in self._removed)
                return True
            for item in statement.items if isinstance(statement, ast.With) else ():
                if re.fullmatch(pattern, self._of(item.context_expr), re.DOTALL):
                    if is_imported := self.add_after_imports(["import contextlib"]):
                        self._change(*self._span(item.context_expr), "contextlib.nullcontext()")
                    return is_imported
        return False

    def replace(self, first: int, last: int, statement: str, function: list[str]) -> bool:
        """Whole lines, by a statement that uses a `function`. That needs PyTorch, and goes after the imports."""
        if is_placed := self.add_after_imports(["import torch", ""] * (self._imports_torch_at() is None) + function):
            self._change(self._starts[first - 1], self._starts[last], self._indent(first) + statement + self._newline)
        return is_placed

    def adds_lines(self, first: int, last: int) -> bool:
        """Between those two."""
        return any(first < line <= last for line, _ in self._added)

    def decorate(self, line: int, decorator: str) -> bool:
        """A function at the top level, which begins on that line."""
        if is_there := any(isinstance(each, FUNCTIONS) and each.lineno == line for each in self._tree.body):
            self._add(line, "", [f"@{decorator}"])
        return is_there

    def make(self, change: Change) -> bool:
        node = change.node_in(self._tree)
        if isinstance(node, ast.stmt):
            self._removed.append(node)
        elif node:
            self._change(*self._span(node), change.text.replace("\n", self._newline + self._indent(change.span[0])))
        return node is not None

    def pool(self, others: list[Splice]) -> list[Splice]:
        """Take on the changes that other ranks made to this file, and return all. Theirs win where two clash."""
        own = [each for each in (*self._changes, *self._removals()) if each not in others]
        kept = [each for each in own if not any(_clash(each, other) for other in others)]
        self._changes, self._removed = [*others, *kept], []
        return self._changes

    @property
    def splices(self) -> list[Splice]:
        changes = sorted([*self._changes, *self._removals()], key=_order)
        return [each for each in changes if not _is_replaced(each, changes)]

    def diff(self, name: str) -> bytes:
        file = os.fsencode(f'"{name}"' if " " in name else name)  # patch ends a bare name at its first space
        old, new = (each.splitlines(keepends=True) for each in (self._text, spliced(self._text, self.splices)[0]))
        lines = difflib.diff_bytes(difflib.unified_diff, old, new, file, file, n=1)
        return b"".join(each if each.endswith(b"\n") else each + b"\n\\ No newline at end of file\n" for each in lines)

    def _imports_torch_at(self) -> int | None:
        found = (
            at for at, each in enumerate(self._tree.body) if isinstance(each, ast.Import) and "torch" in bound(each)
        )
        return next(found, None)

    def _all_removed(self) -> set[ast.stmt]:
        """An `if` takes the place of its whole body, unless its test may do something."""
        removed = set(self._removed)
        for choice in reversed([each for each in ast.walk(self._tree) if isinstance(each, ast.If)]):
            if choice.orelse or not (removed.issuperset(choice.body) and self._of(choice).startswith("if")):
                continue
            acts = (each for each in ast.walk(choice.test) if isinstance(each, (ast.Call, ast.NamedExpr, ast.Await)))
            if all(ast.unparse(each).endswith(".is_available()") for each in acts):
                removed = removed.difference(choice.body) | {choice}
        return removed

    def _removals(self) -> Iterator[Splice]:
        removed = self._all_removed()
        for body in variables.all_blocks(self._tree):
            gone = [each for each in body if each in removed]
            for statement in gone:
                start, end = self._span(statement)
                first, after = self._starts[statement.lineno - 1], self._starts[statement.end_lineno or 0]
                is_alone = not self._text[first:start].strip() and self._text[end:after].strip()[:1] in (b"", b"#")
                is_needed = len(gone) == len(body) and statement is gone[-1]
                at = body.index(statement)
                kept = [place for place, each in enumerate(body) if each not in gone and _share_a_line(each, statement)]
                if kept and kept[-1] > at:  # a semicolon goes with it
                    yield start, self._span(body[at + 1])[0], ""
                elif kept:
                    yield self._span(body[at - 1])[1], end, ""
                else:
                    yield (first, after, "") if is_alone and not is_needed else (start, end, "pass")

    def _append(self, call: ast.Call, keywords: list[str]) -> None:
        close, line = self._span(call)[1] - 1, call.end_lineno or 0
        last: Any = max([*call.args, *call.keywords], key=self._span, default=None)
        between = re.sub(rb"#.*", b"", self._text[self._span(last)[1] : close]) if last else b","
        if last is None or self._text[self._starts[line - 1] : close].strip():
            is_next = any(change[0] == close for change in self._changes)
            self._change(close, close, ", " * (is_next or b"," not in between) + ", ".join(keywords))
            return
        if b"," not in between:
            end = self._span(last)[1] + between.rfind(b")") + 1  # it may be in brackets
            self._change(end, end, ",")
        self._add(line, self._indent(last.lineno), [f"{each}," for each in keywords])

    def _add(self, line: int, indent: str, lines: list[str]) -> None:
        new = [each for each in lines if not each.startswith(ONCE_IS_ENOUGH) or (line, each) not in self._added]
        self._added |= {(line, each) for each in lines}
        at = self._starts[line - 1]
        if at == len(self._text) and not self._text.endswith(b"\n"):
            self._change(at, at, self._newline)
        self._change(at, at, "".join(f"{indent}{each}{self._newline}" for each in new))

    def _change(self, start: int, end: int, text: str) -> None:
        self._changes += [(start, end, text)] * ((start, end, text) not in self._changes)

    def _around(self, line: int) -> list[ast.stmt]:
        return variables.around(self._tree, line)

    def _indent(self, line: int) -> str:
        text = self._lines[line - 1]
        return text[: len(text) - len(text.lstrip())].decode()

    def _last_end_before(self, line: int) -> int:
        """Up to that line, what looks like a comment may be part of a string."""
        ends = (node.end_lineno or 0 for node in ast.walk(self._tree) if isinstance(node, (ast.stmt, ast.expr)))
        return max((end for end in ends if end < line), default=0)

    def _span(self, node: Any) -> tuple[int, int]:
        start = self._starts[node.lineno - 1] + node.col_offset
        return start, self._starts[node.end_lineno - 1] + node.end_col_offset

    def _of(self, node: ast.AST) -> str:
        return self._text[slice(*self._span(node))].decode(errors="replace")


def _share_a_line(one: ast.stmt, other: ast.stmt) -> bool:
    return one.lineno == one.end_lineno == other.lineno == other.end_lineno


def _clash(one: Splice, other: Splice) -> bool:
    """Whole lines can be added at one place, but not two sets of keywords."""
    return (one[0] < other[1] and other[0] < one[1]) or (one[:2] == other[:2] and not one[2].endswith("\n"))


def _is_replaced(change: Splice, others: list[Splice]) -> bool:
    """Whether it lies in lines that another change has moved."""
    return any(start < change[0] and change[1] < end for start, end, _ in others)


def _order(change: Splice) -> tuple[int, int, bool, int]:
    """At one place: the end of the last line, then the lines that close an inner block, then those of an outer."""
    start, end, text = change
    return start, end, not text.isspace(), len(text.lstrip(" \t")) - len(text)


def _is_editable(text: bytes) -> bool:
    """The syntax tree counts columns in UTF-8, and patch ends lines only at a line feed."""
    try:
        text.decode()
        ast.parse(text)
    except (SyntaxError, ValueError):
        return False
    return not re.search(rb"\r(?!\n)", text)


def _returns(node: ast.AST) -> bool:
    """Whether it has a `return` of its own, outside the functions that it defines."""
    inner = (each for each in ast.iter_child_nodes(node) if not isinstance(each, FUNCTIONS))
    return isinstance(node, ast.Return) or any(map(_returns, inner))
