"""Whether a finished attempt still stands for a job. Records decide, since a kill or a copy upsets file times."""

from collections.abc import Container
from pathlib import Path

from gpuwhy import files, messages
from gpuwhy.evidence import record
from gpuwhy.evidence.record import Finished
from gpuwhy.stages.settings import Job, Run


def stands(run: Run, job: Job, attempt: Finished, current: Container[str]) -> bool:
    """`current` holds the records of the attempts that stand for earlier jobs.

    Raw evidence may be large, so it is not hashed here, but when it is read. An edit to it is then an error.
    """
    return _is_of(run, job, attempt, current) and not _damaged(run, attempt, hashing=not job.is_raw)


def measured_earlier(run: Run, job: Job, current: Container[str]) -> Finished | None:
    """A whole measurement that stands for the job, though its slot does not name it."""
    results = Path(run.results)
    for folder in record.successes(job.folder(run)):
        attempt = Finished.read(results, folder.relative_to(results).as_posix())
        if _is_of(run, job, attempt, current):
            if not (damaged := _damaged(run, attempt, hashing=True)):
                return attempt
            messages.say(f"{damaged} is missing or has changed, so it must be measured again")
            break
    return None


def _is_of(run: Run, job: Job, attempt: Finished, current: Container[str]) -> bool:
    if job.is_raw and run.machine is None:
        matches = attempt.folder == f"{run.root}/{job.name}/{run.available.get(job.name)}"
    else:
        matches = attempt.record.get("fingerprint") == job.fingerprint
    is_replaced = record.number(attempt.folder) <= run.set_aside.get(job.name, 0)
    return matches and not is_replaced and all(path in current for path in attempt.needs)


def _damaged(run: Run, attempt: Finished, *, hashing: bool) -> Path | None:
    for name, output in attempt.record["outputs"].items():
        path = Path(run.results, attempt.relative(name))
        if hashing and not (path.is_file() and files.sha256(path) == output["sha256"]):
            return path
        if not (hashing or output["private"] or path.is_file()):
            return path
    return None
