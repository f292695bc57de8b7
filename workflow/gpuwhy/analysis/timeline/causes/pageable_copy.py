"""Copies to or from pageable memory go through a staging buffer, slowly, and hold up the host."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis import cards
from gpuwhy.analysis.pytorch.waits import PINNED_BATCHES
from gpuwhy.analysis.timeline.cause import SAME_BYTES, SAME_KERNELS, Cause, Claim, Expected, Predicted
from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.analysis.timeline.model.costs import USUAL_QUEUE_NS, Costs, Model
from gpuwhy.analysis.timeline.model.pauses import Pause
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import UNKNOWN, Direction, Flags, Ints, Trace, column
from gpuwhy.units import counted, size

COPY_LATENCY_NS = 2_000
READY_BATCH_NS = 400_000  # under the profiler, taking a batch that a worker has made takes up to this
TELLING_BYTES = 4 << 20  # a pinned copy this large shows the link's rate
_USUAL_LINK = cards.pcie(4)
_TO_GPU = "x = x.pin_memory()  # once, outside the loop\nx.to(device, non_blocking=True)"
_FROM_GPU = (
    "host = torch.empty(x.shape, dtype=x.dtype, pin_memory=True)  # once, outside the loop\n"
    "host.copy_(x, non_blocking=True)\ntorch.cuda.current_stream().synchronize()  # before `host` is read"
)


def pinned_rate(trace: Trace) -> tuple[float, str]:
    """The rate that a pinned copy would reach, in GB/s (which is bytes a nanosecond), and where that figure is from."""
    count, start, end = (column(trace.work, name) for name in ("bytes", "start", "end"))
    rows = np.isin(column(trace.work, "direction"), (Direction.TO_DEVICE, Direction.TO_HOST))
    rows &= (column(trace.work, "pageable") == 0) & (count >= TELLING_BYTES) & (end > start)
    if rows.any():
        return float(np.median(count[rows] / (end - start)[rows])), "as this trace's pinned copies do"
    unnamed = _USUAL_LINK.gb_s, f"assumed for {_USUAL_LINK}, since the trace names no GPU"
    return min(map(_assumed_rate, trace.gpus), default=unnamed)  # of unlike cards, the slowest promises least


def _assumed_rate(name: str) -> tuple[float, str]:
    if card := cards.find(name):
        return card.link.gb_s, f"assumed for the {card.model}'s {card.link}"
    return _USUAL_LINK.gb_s, f"assumed for {_USUAL_LINK}, since the link of the {name} is unknown"


def _with_neighbours(model: Model, chosen: Flags) -> Flags:
    """The uploads that no kernel parts from some calls, as a batch's labels are from its images."""
    events = model.events
    run: Ints = np.cumsum(events.calls_of(events.works.computes))
    found: Flags = events.work_of(np.isin(run, run[chosen])) & (events.works.direction == Direction.TO_DEVICE)
    return found


def after_fetches(model: Model) -> Flags:
    """The uploads of a DataLoader's batches."""
    works = model.events.works
    if not (fetches := model.pauses.kinds.get(Pause.FETCHING)):
        return np.zeros(len(works), bool)
    return _with_neighbours(model, (fetches.in_gap > 0) & ~model.events.calls_of(works.computes)) & model.work_inside


def of_batches(model: Model) -> Flags:
    """Those, where fetching takes longer than they do, or would if they were quick. Its fix pins them."""
    works, copies = model.events.works, after_fetches(model)
    if not copies.any() or model.timed.lacks_workers:
        return copies
    fetches = model.pauses.kinds[Pause.FETCHING]
    waits_ns = fetches.in_gap.sum() - READY_BATCH_NS * len(fetches.spans)
    return copies & bool(waits_ns > (works.end - works.start)[copies].sum())


def callers(model: Model, copies: Flags) -> Flags:
    """The calls of some copies, with the wait that PyTorch adds to an upload unless it is `non_blocking`."""
    events, found = model.events, model.events.calls_of(copies)
    if model.pytorch and copies.any():
        uploads = events.calls_of(copies & (events.works.direction == Direction.TO_DEVICE))
        found |= events.calls.has_role(Role.STREAM_SYNC) & np.append(uploads, False)[events.before_call]
    return found


def pinned(model: Model, costs: Costs, copies: Flags) -> Costs:
    calls, works = model.events.calls, model.events.works
    staged, theirs = copies & model.staged, callers(model, copies)
    blocking = calls.has_role(Role.BLOCKING_COPY)
    if model.pytorch:  # on ROCm, an upload blocks unless it is `non_blocking`
        blocking &= model.events.calls_of(works.direction == Direction.TO_HOST)
    lasts = np.minimum(costs.duration, COPY_LATENCY_NS + (works.bytes / pinned_rate(model.trace)[0]).astype(np.int64))
    own = np.where(theirs, model.usual_call_ns * model.events.launches, costs.own)
    # A blocking call that returned once its bytes were staged will now wait for them to move.
    early = staged & model.events.work_of(blocking) & (works.start >= pick(calls.end, works.launch, 0))
    own[works.launch[early]] += lasts[early]
    return replace(
        costs,
        waits=costs.waits & ~(theirs & ~blocking),
        own=own,
        submit=np.where(staged, np.minimum(costs.submit, model.usual_submit_ns), costs.submit),
        queue=np.where(staged, np.minimum(costs.queue, USUAL_QUEUE_NS), costs.queue),
        duration=np.where(staged, lasts, costs.duration),
    )


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model = graph.model
    events, works = model.events, model.events.works
    copies = model.staged & model.work_inside & ~of_batches(model) & ~events.work_of(model.pauses.calls(*Pause))
    if not copies.any():
        return
    rate, source = pinned_rate(model.trace)
    total, count = int(works.bytes[copies].sum()), counted(int(copies.sum()), "pageable copy", "pageable copies")
    seen = total / max(int(costs.duration[copies].sum() + np.maximum(costs.own[events.calls_of(copies)], 0).sum()), 1)
    summary = f"{size(total)} move in {count}, at {seen:.1f} GB/s. Pinned, they would reach {rate:.0f} GB/s ({source})."
    if not model.pytorch:
        yield Predicted(graph.replay(pinned(model, costs, copies)).saved_ns, summary)
        return

    largest = int(np.argmax(works.bytes * copies))
    uploads = copies & (works.direction == Direction.TO_DEVICE)
    neighbours = _with_neighbours(model, events.calls_of(uploads)) & model.work_inside
    way = "to" if uploads[largest] else "from"
    code = _FROM_GPU if way == "from" else PINNED_BATCHES if Pause.FETCHING in model.pauses.kinds else _TO_GPU
    yield Predicted(
        graph.replay(pinned(model, costs, copies | neighbours)).saved_ns,
        f"{_tensor(model, largest)} is copied {way} the GPU with no pinned memory. In the trace, {summary}",
        site=model.sites.of_heaviest_work(copies),
        code=code,
        fix="Keep the CPU's side of the copy in pinned memory, and copy with `non_blocking=True`.",
        apply="non_blocking" if after_fetches(model)[largest] else None,
    )


def _tensor(model: Model, work: int) -> str:
    row = int(model.operators.of_work[work])
    shape, dtype = next(iter(model.operators[row].tensors if row != UNKNOWN else ()), ((), None))
    if not shape:
        return f"A tensor of {size(int(model.events.works.bytes[work]))}"
    return f"A {dtype + ' ' if dtype else ''}tensor of shape {list(shape)}"


CAUSE = Cause(
    label="Pageable copies",
    colour="#2fa39a",
    scope="transfer",
    fix="Pin the host memory (cudaMallocHost, or pin_memory), and copy asynchronously.",
    predict=predict,
    claim=Claim(
        "Copies from pageable memory are staged by the host, and so are slow.",
        [Expected("copy.total_ns", "down"), SAME_BYTES, SAME_KERNELS],
    ),
    calls=lambda model: callers(model, model.staged),
    work=lambda model: model.staged,
    precedence=50,
)
