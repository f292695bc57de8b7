"""Folders for files that a command needs only while it runs. What a killed command leaves, the next one removes.

Each holds a lock, which the kernel frees however its process ends. The lock's file is named after its folder and
names this machine. So a folder of the user's, a copy, and the scratch of another node that shares the disk all stay.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "gpuwhy-"


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield an empty folder that only this user can enter. Give a `parent` to rename a file out of it."""
    sweep(parent)
    outer = Path(tempfile.mkdtemp(prefix="." * bool(parent) + _PREFIX, dir=parent)).absolute()
    with (outer / "new").open("w") as lock:
        try:
            with suppress(OSError):  # on a file system with no locks, no sweep can take one either
                fcntl.flock(lock, fcntl.LOCK_EX)
            print(*_machine(), sep="\n", file=lock, flush=True)
            (outer / "new").rename(_lock(outer))  # only now can a sweep see it
            (outer / "in").mkdir()
            yield outer / "in"
        finally:
            shutil.rmtree(outer / "in", ignore_errors=True)
            lock.close()  # a network file system keeps a folder that has an open file
            shutil.rmtree(outer, ignore_errors=True)


def sweep(parent: Path | None = None) -> None:
    """Remove the scratch of this user's commands that were killed."""
    with suppress(OSError):
        for outer in Path(parent or tempfile.gettempdir()).glob(f"{'.' * bool(parent)}{_PREFIX}*"):
            with suppress(OSError):
                if outer.is_symlink() or outer.stat().st_uid != os.getuid():
                    continue
                with _lock(outer).open("r+", errors="replace") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if _machine().isdisjoint(lock.read().splitlines()):
                        continue
                shutil.rmtree(outer / "in", ignore_errors=True)  # the lock goes last, since this may be killed too
                shutil.rmtree(outer)


def _lock(outer: Path) -> Path:
    return outer / f"{outer.name.removeprefix('.').removeprefix(_PREFIX)}.lock"


def _machine() -> set[str]:
    """Either will do: a restart keeps the name, and a new container keeps the boot."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return {os.uname().nodename, *(boot.read_text().split() if boot.exists() else ())}
