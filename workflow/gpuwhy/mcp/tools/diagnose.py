"""`gpuwhy diagnose`, of a trace, a kernel profile, or a subject's capture."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec
from pydantic import Field

from gpuwhy.analysis import trace_files
from gpuwhy.analysis.kernel import diagnosis
from gpuwhy.analysis.kernel.of_file import launches_of
from gpuwhy.analysis.ranks.result import JobDiagnosis, Late, Skipped, Traffic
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
from gpuwhy.mcp.shapes import MOST_ITEMS, Artifact, Detail, OfSubject, Pager, Reply, Shape, brief, cite
from gpuwhy.mcp.timelines import Timeline
from gpuwhy.report.ranks import job_words
from gpuwhy.report.timeline import answer
from gpuwhy.report.timeline.answer import Answer
from gpuwhy.units import parse_duration

GROUPS_A_FINDING = 3
_ACCEPTED = f"{any_trace.KINDS}; {any_profile.KINDS}; or a study's results"


class Given(OfSubject):
    path: str = Field(
        description="An Nsight Systems report or SQLite export, a PyTorch profiler trace, an Nsight Compute report or "
        "CSV, a folder with a trace for each rank, a results folder or an archive. Relative to the root."
    )
    other_ranks: list[str] = Field([], description="The other ranks' traces, where path is one rank's.")
    range: str | None = Field(None, description="In a trace: diagnose every run of this NVTX range.")
    against: str | None = Field(None, description="An older trace or results: split the change since then.")
    kernel: str | None = Field(None, description="In a profile: only the launches of this kernel.")
    step_time: str | None = Field(None, description="One step's time with no profiler, with its unit, such as 12.5ms.")
    detail: Detail = False
    limit: int = Field(answer.MOST_FINDINGS, ge=1, le=MOST_ITEMS, description="The most items in each list.")

    @property
    def step_ns(self) -> int | None:
        return None if self.step_time is None else parse_duration(self.step_time)


class Group(Shape):
    producer: str
    consumer: str
    dependency: str
    range: str | None = None
    operator: str | None = None
    count: int
    added_ns: int


class Option(Shape):
    fix: str
    code: str | None = None
    saving: float


class Operator(Shape):
    """Its figures are totals over the whole steps, or with none over the window."""

    name: str
    shapes: list[list[int]]
    dtypes: list[str]
    calls: int
    gpu_ns: int
    share: float = Field(description="Its GPU time in a step, over the step's time.")
    peak_share: float | None = Field(default=None, description="Of the card's peak in what `bound` names.")
    bound: str | None = None
    site: str | None = None


class Finding(Shape):
    cause: str
    saving: float = Field(description="Predicted, from 0 to 1: of saving_base_ns in a trace, or of the kernel.")
    saving_low: float | None = None
    saving_high: float | None = None
    before_ns: int | None = Field(default=None, description="One step's time with no profiler.")
    after_ns: int | None = Field(default=None, description="Predicted, with this fix alone.")
    site: str | None = Field(default=None, description="The function, module or range where it arises.")
    summary: str | None = None
    fix: str | None = None
    code: str | None = Field(default=None, description="The lines that make the fix.")
    options: list[Option] | None = Field(default=None, description="Other fixes, in place of that one.")
    where: list[Group] | None = Field(default=None, description="The gaps that add most to the critical path.")


class Rank(Shape):
    """The mean of one traced step. Exposed and waiting are parts of communication."""

    rank: int
    step_ns: int
    compute_ns: int
    communication_ns: int
    exposed_ns: int
    waiting_ns: int


class Launch(Shape):
    launch: int
    name: str
    duration_ns: float | None = None
    verdict: str
    findings: list[Finding]
    detail: Json | None = None


class Against(Shape):
    differences: list[str] = Field(description="What else than the program differs, such as the GPU.")
    per: str
    old_ns: float
    new_ns: float
    change_ns: float
    untraced_ns: list[int] = Field(description="The old step and the new, without the profiler's own time.")
    by_cause: list[Change]
    by_range: list[Change]
    by_operator: list[Change]
    by_kernel: list[Change]
    limits: list[str]


class _Lead(Shape):
    """A reply's fields come in the order of its bases, from the last."""

    answer: list[str] | None = Field(default=None, description="Of a trace: the main findings, in sentences.")
    findings: list[Finding] | None = None
    stragglers: list[int] | None = Field(default=None, description="Of a job: the ranks late step after step.")
    operators: list[Operator] | None = Field(default=None, description="The most GPU time first.")


class Diagnosed(Reply, _Lead):
    kind: Literal["timeline", "ranks", "kernels"]
    subject: str | None = None
    range: str | None = None
    window_ns: int | None = None
    saving_base_ns: int | None = None
    gpu_busy_ns: int | None = None
    kernel_count: int | None = None
    next_scope: str | None = Field(default=None, description="Where to look: host, kernel, transfer or none.")
    next_scope_reason: str | None = None
    against: Against | None = None
    world_size: int | None = None
    late: list[Late] | None = None
    ranks: list[Rank] | None = None
    collectives: list[Traffic] | None = None
    clock_error_ns: int | None = None
    skipped: list[Skipped] | None = None
    kernels: list[Launch] | None = Field(default=None, description="Of a profile: one a launch, in order.")
    limits: list[str] | None = None
    detail: Json | None = None


def diagnose(root: Root, given: Given) -> Diagnosed:
    """Name the causes of slowness in a trace or a kernel profile, and predict what each fix saves, largest first.
    A trace's findings have the site and the code to write; its operators show where the GPU's time goes. Of several
    ranks' traces, it says which rank is late and why. In a study's
    results it gives one variant's timeline, and where next_scope is kernel, kernel_findings goes further."""
    path = root.path(given.path)
    if given.other_ranks or (path.is_dir() and not results.is_study_folder(path)):
        return _of_job(root, [path, *map(root.path, given.other_ranks)], given)
    if any_profile.is_profile(path):
        return _of_profile(root, path, given)
    if given.kernel is not None:
        raise GpuwhyError(f"{path}: `kernel` is for a kernel profile; in results, give it to `kernel_findings`")
    pager, split, changed = Pager(given), None, []
    with timelines.opened(root, given.path, given) as new:
        found, artifacts, attribution = _diagnosis(new, given)
        if given.against is not None:
            which = given if results.is_results(root.path(given.against)) else OfSubject.model_validate({})
            with timelines.opened(root, given.against, which) as old:
                after = examine_file(new.file, found.range, step_ns=given.step_ns)
                compared = against(after, examine_file(old.file, found.range))
                split, changed = _against(compared, pager, given.detail), answer.changed(compared)
                artifacts.append(old.cite())
    return Diagnosed(
        **_shown(found, pager, changed, split),
        subject=new.subject,
        detail=found.to_json() | attribution if given.detail else None,
        artifacts=artifacts,
        page=pager.page(),
    )


def _shown(found: Diagnosis, pager: Pager, changed: list[str], split: Against | None = None) -> Json:
    said = Answer(found)
    shown: Json = vars(found) | {
        "answer": [*changed, *said.sentences()],
        "findings": [_finding(each, said) for each in pager.cut("findings", found.findings)],
        "against": split,
    }
    if not isinstance(found, JobDiagnosis):
        return shown | {"operators": [_operator(each, said) for each in pager.cut("operators", found.operators)]}
    lists = {name: pager.cut(name, getattr(found, name)) for name in ("late", "ranks", "collectives", "skipped")}
    return shown | lists | {"answer": [job_words.verdict(found), *shown["answer"]], "operators": None}


def _of_job(root: Root, paths: list[Path], given: Given) -> Diagnosed:
    results.refuse_subject(paths[0], given)
    if given.kernel is not None or given.against is not None:
        raise GpuwhyError(f"{paths[0]}: `kernel` and `against` are not for several ranks; give one rank's file")
    files = [each for path in paths for each in (sorted(path.iterdir()) if path.is_dir() else [path])]
    if outside := next((each for each in files if not root.holds(each)), None):
        root.path(outside)  # which refuses it
    found, pager = trace_files.examine(paths, given.range, step_ns=given.step_ns).diagnosis, Pager(given)
    assert isinstance(found, JobDiagnosis)
    shown, names = _shown(found, pager, []), {rank.file for rank in found.ranks}
    read = [each for each in files if each.name in names or str(each) in names]
    artifacts = [cite(root, each) for each in pager.cut("artifacts", read)]
    return Diagnosed(**shown, detail=found.to_json() if given.detail else None, artifacts=artifacts, page=pager.page())


def _diagnosis(timeline: Timeline, given: Given) -> tuple[Diagnosis, list[Artifact], Json]:
    """A study's own diagnosis knows the untraced time, so it is preferred. Last comes what `detail` adds to it."""
    within, facts = timeline.within, timeline.facts
    if given.step_ns or not (within and facts and facts.diagnosis and given.range in (None, facts.diagnosis.range)):
        examined = trace_files.examine([timeline.file], given.range, _ACCEPTED, step_ns=given.step_ns)
        return examined.diagnosis, [timeline.cite()], {}
    artifacts = [within.cite(facts.of_stage("diagnose")[0].relative(DIAGNOSIS)), timeline.cite()]
    if not (given.detail and facts.attribution):
        return facts.diagnosis, artifacts, {}
    (attributed,) = facts.of_stage("attribute")
    artifacts.append(within.cite(attributed.relative(ATTRIBUTION)))
    return facts.diagnosis, artifacts, {"attribution": attributed.json(ATTRIBUTION)}


def _briefly(row: object) -> Json:
    return {name: brief(value) for name, value in vars(row).items()}


def _finding(finding: result.Finding, said: Answer) -> Finding:
    fix = said.advice(finding).fix
    own = [Group(**_briefly(group)) for group in said.gaps().values() if group.cause == finding.cause]
    shown: Json = vars(finding) | {"options": finding.options or None, "where": own[:GROUPS_A_FINDING]}
    return Finding(**shown, before_ns=round(fix.before_ns), after_ns=round(fix.after_ns))


def _operator(operator: result.OperatorTime, said: Answer) -> Operator:
    return Operator(**_briefly(operator), share=said.share(operator.gpu_ns))


def _against(split: result.Against, pager: Pager, detail: bool) -> Against:
    paged = {
        name: [replace(each, name=brief(each.name, detail)) for each in pager.cut(f"against.{name}", changes)]
        for name, changes in split.ranked().items()
    }
    return Against(**dict(vars(split), **paged))


def _of_profile(root: Root, path: Path, given: Given) -> Diagnosed:
    results.refuse_subject(path, given)
    for name in ("range", "against", "step_time"):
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
