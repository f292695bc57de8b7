"""Copy, move and remove places. Only a free place is ever changed."""

from __future__ import annotations

import errno
import fcntl
import os
import stat

from gpuwhy.harness.held import changes, paths, real

_FICLONE = 0x40049409
_CHUNK_BYTES = 1 << 20


def copy(source: str, target: str, with_contents: bool = True) -> None:
    """A folder is copied as the program sees it."""
    assert changes.is_free(target)
    found = real.calls.lstat(source)
    if stat.S_ISLNK(found.st_mode):
        real.calls.symlink(real.calls.readlink(source), target)
        return
    if stat.S_ISDIR(found.st_mode):
        real.calls.mkdir(target)
        for name in paths.names_in(source):
            copy(paths.child(source, name).place, f"{target}/{name}")
    elif not stat.S_ISREG(found.st_mode):
        real.calls.mknod(target, found.st_mode, found.st_rdev)
    elif with_contents:
        _copy_bytes(source, target)
    else:
        real.open_file(target, "wb").close()
    real.calls.chmod(target, stat.S_IMODE(found.st_mode))
    real.calls.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))


def _copy_bytes(source: str, target: str) -> None:
    with real.open_file(source, "rb") as old, real.open_file(target, "wb") as new:
        try:
            fcntl.ioctl(new, _FICLONE, old.fileno())  # Btrfs and XFS share the blocks, at once
        except OSError:
            while chunk := old.read(_CHUNK_BYTES):
                new.write(chunk)


def copy_over(source: str, target: str) -> None:
    """Nobody sees half a copy."""
    partial = f"{os.path.dirname(target)}/.gpuwhy-{os.urandom(8).hex()}"
    try:
        copy(source, partial)
        real.calls.rename(partial, target)
    finally:
        remove(partial)


def move(source: str, target: str) -> None:
    """The shadow and the overlay put a border between folders that the program knows to be on one disk."""
    assert changes.is_free(source) and changes.is_free(target)
    try:
        real.calls.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy_over(source, target)
        remove(source)


def remove(place: str) -> None:
    assert changes.is_free(place)
    found = real.status(place)
    if found and stat.S_ISDIR(found.st_mode):
        for name in real.calls.listdir(place):
            remove(f"{place}/{name}")
        real.calls.rmdir(place)
    elif found:
        real.calls.unlink(place)
