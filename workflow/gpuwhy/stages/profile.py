"""Collect ncu's counters for one launch."""

from gpuwhy.collect.capture import EXPORT
from gpuwhy.collect.profile import profile
from gpuwhy.stages.measuring import Measuring


def run(task: Measuring) -> None:
    assert task.job.target is not None
    (capture,) = task.evidence(task.subject, "capture")
    profile(task.context, task.gated(task.subject), task.job.target, capture.path(EXPORT))
