"""Follow one of the program's paths to its place, a name at a time, as the kernel would if the changes were real."""

from __future__ import annotations

import errno
import os
import stat
from typing import Any

from gpuwhy.harness.held import changes, real

_MOST_LINKS = 40  # the kernel's limit
_MOST_WALKS_KEPT = 100_000  # some tens of MB, for a dataset with a folder for each sample
NOT_NAMES = ("", ".", "..")


class Entry:
    """A name in a folder, which need not exist. `is_moved` says that the kernel alone would look somewhere else."""

    __slots__ = ("folder", "is_moved", "name", "place")

    def __init__(self, folder: str, name: str, place: str, is_moved: bool) -> None:
        self.folder, self.name, self.place, self.is_moved = folder, name, place, is_moved

    @property
    def is_held(self) -> bool:
        return not changes.is_free(join(self.folder, self.name))

    def status(self) -> os.stat_result | None:
        return real.status(self.place)


def join(folder: str, name: str) -> str:
    return f"/{name}" if folder == "/" else f"{folder}/{name}"


def of_descriptor(descriptor: int) -> str:
    return str(real.calls.readlink(f"/proc/self/fd/{descriptor}"))


def home(place: str) -> tuple[str, str]:
    """The folder in which the program sees it, and its name there."""
    return changes.homes.get(place) or os.path.split(place)


def as_seen(place: str) -> str:
    if place == "/":
        return place
    folder, name = home(place)
    return join(as_seen(folder), name)


def child(folder: str, name: str, is_moved: bool = False) -> Entry:
    if name == "..":
        return Entry(folder, name, home(folder)[0], is_moved or folder in changes.homes)
    if name in NOT_NAMES:
        return Entry(folder, name, folder, is_moved)
    place = changes.folders.get(folder, {}).get(name)
    if place is None:
        return Entry(folder, name, join(folder, name), is_moved)
    return Entry(folder, name, place, True)


def find(path: Any, dir_fd: int | None = None, follow: bool = True) -> Entry:
    """It takes nothing from the cache, so that no write goes astray through a link that has changed."""
    changes.catch_up()
    text = os.fsdecode(path)
    if not text:
        raise real.error(errno.ENOENT)
    if text[0] == "/":
        return _walk("/", text, follow)
    if dir_fd is None:
        return _walk(real.calls.getcwd(), text, follow)
    if not stat.S_ISDIR(os.fstat(dir_fd).st_mode):
        raise real.error(errno.ENOTDIR)
    return _walk(of_descriptor(dir_fd), text, follow)


def _walk(folder: str, path: str, follow: bool) -> Entry:
    names, links, is_moved = path.split("/")[::-1], 0, False
    while True:
        entry = child(folder, names.pop(), is_moved)
        is_moved = entry.is_moved
        if entry.place.startswith("/proc/"):  # its links are not paths: `pipe:[7]`
            return Entry("/proc", entry.name, "/".join([entry.place, *names[::-1]]), is_moved)
        if not names and not follow:
            return entry
        if names and entry.name in NOT_NAMES:
            folder = entry.place
            continue
        found = entry.status()
        if found and stat.S_ISLNK(found.st_mode):
            links += 1
            if links > _MOST_LINKS:
                raise real.error(errno.ELOOP)
            target = real.calls.readlink(entry.place)
            names += target.split("/")[::-1]
            folder = "/" if target[0] == "/" else folder
        elif not names:
            return entry
        elif found and stat.S_ISDIR(found.st_mode):
            folder = entry.place
        else:
            raise real.error(errno.ENOTDIR if found else errno.ENOENT)


def to_read(path: Any, dir_fd: int | None = None, follow: bool = True) -> Any:
    """What to give the kernel: `path` itself wherever that will do. Every read comes through here, so it is quick."""
    if not changes.catch_up():
        return path
    text = path
    if type(text) is not str:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return path
        text = os.fsdecode(path)
    is_moved = False
    for _ in range(_MOST_LINKS if dir_fd is None else 0):
        cut = text.rfind("/") + 1
        parent, name = text[:cut], text[cut:]
        if name in NOT_NAMES:
            break
        folder, is_folder_moved = changes.walked.get(parent) or _walk_to_folder(parent)
        if name in changes.folders.get(folder, ()) or folder.startswith("/proc"):
            break
        is_moved |= is_folder_moved
        place = join(folder, name)
        if not (follow and _is_link(place)):
            return place if is_moved else path
        target = real.calls.readlink(place)  # a dataset may be all links, as in Hugging Face's cache
        text = target if target[0] == "/" else parent + target
    entry = find(text, dir_fd, follow)
    if not entry.place:
        raise real.error(errno.ENOENT)
    return entry.place if is_moved or entry.is_moved else path


def _is_link(place: str) -> bool:
    try:
        return stat.S_ISLNK(real.calls.lstat(place).st_mode)
    except OSError:
        return False


def _walk_to_folder(path: str) -> tuple[str, bool]:
    walked = changes.walked  # if news comes meanwhile, the answer is dropped with the old cache
    if len(walked) > _MOST_WALKS_KEPT:
        walked.clear()
    parent, slash, name = path[:-1].rpartition("/")
    if name in NOT_NAMES:
        entry = find(path + ".")
        known = entry.place, entry.is_moved
    else:
        folder, is_moved = walked.get(parent + slash) or _walk_to_folder(parent + slash)
        entry = _walk(folder, name + "/.", True)
        known = entry.place, is_moved or entry.is_moved
    walked[path] = known
    return known


def names_in(folder: str) -> list[str]:
    changed = changes.folders.get(folder, {}).copy()
    kept = [name for name in real.calls.listdir(folder) if name not in changed]
    return kept + [name for name, place in changed.items() if real.status(place)]
