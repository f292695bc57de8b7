"""Write the call of SDPA that does what a chain of operators does."""

from __future__ import annotations

import ast

from gpuwhy.harness.attention import causal, masks
from gpuwhy.harness.attention.calls import Reader, Unsuited, filled, parse
from gpuwhy.harness.attention.chain import Chain

MOST_IN_A_LINE = 90


class Writer:
    def __init__(self, chain: Chain, reader: Reader, shape: tuple[int, ...]) -> None:
        """`shape` is that of the scores in the call that is running."""
        self._chain, self._reader, self._shape = chain, reader, shape
        first, self._last = chain.of_kind("P")
        self._query, self._value = first.args[0], self._last.args[1]
        self._key = first.args[1] if first.name == "matmul_transposed" else self._transposed(first.args[1])
        scaled = self._query.left if isinstance(self._query, ast.BinOp) else self._query
        self._named_query = scaled if isinstance(scaled, ast.Name) else None

    def text(self) -> str:
        """It may raise Unsuited."""
        reader, (softmax,) = self._reader, self._chain.of_kind("S")
        library = reader.name_of(reader.torch.nn.functional, "F", "nn.functional", "torch.nn.functional")
        is_last_axis = reader.value(softmax.argument(1, "dim")) in (-1, len(self._shape) - 1)
        if not (library and is_last_axis and len(self._shape) in (3, 4)) or self._last.name == "matmul_transposed":
            raise Unsuited
        query, scale = self._scaled()
        query, keywords = self._masked(query)
        keywords |= {**self._dropout(), "scale": scale}
        arguments = [ast.unparse(self._with_heads(each)) for each in (query, self._key, self._value)]
        arguments += [f"{name}={ast.unparse(each)}" for name, each in keywords.items()]
        if len(inside := ", ".join(arguments)) > MOST_IN_A_LINE:
            inside = "".join(f"\n    {each}," for each in arguments) + "\n"
        return f"{library}.scaled_dot_product_attention({inside})" + ".squeeze(-3)" * (len(self._shape) == 3)

    def _with_heads(self, tensor: ast.expr) -> ast.expr:
        """The fused kernels take four dimensions only."""
        if len(self._shape) == 4 or isinstance(tensor, ast.Constant):
            return tensor
        if isinstance(tensor, ast.IfExp):
            return filled(
                "{} if {} else {}", self._with_heads(tensor.body), tensor.test, self._with_heads(tensor.orelse)
            )
        return filled("{}.unsqueeze(-3)", tensor)

    def _transposed(self, key: ast.expr) -> ast.expr:
        if isinstance(key, ast.Attribute) and key.attr == "mT":
            return key.value
        if (call := self._reader.call(key)) and call.name == "transpose":
            count = getattr(self._reader.value(call.args[0]), "ndim", 0) if isinstance(call.args[0], ast.Name) else 0
            if set(map(ast.unparse, call.args[1:])) in ({"-1", "-2"}, {str(count - 1), str(count - 2)}):
                return call.args[0]
        return filled("{}.mT", key)

    def _scaled(self) -> tuple[ast.expr, ast.expr]:
        """`scale` takes only Python's own numbers. Any other factor, such as a learnt one, goes on the queries."""
        query, scale, calls = self._query, None, self._chain.calls
        for call in self._chain.of_kind("x"):
            factor, scaling = self._reader.value(call.args[1]), "{} * {}" if "mul" in call.name else "{} / {}"
            earlier = [each for each in self._chain.of_kind("m") if calls.index(each) < calls.index(call)]
            if earlier and not (
                isinstance(factor, (int, float)) and factor > 0 and all("fill" in e.name for e in earlier)
            ):
                raise Unsuited
            if type(factor) in (int, float):
                scale = filled(scaling, scale or parse("1"), call.args[1]) if scale or "/" in scaling else call.args[1]
            elif hasattr(factor, "shape") and factor.shape[-1:] in ((), (1,)):
                query = filled(scaling, query, call.args[1])
            else:
                raise Unsuited
        return query, scale or parse("1.0")

    def _masked(self, query: ast.expr) -> tuple[ast.expr, dict[str, ast.expr]]:
        if not (calls := self._chain.of_kind("m")):
            return query, {}
        reader, named, lengths = self._reader, self._named_query, (self._shape[-2], self._shape[-1])
        values = masks.fills(calls, reader)
        if len(calls) == 1 and named and causal.is_causal(calls[0], self._chain.function, reader, lengths):
            # One query, with a cache of earlier keys, may see them all. A tracer's comparison gives no bool.
            several = filled("{}.size(-2) > 1", named)
            test = filled("{} and {}", calls[0].condition, several) if calls[0].condition else several
            return query, {"is_causal": filled("True if {} else False", test)}
        query, mask = masks.masked(calls, query, values)
        return query, {"attn_mask": self._with_heads(mask)}

    def _dropout(self) -> dict[str, ast.expr]:
        for call in self._chain.of_kind("d"):
            tests = [
                each for each in (call.condition, call.argument(2, "training"), call.keywords.get("train")) if each
            ]
            test = " and ".join("{}" for _ in tests)
            return {"dropout_p": filled(f"{{}} if {test} else 0.0" if tests else "{}", call.argument(1, "p"), *tests)}
        return {}
