"""List a build's SASS, and that of the JIT kernels which the given captures launched."""

from gpuwhy.collect.cubins import Captured
from gpuwhy.collect.sass import sass
from gpuwhy.stages.measuring import Measuring


def run(task: Measuring) -> None:
    captures = [
        Captured.of(task.gated(subject), capture)
        for subject in task.job.subjects
        for capture in task.evidence(subject, "capture")
    ]
    sass(task.context, task.built(task.subject).build, captures)
