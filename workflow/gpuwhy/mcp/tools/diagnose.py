"""`gpuwhy diagnose`, of a trace, a kernel profile, or a subject's capture."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec
from pydantic import Field

from gpuwhy.analysis.kernel import diagnosis
from gpuwhy.analysis.kernel.of_file import launches_of
from gpuwhy.analysis.timeline import result
from gpuwhy.analysis.timeline.comparison import against
from gpuwhy.analysis.timeline.result import Change, Diagnosis
from gpuwhy.analysis.timeline.trace_file import examine_file
from gpuwhy.claims.facts import ATTRIBUTION, DIAGNOSIS
from gpuwhy.errors import GpuwhyError
from gpuwhy.files import Json
from gpuwhy.formats.ncu import any_profile
from gpuwhy.formats.traces import any_trace
from gpuwhy.mcp import results, timelines
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import Artifact, Detail, OfSubject, Pager, Reply, Shape, brief, cite
from gpuwhy.mcp.timelines import Timeline

GROUPS_A_FINDING = 3
_ACCEPTED = f"{any_trace.KINDS}; {any_profile.KINDS}; or a study's results"


class Given(OfSubject):
    path: str = Field(
        description="An Nsight Systems report or SQLite export, a PyTorch profiler trace, an Nsight Compute report or "
        "CSV, a results folder or an archive. Relative to the root."
    )
    range: str | None = Field(None, description="In a trace: diagnose all instances of this NVTX range.")
    against: str | None = Field(None, description="An older trace or results: split the change since then.")
    kernel: str | None = Field(None, description="In a profile: only the launches of this kernel.")
    detail: Detail = False


class Group(Shape):
    producer: str
    consumer: str
    dependency: str
    range: str | None = None
    operator: str | None = None
    count: int
    added_ns: int


class Finding(Shape):
    cause: str
    saving: float = Field(description="Predicted, from 0 to 1: of saving_base_ns in a trace, or of the kernel.")
    summary: str | None = None
    fix: str | None = None
    where: list[Group] | None = Field(default=None, description="The gaps that add most to the critical path.")


class Launch(Shape):
    launch: int
    name: str
    duration_ns: float | None = None
    verdict: str
    findings: list[Finding]
    detail: Json | None = None


class Against(Shape):
    per: str
    old_ns: float
    new_ns: float
    change_ns: float
    by_cause: list[Change]
    by_range: list[Change]
    by_kernel: list[Change]
    limits: list[str]


class Diagnosed(Reply):
    kind: Literal["timeline", "kernels"]
    subject: str | None = None
    range: str | None = None
    window_ns: int | None = None
    saving_base_ns: int | None = None
    gpu_busy_ns: int | None = None
    kernel_count: int | None = None
    next_scope: str | None = Field(default=None, description="host, kernel, transfer or none.")
    next_scope_reason: str | None = None
    findings: list[Finding] | None = None
    against: Against | None = None
    kernels: list[Launch] | None = Field(default=None, description="Of a profile: one a launch, in order.")
    limits: list[str] | None = None
    detail: Json | None = None


def diagnose(root: Root, given: Given) -> Diagnosed:
    """Name the causes of slowness in a trace or a kernel profile, and predict what each fix saves, largest first.
    In a study's results it gives one variant's timeline. Where next_scope is kernel, go on to kernel_findings."""
    if any_profile.is_profile(path := root.path(given.path)):
        return _of_profile(root, path, given)
    if given.kernel is not None:
        raise GpuwhyError(f"{path}: `kernel` is for a kernel profile; in results, give it to `kernel_findings`")
    pager, split = Pager(given), None
    with timelines.opened(root, given.path, given) as new:
        found, artifacts, attribution = _diagnosis(new, given)
        if given.against is not None:
            which = given if results.is_results(root.path(given.against)) else OfSubject.model_validate({})
            with timelines.opened(root, given.against, which) as old:
                sides = [examine_file(side.file, found.range) for side in (new, old)]
                split = _against(against(*sides), pager, given.detail)
                artifacts.append(old.cite())
    findings = [_finding(each, found.groups) for each in pager.cut("findings", found.findings)]
    shown: Json = vars(found) | {"findings": findings, "against": split}
    return Diagnosed(
        **shown,
        subject=new.subject,
        detail=found.to_json() | attribution if given.detail else None,
        artifacts=artifacts,
        page=pager.page(),
    )


def _diagnosis(timeline: Timeline, given: Given) -> tuple[Diagnosis, list[Artifact], Json]:
    """A study's own diagnosis knows the untraced time, so it is preferred. Last comes what `detail` adds to it."""
    within, facts = timeline.within, timeline.facts
    if not (within and facts and facts.diagnosis and given.range in (None, facts.diagnosis.range)):
        return examine_file(timeline.file, given.range, _ACCEPTED).diagnosis, [timeline.cite()], {}
    artifacts = [within.cite(facts.of_stage("diagnose")[0].relative(DIAGNOSIS)), timeline.cite()]
    if not (given.detail and facts.attribution):
        return facts.diagnosis, artifacts, {}
    (attributed,) = facts.of_stage("attribute")
    artifacts.append(within.cite(attributed.relative(ATTRIBUTION)))
    return facts.diagnosis, artifacts, {"attribution": attributed.json(ATTRIBUTION)}


def _finding(finding: result.Finding, groups: list[result.Group]) -> Finding:
    own = [vars(group) for group in groups if group.cause == finding.cause][:GROUPS_A_FINDING]
    return Finding(
        **vars(finding), where=[Group(**{name: brief(value) for name, value in each.items()}) for each in own]
    )


def _against(split: result.Against, pager: Pager, detail: bool) -> Against:
    paged = {
        name: [replace(each, name=brief(each.name, detail)) for each in pager.cut(f"against.{name}", changes)]
        for name, changes in split.ranked().items()
    }
    return Against(**dict(vars(split), **paged))


def _of_profile(root: Root, path: Path, given: Given) -> Diagnosed:
    results.refuse_subject(path, given)
    for name in ("range", "against"):
        if getattr(given, name) is not None:
            raise GpuwhyError(f"{path}: `{name}` is for a trace, and this is a kernel profile")
    pager, rows = Pager(given), []
    for position, launch in pager.cut("kernels", list(launches_of(path, given.kernel).items())):
        found = diagnosis.diagnose(launch)
        rows.append(
            Launch(
                launch=position,
                name=found.name,
                duration_ns=found.duration_ns,
                verdict=found.verdict,
                findings=[Finding(cause=each.cause, saving=each.saving or 0) for each in found.findings],
                detail=msgspec.to_builtins(found) if given.detail else None,
            )
        )
    return Diagnosed(kind="kernels", kernels=rows, artifacts=[cite(root, path)], page=pager.page())
