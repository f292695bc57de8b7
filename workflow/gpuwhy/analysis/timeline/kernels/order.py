"""A PyTorch program's GPU work in the order of its launches, with a letter for each kind, for a regex to search.

The letters come from the names of PyTorch's and the vendors' kernels, so nsys and PyTorch's profiler give the same.
"""

import re
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuwhy.analysis.pytorch.arithmetic import family
from gpuwhy.analysis.pytorch.operator import Operator
from gpuwhy.analysis.pytorch.operators import Moments, Operators
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.ordering import changes
from gpuwhy.formats.traces.trace import UNKNOWN, Direction, Flags, Floats, Work, per_text

# The first that matches a kernel's name gives its letter. A copy to or from the host is an h, and anything else an x.
_LETTERS = {
    "C": r"^triton_(poi|red|per|tem|for|unk)_|^triton_(_\w+)?$",  # made by torch.compile
    "<": r"splitKreduce",  # finishes the product before it
    "F": r"FusedOptimizer|Fused\w+MathFunctor|FusedSgd",
    "f": r"multi_tensor_apply_kernel",  # a foreach operator
    "T": r"nchwToNhwc|nhwcToNchw",  # cuDNN's transposes
    "A": r"(?i:flash|fmha|sdpa)",  # fused attention
    "V": r"conv(?!ert)|Conv(?!ert)|[dw]grad|fprop",  # a convolution
    "P": r"(?i:gemm|gemv|nvjet|^Cijk_)",  # a matrix product
    "r": r"native::reduce_kernel|nll_loss|LogSoftMax|softmax_warp_\w+<[^>]*, true, \w+>",
    "B": r"softmax_warp_backward|native::.*SoftMaxBackward",
    "S": r"softmax_warp_forward|native::.*SoftMaxForward",
    "b": r"native::.*batch_norm|cudnn::.*(bn_[fb]w|batchnorm_)|MIOpenBatchNorm",
    "n": r"native::.*((layer|group)_norm|(Group|Layer)Norm|GammaBeta|RowwiseMoments|Compute\w*(Fused|Gradients))",
    "c": r"native::.*copy_kernel_cuda",  # a copy or a cast
    "s": r"native::.*UnaryFunctor<.*(Mul|Div)Functor",  # scaling by a number
    "e": r"native::.*(elementwise_kernel|CatArray|fused_dropout|triu_tril|max_pool|avg_pool|upsample)",
}
_BY_FAMILY = {"product": "P", "convolution": "V", "attention": "A"}


@cache
def _letter(name: str) -> int:
    return ord(next((letter for letter, pattern in _LETTERS.items() if re.search(pattern, name)), "x"))


class KernelOrder:
    """A position is one kernel or copy, with the memsets that serve it. Work with no recorded launch has none."""

    def __init__(self, operators: Operators, inside: Flags) -> None:
        self._operators, works = operators, operators.events.works
        letter = per_text(works.strings, works.name, _letter, np.uint8)
        # An operator knows better than a name: a convolution may run as a product, with helpers about it.
        by_operator = np.append(operators.each(lambda op: ord(_BY_FAMILY.get(family(op.name) or "", "x")), int), 0)
        known = np.isin(letter, list(b"xP")) & (by_operator[operators.of_work] > 0)
        known &= (letter == ord("x")) | (by_operator[operators.of_work] != ord("x"))
        letter[known] = by_operator[operators.of_work[known]]
        copies = works.kind == Work.COPY
        letter[copies] = np.where(works.direction[copies] == Direction.ON_DEVICE, ord("c"), ord("h"))

        launches = operators.work_moments
        rows = np.flatnonzero(inside & (launches.thread != UNKNOWN))
        device = ordering.codes(works.process[rows], works.device[rows])
        rows = rows[ordering.order(device, launches.time[rows], works.start[rows])]
        is_memset = works.kind[rows] == Work.MEMSET
        leads = ~is_memset & (letter[rows] != ord("<"))
        self.work = rows[leads]  # for each position
        self.position = np.full(len(works), UNKNOWN)  # for each piece of work. A memset goes with what follows it.
        self.position[rows] = (np.cumsum(leads) - ~is_memset).clip(max=len(self.work) - 1)
        self.launch, self.operator = Moments(*(each[self.work] for each in launches)), operators.of_work[self.work]
        self._codes = letter[self.work]
        self.letters = self._codes.tobytes().decode()
        self.is_backward = self.of_operators(operators.is_backward) > 0
        # A trace with no operators shows a backward pass only by its thread, where it has one of its own.
        self.new_pass = (
            changes(self.is_backward.astype(int)) | changes(self.launch.thread) | changes(self.launch.process)
        )
        self.in_graph = operators.events.in_graph[self.work]

    def __len__(self) -> int:
        return len(self.work)

    def is_any(self, letters: str) -> Flags:
        return np.isin(self._codes, list(letters.encode()))

    def named(self, pattern: str) -> Flags:
        works = self._operators.events.works
        return per_text(works.strings, works.name[self.work], re.compile(pattern).search, bool)

    def each(self, of: Callable[[Operator], float]) -> Floats:
        """A function of each position's operator, or 0 where it has none."""
        return self.of_operators(self._operators.each(of, float))

    def of_operators(self, values: NDArray[Any]) -> Floats:
        return np.asarray(np.append(values, 0)[self.operator], float)

    def operator_at(self, position: int | np.integer) -> Operator:
        row = self.operator[position]
        return self._operators[row] if row >= 0 else Operator("")

    def total(self, per_work: NDArray[Any]) -> Floats:
        return np.bincount(self.position + 1, per_work, len(self) + 1)[1:].astype(float)

    def works(self, positions: Flags) -> Flags:
        return np.asarray(np.append(positions, False)[self.position])

    @cached_property
    def share(self) -> Floats:
        """Each position's part of its operator's GPU time."""
        works = self._operators.events.works
        spent = self.total(works.end - works.start)
        share: Floats = spent / np.maximum(np.bincount(self.operator + 1, spent)[self.operator + 1], 1)
        return share

    @cached_property
    def flops(self) -> Floats:
        """Each position's share of its operator's. They are 0 where they are unknown, as are the bytes."""
        return self.of_operators(self._operators.flops) * self.share

    @cached_property
    def bytes(self) -> Floats:
        return self.of_operators(self._operators.bytes) * self.share
