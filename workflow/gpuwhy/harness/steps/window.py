"""Which steps are timed: when the warm-up is over, and when there are enough."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from gpuwhy.harness import protocol
from gpuwhy.harness.steps.program import Program
from gpuwhy.harness.steps.stamps import Stamp

WARM_S, SCREENED_S, TIMED_S = 0.3, 1.5, 2.5  # the least of each; the host's pace drifts by a tenth within a second
SETTLED_S = 1.5  # the warm-up for a figure that is reported: on an H200, steps took up to 7% longer until then
LONG_S = 6.0  # with long steps, the warm-up and the timing each settle for fewer after this
FIRST_CALL_S = 30.0
LEAST_IN_REPETITION = 4  # steps
LEAST_STEPS = 3
PREFETCHED = 2  # batches for each worker, by PyTorch's default


class Window:
    """`stamps` grows by one with each step, which is `cycle` turns. `earlier` steps came before the first stamp.

    With `for_all`, every later process will time these very steps, so they must suit one with workers too.
    """

    def __init__(self, program: Program, stamps: list[Stamp], cycle: int, earlier: int, for_all: bool) -> None:
        self._program, self._stamps, self._cycle, self._earlier = program, stamps, cycle, earlier
        self._for_all, self._later_workers = for_all, program.most_workers if for_all and program.loaders else 0

    def warming(self, latest: int | None) -> Callable[[], bool]:
        """Asked after each step, it says whether the warm-up is over."""
        program, stamps, least = self._program, self._stamps, int(os.environ[protocol.WARMUPS])
        since, compiled, least_s = len(stamps) - 1, program.compilations, WARM_S if program.is_gate else SETTLED_S

        def is_warm() -> bool:
            nonlocal since, compiled
            if latest is not None and len(stamps) >= latest and not program.same_steps:
                return True
            is_new = program.in_first_call and time.monotonic() - program.began_s < FIRST_CALL_S
            if is_new or compiled != program.compilations:
                since, compiled = len(stamps) - 1, program.compilations
            steps, seconds = len(stamps) - 1 - since, stamps[-1].host_s - stamps[since].host_s
            if program.same_steps:
                return steps >= 2 and self._earlier + len(stamps) + 1 >= program.same_steps[0]
            prefetched = max(program.prefetched, PREFETCHED * self._later_workers)
            is_enough = steps * self._cycle >= least + prefetched and seconds >= least_s
            return is_enough or (steps >= 2 and seconds >= LONG_S)

        return is_warm

    def timing(self, first: int, last: int | None) -> Callable[[], bool]:
        """Likewise, whether the timing is. It also ends where something is compiled."""
        compiled = self._program.compilations
        return lambda: self._has_enough(first, last) or compiled != self._program.compilations

    def _has_enough(self, first: int, last: int | None) -> bool:
        program, stamps = self._program, self._stamps
        steps, seconds = len(stamps) - 1 - first, stamps[-1].host_s - stamps[first].host_s
        if steps < LEAST_STEPS:
            return False
        if last is not None and len(stamps) >= last:
            return True
        if program.same_steps:
            return self._earlier + len(stamps) >= program.same_steps[1]
        wanted = int(os.environ[protocol.REPETITIONS]) * max(LEAST_IN_REPETITION, program.workers, self._later_workers)
        # Where shapes vary, a later step may be compiled anew. The gate must meet it, so that the cache has it.
        least_s = SCREENED_S if program.is_gate and not (program.compilations or self._for_all) else TIMED_S
        return seconds >= (least_s if steps * self._cycle >= wanted else LONG_S)
