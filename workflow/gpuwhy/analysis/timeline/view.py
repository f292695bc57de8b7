"""One step of a timeline, small enough to draw, with the places of the findings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.enclosing import NVTX
from gpuwhy.analysis.pytorch.operators import Operators
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline import causes, flame, whole_steps
from gpuwhy.analysis.timeline.diagnosis import Examined
from gpuwhy.analysis.timeline.flame import LONGEST_LABEL
from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.analysis.timeline.model.columns import Calls, Ranges, Works
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.analysis.timeline.replay.critical_path import CODE, PARTS, CriticalPath, call_parts, work_parts
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Bar, Diagnosis, Finding, Lane, View
from gpuwhy.analysis.timeline.steps import marks_of
from gpuwhy.formats.names import call_name, kernel_name
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.trace import Flags, Ints
from gpuwhy.units import shortened

MOST_BARS = 40_000  # in all rows together: about 1 MB of a page
MOST_PLACED = 5  # findings
MOST_LANES = 6  # of threads, and of streams
RANGE_DEPTH = 2
DRAWN_AS = (*PARTS, *(name for name in causes.NAMES if name not in PARTS), "range", "operator")
_About = Callable[[int], tuple[str, bool, str]]  # a thing's label, whether it is critical, and its operator


@dataclass(frozen=True)
class _Row:
    """Things in order of time. A part is a position in DRAWN_AS."""

    name: str
    start: Ints
    end: Ints
    part: Ints
    about: _About = lambda _: ("", False, "")


def of(examined: Examined, most_bars: int = MOST_BARS) -> View | None:
    graph, path, diagnosis = examined.graph, examined.path, examined.diagnosis
    if graph is None or path is None or not len(graph.model.events.works):
        return None
    model, findings = graph.model, diagnosis.findings[:MOST_PLACED]
    whole, part = whole_steps.find(model), work_parts(model)
    for finding in reversed(findings):
        if changes := causes.load()[finding.cause].changes:
            part[changes(model)] = DRAWN_AS.index(finding.cause)
    places = [_places(finding, diagnosis, graph, path) for finding in findings]
    start, end, what = _typical(model, _steps(model, whole), findings, places)
    if end <= start:
        return None

    drawer = _Drawer(graph, path, start, end)
    rows = [*drawer.ranges(), *drawer.threads(), *drawer.streams(part), drawer.critical()]
    rows += map(drawer.placed, findings, places)
    most = _share(sorted(len(row.start) for row in rows), most_bars)
    lanes = [Lane(row.name, _bars(row, start, end, most)) for row in rows]
    drawn = len(lanes) - len(findings)
    counted_ns = whole_steps.counted_ns(model, whole)
    return View(
        what,
        end - start,
        [lane for lane in lanes[:drawn] if lane.bars],
        [lane.bars for lane in lanes[drawn:]],
        flame.of(model, counted_ns / diagnosis.steps_of_work(), part, DRAWN_AS),
        {DRAWN_AS[code]: round(ns) for code, ns in enumerate(np.bincount(part, counted_ns).tolist()) if ns},
    )


def _places(finding: Finding, diagnosis: Diagnosis, graph: Graph, path: CriticalPath) -> Spans:
    """The calls, GPU work and delays that its cause takes, less those at the sites of that cause's other findings."""
    model, cause = graph.model, causes.load()[finding.cause]
    calls, works = model.events.calls, model.events.works
    own = np.ones(graph.nodes, bool)
    alike = (each for each in (*diagnosis.findings, *diagnosis.negligible) if each.cause == finding.cause)
    if others := {each.site for each in alike} - {finding.site}:
        at_site = np.r_[model.sites.of_call, model.sites.of_work]
        is_other = np.array([(name or None) in others for name in model.sites.names])[at_site]
        own[: len(calls)], own[graph.first_work :][: len(works)] = ~is_other[: len(calls)], ~is_other[len(calls) :]
    taken = [(path.start, path.end, (path.part == CODE.get(finding.cause, -1)) & own[path.node])]
    if cause.calls:
        taken.append((calls.start, calls.end, cause.calls(model) & own[: len(calls)]))
    for work in filter(None, (cause.work, cause.changes)):
        taken.append((works.start, works.end, work(model) & own[graph.first_work :][: len(works)]))
    return Spans.union(*(np.concatenate([each[edge][each[2]] for each in taken]) for edge in (0, 1)))


def _steps(model: Model, whole: whole_steps.Whole | None) -> Spans | None:
    """With no range to go by, a step lasts from the end of the GPU's work for the one before to the end of its own."""
    if model.window.name is not None:
        return marks_of(model.trace, model.window, model.window.instances)
    if whole is None or (mark := model.steps.marked_by) is None:
        return None
    time, marks = whole_steps.step_marks(model, mark)
    done = np.zeros(len(marks), np.int64)
    np.maximum.at(done, marks.position(time[whole.work]), model.events.works.end[whole.work])
    edges = np.unique(np.clip(np.r_[whole.stretch.start[0], done[done > 0]], whole.stretch.start[0], model.window.end))
    # The trace's first step lacks whatever came before its first GPU work.
    edges = edges[1:] if len(edges) > 2 and edges[0] == 0 else edges
    return Spans(edges[:-1], edges[1:]) if len(edges) > 1 else None


def _typical(model: Model, steps: Spans | None, findings: list[Finding], places: list[Spans]) -> tuple[int, int, str]:
    """Of the steps that show the most of the findings, the one of median length."""
    if steps is None:
        return 0, model.window.end, "all of the GPU's work, since no steps were found"
    shown = np.zeros(len(steps))
    for finding, place in zip(findings, places, strict=True):
        taken_ns = place.overlap(steps.start, steps.end)
        shown += finding.saving * (taken_ns > taken_ns.mean() / 2)
    best = np.flatnonzero(shown == shown.max())
    at = best[np.argsort((steps.end - steps.start)[best], kind="stable")[len(best) // 2]]
    what = "a typical step" if 2 * len(best) >= len(steps) else "one of the few steps that show the most findings"
    if (name := model.window.name) is not None:
        which = f'range "{shortened(name, 40)}"'
        what = f"{what} ({which}, {at + 1:,} of {len(steps):,})" if len(steps) > 1 else f"the {which}"
    return int(steps.start[at]), int(steps.end[at]), what


def _share(counts: list[int], most: int) -> int:
    """The most bars for one row. `counts` are in order, and what a short row leaves goes to the longer ones."""
    for at, count in enumerate(counts):
        if count > (each := most // (len(counts) - at)):
            return max(each, 2)
        most -= count
    return max(counts)


def _bars(row: _Row, first: int, last: int, most: int) -> list[Bar]:
    start, end = (np.clip(edge, first, last) - first for edge in (row.start, row.end))
    length, opens = end - start, np.ones(len(start), bool)
    if len(start) > most:
        cell = -(-2 * (last - first) // most)
        opens = ordering.changes(start // cell) | (length >= cell)
    if not len(firsts := np.flatnonzero(opens)):
        return []
    # A joined bar is drawn as the longest thing of the part that has most of its time.
    joined = np.cumsum(opens)
    alike = joined * len(DRAWN_AS) + row.part
    longest = np.lexsort((-length, -np.bincount(alike, length)[alike], joined))[firsts]
    until = np.minimum(start[firsts] + np.add.reduceat(length, firsts), last - first)
    bars = []
    columns = (start[firsts], until, longest, row.part[longest], np.diff(np.r_[firsts, len(start)]))
    for begun, ended, at, part, count in zip(*(each.tolist() for each in columns), strict=True):
        label, critical, within = row.about(at)
        bars.append(Bar(begun, ended, DRAWN_AS[part], label[:LONGEST_LABEL], critical, count, within[:LONGEST_LABEL]))
    return bars


def _row(name: str, things: Calls | Works | Ranges | Operators, rows: Ints, part: Ints | str, about: _About) -> _Row:
    rows = rows[np.argsort(things.start[rows], kind="stable")]
    parts = np.full(len(rows), DRAWN_AS.index(part)) if isinstance(part, str) else part[rows]
    return _Row(name, things.start[rows], things.end[rows], parts, lambda at: about(int(rows[at])))


class _Drawer:
    def __init__(self, graph: Graph, path: CriticalPath, start: int, end: int) -> None:
        self.graph, self.path, self.start, self.end = graph, path, start, end
        self.model = graph.model

    def _shown(self, start: Ints, end: Ints) -> Flags:
        return (end > self.start) & (start < self.end)

    def _busiest(self, lane: Ints, shown: Flags, most: int = MOST_LANES) -> Iterator[Ints]:
        counts = np.bincount(lane[shown], minlength=1)
        for code in sorted(np.argsort(-counts, kind="stable")[:most]):
            if counts[code]:
                yield np.flatnonzero(shown & (lane == code))

    def _operator(self, of_rows: Callable[[], Ints], row: int) -> str:
        operators = self.model.operators
        return operators[found].name if operators and (found := of_rows()[row]) >= 0 else ""

    def ranges(self) -> Iterator[_Row]:
        ranges = Ranges.of(self.model.trace, NVTX).since(self.model.window.origin)
        start, end = ranges.start, ranges.end
        shown = self._shown(start, end) & ((start > self.start) | (end < self.end))
        for rows in self._busiest(ordering.codes(ranges.process, ranges.thread), shown, 1):
            rows = rows[np.lexsort((-end[rows], start[rows]))]
            for _ in range(RANGE_DEPTH):
                outer = end[rows] > np.r_[-1, np.maximum.accumulate(end[rows])[:-1]][: len(rows)]
                yield _row("Ranges", ranges, rows[outer], "range", lambda i: (ranges.text(i), False, ""))
                rows = rows[~outer]

    def threads(self) -> Iterator[_Row]:
        calls, part, operators = self.model.events.calls, call_parts(self.model), self.model.operators

        def call(i: int) -> tuple[str, bool, str]:
            return call_name(calls.text(i)), False, self._operator(lambda: operators.of_call, i)

        def operator(i: int) -> tuple[str, bool, str]:
            return operators[i].name.removeprefix("autograd::engine::evaluate_function: "), False, ""

        shown = self._shown(calls.start, calls.end) & ~calls.has_role(Role.MARK)
        threads = list(self._busiest(ordering.codes(calls.process, calls.thread), shown))
        for number, rows in enumerate(threads, 1):
            name = f"CPU thread {number}" if threads[1:] else "CPU"
            if operators:
                ours = (operators.process == calls.process[rows[0]]) & (operators.thread == calls.thread[rows[0]])
                outer = np.flatnonzero(ours & (operators.parent < 0) & self._shown(operators.start, operators.end))
                yield _row(f"{name}: operators", operators, outer, "operator", operator)
            yield _row(f"{name}: CUDA calls", calls, rows, part, call)

    def streams(self, part: Ints) -> Iterator[_Row]:
        works, operators = self.model.events.works, self.model.operators
        critical = self.path.passes_through(self.graph)[self.graph.first_work :]

        def work(i: int) -> tuple[str, bool, str]:
            within = self._operator(lambda: operators.of_work, i)
            return kernel_name(works.text(i)), bool(critical[i]), within

        for rows in self._busiest(works.lane, self._shown(works.start, works.end)):
            name = f"GPU {works.device[rows[0]]}, stream {works.stream[rows[0]]}"
            yield _row(name, works, rows, part, work)

    def critical(self) -> _Row:
        path = self.path
        rows = np.flatnonzero(self._shown(path.start, path.end))
        opens = ordering.changes(path.part[rows])
        first, last = rows[opens], rows[np.roll(opens, -1)]
        return _Row("The step waits for", path.start[first], path.end[last], path.part[first])

    def placed(self, finding: Finding, place: Spans) -> _Row:
        shown = self._shown(place.start, place.end)
        return _Row("", place.start[shown], place.end[shown], np.full(shown.sum(), DRAWN_AS.index(finding.cause)))
