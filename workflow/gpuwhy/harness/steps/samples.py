"""Whether a DataLoader's workers together give the samples that one process would."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from gpuwhy.harness.steps import connections, draws, readings, stream_ends
from gpuwhy.harness.steps.readings import WORKERS, Reading


def fault(torch: Any, loader: Any, iterate: Callable[[Any], Any], restarts: bool) -> str | None:
    """Where it `restarts`, each epoch's workers begin with the dataset as it was at first."""
    name = type(loader.dataset).__name__
    if found := _of_one_pass(torch, loader, iterate, name, streams := readings.is_stream(torch, loader)):
        return found
    if restarts and streams and _goes_on(torch, loader, iterate):
        return draws.SAME_EPOCHS.format(name)
    return draws.fault(torch, loader, iterate, restarts)


def _of_one_pass(torch: Any, loader: Any, iterate: Any, name: str, is_stream: bool) -> str | None:
    with connections.watching(loader.worker_init_fn) as (start, has_sent):
        vars(watched := copy.copy(loader))["worker_init_fn"] = start
        first = readings.read(torch, watched, iterate, False, 1, is_short=True)
    if has_sent.is_set() or first.shared:
        shared, harm = ("a connection", "its replies") if has_sent.is_set() else (first.shared, "one position in it")
        return (
            f"workers would read wrong samples, since {shared} is opened before they start, and they would share "
            f"{harm}. Open it in `{name}.{'__iter__' if is_stream else '__getitem__'}`, on first use"
        )
    if loader.num_workers == 1:  # it reads the dataset just as the program would
        return None
    if is_stream and stream_ends.is_cut(loader):
        return (
            "workers would give other samples, since each would apply this streamed dataset's `take()` or `skip()` to "
            "its own files. Keep the training and validation rows in separate files instead"
        )
    # Augmentation would hide that two workers of a stream read the same records, so there all draw alike.
    read = partial(readings.read, torch, loader, iterate, is_stream and not _only_draws(torch, loader, iterate))
    alone = read(1) if is_stream else first
    together = read(loader.num_workers if alone.is_whole and is_stream else WORKERS)
    count = min(len(alone.samples), len(together.samples))
    repeats, own_repeats = (count - len(set(each.samples[:count])) for each in (together, alone))
    # Samples may be equal by chance, and then which of them come first matters.
    has_more = alone.is_whole and len(together.samples) > len(alone.samples)
    if has_more or repeats > own_repeats + 3 * own_repeats**0.5:
        remedy = "Split it by `get_worker_info()`" if is_stream else "Give it no state, and no generator of its own"
        return f"workers would repeat samples, since each reads its own copy of {name}. {remedy}"
    if is_stream and (in_whole_pass := stream_ends.harm(loader, alone.is_whole)):
        return in_whole_pass
    if together.is_whole and (lost := len(alone.samples) - len(together.samples)) > 0:
        return f"workers would drop {lost:,} or more of the samples of {name}"
    if alone.is_whole and together.is_whole and _lacks(together, alone, read):
        return f"workers would drop some samples of {name}, and give others in their place"
    return None


def _goes_on(torch: Any, loader: Any, iterate: Any) -> bool:
    """Whether a stream's second pass differs from its first, by anything that it keeps itself."""
    read = partial(readings.read, torch, loader, iterate, True, 1, reseeds=True, is_short=True)
    first = read().samples
    return read(earlier_passes=1).samples != first and read().samples == first


def _lacks(together: Reading, alone: Reading, read: Callable[..., Reading]) -> bool:
    """It can be told only where the samples hold nothing random, which a reading with another seed shows."""
    if Counter(together.samples) == Counter(alone.samples):
        return False
    return Counter(read(1, seed=1).samples) == Counter(alone.samples)


def _only_draws(torch: Any, loader: Any, iterate: Any) -> bool:
    """Whether a stream keeps no place, as one of random windows: from the same seed, each batch is the same."""
    samples = readings.read(torch, loader, iterate, True, 1, reseeds=True, is_short=True).samples
    size = loader.batch_size or 1
    later = samples[size:]  # the first batch may follow other draws
    return len(later) > size and later[size:] == later[:-size]
