"""Where the GPU's time goes: the operators that launch its work, and how near the card's peak they run."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuwhy.analysis.cards import Peaks
from gpuwhy.analysis.pytorch.arithmetic import ON_TENSOR_CORES, demand, family
from gpuwhy.analysis.pytorch.operator import Operator
from gpuwhy.analysis.pytorch.operators import distinct
from gpuwhy.analysis.timeline import whole_steps
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.analysis.timeline.result import OperatorTime, Utilisation
from gpuwhy.analysis.timeline.whole_steps import Whole
from gpuwhy.formats.names import is_collective, kernel_name
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import UNKNOWN, Ints, Strings, per_text
from gpuwhy.units import percent

MOST_LISTED = 200
MOST_UNCOUNTED = 0.1  # of the kernels' time: where more may hold products of unknown size, there is no utilisation
MOST_LOCATED = 50_000  # a sample of this much work tells each row's main site
_ARITHMETIC = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "float8": "fp8"}
_TF32_KERNEL = re.compile(r"tf32|tensorop_s168\d|s1688|fmha_cutlass\w*_f32", re.IGNORECASE)
_COMPILED = r"^Torch-Compiled Region|^CompiledFunction|^## |^CUDAGraph"  # these hold many kernels, and tell of none


class OperatorTimes:
    """Of some whole steps, or else of the window.

    Of work that crosses the window's edge, the part inside then counts, with that share of its FLOPs and bytes.
    """

    def __init__(self, model: Model, whole: Whole | None) -> None:
        self._model, self.whole, ops, works = model, whole, model.operators, model.events.works
        counted_ns = whole_steps.counted_ns(model, whole)
        self._works = np.flatnonzero(counted_ns)
        self._ns, self._name = counted_ns[self._works], works.name[self._works]
        self._operator = np.full(len(self._works), UNKNOWN)
        if ops:
            hidden = model.events.in_graph | ops.works(ops.named(_COMPILED))
            self._operator = np.where(hidden, UNKNOWN, ops.of_work)[self._works]

    @cached_property
    def ranked(self) -> list[OperatorTime]:
        """All of them, the most GPU time first."""
        ops, works, texts = self._model.operators, self._model.events.works, self._model.trace.strings
        first, which = distinct(np.where(self._operator >= 0, -1 - pick(ops.kind, self._operator, 0), self._name))
        positions: dict[Operator, int] = {}
        keys = (
            _with_tensors_alone(ops[operator]) if operator >= 0 else Operator(kernel_name(texts[name]))
            for operator, name in zip(self._operator[first].tolist(), self._name[first].tolist(), strict=True)
        )
        row = np.array([positions.setdefault(key, len(positions)) for key in keys], np.int64)[which]

        def total(values: NDArray[Any]) -> list[int]:
            return [round(each) for each in np.bincount(row, values, len(positions)).tolist()]

        calls, flops, moved = total(self._operator < 0), [0] * len(positions), [0] * len(positions)
        if (self._operator >= 0).any():
            leads = np.zeros(len(row), bool)
            leads[distinct(self._operator + 1)[0]] = True
            part = self._ns / np.maximum(pick(ops.total(works.end - works.start), self._operator, 1), 1)
            calls = total(leads | (self._operator < 0))
            flops, moved = (total(np.append(each, 0)[self._operator] * part) for each in (ops.flops, ops.bytes))

        some = np.arange(len(row))
        if len(row) > MOST_LOCATED:
            some = np.union1d(first, np.random.default_rng(0).integers(len(row), size=MOST_LOCATED))
        rows, short = self._works[some], Strings()
        places = self._model.sites.at(ops.launches_of(rows), ops.of_work[rows])
        kernels = per_text(texts, self._name[some], lambda name: short[kernel_name(name)])
        sites, modules, kernel_names = (
            _heaviest(row[some], codes, self._ns[some], names)
            for codes, names in zip(
                (places.site, places.module, kernels), (*[self._model.sites.names] * 2, short.all()), strict=True
            )
        )
        found = [
            _timed(op, calls[i], ns, flops[i], moved[i], sites[i], modules[i], kernel_names[i], self._model.peaks)
            for (op, i), ns in zip(positions.items(), total(self._ns), strict=True)
        ]
        return sorted(found, key=lambda each: (-each.gpu_ns, each.name, each.shapes, each.dtypes))

    @cached_property
    def _uncounted(self) -> float:
        """The share of the kernels' time that may hold products whose sizes the trace lacks."""
        ops, works = self._model.operators, self._model.events.works
        hides = np.append(ops.each(_hides_products), True)[self._operator]
        ns = self._ns * (works.computes & ~works.named(is_collective))[self._works]
        return float(ns[hides].sum() / max(ns.sum(), 1))

    def utilisation(self, window_ns: int) -> Utilisation | None:
        """The FLOPs of products, convolutions and attention, against the peak of the arithmetic that does the most."""
        peaks, works, flops = self._model.peaks, self._model.events.works, Counter[str]()
        for each in self.ranked:
            if each.arithmetic and each.flops:
                flops[each.arithmetic] += each.flops
        if not (peaks and flops and window_ns) or self._uncounted > MOST_UNCOUNTED:
            return None
        if self.whole:
            steps = self.whole.steps
            window_ns = max(round(window_ns * steps.count / self._model.steps.count), steps.gpu_busy_ns)
        ((arithmetic, _),) = flops.most_common(1)
        peak = peaks.flops[arithmetic] * len(np.unique(works.device[self._works]))
        return Utilisation(flops.total(), peak, arithmetic, flops.total() / (peak * window_ns / 1e9), peaks.model)

    def limits(self) -> Iterator[str]:
        model, ops = self._model, self._model.operators
        if not ops:
            if any("at::native" in text for text in model.trace.strings):
                yield (
                    "The trace has PyTorch's kernels, but not its operators, shapes or source lines. Record those with "
                    "`torch.profiler.profile(record_shapes=True, with_stack=True)`."
                )
            return
        lacking = {
            "record_shapes=True": not ops.has_shapes and "no shapes, which FLOPs and some causes need",
            "with_stack=True": not len(model.sites.frames["name"]) and "no Python stacks, which name your source lines",
        }
        if options := [option for option, what in lacking.items() if what]:
            yield (
                f"The trace has {', and '.join(what for what in lacking.values() if what)}. "
                f"Record it with `torch.profiler.profile({', '.join(options)})`."
            )
        if ops.has_shapes and not model.peaks:
            cards = " with ".join(model.trace.gpus) or "a GPU that the trace does not name"
            yield f"gpuwhy does not know the peak FLOP/s and bandwidth of {cards}, so it gives no share of them."
            yield "For the same reason it does not look for the causes full_precision and misaligned_shapes."
        elif ops.has_shapes and self._uncounted > MOST_UNCOUNTED:
            yield (
                f"The trace has no shapes for {percent(self._uncounted)} of the kernels' time, as in a CUDA graph or a "
                "custom kernel, so the model's FLOPs are not counted."
            )


def _with_tensors_alone(op: Operator) -> Operator:
    tensors = op.tensors
    return Operator(op.name, tuple(shape for shape, _ in tensors), tuple(dtype for _, dtype in tensors))


def _hides_products(op: Operator) -> bool:
    if family(op.name) in ON_TENSOR_CORES:
        return demand(op) is None
    return not re.match(r"aten::|triton_(poi|red|per|for)|c10d::|record_param_comms|nccl:", op.name)


def _heaviest(row: Ints, codes: Ints, weight: Ints, names: list[str]) -> dict[int, str]:
    """For each row, the name with the most weight. Any name is better than none."""
    first, which = distinct(row, codes)
    sums, named = np.bincount(which, weight).tolist(), [names[code] for code in codes[first].tolist()]
    ordered = sorted(zip(map(bool, named), sums, named, row[first].tolist(), strict=True))
    return {position: name for _, _, name, position in ordered}


def _timed(
    op: Operator, calls: int, ns: int, flops: int, moved: int, site: str, module: str, kernel: str, peaks: Peaks | None
) -> OperatorTime:
    shares, arithmetic = {}, None
    if peaks and moved:
        shares["memory"] = moved / (peaks.bytes_s * ns / 1e9)
    if peaks and flops and family(op.name) in ON_TENSOR_CORES and (arithmetic := _arithmetic(op, kernel, peaks)):
        if arithmetic == "fp32" and peaks.has_tf32 and flops > peaks.flops["fp32"] * ns / 1e9:
            arithmetic = "tf32"  # whatever its kernel is called
        shares["arithmetic"] = flops / (peaks.flops[arithmetic] * ns / 1e9)
    bound = max(shares, key=shares.__getitem__, default=None)
    return OperatorTime(
        name=op.name,
        shapes=[list(shape) for shape in op.shapes],
        dtypes=[dtype or "unknown" for dtype in op.dtypes] if any(op.dtypes) else [],
        calls=calls,
        gpu_ns=ns,
        flops=flops if flops or moved else None,
        bytes=moved or None,
        site=site or None,
        module=module or None,
        kernel=kernel,
        arithmetic=arithmetic,
        bound=bound,
        peak_share=min(shares[bound], 1.0) if bound else None,  # data in the cache moves faster than the memory can
    )


def _arithmetic(op: Operator, kernel: str, peaks: Peaks) -> str | None:
    arithmetic = _ARITHMETIC.get((op.dtype(0) or "").partition("_")[0])
    if arithmetic == "fp32" and _TF32_KERNEL.search(kernel):
        arithmetic = "tf32"
    return arithmetic if arithmetic is None or arithmetic in peaks.flops else "fp32"
