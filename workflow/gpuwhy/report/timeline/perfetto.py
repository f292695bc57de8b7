"""Export a trace and its critical path in Chrome's trace event format, which Perfetto opens."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpuwhy import files
from gpuwhy.analysis.enclosing import NVTX
from gpuwhy.analysis.timeline.diagnosis import Examined
from gpuwhy.analysis.timeline.model.columns import Ranges
from gpuwhy.files import Json
from gpuwhy.formats.names import call_name, kernel_name
from gpuwhy.formats.traces.trace import Style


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

    def _slice(self, group: str, track: str, name: str, start: int, end: int, **extra: Any) -> Iterator[Json]:
        """Perfetto drops a slice that overlaps another without nesting in it, so such a one goes to a spare track."""
        if group not in self.groups:
            self.groups[group] = len(self.groups) + 1
            yield {"ph": "M", "name": "process_name", "pid": self.groups[group], "args": {"name": group}}
        pid, spare = self.groups[group], 0
        while True:
            if (group, track, spare) not in self.tracks:
                tid = 1000 + len(self.tracks)
                self.tracks[group, track, spare] = (tid, [])
                yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": track}}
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

    def events(self) -> Iterator[Json]:
        graph, path = self.examined.graph, self.examined.path
        if graph is None or path is None:
            return
        model = graph.model
        calls, works = model.events.calls, model.events.works
        critical = path.passes_through(graph)

        for start, end, part in path.runs(0, model.window.end):
            yield from self._slice("gpuwhy", "critical path", part, start, end, cat="critical path")

        ranges = Ranges.of(model.trace).since(model.window.origin)
        ranges = ranges.take((ranges.end > 0) & (ranges.start < model.window.end))
        for i in np.lexsort((-ranges.end, ranges.start)):
            style = Style(ranges.style[i])
            kind = "ranges" if style in NVTX else style.name.lower().replace("_", " ")
            edges = max(int(ranges.start[i]), 0), min(int(ranges.end[i]), model.window.end)
            track = f"thread {ranges.thread[i]}: {kind}"
            yield from self._slice(f"process {ranges.process[i]}", track, ranges.text(i), *edges, cat=kind)

        for i in np.flatnonzero(calls.name > 0).tolist():
            flow = {"bind_id": i + 1, "flow_out": True} if model.events.launches[i] else {}
            yield from self._slice(
                f"process {calls.process[i]}",
                f"thread {calls.thread[i]}: CUDA",
                call_name(calls.text(i)),
                int(calls.start[i]),
                int(calls.end[i]),
                cat="call",
                args={"critical": bool(critical[i])},
                **flow,
            )
        for i in range(len(works)):
            name, launch = works.text(i), int(works.launch[i])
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
