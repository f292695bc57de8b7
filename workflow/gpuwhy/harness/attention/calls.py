"""Read an expression of the running program as one of PyTorch's operators, however it is spelt."""

from __future__ import annotations

import ast
import re
from types import FrameType
from typing import Any, NamedTuple

_OPERATORS = {ast.MatMult: "matmul", ast.Mult: "mul", ast.Div: "div", ast.Add: "add"}
_DOTTED = re.compile(r"[\w.]+")
# As in "bhid,bhjd->bhij" and "bhij,bhjd->bhid".
_EINSUMS = {
    "matmul_transposed": re.compile(r"(\w+|\.\.\.)(\w)(\w),\1(\w)\3->\1\2\4"),
    "matmul": re.compile(r"(\w+|\.\.\.)(\w)(\w),\1\3(\w)->\1\2\4"),
}


class Call(NamedTuple):
    name: str
    args: list[ast.expr]  # a method's tensor is the first
    keywords: dict[str, ast.expr]
    condition: ast.expr | None = None  # of the `if` that it is under

    def argument(self, place: int, name: str) -> ast.expr | None:
        return self.args[place] if place < len(self.args) else self.keywords.get(name)


def parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class Reader:
    """It looks into a frame that is running."""

    def __init__(self, torch: Any, frame: FrameType) -> None:
        self.torch, self._names = torch, {**frame.f_globals, **frame.f_locals}

    def value(self, node: ast.expr | None) -> Any:
        """None where it has none as yet."""
        try:
            return node and eval(ast.unparse(node), dict(self._names))
        except Exception:
            return None

    def name_of(self, library: Any, *usual: str) -> str | None:
        return next((name for name in usual if self.value(parse(name)) is library), None)

    def call(self, node: ast.AST) -> Call | None:
        if isinstance(node, ast.BinOp):
            return Call(_OPERATORS.get(type(node.op), ""), [node.left, node.right], {})
        if not isinstance(node, ast.Call) or any(isinstance(each, ast.Starred) for each in node.args):
            return None
        if len(keywords := {each.arg: each.value for each in node.keywords if each.arg}) < len(node.keywords):
            return None
        torch, text = self.torch, ast.unparse(node.func)
        called = self.value(node.func) if _DOTTED.fullmatch(text) else None
        if isinstance(called, torch.nn.Module):
            return self._of_layer(called, text, node.args)
        name = str(getattr(called, "__name__", ""))
        if any(called is vars(library).get(name, node) for library in (torch, torch.nn.functional)):
            return _of_einsum(node.args) if name == "einsum" else Call(name, node.args, keywords)
        is_method = isinstance(node.func, ast.Attribute)
        return Call(node.func.attr, [node.func.value, *node.args], keywords) if is_method else None  # type: ignore[attr-defined]

    def _of_layer(self, layer: Any, text: str, args: list[ast.expr]) -> Call | None:
        """One with a hook must still be called."""
        if len(args) != 1 or layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks:
            return None
        if type(layer) is self.torch.nn.Softmax:
            return Call("softmax", [*args, parse(f"{text}.dim")], {})
        if type(layer) is self.torch.nn.Dropout:
            return Call("dropout", [*args, parse(f"{text}.p"), parse(f"{text}.training")], {})
        return None


def _of_einsum(args: list[ast.expr]) -> Call | None:
    equation = str(getattr(args[0], "value", "")).replace(" ", "") if len(args) == 3 else ""
    for name, pattern in _EINSUMS.items():
        if (found := pattern.fullmatch(equation)) and len(set(own := found.groups()[1:]) - set(found[1])) == len(own):
            return Call(name, args[1:], {})
    return None
