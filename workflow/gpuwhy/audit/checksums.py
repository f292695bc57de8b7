"""Check a results folder or an archive against its manifest. `verify.py` goes on to derive it all again."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuwhy import files
from gpuwhy.audit import agreement, crate
from gpuwhy.audit.agreement import Fault
from gpuwhy.audit.values import Difference
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import manifest as manifests
from gpuwhy.evidence import older, tarball
from gpuwhy.evidence.manifest import MANIFEST, PUBLISHED, SOURCE, Broken
from gpuwhy.files import Json
from gpuwhy.scratch import scratch_folder

MOST_NAMED = 3
MOST_STRAYS = 100  # files of an archive that its manifest does not list; reading stops there


@dataclass(frozen=True)
class Problem:
    path: str
    fault: str
    claims: list[str] = field(default_factory=list)  # those that rest on the file


@dataclass(frozen=True)
class Verified:
    problems: list[Problem]
    checked: int = 0
    withheld: int = 0
    manifest_sha256: str | None = None
    manifest: Json | None = None
    archived_from: str | None = None  # the checksum of the folder's manifest, once that has been seen to be true
    derived: int = 0  # files that were derived again, and compared
    same_analysis: bool | None = None  # None where nothing was derived
    differences: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what could not be checked, and why


def verify(path: Path) -> Verified:
    """Each checksum and edge."""
    with opened(path) as (verified, _):
        return verified


@contextmanager
def opened(path: Path) -> Iterator[tuple[Verified, Path]]:
    """Check each checksum and edge. Where there is no problem, the folder holds the files; it is only to be read."""
    if path.name == MANIFEST and path.is_file():
        path = path.parent
    if path.is_dir():
        yield _with_edges(_folder(path), path), path
        return
    if not path.is_file():
        raise GpuwhyError(f"{path}: no such folder or file; give a study's results folder, or an archive of one")
    if files.head(path, len(tarball.XZ_MAGIC)) != tarball.XZ_MAGIC:
        raise GpuwhyError(f"{path}: not a .tar.xz file; give a study's results folder, or an archive of one")
    with scratch_folder() as scratch:
        try:
            verified = _archive(path)
            if verified.manifest and not verified.problems:  # nothing is written until the checksums hold
                tarball.unpack(path, scratch, {MANIFEST, *(a["path"] for a in verified.manifest["artifacts"])})
        except tarball.DAMAGE as error:
            verified = Verified([Problem(path.name, f"is damaged, so no claim can be checked: {error}")])
        yield _with_edges(verified, scratch), scratch


def _with_edges(verified: Verified, folder: Path) -> Verified:
    if verified.problems or verified.manifest is None:
        return verified
    found = problems(verified.manifest, agreement.faults(folder, verified.manifest))
    return replace(verified, problems=found, archived_from=None if found else verified.manifest.get("archived_from"))


def _folder(folder: Path) -> Verified:
    def checksum(relative: str) -> str | None:
        path = folder / relative
        return files.sha256(path) if path.is_file() and path.resolve().is_relative_to(folder.resolve()) else None

    if (folder / MANIFEST).is_file():
        return _check(files.head(folder / MANIFEST, tarball.MOST_MANIFEST_BYTES), checksum, set())
    if not any((folder / name).exists() for name in PUBLISHED):
        raise GpuwhyError(f"{folder}: has no {MANIFEST}; give the folder of one finished study, such as results/NAME")
    return Verified([Problem(MANIFEST, "is missing, so no claim can be checked")])


def _archive(archive: Path) -> Verified:
    sums: dict[str, str] = {}
    content, most = None, tarball.MOST_FILES
    for path, stream in tarball.members(archive):
        if path in sums or (path == MANIFEST and content is not None):
            raise Broken(f"holds {path} twice")
        if path == MANIFEST:
            content = stream.read(tarball.MOST_MANIFEST_BYTES)
            most = content.count(b'"path"') + MOST_STRAYS
        elif len(sums) >= most:
            raise Broken(f"holds over {MOST_STRAYS} files that its manifest does not list")
        else:
            sums[path] = hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
    if content is None:
        return Verified([Problem(MANIFEST, "is missing, so no claim can be checked")])
    return _check(content, sums.get, set(sums))


def _check(content: bytes, checksum: Callable[[str], str | None], packed: set[str]) -> Verified:
    sha256 = hashlib.sha256(content).hexdigest()
    try:
        manifest = manifests.parse(content)
        if (version := older.archive_format(manifest)) > crate.FORMAT:
            raise Broken(f"is of archive format {version}, and this gpuwhy reads up to {crate.FORMAT}; upgrade gpuwhy")
    except Broken as error:
        return Verified([Problem(MANIFEST, f"{error}, so no claim can be checked")], manifest_sha256=sha256)
    artifacts = {artifact["path"]: artifact for artifact in manifest["artifacts"]}
    found = {path: checksum(path) for path in artifacts}
    added = crate.additions(manifest, sha256)
    faults = list(_faults(artifacts, found))
    faults += [(path, "is in the archive, but not in the manifest") for path in sorted(packed - {*artifacts, *added})]
    if not manifests.seal_holds(content):
        faults.insert(0, (MANIFEST, "has changed since it was written"))
    else:
        for path, text in added.items():
            if (own := checksum(path)) != hashlib.sha256(text).hexdigest():
                faults.append((path, "does not follow from the manifest" if own else "is missing"))
    return Verified(
        problems=problems(manifest, faults),
        checked=sum(each is not None for each in found.values()),
        withheld=sum(artifacts[path]["withheld"] and each is None for path, each in found.items()),
        manifest_sha256=sha256,
        manifest=manifest,
    )


def _faults(artifacts: dict[str, Json], found: dict[str, str | None]) -> Iterator[Fault]:
    for path, artifact in artifacts.items():
        if found[path] is None and not (artifact["withheld"] and (artifact["private"] or artifact["stage"] == SOURCE)):
            yield path, "is missing"
        elif found[path] not in (None, artifact["sha256"]):
            yield path, "has changed: its SHA-256 is not the manifest's"
    needed = {*PUBLISHED, *(path for artifact in artifacts.values() for path in artifact["inputs"])}
    yield from ((path, "is needed, but the manifest does not list it") for path in sorted(needed - set(artifacts)))


def problems(manifest: Json, faults: Iterable[Fault]) -> list[Problem]:
    """Each fault, with the claims that rest on its file."""
    faults = list(faults)
    artifacts = {artifact["path"]: artifact for artifact in manifest["artifacts"]}
    claims = manifest["claims"] if faults else ()
    beneath = {claim["id"]: manifests.beneath(artifacts, claim["evidence"]) for claim in claims}

    def resting_on(path: str) -> list[str]:
        states_them = path == MANIFEST or artifacts.get(path, {}).get("stage") in ("claims", "report")
        is_study = path.startswith(manifests.STUDY_SOURCES)
        return [claim for claim, paths in beneath.items() if states_them or is_study or path in paths]

    return [Problem(path, fault, resting_on(path)) for path, fault in faults]


def some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:MOST_NAMED]) + f" and {len(distinct) - MOST_NAMED:,} more" * (len(distinct) > MOST_NAMED)
