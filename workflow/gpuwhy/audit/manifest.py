"""The manifest: every source and output, with its checksum and what it was made from."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpuwhy import __version__, bundled, files
from gpuwhy.evidence import record
from gpuwhy.evidence.record import Evidence

SCHEMA_VERSION = 1
MANIFEST = "manifest.json"
Json = dict[str, Any]

_UNSEALED = "0" * 64
_SEAL = re.compile(rb'"seal": "([0-9a-f]{64})"')
_SNIFFED_BYTES = 8192


class Broken(Exception):
    """A manifest that can't be read."""


def compose(results: Path, jobs: Sequence[Evidence], outcome: Json, root: str) -> Json:
    """List what the given jobs read and wrote. Nothing is found by looking in folders, which also hold older work."""
    artifacts: dict[str, Json] = {}
    for job in jobs:
        inputs = {_under(root, path): sha256 for path, sha256 in job.record["inputs"].items()}
        for path, sha256 in inputs.items():
            if path.startswith((f"{root}/sources/", "derived/sources/")):
                # A recording holds no binary source, as no archive does by default.
                absent = root != record.LIVE and not (results / path).exists()
                private = absent or _is_binary(job.checked_source(path, sha256))
                artifacts[path] = _artifact(path, sha256, "source", [], None, private, absent)
        for name, output in job.record["outputs"].items():
            absent = root != record.LIVE and output["private"] and not (results / job.relative(name)).exists()
            if not absent:
                job.path(name)
            path = job.relative(name)
            artifacts[path] = _artifact(
                path, output["sha256"], job.stage, list(inputs), job.folder, output["private"], absent
            )
        # A record holds the checksums of its job's outputs, so it rests on them too.
        rests_on = [*inputs, *map(job.relative, job.names)]
        sha256 = files.sha256(results / job.record_path)
        artifacts[job.record_path] = _artifact(job.record_path, sha256, job.stage, rests_on, job.folder, False, False)

    kept = (
        "stage",
        "key",
        "variant",
        "case",
        "started",
        "finished",
        "commands",
        "tools",
        "machine",
        "program",
        "sources",
    )
    return {
        "schema_version": SCHEMA_VERSION,
        "seal": _UNSEALED,
        "gpuwhy": __version__,
        "study": outcome["study"],
        "evidence": {**outcome["evidence"], "root": root},
        "claims": [{"id": claim["id"], "evidence": claim["evidence"]} for claim in outcome["claims"]],
        "jobs": [
            {"folder": job.folder, **{key: job.record[key] for key in kept if key in job.record}}
            | {"other_attempts": _other_attempts(results, job)}
            for job in jobs
        ],
        "artifacts": sorted(artifacts.values(), key=lambda artifact: artifact["path"]),
    }


def _under(root: str, path: str) -> str:
    """A record names its inputs as they were when it was measured, and a recording is unpacked elsewhere."""
    return root + path.removeprefix(record.LIVE) if path.startswith(f"{record.LIVE}/") else path


def _artifact(
    path: str, sha256: str, stage: str, inputs: list[str], job: str | None, private: bool, withheld: bool
) -> Json:
    return {
        "path": path,
        "sha256": sha256,
        "stage": stage,
        "job": job,
        "private": private,
        "withheld": withheld,
        "inputs": inputs,
    }


def _is_binary(path: Path) -> bool:
    with path.open("rb") as stream:
        return b"\0" in stream.read(_SNIFFED_BYTES)


def _other_attempts(results: Path, job: Evidence) -> list[Json]:
    """Earlier and failed tries at a measurement. They are kept on disk, and no result rests on them."""
    others = []
    for folder in sorted((results / job.folder).parent.glob("attempt-*")):
        if folder != results / job.folder and "machine" in job.record:
            found = files.read_json(folder / record.RECORD) if (folder / record.RECORD).exists() else {}
            status, error = found.get("status", "interrupted"), found.get("error")
            others.append({"folder": folder.relative_to(results).as_posix(), "status": status, "error": error})
    return others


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


def parse(content: bytes) -> Json:
    from jsonschema import Draft202012Validator

    try:
        manifest: Json = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise Broken(f"is not valid JSON ({error})") from None
    version = manifest.get("schema_version") if isinstance(manifest, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise Broken(f"has format version {version}, and this gpuwhy reads up to {SCHEMA_VERSION}; upgrade gpuwhy")
    schema = files.read_json(bundled.SCHEMAS / "manifest.schema.json")
    for fault in Draft202012Validator(schema).iter_errors(manifest):
        raise Broken(f"is not a gpuwhy manifest ({fault.json_path}: {fault.message[:120]})")
    for path in [manifest["evidence"]["root"], *(artifact["path"] for artifact in manifest["artifacts"])]:
        if not files.stays_inside(path):
            raise Broken(f"lists {path!r}, which is outside its folder")
    return manifest
