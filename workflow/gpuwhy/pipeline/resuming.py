"""Decide by content what is finished. Snakemake goes by receipts and their times, which a kill or a copy can upset."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuwhy import files, messages
from gpuwhy.evidence import record
from gpuwhy.pipeline.plan import Job, Plan
from gpuwhy.pipeline.stages import COLLECTING, PUBLISHED

RERUN = ".rerun.json"


def ask_again(plan: Plan, stages: Iterable[str], receipts: Iterable[str]) -> None:
    """Set aside the attempts of what is forced to rerun. The same request, made again before it ends, goes on."""
    live = plan.results / record.LIVE
    stages, named = sorted(set(stages) & set(COLLECTING)), sorted(Path(receipt).parent for receipt in receipts)
    asked = [*stages, *(f"{folder.parent.name}/{folder.name}" for folder in named)]
    if not asked:
        end_rerun(plan)
    elif plan.situation.check or files.read_mapping(plan.results / RERUN).get("asked") != asked:
        folders = [*named, *(folder for stage in stages for folder in (live / stage).glob("*"))]
        aside = {f"{folder.parent.name}/{folder.name}": len(record.attempts(folder)) for folder in folders}
        files.write_json(plan.results / RERUN, {"asked": asked, "aside": aside})


def end_rerun(plan: Plan) -> None:
    (plan.results / RERUN).unlink(missing_ok=True)


def set_aside(plan: Plan, job: Job) -> int:
    """How many of a job's attempts came before the rerun that is going on."""
    return int(files.read_mapping(plan.results / RERUN).get("aside", {}).get(job.name, 0))


def finished_attempt(plan: Plan, job: Job) -> Path | None:
    """A whole measurement of just this job, whose receipt was lost or looks too old."""
    current = {path for need in plan.with_needs(job.needs) if (path := _record_path(plan, need))}
    for attempt in reversed(record.attempts(plan.path(job).parent)[set_aside(plan, job) :]):
        found = record.read(attempt)
        if found.get("status") == "done" and found.get("receipt") == job.done and _records_read(found) <= current:
            damaged = [name for name, out in found["outputs"].items() if not _holds(attempt / name, out["sha256"])]
            if not damaged:
                return attempt
            messages.say(f"{attempt / damaged[0]} is missing or has changed, so it must be measured again")
            break
    return None


def stale(plan: Plan) -> list[Job]:
    """The jobs that have a receipt, yet rest on an attempt that has since been replaced, or are not whole."""
    plan = Plan(plan.situation)  # the selection may be stale itself, so its jobs are not added to the caller's plan
    with suppress(OSError, ValueError):
        plan.add_profiles()
    paths = {job: _record_path(plan, job) for job in plan.jobs.values() if plan.path(job).exists()}
    # A recording's records name their inputs where they were measured, so they are never replaced.
    current = {path.rsplit("/", 2)[0]: path for path in paths.values() if path}

    def is_stale(job: Job, path: str | None) -> bool:
        attempt = (plan.results / path).parent if path else None
        if attempt is None or "outputs" not in (found := record.read(attempt)):
            return True
        replaced = any(current.get(each.rsplit("/", 2)[0], each) != each for each in _records_read(found))
        return replaced or not all(_is_there(plan, job, attempt, *output) for output in found["outputs"].items())

    return [job for job, path in paths.items() if is_stale(job, path)]


def superseded(plan: Plan) -> list[Job]:
    """The jobs whose top-level files are of other settings. A rule that asks for such a file alone would accept it."""
    jobs = [job for job in (plan.claims, plan.report, plan.manifest) if not plan.path(job).exists()]
    return [job for job in jobs if any((plan.results / name).exists() for name in PUBLISHED[job.stage])]


def _is_there(plan: Plan, job: Job, attempt: Path, name: str, output: dict[str, Any]) -> bool:
    """Raw evidence may be large, so it is hashed only when it is read. An edit to it is then an error."""
    if job.is_raw:
        return bool(output["private"]) or (attempt / name).is_file()
    return _holds((plan.results if output.get("published") else attempt) / name, output["sha256"])


def _record_path(plan: Plan, job: Job) -> str | None:
    attempt = record.named_by(plan.path(job))
    return attempt and f"{job.root}/{job.name}/{attempt}/{record.RECORD}"


def _records_read(found: dict[str, dict[str, str]]) -> set[str]:
    return {path for path in found.get("inputs", ()) if path.endswith(f"/{record.RECORD}") and "/sources/" not in path}


def _holds(path: Path, sha256: str) -> bool:
    return path.is_file() and files.sha256(path) == sha256
