"""Sample the instructions of warmed repetitions."""

from gpuwhy.collect.sample import sample
from gpuwhy.stages.measuring import Measuring


def run(task: Measuring) -> None:
    sample(task.context, task.gated(task.subject))
