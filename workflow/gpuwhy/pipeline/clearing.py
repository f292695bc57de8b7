"""Remove what a results folder no longer needs. Whatever of the user's lies among it is moved aside, not lost."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpuwhy import files
from gpuwhy.evidence import keys, record, user_files
from gpuwhy.evidence import manifest as manifests
from gpuwhy.pipeline.plan import DERIVED
from gpuwhy.pipeline.stages import PUBLISHED, STAGES

_JOB = f"*-{'[0-9a-f]' * keys.KEY_DIGITS}"
_PARTIAL = f".*.{'[0-9a-f]' * 8}.partial"  # as `files.replacing` names it


def listed(folder: Path) -> dict[str, str]:
    """The checksum of a result's manifest, and of each file that it lists. Empty where gpuwhy did not write it."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        path = folder / manifests.MANIFEST
        if path.is_file() and manifests.seal_holds(path.read_bytes()):
            artifacts = files.read_json(path)["artifacts"]
            return {path.name: files.sha256(path), **{each["path"]: each["sha256"] for each in artifacts}}
    return {}


def make_way(results: Path, stage: str) -> None:
    """Move aside whatever has the name of one of a stage's top-level files, and is not as a job wrote it."""
    for path in filter(os.path.lexists, (results / name for name in PUBLISHED[stage])):
        jobs = map(record.read, (results / DERIVED / stage).glob("*/attempt-*"))
        written = {job.get("outputs", {}).get(path.name, {}).get("sha256") for job in jobs}
        sha256 = files.sha256(path) if path.is_file() and not path.is_symlink() else ""
        if sha256 not in written and sha256 != listed(results).get(path.name):
            user_files.move_aside(path, results, Path())


def prune_derived(results: Path, current: Iterable[Path]) -> None:
    """Derived files can be made again, so only the current attempts stay. Raw evidence is never removed."""
    current = set(current)
    for job in [job for stage in STAGES for job in (results / DERIVED / stage).glob(_JOB)]:
        for attempt in set(attempts := record.attempts(job)) - current:
            if (outputs := record.read(attempt).get("outputs")) is None:  # it was killed
                shutil.rmtree(attempt, ignore_errors=True)
            else:
                made = {name: each["sha256"] for name, each in outputs.items()}
                user_files.discard(attempt, made | {record.RECORD: files.sha256(attempt / record.RECORD)}, results)
        if attempts and current.isdisjoint(attempts):
            (job / "done.json").unlink(missing_ok=True)
            user_files.discard(job, {}, results)


def sweep(results: Path) -> None:
    """What a killed run was in the middle of. Only the run that holds the results' lock may call this."""
    shutil.rmtree(results / ".jit", ignore_errors=True)
    for folder in ("", f"{record.LIVE}/sources/*/", "recorded/**/"):
        for path in results.glob(folder + _PARTIAL):
            path.unlink()
