"""Never overwrite or delete a file that gpuwhy did not make. One that is in the way is moved, and the user is told.

A file outside the results has no record, so a note in the user's cache says how gpuwhy left it. With no such note, or
after any edit, it is the user's.
"""

import filecmp
import hashlib
import itertools
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.scratch import scratch_folder

MOVED = "gpuwhy: moved: "
_STREAMS = ("/dev/std", "/dev/fd/", "/proc/")  # links to whatever a process has open, which may be a plain file
_NOTES: dict[Path, str] = {}  # so that a cache which can't be written costs one move for each job, and not for each run


def move_aside(path: Path, into: Path, base: Path) -> Path:
    """To `into/replaced-N/`, under its whole path from `base`, or from the root where it is not under that."""
    whole, base = Path(os.path.abspath(path)), Path(os.path.abspath(base))  # noqa: PTH100 (a link must stay a link)
    relative = whole.relative_to(base if whole.is_relative_to(base) else whole.anchor)
    for number in itertools.count(1):
        place = into / f"replaced-{number}" / relative
        if same(path, place):
            path.unlink()
            break
        if not os.path.lexists(place):
            with suppress(FileExistsError, NotADirectoryError):  # a file has the name of one of the folders
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, place)
                break
    sys.stderr.write(f"{MOVED}{path} was in the way, and is not as gpuwhy wrote it. It is now {place}\n")
    return place


def same(one: Path, other: Path) -> bool:
    filecmp.clear_cache()  # it goes by times, which a quick rewrite may not change
    return all(each.is_file() and not each.is_symlink() for each in (one, other)) and filecmp.cmp(one, other, False)


def discard(folder: Path, made: Mapping[str, str], results: Path) -> None:
    """Remove a folder in the results. `made` gives the checksum of each file that gpuwhy put there."""
    for path in sorted(folder.rglob("*")):
        if path.is_symlink() or not path.is_dir():
            sha256 = None if path.is_symlink() else made.get(path.relative_to(folder).as_posix())
            # Evidence is large, and a file that has another link is not lost.
            if not (sha256 and (path.stat().st_nlink > 1 or files.sha256(path) == sha256)):
                move_aside(path, results, Path())
    shutil.rmtree(folder, ignore_errors=True)


def _note_of(path: Path) -> Path:
    name = os.fsencode(path.parent.resolve() / path.name)
    return user_cache_path("gpuwhy") / "written" / hashlib.sha256(name).hexdigest()[:32]


def _state(path: Path) -> str:
    status = path.lstat()
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def is_own(path: Path) -> bool:
    with suppress(OSError):
        return _state(path) == _NOTES.get(place := _note_of(path)) or _state(path) == place.read_text(errors="replace")
    return False


def note(paths: Iterable[Path]) -> None:
    """These files are as gpuwhy, or a program that it ran, has just written them."""
    for path in paths:
        with suppress(OSError):
            _NOTES[place := _note_of(path)] = _state(path)
            files.write_text(place, _NOTES[place])


@contextmanager
def taking(paths: Sequence[Path], into: Path, base: Path) -> Iterator[dict[Path, Path]]:
    """The block may write or delete these files, and what it leaves there is gpuwhy's. Yields where any were moved."""
    # A folder or a device is never removed.
    there = [path for path in dict.fromkeys(paths) if path.is_file() or (path.is_symlink() and not path.exists())]
    moved = {path: move_aside(path, into, base) for path in there if os.path.lexists(path) and not is_own(path)}
    try:
        yield moved
    finally:
        note(paths)


@contextmanager
def output(path: Path) -> Iterator[Path]:
    """Yields where to write a file that a command was asked for. `path` changes only once it is whole."""
    if path.is_dir():
        raise GpuwhyError(f"{path}: this is a folder; give the output a file's name")
    is_stream = (path.exists() and not path.is_file()) or str(path).startswith(_STREAMS)
    path.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(None if is_stream else path.parent) as scratch:
        yield (partial := scratch / path.name)
        if partial.exists() and is_stream:
            with partial.open("rb") as source, path.open("ab") as stream:
                shutil.copyfileobj(source, stream)
        elif partial.exists():
            if same(partial, path):
                path.unlink()
            with taking([path], path.parent, path.parent):
                partial.replace(path)


def write_output(path: Path, content: str | bytes) -> None:
    with output(path) as partial:
        partial.write_bytes(content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content)
