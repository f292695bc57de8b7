"""Find the results and archives under the root."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from gpuwhy import files
from gpuwhy.claims.outcome import CLAIMS
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import tarball
from gpuwhy.evidence.manifest import MANIFEST
from gpuwhy.mcp import results
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import Arguments, Artifact, Pager, Reply, Shape

_ARCHIVE = ".tar.xz"
_NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__")  # nor are hidden folders
_MALFORMED = (LookupError, TypeError, ValueError, RecursionError, *tarball.DAMAGE)


class Given(Arguments):
    path: str = Field(".", description="The folder to search. Default: the root.")


class Found(Shape):
    path: str
    study: str | None = None
    evidence: str | None = None
    variants: list[str] | None = None
    failed_gates: int | None = None
    claims: dict[str, str] | None = Field(default=None, description="Each claim's verdict, as stated.")
    problem: str | None = Field(default=None, description="Why it can't be read.")


class Listed(Reply):
    results: list[Found]


def list_results(root: Root, given: Given) -> Listed:
    """List the results folders and archives of studies, with their variants and their claims' stated verdicts.
    This checks no checksum; every other tool does."""
    if not (top := root.path(given.path)).exists():
        raise GpuwhyError(f"{top}: no such folder; leave `path` out to search the whole root")
    pager, rows, artifacts = Pager(given), [], []
    for path in pager.cut("results", sorted(_search(top)) if top.is_dir() else [top]):
        try:
            row, artifact = _summary(root, path)
        except (GpuwhyError, OSError) as error:
            rows.append(Found(path=root.name(path), problem=root.shorten(str(error))))
        except _MALFORMED:
            rows.append(Found(path=root.name(path), problem="not a study's results, or damaged; `verify` says which"))
        else:
            rows.append(row)
            artifacts.append(artifact)
    return Listed(results=rows, artifacts=artifacts, page=pager.page())


def _search(top: Path) -> Iterator[Path]:
    """Links to folders are not followed."""
    for folder, inner, names in os.walk(top):
        if MANIFEST in names and CLAIMS in names:
            inner.clear()
            yield Path(folder)
        else:
            inner[:] = [name for name in inner if not name.startswith(".") and name not in _NOT_SEARCHED]
            yield from (Path(folder, name) for name in names if name.endswith(_ARCHIVE))


def _summary(root: Root, path: Path) -> tuple[Found, Artifact]:
    if (real := root.path(path)).is_dir():
        content = files.head(root.path(real / CLAIMS), tarball.MOST_MANIFEST_BYTES)
    else:
        content = tarball.read_member(real, CLAIMS)
    outcome = json.loads(content)
    row = Found(
        path=root.name(path),
        study=outcome["study"],
        evidence=outcome["evidence"]["statement"],
        variants=list(dict.fromkeys(gate["variant"] for gate in outcome["gates"])),
        failed_gates=sum(gate["status"] == "failed" for gate in outcome["gates"]),
        claims={claim["id"]: claim["verdict"] for claim in (*outcome["claims"], *outcome.get("capacities", ()))},
    )
    return row, results.cite_in(root, real, CLAIMS, hashlib.sha256(content).hexdigest())
