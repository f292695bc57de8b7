"""How long the program has been stopped, by cause. A program with no GPU is diagnosed by this."""

from __future__ import annotations

import gc
import time
from collections import defaultdict
from contextlib import ExitStack
from typing import Any


class Pauses:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.mark: Any = None  # makes a range for each full collection, where a trace has no frame for it
        self._collecting_since = 0.0
        self._ranges = ExitStack()

    def attach(self, torch: Any) -> None:
        reader = torch.utils.data.dataloader._BaseDataLoaderIter
        usual = reader.__next__

        def fetch(own: Any) -> Any:
            start, collected = time.perf_counter(), self.seconds["garbage_collection"]
            try:
                return usual(own)
            finally:
                meanwhile = self.seconds["garbage_collection"] - collected
                self.seconds["data_loading"] += time.perf_counter() - start - meanwhile

        reader.__next__ = fetch
        gc.callbacks.append(self._collecting)

    def _collecting(self, phase: str, about: dict[str, int]) -> None:
        """Only a full collection counts. No fix spares the others, which are part of the code that sets them off."""
        if about["generation"] < 2:
            return
        if phase == "start":
            self._collecting_since = time.perf_counter()
            if self.mark:
                self._ranges.enter_context(self.mark("Python GC"))
        else:
            self._ranges.close()
            self.seconds["garbage_collection"] += time.perf_counter() - self._collecting_since
