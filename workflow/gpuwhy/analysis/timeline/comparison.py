"""Split the change in time between two traces by cause, by range, by operator and by kernel."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from gpuwhy.analysis.enclosing import NVTX, Enclosing, places
from gpuwhy.analysis.timeline import whole_steps
from gpuwhy.analysis.timeline.details.operator_times import OperatorTimes
from gpuwhy.analysis.timeline.diagnosis import Examined
from gpuwhy.analysis.timeline.result import Against, Change, KernelChange, OperatorChange, OperatorTime
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.traces.trace import Style, column
from gpuwhy.units import counted

OUTSIDE = "(in no range)"
CONTEXT = 3  # launches on each side of a kernel's first use that are aligned with the other trace's


class _Launch(NamedTuple):
    name: str
    range: str
    operator: str


def against(new: Examined, old: Examined) -> Against:
    old_mark, new_mark = (each.diagnosis.step and each.diagnosis.step.marked_by for each in (old, new))
    by_step = bool(old_mark) and old_mark == new_mark
    sides = _Side(old, "old", by_step), _Side(new, "new", by_step)
    kernels = sorted(_kernel_changes(*sides), key=lambda row: (-abs(row.change_ns), row.old, row.new))
    limits = []
    repeats = [each.diagnosis.steady.repeats for each in (old, new) if each.diagnosis.steady]
    if not by_step and len(set(repeats)) > 1:
        limits.append(
            f"The old trace repeats {repeats[0]} times and the new {repeats[1]}. "
            "Give --range to compare one step of each."
        )
    old_ns, new_ns = (side.examined.diagnosis.window_ns / side.instances for side in sides)
    return Against(
        per="instance" if by_step else "window",
        old_ns=old_ns,
        new_ns=new_ns,
        change_ns=new_ns - old_ns,
        untraced_ns=[step.untraced_ns for step in (old.diagnosis.step, new.diagnosis.step) if step and by_step],
        by_cause=_changes(*(side.each(side.path.totals()) for side in sides)),
        by_range=_changes(*(side.each(side.path_by_range()) for side in sides)),
        by_kernel=[row for row in kernels if row.matched_by],
        unmatched=[row for row in kernels if not row.matched_by],
        limits=limits,
        by_operator=sorted(_operator_changes(*sides), key=lambda row: (-abs(row.change_ns), row.name)),
        differences=list(_differences(*sides)),
    )


def _differences(old: "_Side", new: "_Side") -> Iterator[str]:
    """What changes the time, however alike the programs are."""
    for (what, before), after in zip(old.setting().items(), new.setting().values(), strict=True):
        if before and after and before != after:
            yield f"The {what} differs, which itself changes the time: {before} in the old trace, {after} in the new."


def _operator_changes(old: "_Side", new: "_Side") -> Iterator[OperatorChange]:
    """Rows are paired by name and shapes, so that one whose dtype changed is still itself."""
    olds, news = old.operators(), new.operators()
    for key in dict.fromkeys([*olds, *news]):
        before, after = olds.get(key, []), news.get(key, [])
        old_calls, old_ns, new_calls, new_ns = (*old.totals(before), *new.totals(after))
        shown = (after or before)[0]
        was = before[0].dtypes if before and before[0].dtypes != shown.dtypes else []
        yield OperatorChange(
            shown.name, shown.shapes, shown.dtypes, was, old_calls, new_calls, old_ns, new_ns, new_ns - old_ns
        )


def _changes(old: Mapping[str, float], new: Mapping[str, float]) -> list[Change]:
    rows = [Change(n, old.get(n, 0), new.get(n, 0), new.get(n, 0) - old.get(n, 0)) for n in {*old, *new}]
    return sorted((row for row in rows if row.old_ns or row.new_ns), key=lambda row: (-abs(row.change_ns), row.name))


class _Side:
    def __init__(self, examined: Examined, which: str, by_step: bool) -> None:
        if examined.graph is None or examined.path is None:
            raise GpuwhyError(f"the {which} trace has no GPU work, so there is nothing to compare")
        self.examined, self.graph, self.path, self.model = examined, examined.graph, examined.path, examined.graph.model
        self.trace, self.instances = self.model.trace, self.model.steps.count if by_step else 1
        self.steps_of_work = examined.diagnosis.steps_of_work() if by_step else 1
        self.whole, self.steps_of_path = whole_steps.find(self.model) if by_step else None, self.instances
        if self.whole:
            inside = self.whole.stretch.overlap(self.path.start, self.path.end)
            self.path = replace(self.path, inside=inside)
            self.steps_of_path *= int(inside.sum()) / examined.diagnosis.window_ns  # so the parts add up to a step
        self.nvtx = Enclosing(self.trace, NVTX)

        events, works = self.model.events, self.model.events.works
        rows = np.flatnonzero((self.whole.work if self.whole else self.model.work_inside) & works.computes)
        # Work from before the trace has no range or operator to match it by, so it must not be a kernel's first use.
        self.rows = rows[np.lexsort((events.launched_at[rows], events.before_trace[rows]))]
        ids, first, which_id = np.unique(works.name[self.rows], return_index=True, return_inverse=True)
        self.names = [self.trace.strings[i] for i in ids]
        self.count = dict(zip(self.names, (np.bincount(which_id) / self.steps_of_work).tolist(), strict=True))
        totals = np.bincount(which_id, (works.end - works.start)[self.rows])
        self.time = dict(zip(self.names, (totals / self.steps_of_work).tolist(), strict=True))
        self.first_use = dict(zip(self.names, first.tolist(), strict=True))

    def each(self, totals: Mapping[str, float]) -> dict[str, float]:
        return {name: total / self.steps_of_path for name, total in totals.items()}

    def setting(self) -> dict[str, str]:
        """A PyTorch trace is of one rank, and says how many there are. One by nsys has a process for each."""
        stated = self.trace.tables().about["world_size"][0].as_py() if self.model.operators else None
        ranks = stated or len({lane.process for lane in self.model.lanes})
        gpus = " and ".join(sorted(set(self.trace.gpus)))
        return {"GPU": gpus, "number of ranks": counted(ranks, "rank"), "profiler": self.trace.source}

    def operators(self) -> dict[tuple[str, str], list[OperatorTime]]:
        rows = defaultdict(list)
        for row in OperatorTimes(self.model, self.whole).ranked if self.model.operators else ():
            rows[row.name, str(row.shapes)].append(row)
        return rows

    def totals(self, rows: list[OperatorTime]) -> tuple[float, float]:
        """The calls and the GPU time of one step."""
        calls, gpu_ns = sum(row.calls for row in rows), sum(row.gpu_ns for row in rows)
        return calls / self.steps_of_work, gpu_ns / self.steps_of_work

    def path_by_range(self) -> dict[str, int]:
        """Host time belongs to the range that it is in, and GPU time to the range that launched it."""
        path, origin = self.path, self.model.window.origin
        process, thread, called = self.model.events.places(self.graph.call_at(path.node), origin)
        time = np.where(path.node < self.graph.first_work, (path.start + path.end) // 2 + origin, called)
        code, names = places(self.trace, self.nvtx.innermost(process, thread, time))
        return {name or OUTSIDE: int(total) for name, total in zip(names, np.bincount(code, path.inside), strict=False)}

    def places(self) -> set[str]:
        return set(places(self.trace, np.flatnonzero(np.isin(column(self.trace.ranges, "style"), NVTX)))[1]) - {""}

    def launches(self, around: Iterable[int]) -> list[_Launch]:
        """The launches near some positions, in order."""
        near = sorted({i for at in around for i in range(at - CONTEXT, at + CONTEXT + 1) if 0 <= i < len(self.rows)})
        works, rows = self.model.events.works, self.rows[near]
        launched = self.model.events.places(works.launch[rows], self.model.window.origin)
        contexts = []
        for enclosing in (self.nvtx, Enclosing(self.trace, [Style.OPERATOR])):
            code, names = places(self.trace, enclosing.innermost(*launched))
            contexts.append([names[each] for each in code])
        return list(map(_Launch, map(works.text, rows), *contexts))


def _kernel_changes(old: _Side, new: _Side) -> Iterator[KernelChange]:
    def change(olds: list[str], news: list[str], matched_by: str | None) -> KernelChange:
        old_ns, new_ns = sum(old.time[n] for n in olds), sum(new.time[n] for n in news)
        counts = sum(old.count[n] for n in olds), sum(new.count[n] for n in news)
        return KernelChange(olds, news, matched_by, *counts, old_ns, new_ns, new_ns - old_ns)

    gone, come = set(old.names) - set(new.names), set(new.names) - set(old.names)
    yield from (change([name], [name], "name") for name in set(old.names) - gone)
    # Each kernel's first use, with its neighbours, stands for all its uses.
    before, after = (side.launches(side.first_use.values()) for side in (old, new)) if gone and come else ([], [])
    shared_ranges = old.places() & new.places() - {old.model.window.name}
    for matched_by, olds, news in _candidates(before, after, old.model.window.name):
        olds, news = [x for x in olds if x.name in gone], [x for x in news if x.name in come]
        # Order alone does not pair two kernels in different ranges, unless neither range is in the other trace.
        old_ranges, new_ranges = {x.range for x in olds}, {x.range for x in news}
        moved = not old_ranges & new_ranges and (old_ranges | new_ranges) & shared_ranges
        if olds and news and not (matched_by == "order" and moved):
            old_names, new_names = (list(dict.fromkeys(names)) for names in _names(olds, news))
            gone, come = gone - set(old_names), come - set(new_names)
            yield change(old_names, new_names, matched_by)
    yield from (change([name], [], None) for name in gone)
    yield from (change([], [name], None) for name in come)


def _candidates(
    old: list[_Launch], new: list[_Launch], window: str | None
) -> Iterator[tuple[str, list[_Launch], list[_Launch]]]:
    """Launches that may stand for each other, the best grounds first."""
    # A library picks an operator's kernels by shape, so their order in it does not say which replaced which.
    for grounds, key in (
        ("name", lambda x: kernel_name(x.name)),
        ("operator", lambda x: x.operator and (x.range, x.operator)),
    ):
        olds, news = _grouped(old, key), _grouped(new, key)
        yield from ((grounds, olds[context], news[context]) for context in olds if context in news)

    olds, news = (_grouped(side, lambda x: x.range) for side in (old, new))
    for context in olds:
        # A range around everything says nothing about which kernel is which.
        if context in news and context != window and (len(olds) > 1 or len(news) > 1):
            yield from (("range", a, b) for a, b, _ in _replaced(olds[context], news[context]))
    yield from (("order", a, b) for a, b, anchored in _replaced(old, new) if anchored)


def _names(old: list[_Launch], new: list[_Launch]) -> tuple[list[str], list[str]]:
    return [launch.name for launch in old], [launch.name for launch in new]


def _grouped(launches: list[_Launch], key: Callable[[_Launch], object]) -> dict[object, list[_Launch]]:
    groups = defaultdict(list)
    for launch in launches:
        if context := key(launch):
            groups[context].append(launch)
    return groups


def _replaced(old: list[_Launch], new: list[_Launch]) -> Iterator[tuple[list[_Launch], list[_Launch], bool]]:
    """Runs that take each other's place, and whether anything but their position says so."""
    a, b = _names(old, new)
    steps = SequenceMatcher(None, a, b, autojunk=False).get_opcodes()
    for tag, i, j, k, m in steps:
        if tag != "replace":
            continue
        olds, news = list(dict.fromkeys(a[i:j])), list(dict.fromkeys(b[k:m]))
        if len(olds) == len(news):  # renamed one for one
            for x, y in zip(olds, news, strict=True):
                yield [old[a.index(x, i)]], [new[b.index(y, k)]], True
        else:
            yield old[i:j], new[k:m], len(steps) > 1 or len(news) == 1
