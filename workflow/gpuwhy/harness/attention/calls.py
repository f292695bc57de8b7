"""Read an expression of the running program as one of PyTorch's operators, however it is spelt."""

from __future__ import annotations

import ast
import re
from types import FrameType
from typing import Any, NamedTuple

from gpuwhy.harness.steps import variables

_OPERATORS = {ast.MatMult: "matmul", ast.Mult: "mul", ast.Div: "div", ast.Add: "add"}
_DOTTED = re.compile(r"[\w.]+")
_SOFTMAX = re.compile(r"[\w.]*Softmax\((dim=)?-?\d\)")
_OPTIONAL_DROPOUT = re.compile(r"[\w.]*Dropout\([^()]*\) if [^()]* else [\w.]*Identity\(\)")
# Calls that change nothing, and give the same each time.
_PLAIN = re.compile(
    r"(.*\.)?(size|len|sqrt|rsqrt|pow|log|float|int|bool|to|tensor|FloatTensor|finfo|ones|full|arange|triu|tril"
    r"|unsqueeze|view|reshape|expand|repeat|transpose|eq|ne|logical_not)"
)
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


class Unsuited(Exception):
    """SDPA can't do what this attention does."""


def filled(template: str, *parts: ast.expr | None) -> ast.expr:
    """An expression, with each part in the place of a {}."""
    if not all(parts):
        raise Unsuited
    return parse(template.format(*(f"({ast.unparse(each)})" for each in parts if each)))


def is_plain(node: ast.expr) -> bool:
    """Whether it can be worked out once more, with no effect on the program."""
    return all(_PLAIN.fullmatch(ast.unparse(each.func)) for each in ast.walk(node) if isinstance(each, ast.Call))


def parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class Reader:
    """It looks into a frame that is running, in the file whose syntax is `tree`."""

    def __init__(self, torch: Any, frame: FrameType, tree: ast.Module) -> None:
        self.torch, self.tree, self._names = torch, tree, {**frame.f_globals, **frame.f_locals}
        self._owners = [each for each in variables.around(tree, frame.f_lineno) if isinstance(each, ast.ClassDef)]
        self._own_names = frame.f_code.co_varnames

    def value(self, node: ast.expr | None) -> Any:
        """None where it has none as yet, or is not plain."""
        try:
            return eval(ast.unparse(node), dict(self._names)) if node and is_plain(node) else None
        except Exception:
            return None

    def name_of(self, library: Any, *usual: str) -> str | None:
        free = (name for name in usual if name.partition(".")[0] not in self._own_names)
        return next((name for name in free if self.value(parse(name)) is library), None)

    def made(self, text: str) -> tuple[ast.expr, ast.AST] | None:
        """For `self.name`: what the class sets it to, and in which method. None unless it is set once and read once.

        What it holds now may depend on the program's options, and the new call must be right for all of them.
        """
        if not self._owners or type(self._names.get("self")).__name__ != self._owners[-1].name:
            return None
        name, found = text.removeprefix("self."), list[tuple[ast.expr, ast.AST]]()
        for method in self._owners[-1].body:
            for node in ast.walk(method):
                if isinstance(node, ast.Assign) and text in map(ast.unparse, _attributes(node, ast.Store)):
                    found.append((node.value, method))
                elif isinstance(node, ast.Call) and len(node.args) > 1 and getattr(node.args[0], "value", "") == name:
                    found.append((node.args[1], method))  # register_buffer
        reads = list(map(ast.unparse, _attributes(self._owners[-1], ast.Load))).count(text)
        others = (each for each in map(ast.unparse, _attributes(self.tree, ast.Store)) if each != text)
        is_alone = name != text and len(found) == reads == 1 and not any(each.endswith(f".{name}") for each in others)
        return found[0] if is_alone else None

    def call(self, node: ast.AST) -> Call | None:
        if isinstance(node, ast.BinOp):
            return Call(_OPERATORS.get(type(node.op), ""), [node.left, node.right], {})
        if not isinstance(node, ast.Call) or any(isinstance(each, ast.Starred) for each in node.args):
            return None
        if len(keywords := {each.arg: each.value for each in node.keywords if each.arg}) < len(node.keywords):
            return None
        torch, text = self.torch, ast.unparse(node.func)
        called = self.value(node.func) if _DOTTED.fullmatch(text) else None
        if isinstance(called, torch.nn.Module) or (called is None and text.endswith("dropout")):
            return self._of_layer(called, text, node.args)
        name = str(getattr(called, "__name__", ""))
        if any(called is vars(library).get(name, node) for library in (torch, torch.nn.functional)):
            return _of_einsum(node.args) if name == "einsum" else Call(name, node.args, keywords)
        is_method = isinstance(node.func, ast.Attribute)
        return Call(node.func.attr, [node.func.value, *node.args], keywords) if is_method else None  # type: ignore[attr-defined]

    def _of_layer(self, layer: Any, text: str, args: list[ast.expr]) -> Call | None:
        """One with a hook must still be called. Dropout that is off may be an Identity, or None."""
        nn, hooks = self.torch.nn, ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
        if len(args) != 1 or any(getattr(layer, each, None) for each in hooks):
            return None
        made = ast.unparse(found[0]) if (found := self.made(text)) else ""
        if type(layer) is nn.Softmax and _SOFTMAX.fullmatch(made):
            return Call("softmax", [*args, parse(f"{text}.dim")], {})
        is_optional = _OPTIONAL_DROPOUT.fullmatch(made)
        if type(layer) in (nn.Dropout, type(None)) or is_optional:
            share = f"getattr({text}, 'p', 0.0)" if is_optional else f"{text}.p"
            return Call("dropout", [*args, parse(share), parse(f"{text}.training")], {})
        return None


def _attributes(code: ast.AST, use: type) -> list[ast.AST]:
    return [node for node in ast.walk(code) if isinstance(node, ast.Attribute) and isinstance(node.ctx, use)]


def _of_einsum(args: list[ast.expr]) -> Call | None:
    text = re.fullmatch("f?'(.*)'", ast.unparse(args[0])) if len(args) == 3 else None  # an f-string may have no field
    equation = text[1].replace(" ", "") if text else ""
    for name, pattern in _EINSUMS.items():
        if (found := pattern.fullmatch(equation)) and len(set(own := found.groups()[1:]) - set(found[1])) == len(own):
            return Call(name, args[1:], {})
    return None
