"""Read a DataLoader for a check. That is done in workers, so the program's own dataset is not used up."""

from __future__ import annotations

import copy
import hashlib
import io
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from gpuwhy.harness.steps.open_files import Positions

READ_S = 1.0  # for each reading, once it has its first batches
LEAST_BATCHES = 4
WORKERS = 2  # two show a repeat as well as many do


class Reading(NamedTuple):
    samples: list[bytes]  # a digest of each
    is_whole: bool
    shared: str | None  # a file that the workers read, and that was open before they began


def is_stream(torch: Any, loader: Any) -> bool:
    return isinstance(loader.dataset, torch.utils.data.IterableDataset)


def read(
    torch: Any,
    loader: Any,
    iterate: Any,
    draws_alike: bool,
    workers: int,
    seed: int = 0,
    reseeds: bool = False,
    is_short: bool = False,
    earlier_passes: int = 0,
    digests: Callable[[Any], list[bytes]] | None = None,
) -> Reading:
    """A worker gives each batch's samples to `digests`, in the place of the program's `collate_fn`."""
    own, reads_on = copy.copy(loader), is_stream(torch, loader) and not is_short
    start = partial(_seeding_first, seed, loader.worker_init_fn) if draws_alike else loader.worker_init_fn
    digests = digests or partial(_digests, loader.batch_sampler is not None, reseeds)
    changed = {"num_workers": workers, "worker_init_fn": start, "collate_fn": digests, "pin_memory": False}
    vars(own).update(changed, persistent_workers=bool(earlier_passes), _iterator=None)
    with undrawn(torch, loader):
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
    return Reading(samples, is_whole, shared)


@contextmanager
def undrawn(torch: Any, loader: Any) -> Iterator[None]:
    """Afterwards, the program's sampler draws what it would have drawn."""
    drawn = loader.generator and loader.generator.get_state()
    with torch.random.fork_rng(devices=[]):
        yield
    if loader.generator:
        loader.generator.set_state(drawn)


def seed_alike(seed: int) -> None:
    """The global generators of the CPU."""
    random.seed(seed)
    sys.modules["torch"].default_generator.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def _seeding_first(seed: int, usual: Any, worker: int) -> None:
    seed_alike(seed)
    if usual:
        usual(worker)


def _digests(is_batch: bool, reseeds: bool, fetched: Any) -> list[bytes]:
    if reseeds:
        seed_alike(0)
    samples = fetched if is_batch and isinstance(fetched, list) else [fetched]
    return list(map(digest, samples))


def digest(value: Any) -> bytes:
    return hashlib.sha1(_content(value), usedforsecurity=False).digest()


def _content(value: Any) -> bytes:
    if isinstance(value, (Mapping, list, tuple)):
        return b"|".join(map(_content, value.values() if isinstance(value, Mapping) else value))
    try:
        _Pickler(file := io.BytesIO()).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError):  # the program's collate_fn may leave it out
        return type(value).__name__.encode()
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> bytes | None:
        """A tensor's own pickle holds its address, and all the storage of which it is a view."""
        if not (torch := sys.modules["torch"]).is_tensor(value):
            return None
        if value.is_nested:
            return _content(value.unbind())
        if value.layout != torch.strided:  # a batch of graphs may be far too large to make dense
            return _content([(value := value.to_sparse().coalesce()).indices(), value.values()])
        plain = value.as_subclass(torch.Tensor).detach()  # a library's class may refuse to be sliced
        return pickle.dumps(plain.flatten()[:: max(value.numel() // 4096, 1) | 1].tolist())
