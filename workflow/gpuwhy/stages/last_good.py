"""Keep the last good result whole while a run replaces its top-level files. Links take no room."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from gpuwhy import files
from gpuwhy.evidence import user_files
from gpuwhy.evidence.manifest import MANIFEST, seal_holds
from gpuwhy.scratch import scratch_folder

FOLDER = "last-good"
_MARK = ".last-good.json"  # the checksum of the kept manifest: the user may have a folder of that name too


def listed(folder: Path) -> dict[str, str]:
    """The checksum of a result's manifest, and of each file that it lists. Empty where gpuwhy did not write it."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        path = folder / MANIFEST
        if path.is_file() and seal_holds(path.read_bytes()):
            artifacts = files.read_json(path)["artifacts"]
            return {path.name: files.sha256(path), **{each["path"]: each["sha256"] for each in artifacts}}
    return {}


def has_failed_gate(outcome: files.Json) -> bool:
    return any(gate["status"] == "failed" for gate in outcome["gates"])


def _is_good(results: Path) -> bool:
    """Whether the top-level files are those of one whole result, whose gates passed."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        top = {name: sha256 for name, sha256 in listed(results).items() if "/" not in name}
        is_whole = bool(top) and all(files.sha256(results / name) == sha256 for name, sha256 in top.items())
        return is_whole and not has_failed_gate(files.read_json(results / "claims.json"))
    return False


def keep(results: Path) -> None:
    """A result that is not whole, or whose gate failed, never takes the place of one that was kept."""
    if not _is_good(results):
        return
    with suppress(OSError), scratch_folder(results) as partial:
        present = [each["path"] for each in files.read_json(results / MANIFEST)["artifacts"] if not each["withheld"]]
        for path in filter(files.stays_inside, (MANIFEST, *present)):
            (partial / path).parent.mkdir(parents=True, exist_ok=True)
            _link(results / path, partial / path)
        drop(results)
        if os.path.lexists(results / FOLDER):
            user_files.move_aside(results / FOLDER, results, Path())
        files.write_json(results / _MARK, {"sha256": files.sha256(partial / MANIFEST)})
        partial.rename(results / FOLDER)


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # some file systems have no links
        shutil.copyfile(source, target)


def _kept(results: Path) -> str | None:
    """The checksum of the kept result's manifest, or None where gpuwhy has kept none."""
    with suppress(OSError):
        sha256 = files.sha256(results / FOLDER / MANIFEST)
        if sha256 == files.read_mapping(results / _MARK).get("sha256") and not (results / FOLDER).is_symlink():
            return sha256
    return None


def drop(results: Path) -> None:
    if _kept(results):
        user_files.discard(results / FOLDER, listed(results / FOLDER), results)
    (results / _MARK).unlink(missing_ok=True)


def whereabouts(results: Path) -> str | None:
    """For a run that ends with no new good result: where the last one is."""
    if _kept(results):
        return f"the last good result is whole in {results / FOLDER}"
    return f"the report in {results} is of an earlier run" if _is_good(results) else None
