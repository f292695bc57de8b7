"""Write the results folder's top-level files. They have fixed paths, so each replaces an earlier run's."""

import os
from collections.abc import Mapping
from pathlib import Path

from gpuwhy import files
from gpuwhy.evidence import record, user_files
from gpuwhy.stages import PUBLISHED, last_good
from gpuwhy.stages.task import Task


def publish(task: Task, texts: Mapping[str, str]) -> None:
    withdraw(task.results, task.job.stage)
    for name, text in texts.items():
        task.attempt.publish(name, text)


def withdraw(results: Path, stage: str) -> None:
    """Remove a stage's files, and all that described them. One that is not as a job wrote it is moved aside."""
    last_good.keep(results)
    order, listed = list(PUBLISHED), last_good.listed(results)
    for later in order[order.index(stage) :]:
        jobs = [record.read(attempt) for attempt in (results / record.DERIVED / later).glob("*/attempt-*")]
        for path in filter(os.path.lexists, (results / name for name in PUBLISHED[later])):
            written = {job.get("outputs", {}).get(path.name, {}).get("sha256") for job in jobs}
            if path.is_file() and not path.is_symlink() and files.sha256(path) in {*written, listed.get(path.name)}:
                path.unlink()
            else:
                user_files.move_aside(path, results, Path())
