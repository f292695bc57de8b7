"""The attribute stage: join a subject's PyTorch profiler trace to its diagnosis."""

from dataclasses import asdict

from gpuwhy.analysis.operators import attribution
from gpuwhy.claims.facts import ATTRIBUTION, gather
from gpuwhy.collect.capture import EXPORT
from gpuwhy.collect.operators import TRACE
from gpuwhy.evidence.attempt import Attempt
from gpuwhy.formats.traces import kineto, nsys_sqlite
from gpuwhy.pipeline import deriving
from gpuwhy.pipeline.plan import Job, Plan


def attribute(plan: Plan, job: Job, attempt: Attempt) -> None:
    (subject,) = job.subjects
    needed = [each for each in plan.of(subject) if each.stage in ("gate", "timing", "capture", "operators")]
    facts = gather(subject, [attempt.evidence(plan.path(each)) for each in needed])
    if facts.failed:
        return
    captures = [nsys_sqlite.read(evidence.path(EXPORT)) for evidence in facts.of_stage("capture")]
    examined = deriving.examined(facts, captures[0]) if captures else None
    traced = kineto.read(facts.of_stage("operators")[0].path(TRACE))
    attempt.write_json(ATTRIBUTION, asdict(attribution.attribute(traced, examined)))


STAGES = {"attribute": attribute}
