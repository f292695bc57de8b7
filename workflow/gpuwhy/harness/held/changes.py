"""What the program has changed in the user's folders, kept in a journal that all of its processes share.

A *place* is a path as the kernel sees it, with no link in it. A place is *free* if it may really be changed: the
shadow, and the passing paths. Any other folder is *held*. For a name in a held folder, the journal says which place now
stands for it: a slot in the shadow, a real file that was renamed, or nothing.

The journal starts with its own length, which each process maps into memory. So a look for news costs no system call.
"""

from __future__ import annotations

import _thread
import fcntl
import mmap
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpuwhy.harness.held import real

OVERLAY_NAME = "gpuwhy-overlay"  # the source of the mount that toolchain/fence.py makes
GONE = ""
_HEADER_BYTES = 8

shadow = ""
folders: dict[str, dict[str, str]] = {}  # by held folder and name: the place, or GONE
homes: dict[str, tuple[str, str]] = {}  # the reverse
walked: dict[str, tuple[str, bool]] = {}  # paths.py's cache, which any news empties

_free: tuple[str, ...] = ()
_slots: dict[str, str] = {}
_length = memoryview(bytearray(_HEADER_BYTES)).cast("Q")
_read_bytes = 0
_threads = _thread.RLock()  # type: ignore[attr-defined, unused-ignore]
_is_locked = False


def start(folder: str, passing: Sequence[str]) -> None:
    global shadow, _free, _length
    os.makedirs(folder, exist_ok=True)
    shadow = os.path.realpath(folder)
    free = (shadow, "/dev", "/dev/shm", "/proc", "/sys", *passing, *_overlays())
    _free = tuple(os.path.realpath(path).rstrip("/") + "/" for path in free)
    with locked(), _journal() as journal:
        if not os.fstat(journal).st_size:
            os.write(journal, bytes(_HEADER_BYTES))
        _length = memoryview(mmap.mmap(journal, _HEADER_BYTES)).cast("Q")
    os.register_at_fork(after_in_child=_forget_locks)


def _overlays() -> list[str]:
    """The kernel holds back writes to these. Left to it, they are seen by C libraries and other programs too."""
    try:
        with open("/proc/self/mountinfo", "rb") as file:
            mounts = [line.split()[4] for line in file if f" - overlay {OVERLAY_NAME} ".encode() in line]
    except OSError:
        return []
    return [os.fsdecode(mount.decode("unicode_escape").encode("latin-1")) for mount in mounts]


def is_free(place: str) -> bool:
    return (place + "/").startswith(_free)


def catch_up() -> bool:
    """Read the other processes' news. False while no held folder has changed."""
    if _length[0] != _read_bytes:
        _read_news()
    return bool(folders)


def _read_news() -> None:
    global _read_bytes, walked
    with _threads, _journal() as journal:
        start, end = _read_bytes, _length[0]
        fields = iter(os.fsdecode(os.pread(journal, end - start, _HEADER_BYTES + start)).split("\0"))
        for folder, name, place in zip(fields, fields, fields):
            if folder:
                _apply(folder, name, place)
        walked = {}
        _read_bytes = end


def _apply(folder: str, name: str, place: str) -> None:
    _slots.setdefault(folder, f"{shadow}/{len(_slots)}")
    if not name:
        return
    names = folders.setdefault(folder, {})
    if homes.get(names.get(name, GONE)) == (folder, name):
        del homes[names[name]]
    names[name] = place
    if place:
        homes[place] = folder, name
    # `import` lists a folder again only when its time changes, and a held folder's never does.
    finder = sys.path_importer_cache.get(folder)
    if finder and hasattr(finder, "invalidate_caches"):
        finder.invalidate_caches()


def record(*news: tuple[str, str, str]) -> None:
    """Each is a held folder, a name and its place. Other processes see all of them or none."""
    text = os.fsencode("".join(f"{field}\0" for change in news for field in change))
    with locked(), _journal() as journal:
        written = 0
        while written < len(text):
            written += os.pwrite(journal, text[written:], _HEADER_BYTES + _length[0] + written)
        _length[0] += written
        catch_up()


def forget_walks() -> None:
    """A free link or folder has changed, so a path may lead elsewhere now, in any process."""
    if catch_up():
        record(("", "", ""))


def slots(folder: str) -> str:
    """The folder in the shadow that takes a held folder's new files, under their own names."""
    with locked():
        if folder not in _slots:
            record((folder, "", ""))
        if not real.status(_slots[folder]):
            real.calls.mkdir(_slots[folder])
        return _slots[folder]


@contextmanager
def locked() -> Iterator[None]:
    """One change at a time among all threads and processes, so that O_EXCL and mkdir still work as locks."""
    global _is_locked
    with _threads:
        if _is_locked:
            yield
            return
        with _journal() as journal:
            try:
                _is_locked = True
                fcntl.flock(journal, fcntl.LOCK_EX)
                catch_up()
                yield
            finally:
                fcntl.flock(journal, fcntl.LOCK_UN)  # closing would not do, if another thread has forked meanwhile
                _is_locked = False


@contextmanager
def _journal() -> Iterator[int]:
    """It is opened for each use, since a program may close descriptors that it doesn't know."""
    journal = real.calls.open(f"{shadow}/journal", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield journal
    finally:
        os.close(journal)


def _forget_locks() -> None:
    global _threads, _is_locked
    _threads, _is_locked = type(_threads)(), False
