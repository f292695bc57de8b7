"""Find where a DataLoader's thread for pinned memory stops the loop.

Once it has pinned a batch, it frees the shared memory in which a worker sent it. It holds Python's lock meanwhile, so
the loop stands still at whatever line it had reached.
"""

import re
from dataclasses import replace

import numpy as np

from gpuwhy.analysis.timeline.model.columns import Calls, Ranges
from gpuwhy.formats.traces.linking import ONE_BATCH, PINNING
from gpuwhy.formats.traces.ordering import last_at_or_before, pick

# A shorter stop is like any other gap. A loop that fell silent this long before the freeing has work of its own.
LEAST_STOP_NS = 500_000


def stops(every: Ranges, fetches: Ranges, calls: Calls) -> Ranges:
    """On the threads that take the batches. One that is waiting in a CUDA call loses nothing."""
    freeing = _freeing(every)
    found = [freeing.take(np.zeros(len(freeing), bool))]
    for process, thread, _ in fetches.by_thread() if len(freeing) else ():
        ours = freeing.take(freeing.process == process)
        own, called = (each.take(each.on(process, thread)) for each in (every, calls))
        edges = np.sort(np.r_[own.start, own.end, called.start, called.end])
        silent_from = edges[np.maximum(np.searchsorted(edges, ours.end) - 1, 0)]
        start = np.maximum(silent_from, ours.start)
        is_stop = (silent_from > ours.start - LEAST_STOP_NS) & (ours.end - start >= LEAST_STOP_NS)
        is_stop &= ~np.isin(silent_from, called.start)
        found.append(replace(ours, start=start, thread=np.full(len(ours), thread)).take(is_stop))
    return Ranges.joined(found)


def _freeing(every: Ranges) -> Ranges:
    """It has no frame of its own, but is nearly all that follows the pinning."""
    batches, pins = (every.take(every.named(re.compile(each).search)) for each in (ONE_BATCH, PINNING))
    last = last_at_or_before((pins.process, pins.thread), pins.end, (batches.process, batches.thread), batches.end)
    pinned_at = pick(pins.end, last, batches.start)
    return replace(batches, start=pinned_at).take(pinned_at > batches.start)
