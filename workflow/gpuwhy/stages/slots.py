"""A job's slot: its folder under `jobs`, which holds the files that its rule names.

Snakemake deletes a job's outputs before a rerun, and after a failure. So the outputs are links to the files of one
attempt, with a *receipt* that names that attempt, and no evidence is ever deleted.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from gpuwhy import files
from gpuwhy.evidence.record import JOBS, Finished
from gpuwhy.stages.settings import Job

SETTINGS, RECEIPT = "settings.json", "done.json"


def of(results: Path, job: Job) -> Path:
    return results / JOBS / job.slot


def ask(job: Job, slot: Path) -> None:
    """Have Snakemake run a job. It goes by a small input's content as well as its time, so that is new too."""
    vacate(slot)
    files.write_json(slot / SETTINGS, {"job": job.to_json(), "asked": datetime.now().isoformat()})


def fill(results: Path, slot: Path, job: Finished, outputs: Iterable[Path] = ()) -> None:
    """Those of `outputs` that the job did not write are left empty, as the trace of a variant whose gate failed is."""
    vacate(slot)
    for name, output in job.record["outputs"].items():
        if not (output["private"] or output.get("published") or "/" in name):
            link(slot / name, results / job.folder / name)
    files.write_json(slot / RECEIPT, {"attempt": job.folder, "sha256": job.sha256})
    for path in outputs:
        if not os.path.lexists(path):
            path.touch()


def link(path: Path, target: Path) -> None:
    with files.replacing(path) as partial:
        partial.symlink_to(os.path.relpath(target, path.parent))


def finished(results: Path, slot: Path) -> Finished | None:
    """None where the receipt is missing or torn, or its attempt's record is not as it was."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        receipt = files.read_json(slot / RECEIPT)
        job = Finished.read(results, receipt["attempt"])
        return job if job.sha256 == receipt["sha256"] else None
    return None


def vacate(slot: Path) -> None:
    (slot / RECEIPT).unlink(missing_ok=True)
    for path in slot.glob("*"):
        if path.is_symlink() or (path.is_file() and not path.stat().st_size):
            path.unlink()


def remove(slot: Path) -> None:
    """Whatever else is in it stays."""
    vacate(slot)
    (slot / SETTINGS).unlink(missing_ok=True)
    with suppress(OSError):
        slot.rmdir()
