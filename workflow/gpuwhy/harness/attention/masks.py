"""Turn the masks that are put on the scores into what SDPA takes."""

from __future__ import annotations

import ast
import math
from functools import partial, reduce
from typing import NamedTuple

from gpuwhy.harness.attention.calls import Call, Reader, Unsuited, filled, is_plain, parse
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


def masked(masks: list[Call], query: ast.expr, values: set[float]) -> Masked:
    """`values` are their fills. Only the last of the masks may be under an `if`."""
    *earlier, last = masks
    # A bias may add -1e9 to a whole row in a later batch, and a fused kernel gets that row's gradients far wrong.
    has_bias = any(each.name == "add" for each in masks)
    are_plain = all(is_plain(each.args[1]) for each in masks)
    if has_bias or not are_plain or len(values) > 1 or any(each.condition for each in earlier):
        raise Unsuited
    is_finite = values != {-math.inf}
    found = _together(masks, query, is_finite)
    if not last.condition:
        return found
    pairs = zip(found, _together(earlier, query, is_finite))
    return Masked(*(new if new is old else filled("{} if {} else {}", new, last.condition, old) for new, old in pairs))


def _together(masks: list[Call], query: ast.expr, is_finite: bool) -> Masked:
    if not masks:
        return Masked(query, parse("None"))
    hidden = reduce(partial(filled, "{} | {}"), (each.args[1] for each in masks))
    if not is_finite:
        return Masked(query, _opposite(hidden))
    # With a finite fill, a query that may see no key weighs them all alike, and has no gradient. So does one of zeros.
    blind = filled("{}.all(-1, True)", hidden)
    return Masked(filled("{}.masked_fill({}, 0)", query, blind), filled("{} | {}", _opposite(hidden), blind))


def _opposite(mask: ast.expr) -> ast.expr:
    """SDPA's mask says what to keep."""
    if isinstance(mask, ast.UnaryOp) and isinstance(mask.op, ast.Invert):
        return mask.operand
    if isinstance(mask, ast.Compare) and [type(each) for each in mask.ops] == [ast.Eq]:
        return filled("{} != {}", mask.left, mask.comparators[0])
    return filled("~{}", mask)
