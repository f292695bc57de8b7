"""One rank's collectives: which piece of work each is, and where in the training step it comes."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from gpuwhy.analysis.enclosing import NVTX
from gpuwhy.analysis.ranks import on_host
from gpuwhy.analysis.ranks.rank import REDUCTIONS, Part
from gpuwhy.analysis.spans import Spans
from gpuwhy.analysis.timeline import steps
from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.analysis.timeline.model.columns import Ranges
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.formats.traces.ordering import changes, pick
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Ints, Style, Trace, column

_FACTS = ("kind", "group", "members", "group_size", "sequence", "peer", "bytes", "output_bytes", "dtype")
_SCALARS = range(1, 65)  # bytes of a loss or a count
_ENGINE = "autograd::engine"


def located(trace: Trace, model: Model) -> tuple[Ints, list[dict[str, Any]]]:
    """The collectives among the window's work, in the order of their launches, and what the trace says of each."""
    works, origin, moved = model.events.works, model.window.origin, model.mended.moved
    # A kernel goes by its end, since the window may cut its start off. One on the host may have had its end corrected.
    is_on_host = works.device == on_host.DEVICE
    stream, time = np.where(is_on_host, UNKNOWN, works.stream), np.where(is_on_host, works.start, works.end)
    row_of = dict(zip(zip(stream.tolist(), time.tolist(), strict=True), range(len(works)), strict=True))
    streams, found = column(trace.work, "stream"), {}
    for each in trace.tables().collectives.select(["start_ns", "end_ns", "work", *_FACTS]).to_pylist():
        start, end, work = (each.pop(key) for key in ("start_ns", "end_ns", "work"))
        key = (UNKNOWN, start) if work is None else (int(streams[work]), end + moved.get(start, start) - start)
        if (row := row_of.get((key[0], key[1] - origin))) is not None:
            # PyTorch calls a batch of sends and receives "coalesced", as it does any batch.
            is_batch = each["kind"] in (None, "coalesced") and "SendRecv" in works.text(row)
            kind = "send_recv" if is_batch else each["kind"] or "unknown"
            found[row] = each | {"kind": kind, "members": tuple(each["members"] or ()) or None}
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
    model: Model, rows: Ints, facts: list[dict[str, Any]], bounds: Ints, is_backward: Flags, compute: Spans
) -> list[Part]:
    """`bounds` are those of the steps."""
    events, works = model.events, model.events.works
    launched, passes = events.launched_at[rows], _passes(model, is_backward)
    updates = updates if len(updates := _updates(model)) else bounds
    update = np.searchsorted(updates, launched, "right")
    since = np.r_[-1, updates][update]
    columns = {
        "node": len(events.calls) + rows,
        "step": np.searchsorted(bounds, launched, "right") - 1,
        "start": works.start[rows],
        "end": works.end[rows],
        "stream": np.where(works.device[rows] == on_host.DEVICE, UNKNOWN, works.stream[rows]),
        "update": update,
        "backward": np.searchsorted(passes, launched, "right") - np.searchsorted(passes, since),
        "feeds_ns": _fed(model, rows, compute),
    }
    numbers = zip(*(values.tolist() for values in columns.values()), strict=True)
    parts = [
        Part(**each, **dict(zip(columns, row, strict=True)), is_gradient=False)
        for each, row in zip(facts, numbers, strict=True)
    ]

    def like(part: Part) -> Hashable:
        return part.group, part.stream, part.kind, part.bytes

    # What is reduced before any backward pass is an activation, as in tensor parallelism.
    early = {like(part) for part in parts if not part.backward and part.step >= 0}
    return [
        part._replace(is_gradient=part.kind in REDUCTIONS and like(part) not in early and part.bytes not in _SCALARS)
        for part in parts
    ]


def _passes(model: Model, is_backward: Flags) -> Ints:
    """When each backward pass begins on the host. Other work comes between two."""
    events, engine = model.events, _engine(model)
    backward, other = (events.launched_at[events.works.computes & each] for each in (is_backward, ~is_backward))
    if (events.works.device == on_host.DEVICE).all():
        operators = on_host.operating(model.trace).since(model.window.origin)
        products = operators.start[operators.named(lambda name: name.endswith(("mm", "linear", "convolution")))]
        backward, other = engine.start, products[~engine.holds(products)]
    backward = np.sort(backward[backward >= 0])
    return backward[changes(np.searchsorted(np.sort(other), backward))]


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
