"""Find where PyTorch checks values for debugging, by the operators that it runs for that."""

import re

import numpy as np

from gpuwhy.analysis.enclosing import NVTX
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline.model.columns import Calls, Ranges
from gpuwhy.formats.traces.trace import Ints, Style

LEAST_STACK_NS = 40_000  # formatting a Python stack takes longer, and an operator's own dispatch does not
# What a distribution's constraints are made of.
_TESTING = re.compile(r"aten::(eq|ne|[gl][et]|all|__and__|__or__|remainder|reshape|_is_all_true)$")


def of_distributions(every: Ranges, tests: Ranges) -> Ranges:
    """Each is a run of comparisons, then `_is_all_true`, and then the operator that reads its answer back.

    Inside another operator, it is that one's own check, which can't be turned off.
    """
    every, found = every.take(every.named(lambda name: name.startswith("aten::"))), list[Ranges]()
    for process, thread, _ in tests.by_thread():
        ours = every.take(every.on(process, thread))
        ours = ours.take(np.lexsort((-ours.end, ours.start)))
        outer = ours.take(ours.end > np.r_[np.iinfo(np.int64).min, np.maximum.accumulate(ours.end)[:-1]])
        after_other = np.maximum.accumulate(np.where(outer.named(_TESTING.match), 0, np.arange(len(outer)) + 1))
        rows = np.flatnonzero(outer.named(lambda name: name == "aten::_is_all_true"))
        start, end = outer.start[after_other[rows]], outer.end[np.minimum(rows + 1, len(outer) - 1)]
        found.append(_stretches(tests, process, thread, start, end))
    return Ranges.joined(found)


def of_anomaly_mode(every: Ranges, tests: Ranges, calls: Calls) -> Ranges:
    """Autograd's check of each gradient for NaN, and the stack that it saves with each forward operator."""
    every = every.take(np.isin(every.style, (Style.OPERATOR, *NVTX)))
    nodes = every.take(every.named(lambda name: name.startswith("autograd::engine::evaluate_function")))
    backward = Spans.union(nodes.start, nodes.end)
    tests = tests.take(backward.holds(tests.start))
    steps = every.take(every.named(re.compile(r"aten::(isnan|_is_any_true|item)\b").match))
    found = [tests]
    for process, thread, _ in tests.by_thread():
        # A check is three operators in a row: isnan, _is_any_true and item.
        ours = steps.take(steps.on(process, thread))
        ours = ours.take(np.argsort(ours.start))
        middle = np.searchsorted(ours.start, tests.start[tests.on(process, thread)])
        start, end = ours.start[np.maximum(middle - 1, 0)], ours.end[np.minimum(middle + 1, len(ours) - 1)]
        found.append(_stretches(tests, process, thread, start, end))

    forward = every.take(every.named(re.compile(r"aten::(?!_foreach|_fused)").match) & ~backward.holds(every.start))
    for process, thread, spans in forward.by_thread() if len(tests) else ():
        # The stack is saved inside an operator, where it begins no other and makes no call.
        parts = (each.take(each.on(process, thread)) for each in (forward, calls))
        edges = np.unique(np.concatenate([edge for part in parts for edge in (part.start, part.end)]))
        silent = (np.diff(edges) > LEAST_STACK_NS) & spans.holds(edges[:-1])
        silent &= ~np.isin(edges[:-1], calls.start)
        found.append(_stretches(tests, process, thread, edges[:-1][silent], edges[1:][silent]))
    return Ranges.joined(found)


def _stretches(like: Ranges, process: int, thread: int, start: Ints, end: Ints) -> Ranges:
    same = (np.full(len(start), value) for value in (process, 0, thread, Style.OPERATOR))
    return Ranges(like.strings, start, end, *same)
