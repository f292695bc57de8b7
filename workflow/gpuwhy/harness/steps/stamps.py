"""Note the end of a step, and tell the time between two."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from gpuwhy.harness.steps.program import Program


class Stamp(NamedTuple):
    host_s: float
    event: Any  # CUDA's, or None with no GPU
    paused_s: dict[str, float]  # so far, by cause
    loading_s: float  # so far, in all of the loaders' workers
    epochs: int  # so far: the passes that have begun over a loader with workers

    @staticmethod
    def now(program: Program) -> Stamp:
        event = None
        if program.on_gpu:  # it adds no wait, and is right however far the host has run ahead
            (event := program.torch.cuda.Event(enable_timing=True)).record()
        paused_s = dict(program.pauses.seconds)
        return Stamp(time.perf_counter(), event, paused_s, program.loading.spent_s, len(program.passes_with_workers))


class Step(NamedTuple):
    start: Stamp
    end: Stamp

    @property
    def host_s(self) -> float:
        return self.end.host_s - self.start.host_s

    @property
    def length_ns(self) -> float:
        return float(self.start.event.elapsed_time(self.end.event) * 1e6 if self.start.event else self.host_s * 1e9)

    def paused_s(self, *causes: str) -> float:
        return sum(self.end.paused_s.get(cause, 0) - self.start.paused_s.get(cause, 0) for cause in causes)

    @property
    def waits_s(self) -> float:
        """The pauses that are diagnosed as such."""
        return self.paused_s("data_loading", "garbage_collection")

    @property
    def other_s(self) -> float:
        return max(self.length_ns / 1e9 - self.waits_s, 0)


def between(stamps: list[Stamp]) -> list[Step]:
    """It waits until the GPU is through them."""
    if stamps[0].event:
        stamps[-1].event.synchronize()
    return list(map(Step, stamps, stamps[1:]))


def paused_shares(steps: list[Step]) -> dict[str, float]:
    seconds = sum(step.host_s for step in steps)
    return {cause: sum(step.paused_s(cause) for step in steps) / seconds for cause in steps[-1].end.paused_s}


def loader_share(steps: list[Step], workers: int) -> float:
    """How much of their time the workers were busy."""
    busy_s = sum(step.end.loading_s - step.start.loading_s for step in steps)
    return min(busy_s * 1e9 / max(workers * sum(step.length_ns for step in steps), 1), 1.0)
