"""Give each variant that is a git revision its own work tree, in the results."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gpuwhy import files
from gpuwhy.collect import work_tree_files
from gpuwhy.errors import GpuwhyError
from gpuwhy.study import sources
from gpuwhy.study.folders import COMMIT, SHORT, TREES, Folders
from gpuwhy.study.model import Study, Subject
from gpuwhy.toolchain import git


def prepare(study: Study, results: Path) -> Folders:
    subjects = [subject for subject in study.subjects if subject.revision]
    if not subjects:
        return Folders(study.folder, results)
    try:
        top = git.top(study.folder)
    except GpuwhyError as error:
        raise GpuwhyError(f"{study.path}: `revision` needs the study file to be in a git checkout; {error}") from None
    commits = {subject.revision or "": subject for subject in subjects}
    found = {revision: _commit(study, subject, top) for revision, subject in commits.items()}
    folders = Folders(study.folder, results, found, study.folder.resolve().relative_to(top.resolve()).as_posix())
    tracked = git.tracked(top)
    for subject in subjects:
        work_tree_files.lend(
            study, subject, folders, _tree(study, folders, top, found[subject.revision or ""]), tracked
        )
    return folders


def sources_of(study: Study, subject: Subject, folders: Folders) -> tuple[list[str], list[str]]:
    """Those of its build, and those of its runs."""
    if (commit := folders.commit(subject)) is None:
        return sources.of_build(study, subject), sources.of_run(study, subject)
    there = replace(study, folder=folders.of(subject), path=folders.of(subject) / study.path.name)
    pin = os.path.relpath(folders.tree(commit) / COMMIT, there.folder)
    # The commit stands for all that git has, so a glob that an older revision doesn't match is no fault.
    pinned = replace(subject, sources=(pin, *(each for each in subject.sources if sources.matches(there, each))))
    try:
        build, run = sources.of_build(there, pinned), sources.of_run(there, pinned)
    except GpuwhyError as error:
        cause = str(error).removeprefix(f"{there.path}: ")
        raise GpuwhyError(f"{study.path}: at revision {subject.revision}, {cause}") from None
    return [folders.name(subject, name) for name in build], [folders.name(subject, name) for name in run]


def about(subject: Subject, folders: Folders, names: Iterable[str]) -> dict[str, object]:
    """For the record of its gate. `names` are its sources."""
    if (commit := folders.commit(subject)) is None:
        return {}
    tree = folders.tree(commit)
    used = {os.path.relpath(folders.source(name), tree) for name in names}
    return {"commit": commit, "lent": sorted(used.intersection(work_tree_files.lent(tree)))}


def prune(folders: Folders) -> None:
    """A revision such as HEAD names another commit each day."""
    current = {folders.tree(commit).name for commit in folders.commits.values()}
    for tree in (folders.results / TREES).glob("[0-9a-f]" * SHORT):
        if tree.name not in current:
            shutil.rmtree(tree, ignore_errors=True)


def _commit(study: Study, subject: Subject, top: Path) -> str:
    if commit := git.commit(top, subject.revision or ""):
        return commit
    raise GpuwhyError(
        f'{study.path}: variant "{subject.variant}" is at revision "{subject.revision}", and git knows no such commit; '
        "check its name, or fetch it"
    )


def _tree(study: Study, folders: Folders, top: Path, commit: str) -> Path:
    tree = folders.tree(commit)
    try:
        if tree.exists() and not git.has_objects(tree):  # the repository has moved
            shutil.rmtree(tree)
        if not tree.exists():
            git.check_out(top, commit, tree)
    except GpuwhyError as error:
        raise GpuwhyError(f"{study.path}: can't check out {commit[:SHORT]} into {tree}: {error}") from None
    if not (tree / COMMIT).exists():
        files.write_text(tree / COMMIT, f"{commit}\n")
        files.write_text(tree / ".git/info/exclude", f"/{COMMIT}\n")
    (tree / folders.inner).mkdir(parents=True, exist_ok=True)
    return tree
