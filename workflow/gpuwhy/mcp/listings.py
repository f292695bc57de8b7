"""The compiled kernel that a call names: in a binary, a listing or a profile, or in a study's results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from gpuwhy.claims import kernels
from gpuwhy.claims.facts import Facts
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats import sass
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.sass import any_listing
from gpuwhy.mcp import profiles, results
from gpuwhy.mcp.results import Results
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import Artifact, OfSubject, cite


class OfCode(OfSubject):
    path: str = Field(description="A cubin, executable, library, listing, Nsight Compute report, results or archive.")
    kernel: str | None = Field(None, description="Its name. Default: in results the heaviest, in a file the first.")
    arch: str | None = Field(None, description="In a file, such as sm_90. Default: the newest.")


@dataclass(frozen=True)
class Listing:
    kernel: str
    instructions: Sequence[sass.Instruction]
    sources: Mapping[str, str]
    artifact: Artifact
    others: list[str]
    arch: str | None = None
    subject: str | None = None


def read(root: Root, given: OfCode) -> Listing:
    if not results.is_results(path := root.path(given.path)):
        results.refuse_subject(path, given)
        return _of_file(root, path, given)
    if given.arch is not None:
        raise GpuwhyError(f"{path}: `arch` is for one file; results show the code that ran")
    with results.opened(root, path) as within:
        return _of_subject(within, within.facts(given.variant, given.case), given.kernel)


def _of_file(root: Root, path: Path, given: OfCode) -> Listing:
    found = any_listing.read(path, given.kernel, given.arch, admit=root.path)
    first, *rest = found.kernels
    others = [each.title for each in rest]
    return Listing(first.title, first.instructions, first.sources, cite(root, path), others, found.arch)


def _of_subject(within: Results, facts: Facts, kernel: str | None) -> Listing:
    """The profile's code, which has counters; or else the sass stage's."""
    listed = kernels.listed(facts)
    names = list(dict.fromkeys([*facts.kernels, *(kernel_name(each.mangled) for each in listed)]))
    if kernel is None and not names:
        raise within.error(f"{facts.subject.label} has no SASS; `verdicts` gives the limits")
    name = kernel or kernels.heaviest(facts, names)
    name = kernels.profiled_name(facts, name) or name
    others, label = [other for other in names if other != name], facts.subject.label
    if name in facts.kernels and (ran := (profiled := profiles.of_subject(within, facts, name)).launch.instructions):
        return Listing(name, sass.profiled(ran), profiled.sources, profiled.artifact, others, subject=label)
    code = kernels.instructions(facts, name)
    (job,) = facts.of_stage("sass")
    holders = ((each.listing, found) for each in listed for found in kernels.functions(job.path(each.listing)))
    file, function = next(pair for pair in holders if pair[1].instructions == code)
    return Listing(name, code, kernels.sources(facts), within.cite(job.relative(file)), others, function.arch, label)
