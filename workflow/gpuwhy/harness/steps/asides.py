"""Tell the steps in which a program also saves a checkpoint or evaluates its model.

Those come every so many steps, so a faster variant meets more of them in the same time, and would seem slower for it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import Any

MOST = 0.25  # of the steps; what more of them do is part of the loop


class Asides:
    def __init__(self) -> None:
        self._now: set[str] = set()
        self._steps: list[frozenset[str]] = []  # what was done in each

    def attach(self, torch: Any) -> None:
        module = torch.nn.Module
        torch.save = torch.serialization.save = self._noting(torch, torch.save, lambda *_, **__: True)
        module.state_dict = self._noting(torch, module.state_dict, lambda *_, **__: True)  # for other formats
        module.train = self._noting(torch, module.train, lambda _, mode=True: not mode)

    def _noting(self, torch: Any, usual: Any, counts: Callable[..., bool]) -> Any:
        @wraps(usual)
        def noting(*args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling() and counts(*args, **kwargs):
                self._now.add(usual.__name__)
            return usual(*args, **kwargs)

        return noting

    def end_step(self) -> None:
        self._steps.append(frozenset(self._now))
        self._now.clear()

    def among_last(self, count: int, prefetched: int, evaluating: bool = True) -> tuple[list[int], list[int]]:
        """Of the last `count` steps, numbered from 0: those with an aside, and those to time.

        A loader's workers go on meanwhile, so the `prefetched` steps that follow are too quick to time.
        `evaluating` is whether a call of eval() counts.
        """
        steps = [done if evaluating else done - {"train"} for done in self._steps[-count:]]
        ((usual, times),) = Counter(steps).most_common(1)
        others = [number for number, done in enumerate(steps) if done != usual] * (count - times <= MOST * count)
        quick = {number + later for number in others for later in range(prefetched + 1)}
        left_out = quick if len(quick) <= count / 2 else set(others)
        return others, [number for number in range(count) if number not in left_out]
