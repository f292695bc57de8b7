"""The GPU waits while a DataLoader fetches the next batch."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.cause import Cause, OnCpu, Predicted, less_idle
from gpuwhy.analysis.timeline.causes import pageable_copy
from gpuwhy.analysis.timeline.model import host_activity
from gpuwhy.analysis.timeline.model.costs import Costs, Model
from gpuwhy.analysis.timeline.model.pauses import Pause, Paused
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.replay.removal import without_calls
from gpuwhy.analysis.timeline.result import Option
from gpuwhy.formats.traces.trace import Flags
from gpuwhy.units import counted, duration

HAND_OVER_NS = 150_000  # taking a pinned batch that is ready
WORKER_SLOWDOWN = 1.2  # a worker has one thread, and also writes its batch to shared memory
USUAL_WORKERS = 8  # the most that the main fix counts on having cores for
USUAL_FACTOR = 4  # likewise, times the workers that there are
LEAST_PACING = 0.1  # of the time: a shorter wait for workers may be the cost of taking each batch from them
SMALLER = 4  # bytes of a float32, over those of a uint8

SMALLER_CODE = """return torch.from_numpy(pixels)  # in the dataset, as uint8
images = images.to(device, non_blocking=True).float() / 255  # in the loop"""


def predict(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    yield from _of_fetching(graph, costs)
    yield from _of_freeing(graph, costs)


def _of_freeing(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model = graph.model
    if not (found := model.pauses.kinds.get(Pause.FREEING)):
        return
    paused = model.pauses.without(costs.paused, Pause.FREEING, found.in_gap - found.in_gap // SMALLER)
    yield Predicted(
        graph.replay(replace(costs, paused=paused)).saved_ns,
        f"Your loop stands still for {duration(found.spans.total / len(found.spans))} while the DataLoader frees the "
        f"memory in which a worker sent a batch, {counted(len(found.spans), 'time')} in the trace.",
        host_activity.caller(model, Pause.FETCHING) if Pause.FETCHING in model.pauses.kinds else None,
        SMALLER_CODE,
        "Send fewer bytes: for example, keep images as uint8, and convert them on the GPU. The prediction is for "
        "batches of a quarter of the size.",
    )


def _of_fetching(graph: Graph, costs: Costs) -> Iterator[Predicted]:
    model = graph.model
    if not (found := model.pauses.kinds.get(Pause.FETCHING)):
        return
    batches, total_ns = len(found.spans), model.window.spans.total
    # The timed steps may have waited for longer than the traced ones.
    waits_ns = int((costs.paused - model.pauses.without(costs.paused, Pause.FETCHING)).sum())
    kept_ns = found.in_gap * min(HAND_OVER_NS * batches / max(int(found.in_gap.sum()), waits_ns, 1), 1)
    paused = model.pauses.without(costs.paused, Pause.FETCHING, found.in_gap - kept_ns.astype(np.int64))
    fixed = without_calls(model, replace(costs, paused=paused), found.calls & model.call_inside)
    if (copies := pageable_copy.of_batches(model)).any():
        fixed = pageable_copy.pinned(model, fixed, copies)
    rest_ns = max(total_ns - graph.replay(fixed).saved_ns, 1)  # what is left, with a loader that keeps up
    each, site = duration(max(found.spans.total, waits_ns) / batches), host_activity.caller(model, Pause.FETCHING)

    if (found.calls & model.events.calls_of(model.events.works.computes)).sum() > 2 * batches:
        yield Predicted(
            graph.saved(total_ns - rest_ns, fixed),
            f"The DataLoader takes {each} a batch, and launches GPU work to build it sample by sample.",
            site=site,
            code="for rows in torch.randperm(len(inputs), device='cuda').split(batch_size):\n    x = inputs[rows]",
            fix="Where the data is on the GPU, take a whole batch with one index.",
        )
        return

    if has_workers := found.has_workers:
        # Workers that are waited for set the pace, so the whole window is what they take for these batches.
        loader_ns, most = float(total_ns - min(graph.replay(costs).saved_ns, 0)), USUAL_FACTOR
        seen = f"The program waits {each} a batch for the DataLoader's workers."
    else:
        loader_ns, most = WORKER_SLOWDOWN * int((costs.paused - paused).sum()), USUAL_WORKERS
        seen = f"The DataLoader has no workers, so the program stops {each} to make each batch{_filling(model, found)}."
    needed = max(math.ceil(loader_ns / rest_ns), 2)

    def fix(count: int) -> Option:
        words = f"{count} times as many workers" if has_workers else f"{count} workers"
        workers = f"{count} * num_workers" if has_workers else count
        code = f"DataLoader(..., num_workers={workers}, pin_memory=True)"
        return Option(
            f"Give the DataLoader {words}, with a CPU core for each, and pin its batches.",
            f"{code}\nbatch = batch.to(device, non_blocking=True)",
            graph.saved(total_ns - max(rest_ns, round(loader_ns / count)), fixed),
        )

    first = fix(count := min(2 * needed, most))  # with room to spare, since batches vary
    options = (fix(needed),) if needed > most else ()
    sets_pace = has_workers and int((costs.paused - paused).sum()) >= LEAST_PACING * total_ns
    found_fix = Predicted(first.saved_ns, seen, site, first.code, first.fix, options, apply="workers")
    yield replace(found_fix, sets_pace=sets_pace, least_ns=round(loader_ns / count))


def _filling(model: Model, found: Paused) -> str:
    ranges = found.ranges
    words = host_activity.in_words(
        model, host_activity.sampled(model, ranges.process, ranges.thread, ranges.start, ranges.end)
    )
    return words and f" ({words})"


def calls(model: Model) -> Flags:
    return model.pauses.calls(Pause.FETCHING) | pageable_copy.callers(model, pageable_copy.of_batches(model))


CAUSE = Cause(
    label="Data loading",
    colour="#e08a3c",
    scope="host",
    fix="Give the DataLoader workers, and pin its batches.",
    predict=predict,
    claim=less_idle("The GPU idles while the next batch is fetched."),
    includes={"workers": ("non_blocking",)},
    calls=calls,
    on_cpu=OnCpu("The program waits for its DataLoader", "workers"),
    work=pageable_copy.of_batches,
    gap_ns=lambda model: model.pauses.in_gap(Pause.FETCHING) + model.pauses.in_gap(Pause.FREEING),
)
