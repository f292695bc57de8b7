"""`gpuwhy verify`."""

from pydantic import Field

from gpuwhy.audit.checked import published_checksum
from gpuwhy.audit.checksums import Problem
from gpuwhy.audit.verify import verify as verified_again
from gpuwhy.evidence.manifest import MANIFEST
from gpuwhy.mcp import results
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import Arguments, Pager, Reply, ResultsPath, cite


class Given(Arguments):
    path: ResultsPath
    expect: str | None = Field(None, description="Fail unless the manifest has this published SHA-256.")
    strict: bool = Field(False, description="Fail on any difference, even where another version derived the results.")


class Verified(Reply):
    passed: bool
    checked: int = Field(description="Files whose checksums were taken.")
    withheld: int
    derived: int = Field(description="Files that were derived again from the raw evidence.")
    same_analysis: bool | None = Field(default=None, description="Where false, findings and wording may differ.")
    problems: list[Problem] = Field(description="Each with the claims that rest on its file.")
    differences: list[str]
    notes: list[str] = Field(description="What could not be checked.")


def verify(root: Root, given: Given) -> Verified:
    """Check results or an archive against its manifest, then derive every finding and verdict again from the raw
    evidence. It runs none of the study's code, and may take a minute."""
    path, pager = results.located(root, given.path), Pager(given)
    found = verified_again(path, expect=published_checksum(given.expect, "`expect`"), strict=given.strict)
    artifacts = [cite(root, path)] if path.is_file() else []
    if found.manifest_sha256:
        artifacts = [results.cite_in(root, path, MANIFEST, found.manifest_sha256)]
    return Verified(
        passed=not found.problems,
        checked=found.checked,
        withheld=found.withheld,
        derived=found.derived,
        same_analysis=found.same_analysis,
        problems=pager.cut("problems", found.problems),
        differences=[f"{each.path}: {each.words}" for each in pager.cut("differences", found.differences)],
        notes=found.notes,
        artifacts=artifacts,
        page=pager.page(),
    )
