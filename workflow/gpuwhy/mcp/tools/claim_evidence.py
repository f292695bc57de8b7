"""`gpuwhy why`."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from gpuwhy.audit.claim_chain import Followed, Unreadable, followed
from gpuwhy.claims.outcome import CLAIMS
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence.manifest import MANIFEST
from gpuwhy.mcp import results
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import Arguments, Pager, Reply, ResultsPath, Shape
from gpuwhy.report import wording
from gpuwhy.report.why.chain import Measurement, Step


class Given(Arguments):
    path: ResultsPath
    claim: str = Field(description="A claim's id.")
    part: Literal["measurements", "jobs", "files"] = Field(
        "measurements", description="What it was judged by; the jobs and commands behind those; or every file."
    )


class File(Shape):
    path: str = Field(description="Within the results.")
    sha256: str
    stage: str
    withheld: bool | None = Field(default=None, description="Whether an archive left it out.")


class Job(Shape):
    folder: str
    label: str
    machine: str | None = None
    finished: str
    commands: list[str]
    tools: dict[str, str]
    file: File = Field(description="The one to read first.")
    needs: list[str]


class Fault(Shape):
    path: str
    fault: str


class Evidence(Reply):
    claim: str
    sound: bool = Field(description="Whether every file that it rests on matches the manifest.")
    verdict: str | None = Field(default=None, description="Absent where the chain is not sound.")
    statement: str
    reasons: list[str]
    declared: str
    evidence: str
    limits: list[str]
    problems: list[Fault]
    measurements: list[Measurement] | None = Field(None, description="`steps` are the folders of the jobs behind each.")
    jobs: list[Job] | None = None
    files: list[File] | None = None


def claim_evidence(root: Root, given: Given) -> Evidence:
    """Show what a claim rests on: its saving, predictions, rivals and gates, then the jobs, commands and files behind
    them, and whether those files still match the manifest."""
    path = results.located(root, given.path)
    try:
        with followed(path, given.claim) as found:
            return _evidence(root, path, found, given)
    except Unreadable as error:
        first = error.problems[0]
        raise GpuwhyError(
            f'{path}: the chain of "{given.claim}" can\'t be followed: {first.path} {first.fault}; '
            "`gpuwhy verify` lists all."
        ) from None


def _evidence(root: Root, path: Path, found: Followed, given: Given) -> Evidence:
    pager, claim, chain = Pager(given), found.claim, found.chain
    measurements = jobs = files = None
    if given.part == "measurements":
        measurements = pager.cut(given.part, chain.measurements)
    elif given.part == "jobs":
        jobs = [_job(step) for step in pager.cut(given.part, [*chain.steps, *chain.other_steps])]
    else:
        listed = [found.artifacts[name] for name in sorted(found.beneath) if name in found.artifacts]
        files = [File.model_validate(each) for each in pager.cut(given.part, listed)]
    cited = {CLAIMS: found.artifacts[CLAIMS]["sha256"], MANIFEST: found.verified.manifest_sha256}
    if CLAIMS in found.faults:  # the manifest's checksum is not that of the file which was read
        del cited[CLAIMS]
    return Evidence(
        claim=claim.id,
        sound=not found.faults,
        verdict=None if found.faults else claim.verdict,
        statement=wording.statement(claim),
        reasons=["Its stated verdict can't be trusted; restore its files."] if found.faults else claim.reasons,
        declared=wording.declared(claim),
        evidence=found.outcome.evidence.statement,
        limits=claim.limits,
        problems=[Fault(path=name, fault=fault) for name, fault in pager.cut("problems", list(found.faults.items()))],
        measurements=measurements,
        jobs=jobs,
        files=files,
        artifacts=[results.cite_in(root, path, name, sha256) for name, sha256 in cited.items()],
        page=pager.page(),
    )


def _job(step: Step) -> Job:
    return Job(
        folder=step.folder,
        label=step.label,
        machine=step.machine,
        finished=step.finished,
        commands=list(dict.fromkeys(map(wording.command, step.commands))),
        tools=step.tools,
        file=File(path=step.link, sha256=step.first_file.sha256, stage=step.stage),
        needs=step.needs,
    )
