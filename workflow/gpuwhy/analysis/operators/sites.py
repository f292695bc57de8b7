"""Where in the user's program a moment of the PyTorch profiler's trace is."""

import json
import re
from collections import Counter
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuwhy.analysis.operators.result import Function
from gpuwhy.analysis.pytorch.frames import Frames
from gpuwhy.analysis.pytorch.operators import Moments
from gpuwhy.analysis.spans import Spans
from gpuwhy.formats.traces.nesting import Nesting
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import UNKNOWN, Ints, Trace, column, per_text
from gpuwhy.harness.protocol import REPETITION_RANGE

# These hold operators, and are none.
_WRAPPER = re.compile(r"^(torch::)?autograd::|Backward\d*$|^Torch-Compiled Region|^TorchDynamo|^CompiledFunction|^## ")


class Site(NamedTuple):
    function: Function | None = None  # the innermost of the user's
    library: Function | None = None  # the innermost function, below that one, of a library other than PyTorch
    operator: str = ""  # the outermost, which is the one that the program called
    shapes: str = ""
    before: bool = False  # the moment lies before the operator, not in it


def _without_empty(dims: Any) -> Any:
    """The shapes of the tensors, alone or in lists. Every other argument has an empty one."""
    return [each for each in map(_without_empty, dims) if each != []] if isinstance(dims, list) else dims


class Sites:
    def __init__(self, trace: Trace) -> None:
        self.trace, program = trace, trace.program()
        self._frames, self._operators, self._texts = Frames(program, is_marked=True), program.operators, program.texts
        operators, self._in_operators = program.operators, Nesting(program.operators)
        is_real = ~per_text(self._texts, operators["name"], _WRAPPER.search, bool)
        is_called = is_real & (pick(self._in_operators.nearest(is_real), operators["parent"], UNKNOWN) < 0)
        self._called = self._in_operators.nearest(is_called)
        marks = np.flatnonzero(per_text(trace.strings, column(trace.ranges, "name"), REPETITION_RANGE.__eq__))
        self._process, self.main_thread = (
            int(column(trace.ranges, key)[marks[0]]) if len(marks) else 0 for key in ("process", "thread")
        )
        self._slices: dict[int, tuple[Ints, list[Site | None]]] = {}

    def at(self, thread: Ints, time: Ints) -> list[Site]:
        frames, texts, moments = self._frames, self._texts, Moments(np.full(len(time), self._process), thread, time)
        innermost = self._in_operators.innermost(*moments)
        frame = frames.around(frames.origins(moments, innermost), np.full(len(time), self.main_thread))
        user, inner = pick(frames.user, frame, UNKNOWN), pick(frames.inner, frame, UNKNOWN)
        library, operator = np.where(inner == user, UNKNOWN, inner), pick(self._called, innermost, UNKNOWN)

        @cache
        def function(row: int) -> Function | None:
            if row < 0:
                return None
            name, file, line = (int(frames.table[key][row]) for key in ("function", "file", "line"))
            return Function(texts[name], texts[file] or None, line if file else None)

        @cache
        def site(user: int, library: int, name: int, detail: int) -> Site:
            shapes = json.dumps(_without_empty(json.loads(texts[detail]))) if detail else ""
            return Site(function(user), function(library), texts[name], "" if shapes == "[]" else shapes)

        parts = [user, library, *(pick(self._operators[key], operator, 0) for key in ("name", "detail"))]
        return [site(*row) for row in np.stack(parts, axis=1).tolist()]

    def time_by_site(self, thread: int, start: int, end: int) -> Counter[Site]:
        """How a thread spent a stretch, outside CUDA calls."""
        if thread not in self._slices:
            self._slices[thread] = self._slice(thread)
        edges, sites = self._slices[thread]
        spent: Counter[Site] = Counter()
        first, last = int(np.searchsorted(edges, start, "right")) - 1, int(np.searchsorted(edges, end))
        for i in range(max(first, 0), min(last, len(sites))):
            if site := sites[i]:
                spent[site] += int(min(edges[i + 1], end) - max(edges[i], start))
        return spent

    def _slice(self, thread: int) -> tuple[Ints, list[Site | None]]:
        """Cut a thread's time wherever its site may change. A slice inside a CUDA call has none."""
        calls, ranges = (
            [column(table, edge)[np.isin(column(table, "thread"), threads)] for edge in ("start", "end")]
            for table, threads in ((self.trace.calls, [thread]), (self.trace.ranges, [thread, self.main_thread]))
        )
        edges = np.unique(np.concatenate([*calls, *ranges]))
        in_call = Spans.union(*calls).overlap(edges[:-1], edges[1:]) > 0
        sites = self.at(np.full(len(in_call), thread), edges[:-1])
        return edges, [None if waits else site for site, waits in zip(sites, in_call, strict=True)]
