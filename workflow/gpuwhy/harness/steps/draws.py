"""Whether a DataLoader's workers would repeat random draws: each other's, or those of the epoch before."""

from __future__ import annotations

import copy
import random
import sys
from functools import partial
from typing import Any

from gpuwhy.harness.steps import readings
from gpuwhy.harness.steps.readings import WORKERS, digest

REFETCHED = 24  # so that two fair coins seldom fall alike
RECOLLATED = 8  # fewer, since each is a whole batch
_REMEDY = "Draw from PyTorch's generator instead, or seed yours in each worker with `get_worker_info().seed`"
SAME_EPOCHS = (
    "workers would give the same samples in each epoch, since {} keeps its own position or random generator, and new "
    f"workers always begin from its first state. {_REMEDY}"
)
_SAME_WORKERS = (
    f"workers would repeat each other's random draws, since each has a copy of the generator in {{}}. {_REMEDY}"
)
_SAME_SEEDS = (
    "workers would repeat their random draws, since the `worker_init_fn` always gives them the same seeds. "
    "Leave it out, or take its seed from `get_worker_info().seed`"
)
_first_states: list[bytes] = []  # in a worker


def fault(torch: Any, loader: Any, iterate: Any, restarts: bool) -> str | None:
    """Where it `restarts`, each epoch has new workers."""
    draws, is_stream = _Draws(torch, loader, iterate), readings.is_stream(torch, loader)
    if draws.keys == []:
        return None
    is_plain = getattr(loader.collate_fn, "__module__", None) == torch.utils.data.default_collate.__module__
    pairs = [(_SAME_WORKERS, False)] * (loader.num_workers > 1 and not is_stream) + [(SAME_EPOCHS, True)] * restarts
    try:
        for harm, of_epochs in pairs:
            if loader.worker_init_fn and draws.have_fixed_seeds(of_epochs):
                return _SAME_SEEDS
            if not is_stream and draws.repeat_in_dataset(of_epochs):
                return harm.format(type(loader.dataset).__name__)
            if not is_plain and draws.repeat_in_collating(of_epochs):
                return harm.format("its `collate_fn`")
    except Exception as error:  # the user's code may use the GPU, for example
        return f"a worker could not make a batch: {''.join(str(error).strip().splitlines()[-1:])}"
    return None


class _Draws:
    """Each test compares two workers of one epoch, or else the first worker `of_epochs`."""

    def __init__(self, torch: Any, loader: Any, iterate: Any) -> None:
        self._torch, self._loader, self._iterate = torch, loader, iterate
        self.keys = None if readings.is_stream(torch, loader) else _first_keys(torch, loader)

    def have_fixed_seeds(self, of_epochs: bool) -> bool:
        """Whether a global generator that is in use begins alike in both."""
        start = partial(_noting_states, self._loader.worker_init_fn)
        one, other = self._two(of_epochs, self.keys, start, partial(_used_states, self._loader.collate_fn))
        return not set(one).isdisjoint(other)

    def repeat_in_dataset(self, of_epochs: bool) -> bool:
        """One sample is fetched again and again. If it varies, it must not vary alike in both.

        The global generators are held still, since their draws would hide the others.
        """
        first = (self.keys or [])[:1]
        one, other = self._two(of_epochs, first, self._loader.worker_init_fn, partial(_refetched, *first))
        return one == other and len(set(one)) > 1

    def repeat_in_collating(self, of_epochs: bool) -> bool:
        """Likewise, one batch is collated again and again."""
        start = partial(_then_seeding_alike, self._loader.worker_init_fn)
        one, other = self._two(of_epochs, self.keys, start, partial(_recollated, self._loader.collate_fn))
        return one[:RECOLLATED] == other[:RECOLLATED] and len(set(one[:RECOLLATED])) > 1

    def _two(self, of_epochs: bool, keys: list[Any] | None, start: Any, digests: Any) -> list[list[bytes]]:
        own, workers = copy.copy(self._loader), 1 if of_epochs else WORKERS
        vars(own).update(generator=None, worker_init_fn=start)
        if keys is not None:
            vars(own)["batch_sampler"] = [keys] * workers
            digests = partial(_of_first, digests) if self._loader.batch_sampler is None else digests
        read = partial(readings.read, self._torch, own, self._iterate, False, workers, is_short=True, digests=digests)
        if of_epochs:
            return [read(seed=seed).samples for seed in range(2)]
        both = read().samples
        return [both[: len(both) // 2], both[len(both) // 2 :]]


def _first_keys(torch: Any, loader: Any) -> list[Any]:
    with readings.undrawn(torch, loader):
        batches = loader.batch_sampler if loader.batch_sampler is not None else ([key] for key in loader.sampler)
        return list(next(iter(batches), []))


def _of_first(digests: Any, fetched: Any) -> Any:
    """A loader with no batch size collates each sample by itself."""
    return digests(fetched[0])


def _states() -> list[bytes]:
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy")
    states = random.getstate(), bytes(torch.get_rng_state().tolist()), numpy and numpy.random.get_state()
    return list(map(digest, states))


def _noting_states(usual: Any, worker: int) -> None:
    usual(worker)
    _first_states[:] = _states()


def _used_states(collate: Any, fetched: Any) -> list[bytes]:
    collate(fetched)
    return [first for first, now in zip(_first_states, _states()) if first != now]


def _hold_still() -> None:
    """`initial_seed()` stays the worker's own, since a library may seed its generator anew whenever that changes."""
    torch = sys.modules["torch"]
    vars(torch)["initial_seed"] = partial(int, torch.utils.data.get_worker_info().seed)
    readings.seed_alike(0)


def _then_seeding_alike(usual: Any, worker: int) -> None:
    """So that both are given the same samples."""
    if usual:
        usual(worker)
    _hold_still()


def _refetched(key: Any, _: Any) -> list[bytes]:
    dataset = sys.modules["torch"].utils.data.get_worker_info().dataset
    fetch = getattr(dataset, "__getitems__", None) or (lambda keys: dataset[keys[0]])  # as a DataLoader chooses
    return [_digest_made(fetch, [key]) for _ in range(REFETCHED)]


def _digest_made(make: Any, given: Any) -> bytes:
    _hold_still()
    return digest(make(given))


def _recollated(collate: Any, fetched: Any) -> list[bytes]:
    try:
        copies = [copy.deepcopy(fetched) for _ in range(RECOLLATED)]  # it may change what it is given
    except Exception:  # a sample may hold an open file
        return []
    return [_digest_made(collate, each) for each in copies]
