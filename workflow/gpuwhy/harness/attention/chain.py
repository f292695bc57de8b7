"""Follow attention's scores through a function: from the product of queries and keys to that with the values."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuwhy.harness.attention.calls import Call, Reader
from gpuwhy.harness.steps import variables

_LETTERS = {
    **dict.fromkeys(("matmul", "bmm", "matmul_transposed"), "P"),
    **dict.fromkeys(("mul", "mul_", "div", "div_"), "x"),
    **dict.fromkeys(("masked_fill", "masked_fill_", "add"), "m"),
    **dict.fromkeys(("float", "type_as", "to", "type"), ""),  # the fused kernel chooses its own precision
    "softmax": "S",
    "dropout": "d",
}
_WHOLE = re.compile("P[xm]*Sd?P")
_OWN_SCOPES = (ast.Lambda, ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp, *variables.FUNCTIONS)


class Chain(NamedTuple):
    function: ast.AST
    calls: list[Call]  # in their order, with no casts
    removed: list[ast.stmt]  # the statements that lead up to `last`
    last: ast.expr  # the product with the values
    read_at: int | None  # a line that needs the scores or the weights too, which a fused kernel never has

    def of_kind(self, letter: str) -> list[Call]:
        return [call for call in self.calls if _LETTERS[call.name] == letter]


def find(line: int, reader: Reader) -> Chain | None:
    """The one whose softmax is in a line."""
    around = variables.around(reader.tree, line)
    function = next((each for each in reversed(around[:-1]) if isinstance(each, variables.FUNCTIONS)), None)
    if function is None or variables.declared(function):
        return None
    block = next(each for each in variables.all_blocks(function) if around[-1] in each)
    starts = reversed(range(block.index(around[-1]) + 1))
    chains = (_Follower(function, reader).follow(block[start:]) for start in starts)
    return next((each for each in chains if each and (each.last.end_lineno or 0) >= line), None)


class _Follower:
    def __init__(self, function: ast.AST, reader: Reader) -> None:
        self._function, self._reader = function, reader
        self._calls: list[Call] = []
        self._removed: list[ast.stmt] = []
        self._holders: list[str] = []  # the variables that the scores have been in

    def follow(self, statements: list[ast.stmt]) -> Chain | None:
        for at, statement in enumerate(statements):
            for node in _expressions(statement):
                calls = self._calls + (self._applied(node) or [])
                if _WHOLE.fullmatch("".join(_LETTERS[call.name] for call in calls)):
                    return self._ended(calls, node, statements[at:], statements[0].lineno)
            if not (self._link(statement) or (self._holders and self._can_pass(statement))):
                break
        return None

    def _applied(self, node: ast.expr) -> list[Call] | None:
        """What an expression does to the scores, from the inside out. Where it makes them, that comes first."""
        if isinstance(node, ast.Name):
            return [] if self._holders[-1:] == [node.id] else None
        call = self._reader.call(node)
        if not call or call.name not in _LETTERS or not call.args:
            return None
        letter = _LETTERS[call.name]
        if letter not in ("", "S", "d") and (call.keywords or len(call.args) != 2 + ("fill" in call.name)):
            return None
        for args in (call.args, call.args[::-1]) if call.name in ("mul", "add") else (call.args,):
            inner = self._applied(args[0])
            is_weighted = any(each.name == "softmax" for each in self._calls + (inner or []))
            if inner is not None and (letter != "P" or is_weighted):
                return inner + [call._replace(args=args)] * bool(letter)
        return [call] if letter == "P" and not self._holders else None

    def _link(self, statement: ast.stmt) -> bool:
        """Whether the statement is the next of the chain. If so, it is added."""
        if isinstance(statement, ast.If):
            return self._link_under(statement)
        if not (found := _assignment(statement)) or (calls := self._applied(found[1])) is None:
            return False
        self._calls += calls
        self._holders.append(found[0])
        self._removed.append(statement)
        return True

    def _link_under(self, statement: ast.If) -> bool:
        """One mask or dropout, as under `if mask is not None`. The mask may be reshaped there first."""
        (*before, own), test = statement.body, statement.test
        if statement.orelse or not (found := _assignment(own)) or self._holders[-1:] != [found[0]]:
            return False
        calls = self._applied(found[1]) or []
        if len(calls) != 1 or _LETTERS[calls[0].name] not in ("m", "d") or not all(map(self._can_pass, before)):
            return False
        is_changed = _names([test]) & {name for each in before for name in variables.bound(each)}
        if is_changed and not re.fullmatch(r"\w+ is not None", ast.unparse(test)):
            return False
        self._calls.append(calls[0]._replace(condition=test))
        self._removed.append(own if before else statement)
        return True

    def _can_pass(self, statement: ast.stmt) -> bool:
        """Whether the chain so far gives the same after the statement as before it."""
        if isinstance(statement, ast.If):
            return all(map(self._can_pass, statement.body + statement.orelse))
        needed = {*self._holders, *_names(_operands(self._calls))}
        changes = any(map(_changes_in_place, ast.walk(statement)))
        return isinstance(statement, ast.Assign) and not changes and needed.isdisjoint(variables.bound(statement))

    def _ended(self, calls: list[Call], last: ast.expr, rest: list[ast.stmt], first_line: int) -> Chain:
        gone = {node for each in (*self._removed, last) for node in ast.walk(each)}
        gone -= {node for each in _operands(calls) for node in ast.walk(each)}
        nodes = [node for node in ast.walk(self._function) if node not in gone]
        can_recur = any(isinstance(node, (ast.For, ast.While, *_OWN_SCOPES)) for node in nodes[1:])
        reads = [node for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store)]
        reads += [node.target for node in nodes if isinstance(node, ast.AugAssign)]  # type: ignore[misc]
        lines = []
        for name in self._holders:
            overwrites = (each for each in rest if isinstance(each, ast.Assign) and name in variables.bound(each))
            end = next((each.end_lineno for each in overwrites), None)
            own = (node.lineno for node in reads if getattr(node, "id", None) == name)
            lines += [line for line in own if (first_line <= line <= end if end else can_recur or line >= first_line)]
        return Chain(self._function, calls, self._removed, last, min(lines, default=None))


def _assignment(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    """The variable, and its new value."""
    target = value = None
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        target, value = statement.targets[0], statement.value
    elif isinstance(statement, ast.AugAssign):
        target, value = statement.target, ast.BinOp(statement.target, statement.op, statement.value)
    elif isinstance(statement, ast.Expr) and _changes_in_place(called := getattr(statement.value, "func", statement)):
        target, value = called.value, statement.value
    return (target.id, value) if isinstance(target, ast.Name) and value else None


def _changes_in_place(node: ast.AST) -> bool:
    if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
        return True
    return isinstance(node, ast.Attribute) and node.attr.endswith("_")


def _operands(calls: list[Call]) -> list[ast.expr]:
    """What the fused call still needs. That is neither the softmax's axis, nor what a mask is filled with."""
    needed = [call.condition for call in calls if call.condition] + calls[0].args if calls else []
    for call in (each for each in calls[1:] if each.name != "softmax"):
        needed += [*call.args[1 : 2 if "fill" in call.name else None], *call.keywords.values()]
    return needed


def _names(nodes: list[ast.expr]) -> set[str]:
    return {node.id for each in nodes for node in ast.walk(each) if isinstance(node, ast.Name)}


def _expressions(node: ast.AST) -> Iterator[ast.expr]:
    """Of a statement that has no block, from the outermost in."""
    if not (isinstance(node, (*_OWN_SCOPES, ast.JoinedStr)) or any(variables.blocks(node))):
        yield from [node] if isinstance(node, ast.expr) else ()
        for child in ast.iter_child_nodes(node):
            yield from _expressions(child)
