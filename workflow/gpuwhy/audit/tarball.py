"""Read an archive as a stream. Nothing here writes a file, and no member's name is trusted."""

import lzma
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from gpuwhy import files
from gpuwhy.audit.manifest import MANIFEST, Broken
from gpuwhy.errors import GpuwhyError

MOST_BYTES = 16 << 30  # unpacked
MOST_FILES = 1_000_000
MOST_MANIFEST_BYTES = 256 << 20
XZ_MAGIC = b"\xfd7zXZ\0"
_CHUNK = 1 << 20


def members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Each file, by its path inside the archive's one top folder. Read a file before asking for the next."""
    total = 0
    with lzma.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for count, member in enumerate(tar, 1):
            total += member.size
            if total > MOST_BYTES or count > MOST_FILES:
                raise GpuwhyError(f"{archive}: unpacks to over {MOST_BYTES >> 30} GiB or {MOST_FILES:,} files; refused")
            if member.isdir():
                continue
            path = member.name.partition("/")[2]
            content = tar.extractfile(member) if member.isfile() else None
            if content is None or not files.stays_inside(member.name) or not files.stays_inside(path):
                raise Broken(f"holds {member.name!r}, which is not a plain file inside its one folder")
            yield path, content
        while stream.read(_CHUNK):  # xz checks its checksum only at the end
            total += _CHUNK
            if total > MOST_BYTES:
                raise GpuwhyError(f"{archive}: unpacks to over {MOST_BYTES >> 30} GiB; refused")


DAMAGE = (Broken, lzma.LZMAError, tarfile.TarError, EOFError)


def read_member(archive: Path, wanted: str) -> bytes:
    for path, content in members(archive):
        if path == wanted:
            return content.read(MOST_MANIFEST_BYTES)
    raise Broken(f"has no {wanted}")


def read_manifest(archive: Path) -> bytes:
    return read_member(archive, MANIFEST)
