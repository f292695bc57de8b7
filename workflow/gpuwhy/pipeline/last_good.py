"""Keep the last good result whole while a run replaces its top-level files. Links take no room."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from gpuwhy import files
from gpuwhy.evidence import user_files
from gpuwhy.evidence.manifest import MANIFEST
from gpuwhy.pipeline import clearing
from gpuwhy.scratch import scratch_folder

FOLDER = "last-good"
_MARK = ".last-good.json"  # the checksum of the kept manifest: the user may have a folder of that name too


def keep(results: Path) -> None:
    """A result that is not whole, or whose gate failed, never takes the place of one that was kept."""
    with suppress(OSError, ValueError, KeyError, TypeError), scratch_folder(results) as partial:
        artifacts = [each for each in files.read_json(results / MANIFEST)["artifacts"] if not each["withheld"]]
        failed = any(gate["status"] == "failed" for gate in files.read_json(results / "claims.json")["gates"])
        if failed or _is_current(results) or not all(files.stays_inside(each["path"]) for each in artifacts):
            return
        if all(files.sha256(results / each["path"]) == each["sha256"] for each in artifacts if "/" not in each["path"]):
            for path in (MANIFEST, *(each["path"] for each in artifacts)):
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
        user_files.discard(results / FOLDER, clearing.listed(results / FOLDER), results)
    (results / _MARK).unlink(missing_ok=True)


def _is_current(results: Path) -> bool:
    """Whether the top-level files are still the kept ones."""
    return (results / MANIFEST).is_file() and files.sha256(results / MANIFEST) == _kept(results)


def settle(results: Path) -> str | None:
    """For a run that ends with no new good result. Returns where the last one is."""
    if _is_current(results):
        drop(results)
        return f"the report in {results} is of an earlier run"
    return f"the last good result is whole in {results / FOLDER}" if _kept(results) else None
