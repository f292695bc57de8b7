"""Read an archive as a stream. No member's name, size or kind is trusted."""

import lzma
import os
import shutil
import tarfile
from collections.abc import Container, Iterator
from pathlib import Path
from typing import IO, cast

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence.manifest import MANIFEST, Broken

MOST_BYTES = 16 << 30  # unpacked
MOST_FILES = 1_000_000
# Evidence packs about 25 to 1, and zeros 6,800 to 1. A small archive may pack as well as it likes.
MOST_RATIO = 1_000
ANY_RATIO_UP_TO_BYTES = 256 << 20
# gpuwhy packs the manifest first. Another packer may not, and until it comes nothing says how many files are right.
MOST_FILES_BEFORE_MANIFEST = 20_000
MOST_MANIFEST_BYTES = 256 << 20
MOST_HEADER_BYTES = 1 << 20  # tarfile reads a member's long name into memory, whatever its size
XZ_MAGIC = b"\xfd7zXZ\0"
_CHUNK = 1 << 20

DAMAGE = (Broken, lzma.LZMAError, tarfile.TarError, EOFError)


class _Metered:
    """A stream that ends with an error where more is read than was allowed."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.position, self._allowed = stream, 0, MOST_HEADER_BYTES

    def allow(self, size: int) -> None:
        self._allowed = self.position + size + MOST_HEADER_BYTES

    def read(self, size: int) -> bytes:
        content = self._stream.read(size)
        self.position += len(content)
        if self.position > self._allowed:
            raise Broken(f"has over {MOST_HEADER_BYTES >> 20} MiB that is in no file")
        return content


def check_size(archive: Path, unpacked_bytes: int) -> None:
    if unpacked_bytes > MOST_BYTES:
        raise _refusal(archive, f"unpacks to over {MOST_BYTES >> 30} GiB")
    if unpacked_bytes > max(ANY_RATIO_UP_TO_BYTES, MOST_RATIO * archive.stat().st_size):
        raise _refusal(archive, f"unpacks to {unpacked_bytes >> 20:,} MiB, over {MOST_RATIO:,} times its own size")


def _refusal(archive: Path, cause: str) -> GpuwhyError:
    return GpuwhyError(f"{archive}: {cause}; refused. If you trust it, unpack it yourself, and give the folder")


def members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Each file, by its path inside the archive's one top folder. Read a file before asking for the next."""
    most_files, tops = MOST_FILES_BEFORE_MANIFEST, set()
    with lzma.open(archive) as unpacked:
        stream = _Metered(unpacked)
        for count, (member, content) in enumerate(_entries(stream), 1):
            check_size(archive, stream.position + member.size)  # by its header, before any of it is unpacked
            if count > most_files:
                raise _refusal(
                    archive, f"has over {most_files:,} files{' before its manifest' * (most_files < MOST_FILES)}"
                )
            stream.allow(member.size if content else 0)
            if member.isdir():
                continue
            top, _, path = member.name.partition("/")
            tops.add(top)
            if content is None or len(tops) > 1 or not files.stays_inside(member.name) or not files.stays_inside(path):
                raise Broken(f"holds {member.name[:200]!r}, which is not a plain file inside its one folder")
            if path == MANIFEST:
                most_files = MOST_FILES
            yield path, content
        stream.allow(0)
        while stream.read(_CHUNK):  # xz checks its checksum only at the end
            pass


def _entries(stream: _Metered) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    try:
        with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|") as tar:
            for member in tar:
                plain = member.isfile() and not member.issparse() and member.size >= 0
                yield member, tar.extractfile(member) if plain else None
    except (ValueError, IndexError, RecursionError) as error:  # tarfile lets these out of a bad header
        raise Broken(f"has a header that can't be read ({type(error).__name__})") from None


def unpack(archive: Path, folder: Path, wanted: Container[str]) -> None:
    """Into a new, empty folder. Only plain files are written, so no link can lead out of it."""
    for path, content in members(archive):
        if path in wanted:
            try:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                with (folder / path).open("xb") as target:
                    shutil.copyfileobj(content, target)
            except (FileExistsError, NotADirectoryError):
                raise Broken(f"holds {os.path.normpath(path)} twice, or as both a file and a folder") from None


def read_member(archive: Path, wanted: str) -> bytes:
    for path, content in members(archive):
        if path == wanted:
            return content.read(MOST_MANIFEST_BYTES)
    raise Broken(f"has no {wanted}")
