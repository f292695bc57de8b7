"""Put the operators, shapes and Python functions of a subject's PyTorch trace on its diagnosis."""

from dataclasses import asdict

from gpuwhy.analysis.operators import attribution
from gpuwhy.claims.facts import ATTRIBUTION, gather
from gpuwhy.stages import diagnose, tables
from gpuwhy.stages.task import Task


def run(task: Task) -> None:
    traced = tables.read(task.source("tables"))
    facts = gather(task.subject, task.evidence(task.subject, "gate", "timing", "capture", "operators"))
    if facts.failed or traced is None:
        return
    captured = next((tables.of_capture(task, capture) for capture in facts.of_stage("capture")), None)
    examined = diagnose.examined(facts, captured) if captured else None
    task.attempt.write_json(ATTRIBUTION, asdict(attribution.attribute(traced, examined)))
