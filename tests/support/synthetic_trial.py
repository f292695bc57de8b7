"""What a trial has seen of its variants. The evidence is synthetic."""

from types import SimpleNamespace

from gpuwhy.analysis.timeline.result import Diagnosis, Finding, NextFix, Step, WholeSteps
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.stage_files import GateRun
from gpuwhy.formats.steps_json import Found
from gpuwhy.harness import fixes
from gpuwhy.pipeline.trial.search import Search
from gpuwhy.pipeline.trial.seen import Seen, Variant
from gpuwhy.pipeline.trial.standings import Standings

MS, START_S, PLENTY_S = 1_000_000, 10, 1000
UNCHANGED = Variant()


def seen(variant, step_ms, busy=0.95, found=(), beside=0, plan=(), fault="a planted fault.", **predicted):
    """With no `step_ms`, its gate failed."""
    step_ns = (step_ms or 0) * MS
    findings = [
        Finding(fixes.load()[n.split("+")[0]].cause, s, 0, "host", "", "", apply=n) for n, s in predicted.items()
    ]
    diagnosis = Diagnosis(
        source="synthetic",
        gpus=(),
        critical_path={},
        window_ns=step_ns,
        kernel_count=250 + beside,
        kernels_beside_model=beside,
        findings=findings,
        plan=[NextFix(fixes.load()[name].cause, "", None, None, name, 0.5) for name in plan],
        step=Step(1, step_ns, step_ns, "step"),
        whole_steps=WholeSteps(1, busy * step_ns),
    )
    steps = Found(step_ns=step_ns or None, timed_s=START_S + dict(found).get("warm_up_ns", 0) / 1e9, **dict(found))
    gate = GateRun("passed" if step_ms else "failed", None if step_ms else fault, "unchanged", True, steps=steps)
    subject = SimpleNamespace(variant=variant.name, apply=variant.apply, baseline=variant.baseline)
    return Seen(variant, Facts(subject, gate, diagnosis=diagnosis if step_ms else None))


def search(*evidence, given_up=()):
    return Search({each.variant.name: each for each in evidence}, given_up)


def standings(*evidence):
    return Standings({each.variant.name: each for each in evidence})
