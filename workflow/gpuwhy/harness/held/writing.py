"""The calls that change files. Each fails as the real one would, and takes the arguments that it has in `os`."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpuwhy.harness.held import changes, copies, paths, real
from gpuwhy.harness.held.paths import Entry
from gpuwhy.harness.held.reading import name_of

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_ONLY_NEW = os.O_CREAT | os.O_EXCL


@contextmanager
def _changing(path: Any, other: Any = None) -> Iterator[None]:
    try:
        with changes.locked():
            yield
    except OSError as error:
        error.filename = name_of(path)
        if other is not None:
            error.filename2 = name_of(other)
        raise


def _named(path: Any, dir_fd: int | None) -> Entry:
    """The name itself, though it be a link or end in a slash."""
    text = os.fsdecode(path)
    entry = paths.find(text.rstrip("/") or text, dir_fd, follow=False)
    if text.endswith("/") and (found := entry.status()) and not stat.S_ISDIR(found.st_mode):
        raise real.error(errno.ENOTDIR)
    return entry


def _existing(entry: Entry) -> os.stat_result:
    found: os.stat_result = real.calls.lstat(entry.place)
    return found


def _may_write(place: str) -> None:
    """A program may try one folder, and take another if it is refused."""
    if not real.calls.access(place, os.W_OK):
        raise real.error(errno.EACCES)


def _slot(entry: Entry) -> str:
    return f"{changes.slots(entry.folder)}/{entry.name}"


def _create(entry: Entry, make: Callable[[str], Any]) -> Any:
    if entry.status():
        raise real.error(errno.EEXIST)
    if not entry.is_held:
        return make(entry.place)
    _may_write(entry.folder)
    made = make(_slot(entry))
    changes.record((entry.folder, entry.name, _slot(entry)))
    return made


def _own_copy(entry: Entry, with_contents: bool = True) -> str:
    """A free place for a file that exists."""
    _existing(entry)
    if changes.is_free(entry.place):
        return entry.place
    copies.copy(entry.place, _slot(entry), with_contents)
    changes.record((entry.folder, entry.name, _slot(entry)))
    return _slot(entry)


def open(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> Any:
    follow = not flags & os.O_NOFOLLOW
    try:
        if not flags & _WRITES:
            return real.calls.open(paths.to_read(path, dir_fd, follow), flags, mode, dir_fd=dir_fd)
        follow = follow and flags & _ONLY_NEW != _ONLY_NEW
        entry = paths.find(path, dir_fd, follow)
        if entry.is_held:
            with changes.locked():
                entry = paths.find(path, dir_fd, follow)  # another process may have been first
                found = entry.status()
                if not found and flags & os.O_CREAT:
                    return _create(entry, lambda place: real.calls.open(place, flags, mode))
                if flags & _ONLY_NEW == _ONLY_NEW:
                    raise real.error(errno.EEXIST)
                if found and stat.S_ISREG(found.st_mode) and not flags & os.O_DIRECTORY:
                    _may_write(entry.place)
                    return real.calls.open(_own_copy(entry, not flags & os.O_TRUNC), flags, mode)
                if stat.S_ISDIR(_existing(entry).st_mode) and flags & os.O_TMPFILE == os.O_TMPFILE:
                    _may_write(entry.place)
                    return real.calls.open(changes.shadow, flags, mode)
        return real.calls.open(entry.place, flags, mode)  # outside the lock: a pipe waits for its other end
    except OSError as error:
        error.filename = name_of(path)
        raise


def to_write(path: Any, keep: bool = False) -> Any:
    """What to give to native code that will write `path`. With `keep`, the file starts with its old contents."""
    entry = paths.find(path)
    found = entry.status()
    if entry.is_held and (not found or stat.S_ISREG(found.st_mode)):
        os.close(open(path, os.O_WRONLY | os.O_CREAT | (0 if keep else os.O_TRUNC), 0o666))
        entry = paths.find(path)
    return entry.place if entry.is_moved else path


def creating(call: Callable[..., Any]) -> Callable[..., None]:
    """For `mkdir` and the like."""

    def create(path: Any, *arguments: Any, dir_fd: int | None = None, **options: Any) -> None:
        with _changing(path):
            text = os.fsdecode(path)
            entry = paths.find(text.rstrip("/") or text, dir_fd, follow=False)
            _create(entry, lambda place: call(place, *arguments, **options))

    return create


def altering(call: Callable[..., Any], follow: bool = True) -> Callable[..., None]:
    """For `chmod` and the like. A held folder keeps its mode and times, since it can't be copied cheaply."""

    def alter(path: Any, *arguments: Any, dir_fd: int | None = None, **options: Any) -> None:
        with _changing(path):
            if isinstance(path, int):
                place = paths.of_descriptor(path)
                if not place.startswith("/") or changes.is_free(place):
                    call(path, *arguments, **options)
                    return
                entry = paths.child(*paths.home(place))
            else:
                entry = paths.find(path, dir_fd, options.get("follow_symlinks", follow))
            if changes.is_free(entry.place) or not stat.S_ISDIR(_existing(entry).st_mode):
                call(_own_copy(entry), *arguments, **options)

    return alter


def truncate(path: Any, length: int) -> None:
    if isinstance(path, int):
        os.ftruncate(path, length)
        return
    descriptor = open(path, os.O_WRONLY | (0 if length else os.O_TRUNC))
    try:
        os.ftruncate(descriptor, length)
    finally:
        os.close(descriptor)


def symlink(src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
    with _changing(src, dst):
        _create(paths.find(dst, dir_fd, follow=False), lambda place: real.calls.symlink(src, place))
        changes.forget_walks()


def link(
    src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None, follow_symlinks: bool = False
) -> None:
    def make(place: str) -> None:
        if stat.S_ISDIR(found.st_mode):
            raise real.error(errno.EPERM)
        own = _own_copy(source)  # a link to the real file would let a write through
        try:
            real.calls.link(own, place, follow_symlinks=follow_symlinks)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            copies.copy(own, place)

    with _changing(src, dst):
        source = paths.find(src, src_dir_fd, follow_symlinks)
        found = _existing(source)
        _create(paths.find(dst, dst_dir_fd, follow=False), make)


def _remove(entry: Entry, call: Callable[[str], None]) -> None:
    if entry.is_held:
        _may_write(entry.folder)
    if changes.is_free(entry.place):
        call(entry.place)
    if entry.is_held:
        changes.record((entry.folder, entry.name, changes.GONE))


def unlink(path: Any, *, dir_fd: int | None = None) -> None:
    with _changing(path):
        entry = _named(path, dir_fd)
        mode = _existing(entry).st_mode
        if stat.S_ISDIR(mode):
            raise real.error(errno.EISDIR)
        _remove(entry, real.calls.unlink)
        if stat.S_ISLNK(mode):
            changes.forget_walks()


def _must_be_empty_folder(entry: Entry) -> None:
    if not stat.S_ISDIR(_existing(entry).st_mode):
        raise real.error(errno.ENOTDIR)
    if entry.name == ".." or paths.names_in(entry.place):
        raise real.error(errno.ENOTEMPTY)


def rmdir(path: Any, *, dir_fd: int | None = None) -> None:
    with _changing(path):
        entry = _named(path, dir_fd)
        if entry.name == ".":
            raise real.error(errno.EINVAL)
        _must_be_empty_folder(entry)
        _remove(entry, real.calls.rmdir)
        changes.forget_walks()


def _is_within(folder: str, ancestor: str) -> bool:
    return folder == ancestor or (folder != "/" and _is_within(paths.home(folder)[0], ancestor))


def _may_rename(source: Entry, target: Entry) -> bool:
    """False where both are one file, which the kernel leaves as it is."""
    if source.name in paths.NOT_NAMES or target.name in paths.NOT_NAMES:
        raise real.error(errno.EBUSY)
    found, in_the_way = _existing(source), target.status()
    if _is_within(target.folder, source.place):
        raise real.error(errno.EINVAL)
    if _is_within(source.folder, target.place):
        raise real.error(errno.ENOTEMPTY)
    if in_the_way and os.path.samestat(found, in_the_way):
        return False
    if in_the_way and stat.S_ISDIR(found.st_mode):
        _must_be_empty_folder(target)
    elif in_the_way and stat.S_ISDIR(in_the_way.st_mode):
        raise real.error(errno.EISDIR)
    _may_write(source.folder)
    _may_write(target.folder)
    return True


def rename(src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
    with _changing(src, dst):
        source, target = _named(src, src_dir_fd), _named(dst, dst_dir_fd)
        if not _may_rename(source, target):
            return
        is_file = stat.S_ISREG(_existing(source).st_mode)
        replaced = target.status()
        place = _slot(target) if target.is_held else target.place
        if changes.is_free(source.place):
            copies.move(source.place, place)
        elif target.is_held:  # however large it is, only its name changes
            copies.remove(place)
            place = source.place
        else:
            copies.copy_over(source.place, place)
        news = [(source, changes.GONE), (target, place)]
        if source.is_held or target.is_held:
            changes.record(*((entry.folder, entry.name, now) for entry, now in news if entry.is_held))
        elif not is_file or (replaced and not stat.S_ISREG(replaced.st_mode)):
            changes.forget_walks()
