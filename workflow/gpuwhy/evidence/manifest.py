"""The manifest: every source and output, with its checksum and what it was made from."""

import hashlib
import json
import math
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuwhy import __version__, bundled, files
from gpuwhy.evidence import record
from gpuwhy.evidence.attempt import LOG
from gpuwhy.evidence.record import DERIVED, Evidence, Finished, inputs_of
from gpuwhy.files import Json

SCHEMA_VERSION = 1
MANIFEST = "manifest.json"
PUBLISHED = ("claims.json", "report.html", "report.md")
SOURCE = "source"  # the stage of a file that no job wrote
REPEATED = (
    "stage",
    "key",
    "variant",
    "case",
    "started",
    "finished",
    "commands",
    "tools",
    "machine",
    "node",
    "program",
    "sources",
)

STUDY_SOURCES = f"{DERIVED}/sources/"
_LONGEST_NAME, _LONGEST_PATH = 255, 900
_UNSEALED = "0" * 64
_SEAL = re.compile(rb'"seal": "([0-9a-f]{64})"')
_SNIFFED_BYTES = 8192


class Broken(Exception):
    """A manifest that can't be read."""


def compose(results: Path, jobs: Sequence[Evidence], outcome: Json, root: str) -> Json:
    """List what the given jobs read and wrote. No result is found by looking in folders, which also hold older work."""
    artifacts: dict[str, Json] = {}
    entries = []
    for job in jobs:
        for artifact in artifacts_of(job.folder, job.record, job.job.sha256, root):
            path = artifact["path"]
            # A recording holds no private file and no binary source, as no archive does by default.
            absent = root != record.LIVE and not (results / path).exists()
            if artifact["stage"] == SOURCE:
                artifact["private"] = absent or _is_binary(job.checked_source(path, artifact["sha256"]))
            artifact["withheld"] = absent and artifact["private"]
            artifacts[path] = artifact
        for name in job.names:
            if not artifacts[job.relative(name)]["withheld"]:
                job.path(name)
        others = [_other_attempt(results, folder) for folder in _other_folders(results, job)]
        for other in others:
            for path in other["files"]:
                sha256 = files.sha256(results / path)
                artifacts[path] = _artifact(path, sha256, job.stage, [], other["folder"], False) | {"unused": True}
        entries.append(entry_of(job.folder, job.record) | {"other_attempts": others})
    return {
        "schema_version": SCHEMA_VERSION,
        "seal": _UNSEALED,
        "gpuwhy": __version__,
        **summary_of(outcome, root),
        "jobs": entries,
        "artifacts": sorted(artifacts.values(), key=lambda artifact: artifact["path"]),
    }


def summary_of(outcome: Json, root: str) -> Json:
    """What the manifest repeats of claims.json."""
    return {
        "study": outcome["study"],
        "evidence": {**outcome["evidence"], "root": root},
        "claims": [{"id": claim["id"], "evidence": claim["evidence"]} for claim in outcome["claims"]],
    }


def entry_of(folder: str, content: Json) -> Json:
    """What the manifest repeats of a job's record."""
    return {"folder": folder, **{key: content[key] for key in REPEATED if key in content}}


def artifacts_of(folder: str, content: Json, sha256: str, root: str) -> Iterator[Json]:
    """The files that a job's record vouches for, then the record itself, whose checksum is given."""
    stage, inputs = content["stage"], inputs_of(content, root)
    for path, checksum in inputs.items():
        if path.startswith(_source_folders(root)):
            yield _artifact(path, checksum, SOURCE, [], None, False)
    outputs = {Finished(folder, content, sha256).relative(name): each for name, each in content["outputs"].items()}
    for path, output in outputs.items():
        yield _artifact(path, output["sha256"], stage, list(inputs), folder, output["private"])
    # A record holds the checksums of its job's outputs, so it rests on them too.
    yield _artifact(f"{folder}/{record.RECORD}", sha256, stage, [*inputs, *outputs], folder, False)


def beneath(artifacts: Mapping[str, Json], paths: Sequence[str]) -> set[str]:
    """These files, and all that they rest on."""
    reached, pending = set(paths), list(paths)
    while pending:
        fresh = set(artifacts.get(pending.pop(), {}).get("inputs", ())) - reached
        reached |= fresh
        pending += fresh
    return reached


def _source_folders(root: str) -> tuple[str, str]:
    return f"{root}/sources/", STUDY_SOURCES


def is_source(manifest: Json, path: str) -> bool:
    return path.startswith(_source_folders(manifest["evidence"]["root"]))


def study_file(manifest: Json) -> str | None:
    """The kept study file: the one file beside the study's own rules from which the claims were judged."""
    read = next((a["inputs"] for a in manifest["artifacts"] if a["path"] == "claims.json"), ())
    kept = [path for path in read if path.startswith(STUDY_SOURCES)]
    return kept[0] if len(kept) == 1 else None


def _artifact(path: str, sha256: str, stage: str, inputs: list[str], job: str | None, private: bool) -> Json:
    return {
        "path": path,
        "sha256": sha256,
        "stage": stage,
        "job": job,
        "private": private,
        "withheld": False,
        "inputs": inputs,
    }


def _is_binary(path: Path) -> bool:
    return b"\0" in files.head(path, _SNIFFED_BYTES)


def _other_folders(results: Path, job: Evidence) -> list[Path]:
    found = record.attempts((results / job.folder).parent) if job.job.is_raw else ()
    return [folder for folder in found if folder != results / job.folder]


def _other_attempt(results: Path, folder: Path) -> Json:
    """An earlier or a failed try at a measurement. No result rests on it, but a reviewer should see what it said."""
    relative, found = folder.relative_to(results).as_posix(), record.read(folder)
    names = [name for name in (record.RECORD, LOG) if (folder / name).is_file()]
    return {"folder": relative, **ending_of(found), "files": [f"{relative}/{name}" for name in names]}


def ending_of(content: Json) -> Json:
    return {"status": content.get("status", "interrupted"), "error": content.get("error")}


def sealed(manifest: Json) -> str:
    """The manifest's text. Its seal is the SHA-256 of that text with the seal's own digits as zeros."""
    text = files.to_json(manifest | {"seal": _UNSEALED})
    return text.replace(_UNSEALED, hashlib.sha256(text.encode()).hexdigest(), 1)


def seal_holds(content: bytes) -> bool:
    found = _SEAL.search(content)
    if found is None:
        return False
    blank = content[: found.start(1)] + _UNSEALED.encode() + content[found.end(1) :]
    return hashlib.sha256(blank).hexdigest() == found[1].decode()


def is_archived_from(manifest: Json, sha256: str) -> bool:
    """Whether undoing what `archive` does to a manifest gives the one with this checksum.

    A folder of live evidence withholds nothing. One that was replayed from a recording lacks its private files.
    """
    original = {key: value for key, value in manifest.items() if key not in ("archived_from", "archive_format")}
    for replayed in (False, True):
        artifacts = [a | {"withheld": replayed and a["withheld"] and a["private"]} for a in manifest["artifacts"]]
        if hashlib.sha256(sealed(original | {"artifacts": artifacts}).encode()).hexdigest() == sha256:
            return True
    return False


def strict_json(content: bytes) -> Any:
    """A name given twice could show a person one value and gpuwhy the other."""

    def mapping(pairs: list[tuple[str, Any]]) -> Json:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a name is given twice")
        return found

    def finite(text: str) -> float:
        if not math.isfinite(value := float(text)):
            raise ValueError(f"{text[:20]} is not a finite number")
        return value

    try:
        return json.loads(content, object_pairs_hook=mapping, parse_constant=finite, parse_float=finite)
    except (ValueError, RecursionError) as error:
        raise Broken(f"is not valid JSON ({error})") from None


def parse(content: bytes) -> Json:
    from jsonschema import Draft202012Validator

    manifest: Json = strict_json(content)
    version = manifest.get("schema_version") if isinstance(manifest, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise Broken(f"has format version {version}, and this gpuwhy reads up to {SCHEMA_VERSION}; upgrade gpuwhy")
    schema = files.read_json(bundled.SCHEMAS / "manifest.schema.json")
    for fault in Draft202012Validator(schema).iter_errors(manifest):
        raise Broken(f"is not a gpuwhy manifest ({fault.json_path}: {fault.message[:120]})")
    folders = [manifest["evidence"]["root"], *(job["folder"] for job in manifest["jobs"])]
    for path in [*folders, *(artifact["path"] for artifact in manifest["artifacts"])]:
        if not files.stays_inside(path):
            raise Broken(f"lists {path!r}, which is outside its folder")
        if not _is_plain(path):
            raise Broken(f"lists {path[:200]!r}, which is not a plain path")
    return manifest


def _is_plain(path: str) -> bool:
    """One file has one name, which the file system can take."""
    try:
        lengths = [len(part) for part in os.fsencode(path).split(b"/")]
    except UnicodeError:
        return False
    return posixpath.normpath(path) == path and max(lengths) <= _LONGEST_NAME and len(path) <= _LONGEST_PATH
