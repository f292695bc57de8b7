"""Remove what a results folder no longer needs. Whatever of the user's lies among it is moved aside, not lost."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from gpuwhy import files
from gpuwhy.collect import jit
from gpuwhy.evidence import keys, record, user_files
from gpuwhy.evidence.record import JOBS
from gpuwhy.stages import CONCLUDE, STAGES, slots

_JOB = f"*-{'[0-9a-f]' * keys.KEY_DIGITS}"
_PARTIAL = f".*.{'[0-9a-f]' * 8}.partial"  # as `files.replacing` names it


def prune(results: Path, current: Iterable[Path]) -> None:
    """Derived files can be made again, so only the current attempts stay. Raw evidence is never removed."""
    current = set(current)
    names = {(attempt.parent.parent.name, attempt.parent.name) for attempt in current}
    for stage in (*STAGES, CONCLUDE):
        for job in (results / record.DERIVED / stage).glob(_JOB):
            for attempt in set(attempts := record.attempts(job)) - current:
                _discard(attempt, results)
            if attempts and current.isdisjoint(attempts):
                user_files.discard(job, {}, results)
        for slot in (results / JOBS / stage).glob(_JOB):
            if (stage, slot.name) not in names:
                slots.remove(slot)


def _discard(attempt: Path, results: Path) -> None:
    if (outputs := record.read(attempt).get("outputs")) is None:  # it was killed
        shutil.rmtree(attempt, ignore_errors=True)
    else:
        made = {name: each["sha256"] for name, each in outputs.items()}
        user_files.discard(attempt, made | {record.RECORD: files.sha256(attempt / record.RECORD)}, results)


def sweep(results: Path) -> None:
    """What a killed run was in the middle of. Only the run that holds the results' lock may call this."""
    shutil.rmtree(results / jit.WORKING, ignore_errors=True)
    for folder in ("", f"{JOBS}/", f"{record.LIVE}/sources/*/", "recorded/**/"):
        for path in results.glob(folder + _PARTIAL):
            path.unlink()
