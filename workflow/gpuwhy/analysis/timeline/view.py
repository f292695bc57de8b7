"""One repetition of a timeline, small enough to draw."""

from collections.abc import Iterable, Iterator

import numpy as np

from gpuwhy.analysis.enclosing import NVTX
from gpuwhy.analysis.timeline import periods
from gpuwhy.analysis.timeline.diagnosis import Examined
from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.analysis.timeline.model.columns import Calls, Ranges, Works
from gpuwhy.analysis.timeline.replay.critical_path import PARTS, CriticalPath, call_parts, work_parts
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Bar, Lane, View
from gpuwhy.analysis.timeline.window import Window
from gpuwhy.formats.names import call_name, kernel_name
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.trace import Flags, Ints
from gpuwhy.units import counted

MOST_OPERATIONS = 16  # more would be too thin to label
MOST_PERIODS = 6
MOST_LANES = 6  # of threads, and of streams
PIXELS = 900  # neighbours closer than one of these are drawn as one
RANGE_DEPTH = 2


def _repetition(window: Window) -> tuple[int, int, str]:
    """The instance of median length, or else the whole window."""
    if window.name is not None:
        middle = np.argsort(window.spans.end - window.spans.start, kind="stable")[len(window.spans) // 2]
        what = f'instance {middle + 1} of {len(window.spans)} of "{window.name}"'
        return int(window.spans.start[middle]), int(window.spans.end[middle]), what
    return 0, window.end, "the whole window"


def of(examined: Examined) -> View | None:
    graph, path = examined.graph, examined.path
    if graph is None or path is None or not len(graph.model.events.works):
        return None
    events = graph.model.events
    start, end, whole = _repetition(graph.model.window)
    what = whole
    # Too much to read: zoom in on a few periods of what repeats in it, and again while that helps.
    while (shown := (events.works.start >= start) & (events.works.start < end)).sum() > 2 * MOST_OPERATIONS:
        if (repeating := periods.find(events, shown)) is None:
            break
        part, starts = repeating
        steps = min(max(MOST_OPERATIONS // part.operations, 1), MOST_PERIODS, len(starts) - 1)
        first = (len(starts) - steps - 1) // 2
        start, end = int(starts[first]), int(starts[first + steps])
        where = "" if what == whole else " of an inner loop,"  # which is not the steady part's period
        what = f"{counted(steps, 'period')}{where} from the middle of {whole}"
    if end <= start:
        return None
    drawer = _Drawer(graph, path, start, end)
    lanes = [*drawer.ranges(), *drawer.threads(), *drawer.streams(), drawer.critical()]
    return View(what, end - start, [lane for lane in lanes if lane.bars])


class _Drawer:
    def __init__(self, graph: Graph, path: CriticalPath, start: int, end: int) -> None:
        self.graph, self.path, self.start, self.end = graph, path, start, end
        self.model = graph.model

    def _shown(self, rows: Calls | Works | Ranges) -> Flags:
        return (rows.end > self.start) & (rows.start < self.end)

    def _lane(self, name: str, bars: Iterable[Bar]) -> Lane:
        pixel, merged = (self.end - self.start) / PIXELS, list[Bar]()
        for bar in bars:
            start, end = max(bar.start_ns, self.start) - self.start, min(bar.end_ns, self.end) - self.start
            last = merged[-1] if merged else None
            thin = last is not None and start - last.end_ns < pixel and end - start < 3 * pixel
            if (
                last
                and thin
                and ((last.part, last.critical) == (bar.part, bar.critical) or end - last.start_ns < pixel)
            ):
                label = last.label if last.label == bar.label else ""
                merged[-1] = Bar(last.start_ns, max(end, last.end_ns), last.part, label, last.critical)
            else:
                merged.append(Bar(start, end, bar.part, bar.label, bar.critical))
        return Lane(name, merged)

    def _busiest(self, lane: Ints, shown: Flags) -> Iterator[Ints]:
        counts = np.bincount(lane[shown], minlength=1)
        for code in sorted(np.argsort(-counts, kind="stable")[:MOST_LANES]):
            if counts[code]:
                yield np.flatnonzero(shown & (lane == code))

    def ranges(self) -> Iterator[Lane]:
        ranges = Ranges.of(self.model.trace, NVTX).since(self.model.window.origin)
        start, end = ranges.start, ranges.end
        shown = self._shown(ranges) & ((start > self.start) | (end < self.end))
        for rows in list(self._busiest(ordering.codes(ranges.process, ranges.thread), shown))[:1]:
            levels: list[list[Bar]] = [[] for _ in range(RANGE_DEPTH)]
            for row in sorted(rows.tolist(), key=lambda row: (start[row], -end[row])):
                if free := [level for level in levels if not level or level[-1].end_ns <= start[row]]:
                    free[0].append(Bar(int(start[row]), int(end[row]), "range", ranges.text(row)))
            yield from (self._lane("ranges" if depth == 0 else "", level) for depth, level in enumerate(levels))

    def threads(self) -> Iterator[Lane]:
        calls, part = self.model.events.calls, call_parts(self.model)
        shown = self._shown(calls) & ~calls.has_role(Role.MARK)
        for rows in self._busiest(ordering.codes(calls.process, calls.thread), shown):
            bars = (Bar(int(calls.start[i]), int(calls.end[i]), PARTS[part[i]], call_name(calls.text(i))) for i in rows)
            yield self._lane(f"thread {calls.thread[rows[0]]}", bars)

    def streams(self) -> Iterator[Lane]:
        works, part = self.model.events.works, work_parts(self.model)
        critical = self.path.passes_through(self.graph)[self.graph.first_work :]
        for rows in self._busiest(works.lane, self._shown(works)):
            bars = (
                Bar(
                    int(works.start[i]),
                    int(works.end[i]),
                    PARTS[part[i]],
                    kernel_name(works.text(i)),
                    bool(critical[i]),
                )
                for i in rows
            )
            yield self._lane(f"GPU {works.device[rows[0]]}, stream {works.stream[rows[0]]}", bars)

    def critical(self) -> Lane:
        runs = self.path.runs(self.start, self.end)
        return self._lane("critical path", (Bar(start, end, part, part) for start, end, part in runs))
