"""Check that the manifest, the jobs' records, the logs, the sources and claims.json all tell one story."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from gpuwhy import files
from gpuwhy.evidence import keys, older, record
from gpuwhy.evidence import manifest as manifests
from gpuwhy.evidence.attempt import LOG, source_path
from gpuwhy.evidence.manifest import MANIFEST, PUBLISHED, SOURCE, Broken
from gpuwhy.files import Json

Fault = tuple[str, str]  # a path, and what is wrong with it
_MALFORMED = (KeyError, TypeError, AttributeError, ValueError)
_ROOTS = {"live": record.LIVE, "recorded": r"recorded/[0-9a-f]+"}


def faults(folder: Path, manifest: Json) -> list[Fault]:
    """Call it once the files' checksums hold."""
    artifacts = {artifact["path"]: artifact for artifact in manifest["artifacts"]}
    found = list(_of_manifest(manifest))
    vouched: set[str] = set()
    for job in manifest["jobs"]:
        path = f"{job['folder']}/{record.RECORD}"
        try:
            if not _is_present(artifacts, path):
                raise Broken("is a job's record, and the manifest does not hold it")
            content = manifests.strict_json((folder / path).read_bytes())
            root = manifest["evidence"]["root"]
            stated = list(manifests.artifacts_of(job["folder"], content, artifacts[path]["sha256"], root))
            vouched |= {artifact["path"] for artifact in stated}
            vouched |= {path for other in older.other_attempts(job) for path in other["files"]}
            found += [(path, fault) for fault in _of_record(job, content, root)]
            found += _of_files(path, stated, record.inputs_of(content, root), artifacts)
            found += _of_log(folder, job, artifacts)
            found += _of_other_attempts(folder, job, artifacts)
        except Broken as error:
            found.append((path, str(error)))
        except _MALFORMED as error:
            found.append((path, f"is not a job's record ({type(error).__name__}: {error})"))
    if not found:
        found += [(path, "is in the manifest, but in no job's record") for path in artifacts if path not in vouched]
    return list(dict.fromkeys([*found, *_of_claims(folder, manifest, artifacts)]))


def _is_present(artifacts: dict[str, Json], path: str) -> bool:
    return path in artifacts and not artifacts[path]["withheld"]


def _of_manifest(manifest: Json) -> Iterator[Fault]:
    listed = Counter([*(a["path"] for a in manifest["artifacts"]), *(j["folder"] for j in manifest["jobs"])])
    yield from ((MANIFEST, f"lists {path} twice") for path, count in listed.items() if count > 1)
    evidence = manifest["evidence"]
    if not re.fullmatch(_ROOTS[evidence["origin"]], evidence["root"]):
        yield MANIFEST, f"calls its evidence {evidence['origin']}, but has it under {evidence['root']}"
    if "archived_from" in manifest and not manifests.is_archived_from(manifest, manifest["archived_from"]):
        yield MANIFEST, "has changed since it was archived: it is not the manifest that `archived_from` names"


def _of_record(job: Json, content: Json, root: str) -> Iterator[str]:
    repeated = manifests.entry_of(job["folder"], content)
    for name in (name for name in manifests.REPEATED if job.get(name) != repeated.get(name)):
        yield f"and the manifest disagree on its `{name}`"
    if content["status"] != "done":
        yield "is of a job that did not finish"
    measured = "machine" in content
    place = re.escape(f"{root if measured else record.DERIVED}/{content['stage']}/")
    if not re.fullmatch(rf"{place}[^/]+-{re.escape(content['key'])}/attempt-\d{{1,5}}", job["folder"]):
        yield "is not in the folder that its stage and key name"
    for name, output in content["outputs"].items():
        if output.get("published") and (measured or name not in PUBLISHED):
            yield f"says that it published {name}, which no such job does"
        if output["private"] and not measured:
            yield f"calls {name} private, which no derived file is"
    named = {sha256[: keys.KEY_DIGITS] for sha256 in content["sources"].values()}
    for path, sha256 in content["inputs"].items():
        if path.split("/")[1:2] != ["sources"]:
            continue
        if path != source_path(path.partition("/")[0], path, sha256):
            yield f"names the source {path}, which is not filed under its checksum"
        # Two absolute paths can be cleaned into one name, and the record then keeps only one of them.
        elif measured and sha256[: keys.KEY_DIGITS] not in named and not any("<" in n for n in content["sources"]):
            yield f"read the source {path}, and gives no such checksum among its `sources`"


def _of_files(path: str, stated: list[Json], inputs: dict[str, str], artifacts: dict[str, Json]) -> Iterator[Fault]:
    for artifact in stated:
        if (listed := artifacts.get(artifact["path"])) is None:
            yield artifact["path"], f"is in {path}, but not in the manifest"
            continue
        if listed.get("unused"):
            yield artifact["path"], f"is called unused, but {path} vouches for it"
        compared = ("sha256", "stage", "job", "inputs", *["private"] * (artifact["stage"] != SOURCE))
        if differing := [name for name in compared if listed[name] != artifact[name]]:
            yield artifact["path"], f"has another `{differing[0]}` in the manifest than in its job's record"
    for read, sha256 in inputs.items():
        if read in artifacts and artifacts[read]["sha256"] != sha256:
            yield read, "is not the file that a later job read: that job's record gives another SHA-256"


def _of_log(folder: Path, job: Json, artifacts: dict[str, Json]) -> Iterator[Fault]:
    path = f"{job['folder']}/{LOG}"
    logged = b"\n" + (folder / path).read_bytes() if _is_present(artifacts, path) else b""
    for command in map(" ".join, job["commands"]):
        if f"\n$ {command}\n".encode("utf-8", "backslashreplace") not in logged:
            yield path, f"does not show a command that its job's record lists: {command[:100]}"


def _of_other_attempts(folder: Path, job: Json, artifacts: dict[str, Json]) -> Iterator[Fault]:
    for other in older.other_attempts(job):
        path, log = (f"{other['folder']}/{name}" for name in (record.RECORD, LOG))
        beside = other["folder"].rpartition("/")[0] == job["folder"].rpartition("/")[0]
        if not (beside and all(each in (path, log) and _is_present(artifacts, each) for each in other["files"])):
            yield MANIFEST, f"lists files of {other['folder']} that are not its own log and record, or that it lacks"
            continue
        content = files.read_mapping(folder / path) if path in other["files"] else {}
        if any(other.get(name) != value for name, value in manifests.ending_of(content).items()):
            yield path, "and the manifest disagree on how that attempt ended"
        logged = content.get("outputs", {}).get(LOG)
        if logged and log in other["files"] and logged["sha256"] != artifacts[log]["sha256"]:
            yield log, "has another `sha256` in the manifest than in its attempt's record"


def _of_claims(folder: Path, manifest: Json, artifacts: dict[str, Json]) -> Iterator[Fault]:
    for path in (
        path for path in (*PUBLISHED, manifests.study_file(manifest)) if not _is_present(artifacts, path or "")
    ):
        yield (path, "is withheld, and no claim can be checked without it") if path else (MANIFEST, "has no study file")
        return
    try:
        outcome = manifests.strict_json((folder / "claims.json").read_bytes())
        summary = manifests.summary_of(outcome, manifest["evidence"]["root"])
    except (Broken, *_MALFORMED) as error:
        yield "claims.json", str(error) if isinstance(error, Broken) else "is not a gpuwhy claims file"
        return
    for name in (name for name, value in summary.items() if manifest[name] != value):
        yield MANIFEST, f"and claims.json disagree on `{name}`"


def unlisted_attempts(manifest: Json) -> list[str]:
    """Measurements whose attempt's number shows more tries than the manifest lists."""
    return [
        job["folder"]
        for job in manifest["jobs"]
        if "machine" in job and record.number(job["folder"]) > len(job.get("other_attempts", ())) + 1
    ]
