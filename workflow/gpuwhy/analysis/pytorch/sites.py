"""Where in the user's program each call and each piece of GPU work arises."""

import re
from collections.abc import Callable
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuwhy.analysis.enclosing import NVTX, name_ranks, places
from gpuwhy.analysis.pytorch.frames import Frames
from gpuwhy.analysis.pytorch.operators import Moments, Operators, distinct
from gpuwhy.formats.traces.nesting import Nesting
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Ints, Strings, columns, per_text

MODULES_NAMED = 3  # the innermost so many make a module's path
_NO_PLACE = re.compile(r"^ProfilerStep#|, (stashed seq|seq|op_id|sizes) ?=")  # a whole step, or an operator
MODULE_NUMBER = re.compile(r"_\d+$")


class Places(NamedTuple):
    """Positions in `Sites.names`."""

    site: Ints
    inner: Ints
    module: Ints


class Sites:
    """A site is the user's innermost frame, or else a library's, or else the module, or else the range.

    Backward work has the site of its forward operator.
    """

    def __init__(self, operators: Operators) -> None:
        self._operators, self._names, self._lock = operators, Strings(), Lock()
        self.stacks = Frames(operators.trace.program())
        self.frames, self.texts = self.stacks.table, self.stacks.texts

    @property
    def names(self) -> list[str]:
        return self._names.all()

    @cached_property
    def _of_calls(self) -> Places:
        return self.at(self._operators.call_moments, self._operators.of_call)

    @cached_property
    def _of_works(self) -> Places:
        return self.at(self._operators.work_moments, self._operators.of_work)

    @property
    def of_call(self) -> Ints:
        return self._of_calls.site

    @property
    def of_work(self) -> Ints:
        return self._of_works.site

    @property
    def inner_of_call(self) -> Ints:
        """The innermost frame outside PyTorch and Python, which may be a library's."""
        return self._of_calls.inner

    @property
    def inner_of_work(self) -> Ints:
        return self._of_works.inner

    @property
    def module_of_call(self) -> Ints:
        return self._of_calls.module

    @property
    def module_of_work(self) -> Ints:
        return self._of_works.module

    def of_heaviest_work(self, chosen: Flags) -> str | None:
        works = self._operators.events.works
        return self.heaviest(self.of_work[chosen], (works.end - works.start)[chosen])

    def of_heaviest_calls(self, chosen: Flags, weight: NDArray[Any] | None = None) -> str | None:
        return self.heaviest(self.of_call[chosen], None if weight is None else weight[chosen])

    def heaviest(self, codes: Ints, weight: NDArray[Any] | None = None) -> str | None:
        sums = np.bincount(codes, weight, 2)[1:]
        names = self.names
        return min(names[code + 1] for code in np.flatnonzero(sums == sums.max())) if sums.max() > 0 else None

    def at(self, moments: Moments, operator: Ints) -> Places:
        """`operator` is the innermost at each moment."""
        ops, frames = self._operators, self.stacks
        process, thread, time = moments = frames.origins(moments, operator)
        site = inner = module = np.zeros(len(time), np.int64)
        if len(frames.owner):
            frame = frames.around(moments)
            site, inner = (self._labels(pick(rows, frame, UNKNOWN)) for rows in (frames.user, frames.inner))
            module = pick(self._modules, frame, 0)
            site = np.where(site, site, np.where(inner, inner, module))
        if self.ranges and len(rows := np.flatnonzero(site == 0)):
            code, labels = places(ops.trace, self.ranges.innermost(process[rows], thread[rows], time[rows]))
            site = site.copy()
            site[rows] = self._coded(labels)[code]
        return Places(site, inner, module)

    def _coded(self, names: list[str]) -> Ints:
        with self._lock:
            return np.array([self._names[name] for name in names], np.int64)

    def _labels(self, frame: Ints) -> Ints:
        name = pick(self.frames["name"], frame, 0)
        return self._each(lambda row: self.stacks.label(frame[row]) if name[row] else "", name)

    def _each(self, label: Callable[[int], str], *keys: Ints) -> Ints:
        first, which = distinct(*keys)
        return self._coded([label(row) for row in first.tolist()])[which]

    @cached_property
    def _modules(self) -> Ints:
        """For each frame, the path of the module that it is in."""
        is_module = self.frames["module"] > 0
        nearest, levels = self.stacks.nesting.nearest(is_module), [np.flatnonzero(is_module)]
        while len(levels) < MODULES_NAMED:
            levels.insert(0, pick(nearest, pick(self.frames["parent"], levels[0], UNKNOWN), UNKNOWN))
        names, path = [pick(self.frames["module"], rows, 0) for rows in levels], np.zeros(len(nearest), np.int64)
        path[is_module] = self._each(
            lambda row: "/".join(MODULE_NUMBER.sub("", self.texts[name[row]]) for name in names if name[row]), *names
        )
        return pick(path, nearest, 0)

    @cached_property
    def ranges(self) -> Nesting | None:
        """Those that name a place in the program."""
        trace = self._operators.trace
        ranges = columns(trace.ranges)
        chosen = np.isin(ranges["style"], NVTX)
        chosen[chosen] = ~per_text(trace.strings, ranges["name"][chosen], _NO_PLACE.search, bool)
        return Nesting(ranges, chosen, name_ranks(trace)[ranges["name"]]) if chosen.any() else None
