"""The explain stage: diagnose one profiled launch, and carry each saving through its subject's timeline."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from gpuwhy.analysis.kernel import diagnosis, own_rules
from gpuwhy.analysis.kernel.diagnosis import Diagnosed, Explanation
from gpuwhy.analysis.kernel.findings import Finding
from gpuwhy.analysis.timeline.faster_kernel import Faster
from gpuwhy.claims import kernels
from gpuwhy.claims.facts import EXPLANATION, Facts, gather
from gpuwhy.collect.capture import EXPORT
from gpuwhy.collect.target import Target
from gpuwhy.evidence.attempt import Attempt
from gpuwhy.formats.traces import nsys_sqlite
from gpuwhy.pipeline import deriving
from gpuwhy.pipeline.plan import Job, Plan
from gpuwhy.units import percent


def explain(plan: Plan, job: Job, attempt: Attempt) -> None:
    """Reads this subject's own evidence, and nothing of the variant that has the fix."""
    (subject,), target = job.subjects, job.target
    assert target is not None
    needed = [each for each in plan.with_needs(job.needs) if each in plan.of(subject) and each.stage != "diagnose"]
    facts = gather(subject, [attempt.evidence(plan.path(each)) for each in needed])
    if facts.failed or facts.profiles[0].limit:
        return
    launch = kernels.launch_of(facts.of_stage("profile")[0])
    if not kernels.runs_listed_code(facts, launch):
        attempt.write_json(EXPLANATION, {"name": target.name, "limit": kernels.OTHER_CODE, "kernel": None})
        return
    attempt.keep_sources("derived", plan.study.folder.joinpath, plan.situation.rule_checksums.items())
    rules = own_rules.load([plan.study.folder / name for name in plan.study.rules])
    attempt.write_json(EXPLANATION, msgspec.to_builtins(_carried(facts, target, diagnosis.diagnose(launch, rules))))


def _carried(facts: Facts, target: Target, kernel: Diagnosed) -> Explanation:
    """With each finding's saving of a repetition, and that of a kernel which took no time at all."""
    export = facts.of_stage("capture")[0].path(EXPORT)
    examined = deriving.examined(facts, nsys_sqlite.read(export))
    if examined.graph is None:
        return Explanation(target.name, None, None, kernel)
    correction = examined.diagnosis.tracing_correction
    faster = Faster(examined.graph, correction.untraced_ns if correction else None)
    launches = [each for each in nsys_sqlite.read_launches(export) if each.mangled == target.mangled]
    alike = [each for each in launches if (each.mangled, each.grid, each.block) == target.identity]

    def end_to_end(chosen: Sequence[nsys_sqlite.Launch], saving: float) -> float:
        saved_ns = faster.saved_ns([each.start for each in chosen], saving)
        return min(saved_ns / max(examined.diagnosis.saving_base_ns, 1), 1.0)

    def carried(finding: Finding) -> Finding:
        saving = end_to_end(alike if finding.of_one_shape else launches, finding.saving or 0)
        return msgspec.structs.replace(finding, end_to_end_saving=saving)

    findings, negligible = ([*map(carried, each)] for each in (kernel.findings, kernel.negligible))
    limits = [*kernel.limits, *_limits(kernel, launches, alike)]
    kernel = replace(kernel, findings=findings, negligible=negligible, limits=limits)
    return Explanation(target.name, None, end_to_end(launches, 1), kernel)


def _limits(
    kernel: Diagnosed, launches: Sequence[nsys_sqlite.Launch], alike: Sequence[nsys_sqlite.Launch]
) -> Iterator[str]:
    all_ns, alike_ns = (sum(each.end - each.start for each in chosen) for chosen in (launches, alike))
    if kernel.findings and alike_ns < 0.9 * all_ns:
        yield (
            f"Launches of other shapes take {percent(1 - alike_ns / all_ns)} of this kernel's time. They were not "
            "profiled, and are taken to gain as the profiled one does."
        )


STAGES = {"explain": explain}
