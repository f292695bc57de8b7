"""Export a trace and its critical path in Chrome's trace event format, which Perfetto opens."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpuwhy import files
from gpuwhy.analysis import ordering
from gpuwhy.analysis.timeline.diagnosis import Examined
from gpuwhy.analysis.timeline.replay.critical_path import Part
from gpuwhy.formats.names import call_name, kernel_name
from gpuwhy.formats.traces.trace import Style, column

Event = dict[str, Any]


def write(examined: Examined, path: Path) -> None:
    with files.replacing(path) as partial, partial.open("w", encoding="utf-8") as stream:
        stream.write('{"displayTimeUnit": "ns", "traceEvents": [')
        for count, event in enumerate(_Exporter(examined).events()):
            stream.write(f"{',' if count else ''}\n{json.dumps(event)}")
        stream.write("\n]}\n")


class _Exporter:
    """Times count from the window's start, so that a double holds each to the nanosecond."""

    def __init__(self, examined: Examined) -> None:
        self.examined = examined
        self.groups: dict[str, int] = {}
        self.tracks: dict[tuple[str, str, int], tuple[int, list[int]]] = {}

    def _slice(self, group: str, track: str, name: str, start: int, end: int, **extra: Any) -> Iterator[Event]:
        """Perfetto drops a slice that overlaps another without nesting in it, so such a one goes to a spare track."""
        if group not in self.groups:
            self.groups[group] = len(self.groups) + 1
            yield {"ph": "M", "name": "process_name", "pid": self.groups[group], "args": {"name": group}}
        pid, spare = self.groups[group], 0
        while True:
            if (group, track, spare) not in self.tracks:
                self.tracks[group, track, spare] = (1000 + len(self.tracks), [])
                yield {
                    "ph": "M",
                    "name": "thread_name",
                    "pid": pid,
                    "tid": 999 + len(self.tracks),
                    "args": {"name": track},
                }
            tid, open_ends = self.tracks[group, track, spare]
            while open_ends and open_ends[-1] <= start:
                open_ends.pop()
            if not open_ends or end <= open_ends[-1]:
                break
            spare += 1
        open_ends.append(end)
        yield {
            "ph": "X",
            "name": name,
            "pid": pid,
            "tid": tid,
            "ts": start / 1000,
            "dur": (end - start) / 1000,
            **extra,
        }

    def events(self) -> Iterator[Event]:
        graph, path = self.examined.graph, self.examined.path
        if graph is None or path is None:
            return
        model, strings = graph.model, graph.model.trace.strings
        calls, works = model.events.calls, model.events.works
        critical = path.passes_through(graph)

        first = np.flatnonzero(ordering.changes(path.part))
        for start, end, part in zip(
            path.start[first].tolist(),
            [*path.start[first[1:]].tolist(), model.window.end],
            path.part[first],
            strict=False,
        ):
            yield from self._slice("gpuwhy", "critical path", Part(part).name, start, end, cat="critical path")

        table = model.trace.ranges
        start, end = (column(table, edge) - model.window.origin for edge in ("start", "end"))
        rows = np.flatnonzero((end > 0) & (start < model.window.end))
        for row in table.take(rows[np.lexsort((-end[rows], start[rows]))]).to_pylist():
            kind = "ranges" if row["style"] <= Style.START_END else Style(row["style"]).name.lower().replace("_", " ")
            edges = (min(max(row[edge] - model.window.origin, 0), model.window.end) for edge in ("start", "end"))
            track = f"thread {row['thread']}: {kind}"
            yield from self._slice(f"process {row['process']}", track, strings[row["name"]], *edges, cat=kind)

        for i in np.flatnonzero(calls.name > 0).tolist():
            flow = {"bind_id": i + 1, "flow_out": True} if model.launches[i] else {}
            yield from self._slice(
                f"process {calls.process[i]}",
                f"thread {calls.thread[i]}: CUDA",
                call_name(strings[calls.name[i]]),
                int(calls.start[i]),
                int(calls.end[i]),
                cat="call",
                args={"critical": bool(critical[i])},
                **flow,
            )
        for i in range(len(works)):
            name, launch = strings[works.name[i]], int(works.launch[i])
            yield from self._slice(
                f"GPU {works.device[i]} (process {works.process[i]})",
                f"stream {works.stream[i]}",
                kernel_name(name),
                int(works.start[i]),
                int(works.end[i]),
                cat="gpu",
                args={"name": name, "critical": bool(critical[graph.first_work + i]), "bytes": int(works.bytes[i])},
                **({"bind_id": launch + 1, "flow_in": True} if launch >= 0 else {}),
            )
