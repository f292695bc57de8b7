"""What an archive adds for other tools: RO-Crate metadata, the workflow's files, and a list for `sha256sum -c`.

All follow from the manifest alone, and `verify` writes them again to check them. So a change to their bytes needs a
new `FORMAT`, with the old form kept for old archives.
"""

import hashlib
from collections.abc import Iterator
from urllib.parse import quote

from gpuwhy import files
from gpuwhy.audit import workflow_run
from gpuwhy.audit.workflow_run import link, links
from gpuwhy.evidence import older
from gpuwhy.evidence.manifest import MANIFEST
from gpuwhy.files import Json

PLAIN_CRATE = 2  # the first format with RO-Crate metadata
FORMAT = 3  # a Workflow Run Crate
METADATA = "ro-crate-metadata.json"
SUMS = "SHA256SUMS"
_RO_CRATE = "https://w3id.org/ro/crate/1.1"
_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r"})


def format_for(manifest: Json) -> int:
    """Older results do not say which workflow ran, and today's may be another."""
    return FORMAT if "workflow" in manifest else PLAIN_CRATE


def additions(manifest: Json, manifest_sha256: str) -> dict[str, bytes]:
    if (version := older.archive_format(manifest)) < PLAIN_CRATE:
        return {}
    texts = manifest["workflow"] if version > PLAIN_CRATE else {}
    workflow = {path: text.encode(errors="replace") for path, text in texts.items()}
    of_workflow = {path: hashlib.sha256(content).hexdigest() for path, content in workflow.items()}
    metadata = files.to_json(_metadata(manifest, manifest_sha256, of_workflow)).encode()
    sums = {MANIFEST: manifest_sha256, METADATA: hashlib.sha256(metadata).hexdigest(), **of_workflow}
    sums |= {artifact["path"]: artifact["sha256"] for artifact in manifest["artifacts"] if not artifact["withheld"]}
    lines = "".join(_line(path, sha256) for path, sha256 in sums.items())
    return {METADATA: metadata, SUMS: lines.encode("utf-8", "surrogateescape"), **workflow}


def _line(path: str, sha256: str) -> str:
    """sha256sum marks a line whose name has an escape with a backslash."""
    escaped = path.translate(_ESCAPES)
    return "\\" * (escaped != path) + f"{sha256}  {escaped}\n"


def _quoted(path: str) -> str:
    return quote(path, errors="surrogateescape")


def _metadata(manifest: Json, manifest_sha256: str, of_workflow: dict[str, str]) -> Json:
    added = [(MANIFEST, manifest_sha256, "manifest"), *((*each, "workflow") for each in of_workflow.items())]
    own: list[Json] = [{"path": path, "sha256": sha, "stage": stage, "withheld": False} for path, sha, stage in added]
    entities = {artifact["path"]: _file(artifact) for artifact in (*own, *manifest["artifacts"])}
    actions = list(_actions(manifest, entities))
    evidence = manifest["evidence"]
    root = {
        "@id": "./",
        "@type": "Dataset",
        "name": f"{manifest['study']}: the results of a gpuwhy study",
        "description": f"{evidence.get('statement', '')} Check it with `gpuwhy verify`.",
        "datePublished": evidence.get("date"),  # of the last measurement: the day of packing would change the bytes
        "license": "No licence is stated here; ask the study's author.",
        "mainEntity": {"@id": "report.html"},
        "hasPart": [link(entity) for entity in entities.values() if entity["@type"] == "File"],
        "mentions": [link(entity) for entity in (*entities.values(), *actions) if entity["@type"] != "File"],
    }
    descriptor = {"@id": METADATA, "@type": "CreativeWork", "conformsTo": {"@id": _RO_CRATE}, "about": link(root)}
    tool = {"@id": "#gpuwhy", "@type": "SoftwareApplication", "name": "gpuwhy", "version": manifest.get("gpuwhy")}
    of_run = workflow_run.describe(manifest, descriptor, root, entities) if of_workflow else []
    return {
        "@context": [f"{_RO_CRATE}/context", {"sha256": "http://schema.org/sha256"}],
        "@graph": [descriptor, root, tool, *of_run, *entities.values(), *actions],
    }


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
            "object": [link(entities[path]) for path in sorted(read) if path in entities],
            "result": links(entities[path] for path in results),
        }
