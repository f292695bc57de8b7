"""Check one variant, at one case, against its reference."""

from gpuwhy.collect.gate import gate
from gpuwhy.evidence.key_settings import reference
from gpuwhy.stages.measuring import Measuring


def run(task: Measuring) -> None:
    subject, other = task.subject, reference(task.study, task.subject)
    if subject.steps:
        from gpuwhy.collect import steps_gate  # it loads NumPy and Arrow, which take longer than most other gates

        earlier = (other, task.study.subject(subject.baseline, subject.case)) if subject.baseline else ()
        steps_gate.gate(task.context, task.built(subject), *map(task.gated, earlier))
    else:
        gate(task.context, task.built(subject), task.built(other))
