"""What an archive adds for other tools: RO-Crate metadata, and a checksum list for `sha256sum -c`.

Both follow from the manifest alone, and `verify` writes them again to check them. So a change to their bytes needs a
new `FORMAT`, with the old form kept for old archives.
"""

import hashlib
from collections.abc import Iterator
from urllib.parse import quote

from gpuwhy import files
from gpuwhy.evidence import older
from gpuwhy.evidence.manifest import MANIFEST
from gpuwhy.files import Json

FORMAT = 2
METADATA = "ro-crate-metadata.json"
SUMS = "SHA256SUMS"
_RO_CRATE = "https://w3id.org/ro/crate/1.1"
_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r"})


def additions(manifest: Json, manifest_sha256: str) -> dict[str, bytes]:
    if older.archive_format(manifest) < FORMAT:
        return {}
    metadata = files.to_json(_metadata(manifest, manifest_sha256)).encode()
    sums = {MANIFEST: manifest_sha256, METADATA: hashlib.sha256(metadata).hexdigest()}
    sums |= {artifact["path"]: artifact["sha256"] for artifact in manifest["artifacts"] if not artifact["withheld"]}
    lines = "".join(_line(path, sha256) for path, sha256 in sums.items())
    return {METADATA: metadata, SUMS: lines.encode("utf-8", "surrogateescape")}


def _line(path: str, sha256: str) -> str:
    """sha256sum marks a line whose name has an escape with a backslash."""
    escaped = path.translate(_ESCAPES)
    return "\\" * (escaped != path) + f"{sha256}  {escaped}\n"


def _quoted(path: str) -> str:
    return quote(path, errors="surrogateescape")


def _metadata(manifest: Json, manifest_sha256: str) -> Json:
    own: Json = {"path": MANIFEST, "sha256": manifest_sha256, "stage": "manifest", "withheld": False}
    entities = {artifact["path"]: _file(artifact) for artifact in (own, *manifest["artifacts"])}
    actions = list(_actions(manifest, entities))
    evidence = manifest["evidence"]
    root = {
        "@id": "./",
        "@type": "Dataset",
        "name": f"{manifest['study']}: the results of a gpuwhy study",
        "description": f"{evidence.get('statement', '')} Check it with `gpuwhy verify`.",
        "datePublished": evidence.get(
            "date"
        ),  # of the last measurement, since the day of packing would change the bytes
        "license": "No licence is stated here; ask the study's author.",
        "mainEntity": {"@id": "report.html"},
        "hasPart": [_link(entity) for entity in entities.values() if entity["@type"] == "File"],
        "mentions": [_link(entity) for entity in (*entities.values(), *actions) if entity["@type"] != "File"],
    }
    descriptor = {"@id": METADATA, "@type": "CreativeWork", "conformsTo": {"@id": _RO_CRATE}, "about": _link(root)}
    tool = {"@id": "#gpuwhy", "@type": "SoftwareApplication", "name": "gpuwhy", "version": manifest.get("gpuwhy")}
    return {
        "@context": [f"{_RO_CRATE}/context", {"sha256": "http://schema.org/sha256"}],
        "@graph": [descriptor, root, tool, *entities.values(), *actions],
    }


def _link(entity: Json) -> Json:
    return {"@id": entity["@id"]}


def _file(artifact: Json) -> Json:
    """A withheld file is described, and is no part of the crate."""
    about = {"name": artifact["path"], "sha256": artifact["sha256"], "keywords": artifact["stage"]}
    if artifact["withheld"]:
        name = f"#withheld/{_quoted(artifact['path'])}"
        return {"@id": name, "@type": "CreativeWork", **about, "conditionsOfAccess": "Withheld from this archive."}
    return {"@id": _quoted(artifact["path"]), "@type": "File", **about}


def _actions(manifest: Json, entities: dict[str, Json]) -> Iterator[Json]:
    made: dict[str, list[Json]] = {}
    for artifact in manifest["artifacts"]:
        made.setdefault(artifact["job"], []).append(artifact)
    for job in manifest["jobs"]:
        results = dict.fromkeys(artifact["path"] for artifact in made.get(job["folder"], ()))
        read = {path for artifact in made.get(job["folder"], ()) for path in artifact["inputs"] if path not in results}
        yield {
            "@id": f"#job/{_quoted(job['folder'])}",
            "@type": "CreateAction",
            "name": job["stage"],
            "description": "\n".join(map(" ".join, job["commands"])),
            "startTime": job.get("started"),
            "endTime": job.get("finished"),
            "instrument": {"@id": "#gpuwhy"},
            "object": [_link(entities[path]) for path in sorted(read) if path in entities],
            "result": [_link(entities[path]) for path in results],
        }
