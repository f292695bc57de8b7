"""Whether a DataLoader's workers together give the samples that one process would.

All readings are made in workers, so the program's own dataset is not used up.
"""

from __future__ import annotations

import copy
import hashlib
import pickle
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from gpuwhy.harness.steps import connections, stream_ends
from gpuwhy.harness.steps.open_files import Positions

READ_S = 1.0  # for each reading, once it has its first batches
LEAST_BATCHES = 4
REFETCHED = 24  # so that two fair coins seldom fall alike
WORKERS = 2  # two show a repeat as well as many do


class Reading(NamedTuple):
    samples: list[bytes]  # a digest of each
    is_whole: bool
    shared: str | None  # a file that the workers read, and that was open before they began


def is_stream(torch: Any, loader: Any) -> bool:
    return isinstance(loader.dataset, torch.utils.data.IterableDataset)


def fault(torch: Any, loader: Any, iterate: Callable[[Any], Any], restarts: bool) -> str | None:
    """Where it `restarts`, each epoch's workers begin with the dataset as it was at first."""
    name = type(loader.dataset).__name__
    if found := _of_one_pass(torch, loader, iterate, name, streams := is_stream(torch, loader)):
        return found
    is_told = not streams and loader.num_workers > 1  # its noise was compared for one pass already
    if restarts and not is_told and (_goes_on if streams else _repeats_noise)(torch, loader, iterate):
        return (
            f"workers would give the same samples in each epoch, since {name} keeps its own position or random "
            "generator, and new workers always begin from its first state. Draw from PyTorch's generator instead"
        )
    return None


def _of_one_pass(torch: Any, loader: Any, iterate: Any, name: str, is_stream: bool) -> str | None:
    with connections.watching(loader.worker_init_fn) as (start, has_sent):
        vars(watched := copy.copy(loader))["worker_init_fn"] = start
        first = _read(torch, watched, iterate, False, 1, is_short=True)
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
    read = partial(_read, torch, loader, iterate, is_stream and not _only_draws(torch, loader, iterate))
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
    if not is_stream and _repeats_noise(torch, loader, iterate):
        return (
            f"workers would repeat each other's random draws, since each has a copy of the generator in {name}. "
            "Seed it in a `worker_init_fn`, or draw from PyTorch's"
        )
    return None


def _repeats_noise(torch: Any, loader: Any, iterate: Any) -> bool:
    """Two workers fetch one sample again and again. If it varies, it must not vary alike in both."""
    drawn = loader.generator and loader.generator.get_state()
    with torch.random.fork_rng(devices=[]):
        keys = next(
            iter(loader.batch_sampler if loader.batch_sampler is not None else ([key] for key in loader.sampler)), []
        )
    if loader.generator:
        loader.generator.set_state(drawn)
    vars(own := copy.copy(loader))["batch_sampler"] = [list(keys)[:1] * REFETCHED] * WORKERS
    samples = _read(torch, own, iterate, False, WORKERS).samples
    return samples[:REFETCHED] == samples[REFETCHED:] and len(set(samples)) > 1


def _goes_on(torch: Any, loader: Any, iterate: Any) -> bool:
    """Whether a stream's second pass differs from its first, by anything that it keeps itself."""
    read = partial(_read, torch, loader, iterate, True, 1, reseeds=True, is_short=True)
    first = read().samples
    return read(earlier_passes=1).samples != first and read().samples == first


def _lacks(together: Reading, alone: Reading, read: Callable[..., Reading]) -> bool:
    """It can be told only where the samples hold nothing random, which a reading with another seed shows."""
    if Counter(together.samples) == Counter(alone.samples):
        return False
    return Counter(read(1, seed=1).samples) == Counter(alone.samples)


def _only_draws(torch: Any, loader: Any, iterate: Any) -> bool:
    """Whether a stream keeps no place, as one of random windows: from the same seed, each batch is the same."""
    samples, size = _read(torch, loader, iterate, True, 1, reseeds=True, is_short=True).samples, loader.batch_size or 1
    later = samples[size:]  # the first batch may follow other draws
    return len(later) > size and later[size:] == later[:-size]


def _read(
    torch: Any,
    loader: Any,
    iterate: Any,
    draws_alike: bool,
    workers: int,
    seed: int = 0,
    reseeds: bool = False,
    is_short: bool = False,
    earlier_passes: int = 0,
) -> Reading:
    own, reads_on = copy.copy(loader), is_stream(torch, loader) and not is_short
    start = partial(_seed_alike, seed, loader.worker_init_fn) if draws_alike else loader.worker_init_fn
    digests = partial(_digests, loader.batch_sampler is not None, reseeds)
    changed = {"num_workers": workers, "worker_init_fn": start, "collate_fn": digests, "pin_memory": False}
    vars(own).update(changed, persistent_workers=bool(earlier_passes), _iterator=None)
    drawn = loader.generator and loader.generator.get_state()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        for _ in range(earlier_passes):  # whole if there is time, since it may count its passes as each ends
            end = time.monotonic() + READ_S
            any(time.monotonic() > end for _ in iterate(own))
        samples, deadline, is_whole, positions, shared = [], None, True, Positions(), None
        for number, batch in enumerate(iterate(own), 1):
            samples += batch
            shared = shared or (positions.moved() if is_short else None)
            deadline = deadline or time.monotonic() + READ_S
            if number >= LEAST_BATCHES and (time.monotonic() > deadline or not reads_on):
                is_whole = False
                break
    if loader.generator:
        loader.generator.set_state(drawn)
    return Reading(samples, is_whole, shared)


def _seed_alike(seed: int, usual: Any, worker: int) -> None:
    random.seed(seed)
    sys.modules["torch"].default_generator.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)
    if usual:
        usual(worker)


def _digests(is_batch: bool, reseeds: bool, fetched: Any) -> list[bytes]:
    if reseeds:
        _seed_alike(0, None, 0)
    samples = fetched if is_batch and isinstance(fetched, list) else [fetched]
    return [hashlib.sha1(_content(sample), usedforsecurity=False).digest() for sample in samples]


def _content(value: Any) -> bytes:
    """A tensor's pickle holds all the storage of which it is a view."""
    torch = sys.modules["torch"]
    if torch.is_tensor(value):
        return pickle.dumps(value.detach().to_dense().flatten()[:: max(value.numel() // 4096, 1) | 1].tolist())
    if isinstance(value, (Mapping, list, tuple)):
        return b"|".join(map(_content, value.values() if isinstance(value, Mapping) else value))
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):  # the program's collate_fn may leave it out
        return type(value).__name__.encode()
