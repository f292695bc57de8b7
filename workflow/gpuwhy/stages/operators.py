"""Trace warmed repetitions with PyTorch's profiler, and clean the trace."""

from gpuwhy.collect.operators import operators
from gpuwhy.stages.measuring import Measuring


def run(task: Measuring) -> None:
    operators(task.context, task.gated(task.subject), task.run.sources("operators", [task.subject]))
