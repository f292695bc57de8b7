"""The FLOPs and bytes that an operator needs, from its shapes and dtypes.

A multiply and an add are two FLOPs. The bytes are the least traffic: each input and output moves once.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from math import prod

from gpuwhy.analysis.pytorch.operator import Operator, Shape
from gpuwhy.formats.traces.tensors import size_bytes

ON_TENSOR_CORES = ("product", "convolution", "attention")  # the families that count as a model's FLOPs
# For each element: the mean, the variance, the scaling and the shift; or the maximum, the exponential and the sum.
ROW_FLOPS, ROW_BACKWARD_FLOPS = 5, 8
MOST_FLOPS = 2**63  # shapes that need more are not real

_COMPARISONS = "eq|ne|lt|le|gt|ge|isnan|isinf|logical_(and|or|not|xor)"
_NAMES = {
    "product": "mm|bmm|mv|dot|addmm|addbmm|baddbmm|addmv|addmm_activation|scaled_mm|int_mm",
    "convolution": "((cudnn|miopen|mkldnn)_)?(depthwise_)?convolution(_transpose)?|conv_depthwise[23]d",
    "attention": "(scaled_dot_product_)?((flash|efficient|cudnn)_)?attention(_forward|_for_cpu)?",
    "norm": r"((native|cudnn|miopen|fused)_)?(layer|batch|group|rms)_norm(_legit\w*|_with_update)?",
    "softmax": "(log_|safe_)?softmax(_backward_data)?",
    "reduction": "sum|mean|max|min|amax|amin|argmax|argmin|prod|var|std|var_mean|norm|linalg_vector_norm|any|all",
    "copy": "copy|cat|fill|zero|index_select|gather",
    "pointwise": f"""{_COMPARISONS}|add|sub|rsub|mul|div|neg|abs|pow|sqrt|rsqrt|reciprocal|exp|expm1|log|log1p|log2|erf
        |sin|cos|tanh|sigmoid|relu|gelu|silu|mish|elu|leaky_relu|softplus|hardtanh|hardswish|hardsigmoid|threshold
        |clamp|clamp_min|clamp_max|maximum|minimum|where|masked_fill|lerp|addcmul|addcdiv|sign|sgn|floor|ceil|round
        |remainder|bitwise_(and|or|not|xor)|native_dropout|tril|triu|nan_to_num|mse_loss""",
}
_FAMILIES = {key: rf"(?x)aten::_?(foreach_)?({names})(_backward)?_?" for key, names in _NAMES.items()}
# Where each has its stride, padding and dilation among its inputs.
_GEOMETRY = {
    "cudnn_convolution": (3, 2, 4),
    "cudnn_convolution_transpose": (4, 2, 5),
    "conv_depthwise": (4, 5, 6),
    "miopen_convolution_transpose": (5, 3, 6),
    "miopen": (4, 3, 5),
    "mkldnn": (4, 3, 5),
    "convolution": (3, 4, 5),
}


@dataclass(frozen=True)
class Demand:
    flops: int
    bytes: int  # 0 where the dtypes are unknown


@cache
def family(name: str) -> str | None:
    return next((key for key, names in _FAMILIES.items() if re.fullmatch(names, name)), None)


def item_bytes(dtype: str | None) -> int:
    return size_bytes(1, dtype) or 0


@cache
def demand(op: Operator) -> Demand | None:
    """None for an operator of no known family, or without the shapes and arguments that its family needs."""
    if not (kind := family(op.name)) or not any(op.shapes):
        return None
    try:
        flops, moved = _RULES[kind](op)
    except (LookupError, ValueError, TypeError, ArithmeticError):  # its inputs are not those of its name
        return None
    is_real = isinstance(flops + moved, int) and 0 <= flops < MOST_FLOPS and 0 <= moved < MOST_FLOPS
    is_typed = all(dtype for _, dtype in op.tensors)
    return Demand(flops, moved * is_typed) if is_real else None


def product_sizes(op: Operator) -> tuple[int, int, int, int] | None:
    """The batch, m, n and k of a product of m by k and k by n."""
    first = int("add" in op.name)
    if family(op.name) != "product" or len(op.shapes) < first + 2 or not all(op.shapes[first : first + 2]):
        return None
    left, right = op.shapes[first : first + 2]
    return prod(left[:-2]), prod(left[-2:-1]), right[-1] if len(right) > 1 else 1, left[-1]


def row_lengths(op: Operator) -> list[int]:
    """How many elements lie between the rows of a product's two matrices, and of its result."""
    if not (sizes := product_sizes(op)) or min(sizes[1:]) == 1:
        return []
    first = int("add" in op.name)
    strides = [max(each[-2:]) for each in op.strides[first : first + 2] if each]
    return [*(strides or [sizes[3]]), sizes[2]]


def _bytes(op: Operator, positions: Iterable[int] | None = None) -> int:
    """Of some inputs, or all. A dimension with a stride of 0 is broadcast, and takes no memory."""
    total = 0
    for i in range(len(op.shapes)) if positions is None else positions:
        strides = op.strides[i] if i < len(op.strides) else ()
        total += prod(size for size, step in zip_longest(op.shapes[i], strides) if step != 0) * item_bytes(op.dtype(i))
    return total


def _product(op: Operator) -> tuple[int, int]:
    batch, m, n, k = product_sizes(op) or (0, 0, 0, 0)
    last = 1 + ("add" in op.name)
    return 2 * batch * m * n * k, _bytes(op, range(last + 1)) + batch * m * n * item_bytes(op.dtype(last))


def _convolution(op: Operator) -> tuple[int, int]:
    name = op.name.removeprefix("aten::").lstrip("_")
    if name.endswith("backward"):
        output, source, weight = op.shapes[:3]
        wanted = [i + 1 for i, asked in enumerate(op.argument(10, [True, True])[:2]) if asked]
        narrow = source if op.argument(7) else output
        return len(wanted) * 2 * narrow[0] * prod(narrow[2:]) * prod(weight), _bytes(op, [0, 1, 2, *wanted])
    source, weight = op.shapes[:2]
    places = next(_GEOMETRY[key] for key in sorted(_GEOMETRY, reverse=True) if name.startswith(key))
    stride, padding, dilation = (op.argument(place) * len(weight) for place in places)  # one number may stand for all
    axes = list(zip(source[2:], weight[2:], stride, padding, dilation, strict=False))
    if "transpose" in name or (name == "convolution" and op.argument(6)):
        points = prod(source[2:])
        written = weight[1] * prod((size - 1) * s - 2 * p + d * (k - 1) + 1 for size, k, s, p, d in axes)
    else:
        points = prod((size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, s, p, d in axes)
        written = weight[0] * points
    return 2 * source[0] * points * prod(weight), _bytes(op, (0, 1)) + source[0] * written * item_bytes(op.dtype(0))


def _attention(op: Operator) -> tuple[int, int]:
    """All of the scores count, even under a causal mask, as they do in PyTorch's own counter."""
    first = int("backward" in op.name)
    query, key, value = op.shapes[first : first + 3]
    if len(query) != 4:
        raise ValueError("packed sequences, whose lengths the trace does not hold")
    keys = key[2] if "scaled_dot" in op.name or "cudnn" in op.name else key[1]
    scores = prod(query[:-1]) * keys
    inputs, output = _bytes(op, range(first, first + 3)), prod(query[:-1]) * value[-1] * item_bytes(op.dtype(0))
    if first:  # it computes the scores again
        return 2 * scores * (3 * query[-1] + 2 * value[-1]), 2 * (inputs + output)
    return 2 * scores * (query[-1] + value[-1]), inputs + output


def _by_rows(op: Operator) -> tuple[int, int]:
    count = prod(op.shapes[0])
    flops = ROW_BACKWARD_FLOPS if "backward" in op.name else ROW_FLOPS
    return count * flops, _bytes(op) + count * item_bytes(op.dtype(0))


def _reduction(op: Operator) -> tuple[int, int]:
    return sum(prod(shape) for shape, _ in op.tensors), _bytes(op)


def _copy(op: Operator) -> tuple[int, int]:
    if op.name == "aten::index_select":
        count = prod(op.shapes[0]) // op.shapes[0][op.argument(1, 0)] * prod(op.shapes[2])
    elif op.name == "aten::gather":
        count = prod(op.shapes[2])
    else:
        return 0, _bytes(op) * (2 if op.name == "aten::cat" else 1)
    return 0, 2 * count * item_bytes(op.dtype(0)) + _bytes(op, [2])


def _broadcast(shapes: Iterable[Shape]) -> int:
    return prod(map(max, zip_longest(*map(reversed, shapes), fillvalue=1)))


def _pointwise(op: Operator) -> tuple[int, int]:
    if "foreach" in op.name:  # its lists' lengths and dtypes are not recorded
        raise ValueError(op.name)
    count = _broadcast(op.shapes)
    # An operator that works in place keeps its dtype. Indices and masks don't widen a floating result.
    dtypes = [dtype for shape, dtype in op.tensors[: 1 if op.name.endswith("_") else None] if shape]
    width = max(map(item_bytes, [dtype for dtype in dtypes if dtype and "float" in dtype] or dtypes))
    if re.fullmatch(f"aten::({_COMPARISONS})", op.name):
        width = 1
    return count, _bytes(op) + count * (width + (op.name == "aten::native_dropout"))  # which also writes its mask


_RULES: dict[str, Callable[[Operator], tuple[int, int]]] = {
    "product": _product,
    "convolution": _convolution,
    "attention": _attention,
    "norm": _by_rows,
    "softmax": _by_rows,
    "reduction": _reduction,
    "copy": _copy,
    "pointwise": _pointwise,
}
