"""Make a work tree of one of the user's commits. Their repository is only read."""

import os
import shutil
from pathlib import Path

from gpuwhy.errors import GpuwhyError
from gpuwhy.scratch import scratch_folder
from gpuwhy.toolchain import process

# A hook sets these, and they would point every command here at the user's own repository.
_OF_A_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_ALTERNATES = ".git/objects/info/alternates"
_SUBMODULE = "160000"


def _git(folder: Path, *arguments: str | Path) -> str:
    env = {name: value for name, value in os.environ.items() if name not in _OF_A_REPOSITORY}
    argv = ["git", "-c", f"core.hooksPath={os.devnull}", *map(str, arguments)]
    finished = process.run(argv, cwd=folder, env=env | {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"})
    if finished.fault:
        raise GpuwhyError(f"git {finished.fault}")
    return os.fsdecode(finished.stdout).removesuffix("\n")


def top(folder: Path) -> Path:
    return Path(_git(folder, "rev-parse", "--show-toplevel"))


def commit(repository: Path, revision: str) -> str | None:
    try:
        found = _git(repository, "rev-parse", "--verify", "--end-of-options", revision)
        return _git(repository, "rev-parse", "--verify", "--end-of-options", f"{found}^{{commit}}")
    except GpuwhyError:
        return None


def tracked(repository: Path) -> set[str]:
    return set(_git(repository, "ls-files", "-z", "--recurse-submodules").split("\0"))


def has_objects(tree: Path) -> bool:
    return (tree / _ALTERNATES).is_file() and Path(os.fsdecode((tree / _ALTERNATES).read_bytes()[:-1])).is_dir()


def check_out(repository: Path, commit: str, tree: Path) -> None:
    """Whole or not at all. It is a clone that borrows the objects, since `git worktree` writes to the repository."""
    tree.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(tree.parent) as partial:
        _clone(repository, commit, partial / "tree")
        if not tree.exists():
            (partial / "tree").rename(tree)


def _clone(repository: Path, commit: str, tree: Path) -> None:
    objects = repository / _git(repository, "rev-parse", "--git-common-dir") / "objects"
    kind = _git(repository, "rev-parse", "--show-object-format")
    tree.mkdir(parents=True, exist_ok=True)
    _git(tree, "init", "--quiet", "--template=", f"--object-format={kind}")
    (tree / _ALTERNATES).write_bytes(os.fsencode(objects.resolve()) + b"\n")
    if (shallow := objects.with_name("shallow")).exists():
        shutil.copyfile(shallow, tree / ".git/shallow")
    # A build may ask `git describe` for its version.
    tags = _git(repository, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    (tree / ".git/packed-refs").write_bytes(os.fsencode(f"{tags}\n" * bool(tags)))
    _git(tree, "-c", f"lfs.storage={objects.resolve().with_name('lfs')}", "checkout", "--quiet", "--detach", commit)
    for entry in _git(tree, "ls-files", "-z", "--stage").split("\0"):
        head, _, name = entry.partition("\t")
        if head.startswith(_SUBMODULE) and (repository / name / ".git").exists():
            _clone(repository / name, head.split()[1], tree / name)
