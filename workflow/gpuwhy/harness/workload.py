"""The base class of a Python workload."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gpuwhy.harness.ranges import Range
from gpuwhy.harness.traffic import Traffic


class Workload:
    """A program to measure. Only `run` is required.

    `params` holds the study's, the case's and the variant's parameters, the later winning.
    """

    def __init__(self, params: Mapping[str, Any], build: Path) -> None:
        self.params = params
        self.build = build
        self.counters: dict[str, float] = {}
        self.traffic = Traffic()
        self.reported_metrics: dict[str, dict[str, Any]] = {}

    def setup(self) -> None:
        """Once a process, untimed."""

    def reset(self) -> None:
        """Before each repetition, untimed. It is not called between the runs of a batch."""

    def run(self) -> None:
        """One repetition: the boundary. The harness waits for the GPU before it stops the clock."""
        raise NotImplementedError(f"{type(self).__name__} must define run()")

    def result(self) -> Any:
        """What the gate checks: an array (NumPy, CuPy or PyTorch), a number, or a dict of them."""
        return None

    def reference(self) -> Any:
        """The right result, found another way. It runs in a process of its own, with no `setup`."""
        return None

    def outputs(self) -> Iterable[Any]:
        """Arrays that `run` must fill. They are poisoned before each gated repetition."""
        return ()

    def stream(self) -> int:
        """The handle of the CUDA stream on which a repetition ends, for CUDA events and for `timing.graph`."""
        return 0

    def range(self, name: str) -> Range:
        """An NVTX range, for a `with` statement."""
        return Range(name)

    def count(self, name: str, amount: float = 1) -> None:
        """Add to a work counter of this repetition."""
        self.counters[name] = self.counters.get(name, 0) + amount

    def metric(self, name: str, value: float, unit: str) -> None:
        """Report a figure of the workload's own for this repetition. A later value replaces an earlier one."""
        self.reported_metrics[name] = {"value": float(value), "unit": unit}
