"""`gpuwhy run`, and what it did to the verdicts and the times."""

import asyncio
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from gpuwhy.audit import compare as comparing
from gpuwhy.audit.setups import Result
from gpuwhy.errors import FAILED, GpuwhyError
from gpuwhy.mcp import results, threads
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import Arguments, Pager, Progress
from gpuwhy.mcp.tools import compare, verdicts
from gpuwhy.pipeline import running
from gpuwhy.scratch import scratch_folder
from gpuwhy.study import document, sources
from gpuwhy.study.model import Study

_ONE_RUN = asyncio.Lock()  # so that a reply is of its own run


class Given(Arguments):
    path: str = Field(description="A study file, or the folder of a study.yaml.")
    rerun: str | None = Field(None, description="Redo this stage and what follows it, such as timing.")
    variant: str | None = Field(None, description="With rerun: only this variant's jobs.")


class SinceLastRun(compare.Changes):
    old_manifest_sha256: str


class Ran(verdicts.Verdicts):
    since_last_run: SinceLastRun | None = Field(
        default=None, description="Each variant against itself in the results that this run replaced, if timed anew."
    )
    moved: list[str] | None = Field(default=None, description="The user's files that were in the way. Tell the user.")


async def run_study(root: Root, given: Given, progress: Progress) -> Ran:
    """Run a study into results/NAME: build, check each variant's answer, time, profile, and judge its claims. Only what
    an edit changed is redone. A failed gate means that the answer is wrong. To test an edit, make it a new variant
    and read comparisons; or edit in place and read since_last_run, which is weaker, as the two were not interleaved.
    It may take minutes, and reports progress. For more pages, use verdicts."""
    if _ONE_RUN.locked():
        await progress("waiting: another run is in progress")
    async with _ONE_RUN:
        study = await threads.in_turn(lambda: _study(root, given))
        folder = root.folder / "results" / study.name
        config = running.config_of(study.path, given.rerun, given.variant)
        with scratch_folder() as scratch:
            old = await threads.in_turn(lambda: _set_aside(root, folder, scratch))
            ended = await threads.run(running.Run(config, folder=root.folder), progress)
            return await threads.in_turn(lambda: _reply(root, folder, ended, old, Pager(given)))


def _study(root: Root, given: Given) -> Study:
    """Refuses one that would have gpuwhy itself read or write outside the root. Its commands can do anything."""
    if (path := root.path(given.path)).is_dir():
        path = root.path(path / "study.yaml")
    if not path.is_file():
        raise GpuwhyError(f"{path}: no such study file; give one under the root")
    study = document.read(path).study()
    for name in sorted(_sources(study)):
        if not root.holds(study.folder / name):
            raise GpuwhyError(
                f'{path}: its source "{name}" is outside the root, {root.folder}; '
                "move it under the root, or start the server with another --root"
            )
    for written in (".snakemake", "results/recorded", f"results/{study.name}"):
        if (folder := root.path(written)).is_dir():
            root.check_tree(folder)
    return study


def _sources(study: Study) -> set[str]:
    """But for the programs that it starts: a virtual environment's Python is a link to the system's."""
    names, programs = set(sources.of_rules(study)), set()
    for subject in study.subjects:
        names |= {*sources.of_build(study, subject), *sources.of_run(study, subject)}
        programs |= {os.path.normpath(command[0]) for command in subject.all_commands if command}
    return names - programs


def _set_aside(root: Root, folder: Path, scratch: Path) -> Result | None:
    """A copy of the last results, which the run replaces. None where there are no sound ones."""
    with suppress(GpuwhyError), results.opened(root, folder) as last:
        for artifact in last.result.manifest["artifacts"]:
            if not (artifact["private"] or artifact["withheld"]):
                (scratch / artifact["path"]).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / artifact["path"], scratch / artifact["path"])
        return replace(last.result, folder=scratch)
    return None


def _reply(root: Root, folder: Path, ended: running.Ran, old: Result | None, pager: Pager) -> Ran:
    if ended.status and ended.status != FAILED:
        raise GpuwhyError(ended.fault)
    try:
        with results.opened(root, folder) as new:
            since = _since(old, new.result, pager) if old else None
            found = verdicts.of_results(new, pager)
    except GpuwhyError:
        if ended.status:
            raise GpuwhyError(ended.fault) from None
        raise
    if ended.status and found.gates_passed:  # then it is not a gate that failed, and these results are older
        raise GpuwhyError(ended.fault)
    return Ran(**dict(found), since_last_run=since, moved=list(ended.moved) or None)


def _since(old: Result, new: Result, pager: Pager) -> SinceLastRun | None:
    timed = [{a["sha256"] for a in side.manifest["artifacts"] if a["stage"] == "timing"} for side in (old, new)]
    if timed[0] != timed[1]:
        with suppress(GpuwhyError):  # no variant was timed in both
            changes = compare.changes(comparing.compare(old, new), pager, "since_last_run.")
            return SinceLastRun(**dict(changes), old_manifest_sha256=old.manifest_sha256)
    return None
