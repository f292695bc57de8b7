"""Check one variant, at one case, against its reference."""

from gpuwhy.collect.gate import gate
from gpuwhy.evidence.key_settings import reference
from gpuwhy.stages.measuring import Measuring


def run(task: Measuring) -> None:
    gate(task.context, task.built(task.subject), task.built(reference(task.study, task.subject)))
