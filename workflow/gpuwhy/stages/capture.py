"""Trace warmed repetitions with nsys, and clean the export."""

from gpuwhy.collect.capture import capture
from gpuwhy.stages.measuring import Measuring


def run(task: Measuring) -> None:
    capture(task.context, task.gated(task.subject))
