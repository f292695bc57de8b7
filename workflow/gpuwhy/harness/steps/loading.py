"""Watch each batch being made: how long workers take, which no trace shows, and what changes between two batches."""

from __future__ import annotations

import mmap
import time
from collections import Counter
from functools import wraps
from typing import Any

from gpuwhy.harness.steps import dataset_state
from gpuwhy.harness.steps.fetching import Fetching

MOST = 256  # workers
WATCHED_BATCHES, WATCHED_PASSES = 5, 4  # the first of each, before any step is timed


class Loading:
    def __init__(self) -> None:
        self._spent_s = memoryview(mmap.mmap(-1, 8 * MOST)).cast("d")  # by worker; only forked ones share it
        self.fetched: Counter[int] = Counter()  # by a dataset's id: its samples that this process has fetched itself
        self.changed: str | None = None  # the name of something that fetching reads, and that changed during a pass
        self._passes: dict[Any, tuple[Fetching, int, dict[tuple[int, str], object]]] = {}  # by fetcher

    @property
    def spent_s(self) -> float:
        return sum(self._spent_s)

    def attach(self, torch: Any, watches: bool) -> None:
        fetchers = torch.utils.data._utils.fetch
        for kind in (fetchers._MapDatasetFetcher, fetchers._IterableDatasetFetcher):
            kind.fetch = self._timed(kind.fetch, worker_info := torch.utils.data.get_worker_info)
            if watches:
                kind.__init__, kind.fetch = self._beginning(kind.__init__, worker_info), self._watched(kind.fetch)

    def _beginning(self, usual: Any, worker_info: Any) -> Any:
        """Workers would be given their copies here. Lightning calls its first epoch's hooks only afterwards."""

        @wraps(usual)
        def init(fetcher: Any, *args: Any, **kwargs: Any) -> None:
            usual(fetcher, *args, **kwargs)
            if len(self._passes) < WATCHED_PASSES and not worker_info():
                fetching = Fetching(fetcher.dataset, fetcher.collate_fn)
                self._passes[fetcher] = fetching, WATCHED_BATCHES, dataset_state.fingerprints(fetching)

        return init

    def _watched(self, usual: Any) -> Any:
        @wraps(usual)
        def fetch(fetcher: Any, keys: Any) -> Any:
            fetching, left, before = self._passes.get(fetcher, (None, 0, {}))
            if not (fetching and left):
                return usual(fetcher, keys)
            now = dataset_state.fingerprints(fetching)
            self.changed = self.changed or next((key[1] for key in before if now.get(key) != before[key]), None)
            batch = usual(fetcher, keys)
            self._passes[fetcher] = fetching, left - 1, dataset_state.fingerprints(fetching)
            return batch

        return fetch

    def _timed(self, usual: Any, worker_info: Any) -> Any:
        @wraps(usual)
        def fetch(fetcher: Any, keys: Any) -> Any:
            start, batch = time.perf_counter(), usual(fetcher, keys)
            self.fetched[id(fetcher.dataset)] += len(keys) if isinstance(keys, list) else 1
            if worker := worker_info():
                self._spent_s[worker.id % MOST] += time.perf_counter() - start
            return batch

        return fetch
