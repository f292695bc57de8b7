"""Compile, or run the build command, and keep the binaries."""

from gpuwhy.collect.build import build
from gpuwhy.stages.measuring import Measuring


def run(task: Measuring) -> None:
    build(task.context, task.subject)
