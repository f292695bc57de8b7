"""Tell whether a forked worker reads through a file that its parent had opened.

All of them then share one position in that file, so one's `seek` moves another's `read`. Whether that spoils a given
sample is a matter of luck, and so the positions are watched, and not the samples.
"""

from __future__ import annotations

import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_DESCRIPTORS = Path("/proc/self/fd")


class _Open(NamedTuple):
    descriptor: int
    inode: int
    size: int  # one that grows is being written, as a log is


class Positions:
    """Those of the files that this process has open for reading, as they are now."""

    def __init__(self) -> None:
        self._before = _positions()

    def moved(self) -> str | None:
        """The name of one that has moved since."""
        moved = (file for file, position in _positions().items() if self._before.get(file, position) != position)
        return next(((_DESCRIPTORS / str(file.descriptor)).readlink().name for file in moved), None)


def descriptors() -> list[int]:
    """Those that are open, less the standard streams."""
    return [number for path in _DESCRIPTORS.iterdir() if (number := int(path.name)) > 2]


def _positions() -> dict[_Open, int]:
    found = {}
    for descriptor in descriptors():
        with suppress(OSError):  # it was closed meanwhile
            status, access = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            if stat.S_ISREG(status.st_mode) and access != os.O_WRONLY:
                found[_Open(descriptor, status.st_ino, status.st_size)] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return found
