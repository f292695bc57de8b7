"""Locks that the system releases however their holder dies, so none is ever removed by hand."""

import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

FOLDER_VARIABLE = "GPUWHY_LOCKS"
_SHARED_FOLDER = "/tmp"  # not TMPDIR, which differs between users and jobs
_POLL_S = 0.05
_LEAST_QUIET_S, _MOST_QUIET_S = 20.0, 300.0
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # as on some network file systems


def of_device(name: str) -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or _SHARED_FOLDER) / f"gpuwhy-{name}.lock"


@contextmanager
def turn(path: Path, on_wait: Callable[[], None], most_s: float | None = None) -> Iterator[bool]:
    """Yields whether the turn came in time. `on_wait` is called again now and then, or a wait looks like a hang."""
    with os.fdopen(_open(path), "rb") as held:
        start, remind_s = time.monotonic(), _LEAST_QUIET_S
        if not (taken := _take(held.fileno())):
            on_wait()
        while not taken and (most_s is None or time.monotonic() - start < most_s):
            time.sleep(_POLL_S)
            taken = _take(held.fileno())
            if not taken and (waited_s := time.monotonic() - start) >= remind_s:
                remind_s = waited_s + min(max(waited_s / 2, _LEAST_QUIET_S), _MOST_QUIET_S)
                on_wait()
        yield taken


def _open(path: Path) -> int:
    """Another user's file in /tmp can be opened for reading, and only without O_CREAT. NFS locks need writing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, (os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY) | os.O_NOFOLLOW)
    os.fchmod(descriptor, 0o666)
    return descriptor


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    return True
