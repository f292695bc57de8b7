"""One rank's collectives: which piece of work each is, and where in the training step it comes."""

from typing import Any

import numpy as np

from gpuwhy.analysis.enclosing import NVTX
from gpuwhy.analysis.ranks import on_host
from gpuwhy.analysis.ranks.rank import Part
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline import steps
from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.analysis.timeline.model.columns import Ranges
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Ints, Style, Trace, column

_FACTS = ("kind", "group", "members", "group_size", "sequence", "peer", "bytes", "output_bytes", "dtype")
_ENGINE = "autograd::engine"


def located(trace: Trace, model: Model) -> tuple[Ints, list[dict[str, Any]]]:
    """The collectives among the window's work, in the order of their launches, and what the trace says of each."""
    works, origin, moved = model.events.works, model.window.origin, model.mended.moved
    stream = np.where(works.device == on_host.DEVICE, UNKNOWN, works.stream)
    row_of = dict(zip(zip(stream.tolist(), works.end.tolist(), strict=True), range(len(works)), strict=True))
    streams, found = column(trace.work, "stream"), {}
    for each in trace.tables().collectives.select(["start_ns", "end_ns", "work", *_FACTS]).to_pylist():
        start, end, work = (each.pop(key) for key in ("start_ns", "end_ns", "work"))
        key = (UNKNOWN, end) if work is None else (int(streams[work]), end + moved.get(start, start) - start)
        if (row := row_of.get((key[0], key[1] - origin))) is not None:
            found[row] = each | {"kind": each["kind"] or "unknown", "members": tuple(each["members"] or ()) or None}
    rows = np.array(sorted(found, key=lambda row: (model.events.launched_at[row], works.start[row])), np.int64)
    return rows, [found[row] for row in rows.tolist()]


def _engine(model: Model) -> Spans:
    ranges = Ranges.of(model.trace, [*NVTX, Style.OPERATOR]).since(model.window.origin)
    ranges = ranges.take(ranges.named(lambda name: name.startswith(_ENGINE)))
    return Spans.union(ranges.start, ranges.end)


def in_backward(model: Model, on_gpu: bool) -> Flags:
    """The work that a backward pass launched. With no operators in the trace, that is what a second thread launched."""
    events, engine = model.events, _engine(model)
    calls, works = events.calls, events.works
    found = engine.holds(events.launched_at)
    if not on_gpu or not model.pytorch or not (launches := np.flatnonzero(events.launches)).size:
        return found
    marking = calls.thread[calls.has_role(Role.MARK)]
    main = marking[0] if len(marking) else calls.thread[launches].min()  # a process's first thread has its lowest id
    found |= pick(calls.thread, works.launch, main) != main
    return found


def backward_spans(model: Model, is_backward: Flags, on_gpu: bool) -> Spans:
    works = model.events.works
    return Spans.union(works.start[is_backward], works.end[is_backward]) if on_gpu else _engine(model)


def described(
    model: Model, rows: Ints, facts: list[dict[str, Any]], step: Ints, is_backward: Flags, compute: Spans
) -> list[Part]:
    events, works = model.events, model.events.works
    launched = events.launched_at[rows]
    columns = {
        "node": len(events.calls) + rows,
        "step": step[rows],
        "start": works.start[rows],
        "end": works.end[rows],
        "stream": np.where(works.device[rows] == on_host.DEVICE, UNKNOWN, works.stream[rows]),
        "backward": np.where(is_backward[rows], _passes(model, rows, is_backward), UNKNOWN),
        "update": np.searchsorted(_updates(model), launched),
        "feeds_ns": _fed(model, rows, compute),
    }
    numbers = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [Part(**each, **dict(zip(columns, row, strict=True))) for each, row in zip(facts, numbers, strict=True)]


def _passes(model: Model, rows: Ints, is_backward: Flags) -> Ints:
    """A number for each collective, which is the same for two only where no forward work comes between them."""
    events = model.events
    forward = events.launched_at[events.works.computes & ~is_backward]
    if (events.works.device == on_host.DEVICE).all():
        operators = on_host.operating(model.trace).since(model.window.origin)
        products = operators.start[operators.named(lambda name: name.endswith(("mm", "linear", "convolution")))]
        forward = products[~_engine(model).holds(products)]
    return np.searchsorted(np.sort(forward), events.launched_at[rows])


def _updates(model: Model) -> Ints:
    """When the optimizer updates the parameters."""
    if len(ends := steps.optimizer_ends(model.trace, model.window)):
        return ends
    return np.sort(model.events.launched_at[model.events.works.named(lambda name: "multi_tensor_apply" in name)])


def _fed(model: Model, rows: Ints, compute: Spans) -> Ints:
    """For each collective that something waits for before the next is launched: the compute between the two."""
    events, works, links, waits = model.events, model.events.works, model.links, model.host_waits
    is_other = ~np.isin(np.arange(len(works)), rows)
    needed_at = np.full(len(works), np.iinfo(np.int64).max)
    queued = np.flatnonzero(is_other & (events.before_work >= 0))
    needed_at[events.before_work[queued]] = events.launched_at[queued]
    by_other = is_other[links.waiter]
    np.minimum.at(needed_at, links.awaited[by_other], events.launched_at[links.waiter[by_other]])
    np.minimum.at(needed_at, waits.awaited, events.calls.start[waits.waiter])
    end = works.end[rows]
    next_launch, next_start = (
        np.append(each[rows[1:]], model.window.end) for each in (events.launched_at, works.start)
    )
    count = len(rows)
    between = compute.overlap(end, np.maximum(next_start[:count], end))
    return np.where(needed_at[rows] <= next_launch[:count], between, 0)
