"""Single long stops on the critical path, each with what the host was in at the time."""

import re

import numpy as np

from gpuwhy.analysis.enclosing import NVTX, Enclosing, range_name
from gpuwhy.analysis.timeline.details.groups import LEAST_COUNT
from gpuwhy.analysis.timeline.replay.critical_path import CODE, OFF_GPU, PARTS, CriticalPath
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Stall
from gpuwhy.formats.names import call_name
from gpuwhy.formats.traces.trace import Style, Trace, column

LEAST_NS = 1_000_000
LEAST_SHARE = 0.05  # of the window
MOST_STALLS = 3
_SOURCE_FRAME = re.compile(r"(?!(.*/)?torch/|<frozen|contextlib\.py).+\(\d+\): ")  # neither a built-in nor PyTorch's


def find(graph: Graph, path: CriticalPath) -> list[Stall]:
    """The longest first. Those that recur are left to the groups, unless the trace does not show their cause."""
    least_ns = max(LEAST_NS, LEAST_SHARE * graph.model.window.spans.total)
    pieces = np.flatnonzero((path.inside >= least_ns / 2) & path.is_of(*OFF_GPU) & ~path.is_of("missing"))
    pieces = pieces[np.argsort(-path.inside[pieces], kind="stable")]
    part, length = path.part[pieces], path.inside[pieces]
    alike = ((part[:, None] == part) & (2 * length >= length[:, None])).sum(axis=1)
    chosen = pieces[(length >= least_ns) & (alike < LEAST_COUNT) & (part != CODE["unexplained"])][:MOST_STALLS].tolist()
    if (unexplained := path.inside * path.is_of("unexplained")).sum() > LEAST_SHARE * path.inside.sum():
        chosen = sorted([*chosen, int(unexplained.argmax())], key=lambda piece: -path.inside[piece])
    return [_stall(graph, path, piece) for piece in chosen]


def _stall(graph: Graph, path: CriticalPath, piece: int) -> Stall:
    model, node = graph.model, int(graph.call_at(path.node[[piece]])[0])
    trace, calls = model.trace, model.events.calls
    about = PARTS[path.part[piece]], int(path.start[piece]), int(path.inside[piece])
    start, end = (int(edge[piece]) + model.window.origin for edge in (path.start, path.end))
    if node < 0:  # work with no launch: the thread that last made a call stands in
        if not len(calls):
            return Stall(*about)
        node = int(np.abs(calls.start - path.start[piece]).argmin())
    place = int(calls.process[node]), int(calls.thread[node]), start + (end - start) // 4, end - (end - start) // 4
    frames = _around(trace, [Style.PYTHON], *place)
    return Stall(
        *about,
        *_calls(trace, *place[:2], (start + end) // 2),
        operator=next(iter(_around(trace, [Style.OPERATOR, Style.OS_CALL], *place)), None),
        frame=next((frame for frame in frames if _SOURCE_FRAME.match(frame)), next(iter(frames), None)),
        range=next(iter(_around(trace, list(NVTX), *place)), None),
    )


def _calls(trace: Trace, process: int, thread: int, time: int) -> tuple[str | None, str | None]:
    start, end, names = (column(trace.calls, name) for name in ("start", "end", "name"))
    rows = np.flatnonzero((column(trace.calls, "process") == process) & (column(trace.calls, "thread") == thread))
    if not len(rows := rows[end[rows] > time]):
        return None, None
    first = min(rows[start[rows] == start[rows].min()], key=lambda row: (-end[row], trace.strings[names[row]]))
    name = call_name(trace.strings[names[first]])
    return (name, None) if start[first] <= time else (None, name)


def _around(trace: Trace, styles: list[Style], process: int, thread: int, start: int, end: int) -> list[str]:
    """The ranges that hold a whole stretch, the innermost first."""
    levels = Enclosing(trace, styles).all_around(np.array([process]), np.array([thread]), np.array([start]))
    rows = [int(row) for _, found in levels for row in found if column(trace.ranges, "end")[row] >= end]
    return [range_name(trace, row) or "" for row in rows]
