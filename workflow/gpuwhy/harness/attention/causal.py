"""Tell a mask that hides just the later positions, whatever the batch. The quickest kernels take no other."""

from __future__ import annotations

import ast
import re
from typing import Any

from gpuwhy.harness.attention.calls import Call, Reader
from gpuwhy.harness.steps import variables

HIDING = -1e4  # a score this low has no weight
_KEEPING = ("bool", "to", "logical_not", "unsqueeze")  # the pattern, or its opposite
_CORNER = re.compile(r"\[((:|\.\.\.|None), )*:(?P<length>[^:,]+), :(?P=length)\]")
_NEW_AXES = re.compile(r"\[(None|:)(, (None|:))*\]")


def is_causal(mask: Call, function: ast.AST, reader: Reader, lengths: tuple[int, int]) -> bool:
    """It must be so in this call, and be made in such a way that it is so at any length."""
    torch = reader.torch
    if lengths[0] != lengths[1] or lengths[0] < 2 or not _is_triangle(mask.args[1], function, reader):
        return False
    if not torch.is_tensor(seen := reader.value(mask.args[1])):
        return False
    later = torch.ones(lengths, dtype=torch.bool, device=seen.device).triu(1)
    hidden = seen <= HIDING if mask.name == "add" else seen
    return seen.shape[-2:] == lengths and bool(torch.where(later, hidden, seen == 0).all())


def _is_triangle(node: ast.expr, function: ast.AST, reader: Reader, is_cut: bool = False) -> bool:
    """One `triu` or `tril` of a square, or its top left corner. A sliding window only looks so at a short length."""
    inner, call = None, reader.call(node)
    if isinstance(node, ast.Name):
        inner = _only_value(node.id, function)
    elif isinstance(node, ast.UnaryOp):
        inner = node.operand
    elif isinstance(node, ast.Compare) and _are_constants(node.comparators):
        inner = node.left
    elif isinstance(node, ast.Subscript):
        index = ast.unparse(node)[len(ast.unparse(node.value)) :]
        inner = node.value if _CORNER.fullmatch(index) or _NEW_AXES.fullmatch(index) else None
    elif isinstance(node, ast.Attribute):
        made = reader.made(ast.unparse(node))
        is_made_so = made and made[1] is not function and _is_triangle(*made, reader, is_cut)
        return bool(is_made_so) and _is_still_so(reader.torch, reader.value(node))
    elif call and call.name in ("ones", "full") and call.args:
        return is_cut and _is_square(getattr(call.args[0], "elts", call.args))
    elif call and call.name in ("triu", "tril") and _are_constants([*call.args[1:], *call.keywords.values()]):
        return not is_cut and _is_triangle(call.args[0], function, reader, True)
    elif call and (call.name in _KEEPING or (call.name == "view" and _is_square(call.args[1:]))):
        inner = call.args[0]
    return inner is not None and _is_triangle(inner, function, reader, is_cut)


def _is_still_so(torch: Any, stored: Any) -> bool:
    """Other code, or a checkpoint, may have changed it."""
    square = stored.reshape(stored.shape[-2:])
    later = torch.ones_like(square, dtype=torch.bool).triu(1)
    return bool((square == torch.where(later, square[0, 1], square[0, 0])).all())


def _is_square(shape: list[ast.expr]) -> bool:
    sizes = list(map(ast.unparse, shape))
    return len(sizes) >= 2 and sizes[-1] == sizes[-2] and set(sizes[:-2]) <= {"1"}


def _are_constants(nodes: list[ast.expr]) -> bool:
    return all(isinstance(each, ast.Constant) for each in nodes)


def _only_value(name: str, function: ast.AST) -> ast.expr | None:
    """Of a variable that is set once and read once, so that nothing else can change it."""
    uses = [node for node in ast.walk(function) if getattr(node, "id", None) == name]
    if len(uses) != 2 or list(variables.bound(function)).count(name) != 1:
        return None
    found = (node for node in ast.walk(function) if isinstance(node, ast.Assign) and node.targets[0] in uses)
    return next((node.value for node in found if not any(each in uses for each in ast.walk(node.value))), None)
