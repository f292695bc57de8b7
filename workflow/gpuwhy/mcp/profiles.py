"""The profiled launch that a call names: in a file, or in a study's results."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from gpuwhy.analysis.kernel import metrics
from gpuwhy.analysis.kernel.diagnosis import Diagnosed
from gpuwhy.analysis.kernel.of_file import launches_of
from gpuwhy.claims import kernels
from gpuwhy.claims.facts import EXPLANATION, Facts
from gpuwhy.collect.profile import EXTRACT
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.ncu.profile import Launch
from gpuwhy.mcp import results
from gpuwhy.mcp.results import Results
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import Artifact, OfSubject, cite


class OfKernel(OfSubject):
    path: str = Field(description="An Nsight Compute report or CSV, a results folder or an archive.")
    kernel: str | None = Field(None, description="Its name. Default: the one that takes most time.")
    launch: int | None = Field(None, ge=0, description="In a file: its position. Default: the kernel's longest.")


@dataclass(frozen=True)
class Profiled:
    launch: Launch
    sources: Mapping[str, str]
    artifact: Artifact
    others: list[str]  # the names of the other kernels that were profiled, where known
    position: int | None = None  # in a file
    subject: str | None = None  # the rest are of results
    explained: Diagnosed | None = None  # the study's diagnosis, with its own rules' findings and end-to-end savings
    explanation: Artifact | None = None


def read(root: Root, given: OfKernel) -> Profiled:
    if not results.is_results(path := root.path(given.path)):
        results.refuse_subject(path, given)
        return _of_file(root, path, given)
    if given.launch is not None:
        raise GpuwhyError(f"{path}: `launch` is for one file, and a study profiles one launch a kernel; give `kernel`")
    with results.opened(root, path) as within:
        return of_subject(within, within.facts(given.variant, given.case), given.kernel)


def of_subject(within: Results, facts: Facts, kernel: str | None) -> Profiled:
    if not facts.profiles:
        remedy = "`diagnose` says whether a kernel matters, and `verdicts` gives the limits"
        raise within.error(f"{facts.subject.label} has no kernel profile; {remedy}")
    launch = kernels.profile(facts, kernel)
    names = [about.name for about in facts.profiles]
    name = kernels.profiled_name(facts, kernel) or launch.name
    explain = next((job for job in facts.of_stage("explain") if job.record.get("kernel") == name), None)
    return Profiled(
        launch=launch,
        sources=launch.sources or kernels.sources(facts),
        artifact=within.cite(facts.of_stage("profile")[names.index(name)].relative(EXTRACT)),
        others=[other for other in names if other != name],
        subject=facts.subject.label,
        explained=facts.kernels.get(name),
        explanation=within.cite(explain.relative(EXPLANATION)) if explain else None,
    )


def _of_file(root: Root, path: Path, given: OfKernel) -> Profiled:
    launches = launches_of(path, given.kernel)
    position = given.launch
    if position is None:
        position = max(launches, key=lambda each: launches[each].metrics.get(metrics.DURATION, 0))
    elif position not in launches:
        of = f' of "{given.kernel}"' if given.kernel else ""
        raise GpuwhyError(f"{path}: there is no launch {position}{of}; `diagnose` lists the launches")
    launch = launches[position]
    others = list(dict.fromkeys(each.name for each in launches.values() if each.name != launch.name))
    return Profiled(launch, launch.sources, cite(root, path), others, position)
