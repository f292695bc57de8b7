"""Diagnose one profiled launch, and carry each saving through its subject's timeline."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from gpuwhy.analysis.kernel import diagnosis, own_rules
from gpuwhy.analysis.kernel.diagnosis import Diagnosed, Explanation
from gpuwhy.analysis.kernel.findings import Finding
from gpuwhy.analysis.timeline.faster_kernel import Faster
from gpuwhy.claims import kernels
from gpuwhy.claims.facts import EXPLANATION, Facts, gather
from gpuwhy.collect.target import Target
from gpuwhy.evidence.record import DERIVED
from gpuwhy.formats.traces.launches import Launch
from gpuwhy.formats.traces.launches import of as launches_of
from gpuwhy.formats.traces.trace import Trace
from gpuwhy.stages import diagnose, tables
from gpuwhy.stages.task import Task
from gpuwhy.units import percent

NEARLY_ALL = 0.9  # of a kernel's time; launches of other shapes that take the rest are not worth a limit


def run(task: Task) -> None:
    """Reads this subject's own evidence, and nothing of the variant that has the fix."""
    target, attempt = task.job.target, task.attempt
    assert target is not None
    earlier = task.evidence(task.subject, "build", "gate", "timing", "capture", "sass")
    facts = gather(task.subject, [*earlier, task.source("profile")])
    if facts.failed or facts.profiles[0].limit:
        return
    launch = kernels.launch_of(facts.of_stage("profile")[0])
    if not kernels.runs_listed_code(facts, launch):
        attempt.write_json(EXPLANATION, {"name": target.name, "limit": kernels.OTHER_CODE, "kernel": None})
        return
    attempt.keep_sources(DERIVED, task.study.folder.joinpath, task.run.rule_checksums.items())
    rules = own_rules.load([task.study.folder / name for name in task.study.rules])
    trace = tables.of_capture(task, facts.of_stage("capture")[0])
    assert trace is not None  # or no launch would have been picked from it
    explanation = _carried(facts, trace, target, diagnosis.diagnose(launch, rules))
    attempt.write_json(EXPLANATION, msgspec.to_builtins(explanation))


def _carried(facts: Facts, trace: Trace, target: Target, kernel: Diagnosed) -> Explanation:
    """With each finding's saving of a repetition, and that of a kernel which took no time at all."""
    examined = diagnose.examined(facts, trace)
    if examined.graph is None or examined.baseline is None:
        return Explanation(target.name, None, None, kernel)
    faster = Faster(examined.graph, examined.baseline)
    launches = [each for each in launches_of(trace) if each.mangled == target.mangled]
    alike = [each for each in launches if (each.mangled, each.grid, each.block) == target.identity]

    def end_to_end(chosen: Sequence[Launch], saving: float) -> float:
        saved_ns = faster.saved_ns([each.start for each in chosen], saving)
        return min(saved_ns / max(examined.diagnosis.saving_base_ns, 1), 1.0)

    def carried(finding: Finding) -> Finding:
        saving = end_to_end(alike if finding.of_one_shape else launches, finding.saving or 0)
        return msgspec.structs.replace(finding, end_to_end_saving=saving)

    findings, negligible = ([*map(carried, each)] for each in (kernel.findings, kernel.negligible))
    limits = [*kernel.limits, *_limits(kernel, launches, alike)]
    kernel = replace(kernel, findings=findings, negligible=negligible, limits=limits)
    return Explanation(target.name, None, end_to_end(launches, 1), kernel)


def _limits(kernel: Diagnosed, launches: Sequence[Launch], alike: Sequence[Launch]) -> Iterator[str]:
    all_ns, alike_ns = (sum(each.end - each.start for each in chosen) for chosen in (launches, alike))
    if kernel.findings and alike_ns < NEARLY_ALL * all_ns:
        yield (
            f"Launches of other shapes take {percent(1 - alike_ns / all_ns)} of this kernel's time. They were not "
            "profiled, and are taken to gain as the profiled one does."
        )
