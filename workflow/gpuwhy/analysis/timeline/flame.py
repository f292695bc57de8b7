"""A step's GPU time by module, operator and kernel, laid out as a flame graph."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gpuwhy.analysis.enclosing import places
from gpuwhy.analysis.pytorch.operators import Moments, distinct
from gpuwhy.analysis.pytorch.sites import MODULE_NUMBER
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.analysis.timeline.result import Bar, Lane
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Ints, Strings, per_text

MOST_MODULES = 8  # the outermost so many
MOST_RANGES = 4
LEAST_SHARE = 0.001  # of all: thinner boxes with one parent are drawn as one
LONGEST_LABEL = 120  # characters


@dataclass
class _Box:
    ns: float = 0
    parts: Counter[str] = field(default_factory=Counter)
    inside: dict[str, "_Box"] = field(default_factory=dict)


def of(model: Model, gpu_ns: NDArray[np.float64], part: Ints, parts: Sequence[str]) -> list[Lane]:
    """`gpu_ns` is what each piece of work counts for, and `part` is its position in `parts`. The top row is first."""
    if not len(rows := np.flatnonzero(gpu_ns)):
        return []
    names, ops, root = Strings(), model.operators, _Box()
    moments, operator = ops.launches_of(rows), ops.of_work[rows]
    levels = [("range", codes) for codes in _callers(model, moments, operator, names)]
    if ops:
        levels.append(("range", pick(ops.is_backward.astype(np.int64), operator, 0) * names["backward"]))
        levels.append(("operator", pick(ops.each(lambda op: names[op.name], int), operator, 0)))
    works = model.events.works
    levels.append(("", per_text(model.trace.strings, works.name[rows], lambda name: names[kernel_name(name) or "?"])))
    first, which = distinct(*(codes for _, codes in levels), part[rows])
    texts = names.all()
    for row, ns in zip(first.tolist(), np.bincount(which, gpu_ns[rows]).tolist(), strict=True):
        box = root
        box.ns += ns
        for kind, codes in levels:
            if codes[row]:
                box = box.inside.setdefault(texts[codes[row]][:LONGEST_LABEL], _Box())
                box.ns += ns
                box.parts[kind or parts[part[rows[row]]]] += ns
    lanes: dict[int, list[Bar]] = {0: [Bar(0, round(root.ns), "range", "All GPU time")]}
    for depth, bar in _laid_out(root, 1, 0, LEAST_SHARE * root.ns):
        lanes.setdefault(depth, []).append(bar)
    return [Lane("", bars) for bars in lanes.values()]


def _callers(model: Model, moments: Moments, operator: Ints, names: Strings) -> list[Ints]:
    """The ranges around each launch and then its modules, outermost first, as codes in `names`. 0 is none."""
    trace, frames, nesting = model.trace, model.sites.stacks, model.sites.ranges
    moments, found = frames.origins(moments, operator), []
    if nesting is not None:
        code, labels = places(trace, np.arange(trace.ranges.num_rows))
        codes, parent = np.array([names[label] for label in labels])[code], nesting.parent
        found += _chain(nesting.innermost(*moments), lambda rows: pick(parent, rows, UNKNOWN), codes, MOST_RANGES)
    is_module: Flags = frames.table["module"] > 0
    if is_module.any():
        nearest = frames.nesting.nearest(is_module)
        codes = per_text(frames.texts, frames.table["module"], lambda name: names[MODULE_NUMBER.sub("", name)])

        def outer(rows: Ints) -> Ints:
            return pick(nearest, pick(frames.table["parent"], rows, UNKNOWN), UNKNOWN)

        found += _chain(pick(nearest, frames.around(moments), UNKNOWN), outer, codes, MOST_MODULES)
    return found


def _chain(rows: Ints, outer: Callable[[Ints], Ints], codes: Ints, most: int) -> list[Ints]:
    """From the innermost row of each launch: the code at each of its outermost levels."""
    levels = [np.zeros(len(rows), np.int64) for _ in range(most)]
    while (known := rows >= 0).any():
        for level, pushed in reversed(list(zip(levels, [pick(codes, rows, 0), *levels], strict=False))):
            np.copyto(level, pushed, where=known)
        rows = outer(rows)
    return [level for level in levels if level.any()]


def _laid_out(box: _Box, depth: int, start: float, least_ns: float) -> Iterator[tuple[int, Bar]]:
    ranked = sorted(box.inside.items(), key=lambda item: (-item[1].ns, item[0]))
    thin = [each.ns for _, each in ranked if each.ns < least_ns]
    thin *= len(thin) > 1
    for name, each in ranked[: len(ranked) - len(thin)]:
        yield depth, Bar(round(start), round(start + each.ns), each.parts.most_common(1)[0][0], name)
        yield from _laid_out(each, depth + 1, start, least_ns)
        start += each.ns
    if thin:
        yield depth, Bar(round(start), round(start + sum(thin)), "range", f"{len(thin):,} others")
