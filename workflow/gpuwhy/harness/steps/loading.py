"""How long a loader's workers spend in making batches. No trace shows that while they keep up."""

from __future__ import annotations

import mmap
import time
from collections import Counter
from functools import wraps
from typing import Any

MOST = 256  # workers


class Loading:
    def __init__(self) -> None:
        self._spent_s = memoryview(mmap.mmap(-1, 8 * MOST)).cast("d")  # by worker; only forked ones share it
        self.fetched: Counter[int] = Counter()  # by a dataset's id: its samples that this process has fetched itself

    @property
    def spent_s(self) -> float:
        return sum(self._spent_s)

    def attach(self, torch: Any) -> None:
        fetchers = torch.utils.data._utils.fetch
        for kind in (fetchers._MapDatasetFetcher, fetchers._IterableDatasetFetcher):
            kind.fetch = self._timed(kind.fetch, torch.utils.data.get_worker_info)

    def _timed(self, usual: Any, worker_info: Any) -> Any:
        @wraps(usual)
        def fetch(fetcher: Any, keys: Any) -> Any:
            start, batch = time.perf_counter(), usual(fetcher, keys)
            self.fetched[id(fetcher.dataset)] += len(keys) if isinstance(keys, list) else 1
            if worker := worker_info():
                self._spent_s[worker.id % MOST] += time.perf_counter() - start
            return batch

        return fetch
