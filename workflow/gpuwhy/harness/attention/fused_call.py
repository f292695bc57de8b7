"""Write the call of SDPA that does what a chain of operators does."""

from __future__ import annotations

import ast
import math

from gpuwhy.harness.attention import causal
from gpuwhy.harness.attention.calls import Call, Reader, parse
from gpuwhy.harness.attention.chain import Chain


class _Unsuited(Exception):
    pass


def write(chain: Chain, reader: Reader, shape: tuple[int, ...]) -> str | None:
    """`shape` is that of the scores in the call that is running."""
    try:
        return _Writer(chain, reader, shape).text()
    except _Unsuited:
        return None


def _fill(template: str, *parts: ast.expr | None) -> ast.expr:
    """An expression, with each part in the place of a {}."""
    if not all(parts):
        raise _Unsuited
    return parse(template.format(*(f"({ast.unparse(each)})" for each in parts if each)))


class _Writer:
    def __init__(self, chain: Chain, reader: Reader, shape: tuple[int, ...]) -> None:
        self._chain, self._reader, self._shape = chain, reader, shape
        first, self._last = chain.of_kind("P")
        self._query, self._value = first.args[0], self._last.args[1]
        self._key = first.args[1] if first.name == "matmul_transposed" else self._transposed(first.args[1])
        scaled = self._query.left if isinstance(self._query, ast.BinOp) else self._query
        self._named_query = scaled if isinstance(scaled, ast.Name) else None

    def text(self) -> str:
        reader, (softmax,) = self._reader, self._chain.of_kind("S")
        library = reader.name_of(reader.torch.nn.functional, "F", "nn.functional", "torch.nn.functional")
        is_last_axis = reader.value(softmax.argument(1, "dim")) in (-1, len(self._shape) - 1)
        if not (library and is_last_axis and len(self._shape) in (3, 4)) or self._last.name == "matmul_transposed":
            raise _Unsuited
        query, scale = self._scaled()
        keywords = {**self._masks(), **self._dropout(), "scale": scale}
        tensors = [ast.unparse(self._with_heads(each)) for each in (query, self._key, self._value)]
        arguments = ", ".join([*tensors, *(f"{name}={ast.unparse(each)}" for name, each in keywords.items())])
        return f"{library}.scaled_dot_product_attention({arguments})" + ".squeeze(-3)" * (len(self._shape) == 3)

    def _with_heads(self, tensor: ast.expr) -> ast.expr:
        """The fused kernels take four dimensions only."""
        return _fill("{}.unsqueeze(-3)", tensor) if len(self._shape) == 3 else tensor

    def _transposed(self, key: ast.expr) -> ast.expr:
        if isinstance(key, ast.Attribute) and key.attr == "mT":
            return key.value
        call, count = self._reader.call(key), len(self._shape)
        axes = {ast.unparse(each) for each in call.args[1:]} if call and call.name == "transpose" else None
        if call and axes == {"-1", "-2"}:
            return call.args[0]
        if call and axes == {str(count - 1), str(count - 2)} and isinstance(call.args[0], ast.Name):
            return (
                call.args[0] if getattr(self._reader.value(call.args[0]), "ndim", 0) == count else _fill("{}.mT", key)
            )
        return _fill("{}.mT", key)

    def _scaled(self) -> tuple[ast.expr, ast.expr]:
        """`scale` takes only Python's own numbers. Any other factor, such as a learnt one, goes on the queries."""
        query, scale = self._query, None
        for call in self._chain.of_kind("x"):
            sign, factor = "*" if "mul" in call.name else "/", self._reader.value(call.args[1])
            if type(factor) in (int, float):
                scale = (
                    call.args[1]
                    if sign == "*" and not scale
                    else _fill(f"{{}} {sign} {{}}", scale or parse("1"), call.args[1])
                )
            elif hasattr(factor, "shape") and factor.shape[-1:] in ((), (1,)):
                query = _fill(f"{{}} {sign} {{}}", query, call.args[1])
            else:
                raise _Unsuited
        return query, scale or parse("1.0")

    def _masks(self) -> dict[str, ast.expr]:
        if not (masks := self._chain.of_kind("m")):
            return {}
        *earlier, last = masks
        if any(each.condition for each in earlier):
            raise _Unsuited
        lengths = self._shape[-2], self._shape[-1]
        if not earlier and self._named_query and causal.is_causal(last, self._chain.function, self._reader, lengths):
            # One query, with a cache of earlier keys, may see them all.
            is_causal = _fill("{}.size(-2) > 1", self._named_query)
            return {"is_causal": _fill("bool({}) and {}", last.condition, is_causal) if last.condition else is_causal}
        if not earlier and last.name != "add" and self._is_infinite(last.args[2]):
            mask = self._with_heads(_opposite(last.args[1]))
        else:
            mask = self._added(masks)
        if last.condition:
            mask = _fill("{} if {} else {}", mask, last.condition, self._added(earlier) if earlier else parse("None"))
        return {"attn_mask": mask}

    def _is_infinite(self, node: ast.expr) -> bool:
        return isinstance(value := self._reader.value(node), float) and value == -math.inf

    def _added(self, masks: list[Call]) -> ast.expr:
        """What the masks add to the scores."""
        torch, total = self._reader.name_of(self._reader.torch, "torch", "th"), None
        for call in masks:
            if call.name == "add":
                total = _fill("{} + {}", total, call.args[1]) if total else call.args[1]
            elif torch and (fill := self._reader.value(call.args[2])) is not None and fill <= causal.HIDING:
                total = _fill(f"{torch}.where({{}}, {{}}, {{}})", *call.args[1:], total or parse("0.0"))
            else:
                raise _Unsuited
        named = next((each for each in (self._value, self._named_query) if isinstance(each, ast.Name)), None)
        return self._with_heads(_fill("{}.to({}.dtype)", total, named))

    def _dropout(self) -> dict[str, ast.expr]:
        for call in self._chain.of_kind("d"):
            share = call.argument(1, "p")
            tests = [each for each in (call.condition, call.argument(2, "training")) if each]
            test = " and ".join("{}" for _ in tests)
            return {"dropout_p": _fill(f"{{}} if {test} else 0.0" if tests else "{}", share, *tests)}
        return {}


def _opposite(mask: ast.expr) -> ast.expr:
    """SDPA's mask says what to keep."""
    if isinstance(mask, ast.UnaryOp) and isinstance(mask.op, ast.Invert):
        return mask.operand
    if isinstance(mask, ast.Compare) and [type(each) for each in mask.ops] == [ast.Eq]:
        return _fill("{} != {}", mask.left, mask.comparators[0])
    return _fill("~{}", mask)
