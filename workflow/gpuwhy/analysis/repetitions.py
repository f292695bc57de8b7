"""What each repetition of a capture did: the figures that a claim's predictions are tested on."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from gpuwhy.analysis.spans import Spans
from gpuwhy.formats.names import call_name, kernel_name
from gpuwhy.formats.traces.trace import Flags, Style, Trace, Work, column
from gpuwhy.harness.protocol import REPETITION_RANGE


def marked(trace: Trace, mark: str = REPETITION_RANGE) -> Spans:
    """The repetitions, or other ranges, that the harness marked. There are none where the program has no harness."""
    name = trace.strings.index(mark) if mark in trace.strings else -1
    rows = column(trace.ranges, "name") == name
    return Spans.union(column(trace.ranges, "start")[rows], column(trace.ranges, "end")[rows])


def windows(trace: Trace) -> Spans:
    """The marked repetitions, or else the whole capture as one."""
    if len(found := marked(trace)):
        return found
    start, end = (np.concatenate([column(trace.calls, edge), column(trace.work, edge)]) for edge in ("start", "end"))
    return Spans(start.min(keepdims=True), end.max(keepdims=True))


def per_repetition(trace: Trace) -> dict[str, Any]:
    """Counts, totals and bytes by name, each as a list with one value a repetition."""
    spans = windows(trace)
    kind = column(trace.work, "kind")
    busy = Spans.union(column(trace.work, "start"), column(trace.work, "end")).overlap(spans.start, spans.end)

    def by_name(table: pa.Table, rows: Flags | bool, rename: Callable[[str], str]) -> dict[str, dict[str, list[int]]]:
        position = spans.position(column(table, "start"))
        inside = rows & (position >= 0)
        ids, which = np.unique(column(table, "name")[inside], return_inverse=True)
        labels, merged = np.unique([rename(trace.strings[i]) for i in ids], return_inverse=True)
        amounts = {"count": np.ones(len(position), np.int64), "total_ns": column(table, "end") - column(table, "start")}
        amounts |= {"bytes": column(table, "bytes")} if "bytes" in table.column_names else {}
        sums = {key: np.zeros((len(labels), len(spans)), np.int64) for key in amounts}
        for key, values in amounts.items():
            np.add.at(sums[key], (merged[which], position[inside]), values[inside])
        return {str(label): {key: sums[key][i].tolist() for key in sums} for i, label in enumerate(labels)}

    is_copy = np.isin(kind, (Work.COPY, Work.MIGRATION))
    is_nvtx = np.isin(column(trace.ranges, "style"), (Style.PUSH_POP, Style.START_END))
    return {
        "repetitions": len(spans),
        "whole_graphs": bool((kind == Work.GRAPH).any()),
        "window_ns": (spans.end - spans.start).tolist(),
        "busy_ns": busy.tolist(),
        "api": by_name(trace.calls, True, call_name),
        "kernel": by_name(trace.work, kind == Work.KERNEL, kernel_name),
        "copy": by_name(trace.work, is_copy, lambda name: name.removeprefix("[CUDA memcpy ").rstrip("]")),
        "range": by_name(trace.ranges, is_nvtx, str),
    }
