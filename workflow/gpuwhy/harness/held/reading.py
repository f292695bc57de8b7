"""The calls that only look, as the program must see them. Their arguments are named as in `os`."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from typing import Any

from gpuwhy.harness.held import changes, paths, real


def looking(call: Callable[..., Any], follow: bool = True) -> Callable[..., Any]:
    """For a call such as `stat`, whose first argument is a path."""

    def look(path: Any, *arguments: Any, **options: Any) -> Any:
        try:
            if options:
                place = paths.to_read(path, options.get("dir_fd"), options.get("follow_symlinks", follow))
                return call(place, *arguments, **options)
            return call(paths.to_read(path, None, follow), *arguments)
        except OSError as error:
            error.filename = name_of(path)
            raise

    return look


def name_of(path: Any) -> Any:
    """An error names the program's own path, never the shadow."""
    return os.fspath(path) if isinstance(path, os.PathLike) else path


_access = looking(real.calls.access)
_readlink = looking(real.calls.readlink, follow=False)
_chdir = looking(real.calls.chdir)
_listdir = looking(real.calls.listdir)
_scandir = looking(real.calls.scandir)
_stat = looking(real.calls.stat)


def access(path: Any, mode: int, **options: Any) -> bool:
    try:
        return bool(_access(path, mode, **options))
    except OSError:
        return False


def readlink(path: Any, *, dir_fd: int | None = None) -> Any:
    target = _readlink(path, dir_fd=dir_fd)
    return os.fsencode(target) if isinstance(os.fspath(path), bytes) else target


def chdir(path: Any) -> None:
    _chdir(path)
    changes.walked = {}


def fchdir(fd: Any) -> None:
    real.calls.fchdir(fd)
    changes.walked = {}


def getcwd() -> str:
    place: str = real.calls.getcwd()
    return paths.as_seen(place) if changes.catch_up() else place


def getcwdb() -> bytes:
    return os.fsencode(getcwd())


def _changed_folder(path: Any) -> str | None:
    """Its place, unless the kernel's own list of `path` is right."""
    if isinstance(path, int):
        place, is_moved = paths.of_descriptor(path), False
    else:
        entry = paths.find("." if path is None else path)
        place, is_moved = entry.place, entry.is_moved
    return place if is_moved or place in changes.folders else None


def _names(folder: str, path: Any) -> list[Any]:
    names = paths.names_in(folder)
    return list(map(os.fsencode, names)) if isinstance(name_of(path), bytes) else names


def listdir(path: Any = None) -> Any:
    names = _listdir("." if path is None else path)
    folder = changes.catch_up() and _changed_folder(path)
    return _names(folder, path) if folder else names


def scandir(path: Any = None) -> Any:
    path = "." if path is None else name_of(path)
    listing = _scandir(path)
    if not changes.catch_up():
        return listing
    folder = _changed_folder(path)
    if folder:
        listing.close()
        return _Listing(_DirEntry(path, name) for name in _names(folder, path))
    # A link may lead to something that has changed.
    return _Listing((_DirEntry(path, each.name) if each.is_symlink() else each for each in listing), listing)


class _Listing:
    def __init__(self, entries: Iterator[Any], source: Any = None) -> None:
        self._entries, self._source = entries, source

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
        if self._source:
            self._source.close()


class _DirEntry:
    """As os.DirEntry, which Python code can't make."""

    def __init__(self, folder: Any, name: Any) -> None:
        self._dir_fd = folder if isinstance(folder, int) else None
        self._found: dict[bool, os.stat_result] = {}
        self.name = name
        self.path = name if isinstance(folder, int) else os.path.join(folder, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return os.DirEntry  # for isinstance

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        if follow_symlinks not in self._found:
            self._found[follow_symlinks] = _stat(self.path, dir_fd=self._dir_fd, follow_symlinks=follow_symlinks)
        return self._found[follow_symlinks]

    def _mode(self, follow: bool) -> int:
        try:
            return self.stat(follow_symlinks=follow).st_mode
        except FileNotFoundError:
            return 0

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(self._mode(follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(self._mode(follow_symlinks))

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self._mode(False))

    def is_junction(self) -> bool:
        return False
