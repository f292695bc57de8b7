"""Check a results folder or an archive against its manifest."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gpuwhy import files
from gpuwhy.audit import manifest as manifests
from gpuwhy.audit import tarball
from gpuwhy.audit.manifest import MANIFEST, Broken, Json
from gpuwhy.errors import GpuwhyError

_PUBLISHED = ("claims.json", "report.html", "report.md")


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


def verify(path: Path) -> Verified:
    if path.name == MANIFEST and path.is_file():
        path = path.parent
    if path.is_dir():
        return _folder(path)
    if not path.is_file():
        raise GpuwhyError(f"{path}: no such folder or file; give a study's results folder, or an archive of one")
    with path.open("rb") as stream:
        if stream.read(len(tarball.XZ_MAGIC)) != tarball.XZ_MAGIC:
            raise GpuwhyError(f"{path}: not a .tar.xz file; give a study's results folder, or an archive of one")
    return _archive(path)


def _folder(folder: Path) -> Verified:
    def checksum(relative: str) -> str | None:
        path = folder / relative
        return files.sha256(path) if path.is_file() and path.resolve().is_relative_to(folder.resolve()) else None

    if (folder / MANIFEST).is_file():
        return _check((folder / MANIFEST).read_bytes(), checksum, set())
    if not any((folder / name).exists() for name in _PUBLISHED):
        raise GpuwhyError(f"{folder}: has no {MANIFEST}; give the folder of one finished study, such as results/NAME")
    return Verified([Problem(MANIFEST, "is missing, so no claim can be checked")])


def _archive(archive: Path) -> Verified:
    sums, content = {}, None
    try:
        for path, stream in tarball.members(archive):
            if path in sums or (path == MANIFEST and content is not None):
                raise Broken(f"holds {path} twice")
            if path == MANIFEST:
                content = stream.read(tarball.MOST_MANIFEST_BYTES)
            else:
                sums[path] = hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
    except tarball.DAMAGE as error:
        return Verified([Problem(archive.name, f"is damaged, so no claim can be checked: {error}")])
    if content is None:
        return Verified([Problem(MANIFEST, "is missing, so no claim can be checked")])
    return _check(content, sums.get, set(sums))


def _check(content: bytes, checksum: Callable[[str], str | None], packed: set[str]) -> Verified:
    try:
        manifest = manifests.parse(content)
    except Broken as error:
        return Verified([Problem(MANIFEST, f"{error}, so no claim can be checked")])
    artifacts = {artifact["path"]: artifact for artifact in manifest["artifacts"]}
    found = {path: checksum(path) for path in artifacts}
    faults = list(_faults(artifacts, found))
    faults += [(path, "is in the archive, but not in the manifest") for path in sorted(packed - set(artifacts))]
    if not manifests.seal_holds(content):
        faults.insert(0, (MANIFEST, "has changed since it was written"))

    beneath = {claim["id"]: _closure(artifacts, claim["evidence"]) for claim in manifest["claims"]} if faults else {}

    def resting_on(path: str) -> list[str]:
        states_them = path == MANIFEST or artifacts.get(path, {}).get("stage") in ("claims", "report")
        is_study = path.startswith("derived/sources/")
        return [claim for claim, paths in beneath.items() if states_them or is_study or path in paths]

    return Verified(
        problems=[Problem(path, fault, resting_on(path)) for path, fault in faults],
        checked=sum(sha256 is not None for sha256 in found.values()),
        withheld=sum(artifacts[path]["withheld"] and sha256 is None for path, sha256 in found.items()),
        manifest_sha256=hashlib.sha256(content).hexdigest(),
        manifest=manifest,
    )


def _faults(artifacts: dict[str, Json], found: dict[str, str | None]) -> Iterator[tuple[str, str]]:
    for path, artifact in artifacts.items():
        if found[path] is None and not (artifact["withheld"] and artifact["private"]):
            yield path, "is missing"
        elif found[path] not in (None, artifact["sha256"]):
            yield path, "has changed: its SHA-256 is not the manifest's"
    needed = {*_PUBLISHED, *(path for artifact in artifacts.values() for path in artifact["inputs"])}
    yield from ((path, "is needed, but the manifest does not list it") for path in sorted(needed - set(artifacts)))


def _closure(artifacts: dict[str, Json], paths: list[str]) -> set[str]:
    reached, pending = set(paths), list(paths)
    while pending:
        fresh = set(artifacts.get(pending.pop(), {}).get("inputs", ())) - reached
        reached |= fresh
        pending += fresh
    return reached
