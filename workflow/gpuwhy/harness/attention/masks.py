"""Turn the masks and biases that are put on the scores into what SDPA takes."""

from __future__ import annotations

import ast
import math
from functools import reduce
from typing import NamedTuple

from gpuwhy.harness.attention.calls import Call, Reader, Unsuited, filled, parse
from gpuwhy.harness.attention.causal import HIDING


class Masked(NamedTuple):
    query: ast.expr
    mask: ast.expr


def fills(masks: list[Call], reader: Reader) -> set[float]:
    """The scores that they put in the place of others. Each must be too low to have any weight."""
    found = [reader.value(each.args[2]) for each in masks if each.name != "add"]
    if not all(isinstance(each, (int, float)) and each <= HIDING for each in found):
        raise Unsuited
    return set(found)


def masked(masks: list[Call], query: ast.expr, typed: ast.expr | None, reader: Reader) -> Masked:
    """`typed` is a variable with the dtype that a bias needs. Only the last of the masks may be under an `if`."""
    if not masks:
        return Masked(query, parse("None"))
    *earlier, last = masks
    if any(each.condition for each in earlier):
        raise Unsuited
    found = _together(masks, query, typed, reader)
    if not last.condition:
        return found
    pairs = zip(found, masked(earlier, query, typed, reader))
    return Masked(*(new if new is old else filled("{} if {} else {}", new, last.condition, old) for new, old in pairs))


def _together(masks: list[Call], query: ast.expr, typed: ast.expr | None, reader: Reader) -> Masked:
    biases, values = [each.args[1] for each in masks if each.name == "add"], fills(masks, reader)
    hidden = _joined("|", [each.args[1] for each in masks if each.name != "add"])
    if biases:
        if values - {-math.inf}:
            raise Unsuited
        bias = _joined("+", [_safe(each, reader) for each in biases])
        torch = reader.name_of(reader.torch, "torch", "th")
        bias = (
            filled("{}.where({}, float('-inf'), {})", parse(torch) if torch else None, hidden, bias) if hidden else bias
        )
        return Masked(query, filled("{}.to({}.dtype)", bias, typed))
    if len(values) > 1 or hidden is None:
        raise Unsuited
    if values == {-math.inf}:
        return Masked(query, _opposite(hidden))
    # With a finite fill, a query that may see no key weighs them all alike, and has no gradient. So does one of zeros.
    blind = filled("{}.all(-1, True)", hidden)
    return Masked(filled("{}.masked_fill({}, 0)", query, blind), filled("{} | {}", _opposite(hidden), blind))


def _safe(bias: ast.expr, reader: Reader) -> ast.expr:
    """A fused kernel gets the gradients far wrong in a row that is all -1e9, as a padded query's may be."""
    if not reader.torch.is_tensor(seen := reader.value(bias)):
        raise Unsuited
    if seen.shape[-2:-1] == (1,) and not seen.requires_grad:  # only an empty sequence has such a row
        return filled("{} - {}.amax(-1, True)", bias, bias)
    if (seen.isfinite() & (seen <= HIDING)).any() or not (seen.requires_grad or seen.any()):
        raise Unsuited
    return bias


def _joined(sign: str, parts: list[ast.expr]) -> ast.expr | None:
    return reduce(lambda one, other: filled(f"{{}} {sign} {{}}", one, other), parts) if parts else None


def _opposite(mask: ast.expr) -> ast.expr:
    """SDPA's mask says what to keep."""
    if isinstance(mask, ast.UnaryOp) and isinstance(mask.op, ast.Invert):
        return mask.operand
    if isinstance(mask, ast.Compare) and [type(each) for each in mask.ops] == [ast.Eq]:
        return filled("{} != {}", mask.left, mask.comparators[0])
    return filled("~{}", mask)
