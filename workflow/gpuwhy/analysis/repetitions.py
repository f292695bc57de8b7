"""What each repetition of a capture did: the figures that a claim's predictions are tested on."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gpuwhy.analysis.enclosing import NVTX
from gpuwhy.analysis.spans import Spans
from gpuwhy.formats.names import call_name, kernel_name
from gpuwhy.formats.traces.trace import Flags, Trace, Work, column, per_text
from gpuwhy.harness.protocol import REPETITION_RANGE, STEP_RANGE

RARE_FACTOR = 2.5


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


def _named(trace: Trace, start: str) -> Flags:
    return per_text(trace.strings, column(trace.ranges, "name"), lambda name: name.startswith(start), bool)


def usual_steps(trace: Trace) -> Trace:
    """Of a few traced steps, the longest run with none that stands out, as one that saves a checkpoint does.

    The timed steps have such a cost in its true proportion. A wait for a batch stays: workers give theirs in bursts.
    """
    start, end = (column(trace.ranges, edge) for edge in ("start", "end"))
    steps, fetches = np.flatnonzero(_named(trace, f"{STEP_RANGE}#")), _named(trace, "enumerate(DataLoader)")
    steps = steps[np.argsort(start[steps])]
    own_ns = end[steps] - start[steps] - Spans.union(start[fetches], end[fetches]).overlap(start[steps], end[steps])
    gpu_ns = Spans.union(column(trace.work, "start"), column(trace.work, "end")).total / max(len(steps), 1)
    if len(steps) < 3 or not (is_rare := own_ns > RARE_FACTOR * max(float(np.median(own_ns)), gpu_ns)).any():
        return trace
    run = np.cumsum(is_rare)
    kept = steps[~is_rare & (run == np.bincount(run[~is_rare]).argmax())]
    launched = (column(trace.calls, "start") >= start[kept[0]]) & (column(trace.calls, "start") < end[kept[-1]])
    work = trace.work.filter(np.isin(column(trace.work, "correlation"), column(trace.calls, "correlation")[launched]))
    ranges = np.ones(len(start), bool)
    ranges[np.setdiff1d(steps, kept)] = False
    return replace(trace, work=work, ranges=trace.ranges.filter(ranges))


def per_step(trace: Trace) -> dict[str, Any]:
    """As `per_repetition`, for the mean step of a loop. No step waits for its work, so none can be told by its time."""
    steps = _named(trace := usual_steps(trace), f"{STEP_RANGE}#")
    first, last = column(trace.ranges, "start")[steps].min(), column(trace.ranges, "end")[steps].max()
    calls = trace.calls.filter((column(trace.calls, "start") >= first) & (column(trace.calls, "start") < last))
    work = trace.work.filter(np.isin(column(trace.work, "correlation"), column(calls, "correlation")))
    whole = Spans(np.array([first]), np.array([column(work, "end").max(initial=last)]))
    found = per_repetition(replace(trace, calls=calls, work=work), whole)
    found["window_ns"] = [int(whole.end[0] - column(work, "start").min(initial=last)) if work else int(last - first)]

    def mean(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: mean(each) for name, each in value.items()}
        return [-(-value[0] // int(steps.sum()))] if isinstance(value, list) else value

    return dict(mean(found))


def mean_of_ranks(ranks: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """From each rank's `per_repetition`, over the repetitions that all have. A rank that lacks a name counts as 0."""
    count = min(each["repetitions"] for each in ranks)

    def mean(values: Sequence[Any]) -> Any:
        if isinstance(values[0], dict):
            names = dict.fromkeys(name for each in values for name in each)
            return {name: mean([each[name] for each in values if name in each]) for name in names}
        if isinstance(values[0], list):
            return [-(-sum(each[at] for each in values) // len(ranks)) for at in range(count)]
        return max(values)

    return dict(mean(ranks), repetitions=count)


def per_repetition(trace: Trace, spans: Spans | None = None) -> dict[str, Any]:
    """Counts, totals and bytes by name, each as a list with one value a repetition."""
    spans = windows(trace) if spans is None else spans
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
    is_nvtx = np.isin(column(trace.ranges, "style"), NVTX)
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
