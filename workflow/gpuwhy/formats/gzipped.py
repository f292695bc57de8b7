"""Read a file that may be gzipped."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BufferedReader, RawIOBase
from pathlib import Path
from typing import Any

from gpuwhy import files
from gpuwhy.errors import GpuwhyError

MAGIC = b"\x1f\x8b"
DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile)


def is_packed(path: Path) -> bool:
    return files.head(path, len(MAGIC)) == MAGIC


def opened(path: Path) -> BufferedIOBase:
    """Reading it may raise one of `DAMAGE`."""
    return gzip.open(path) if is_packed(path) else path.open("rb")


def head(path: Path, size: int) -> bytes:
    with _whole(path) as stream:
        return stream.read(size)


def read(path: Path, most_bytes: int, what: str, remedy: str) -> bytes:
    """`what` the file holds and the `remedy` are for the error where it unpacks to over `most_bytes`."""
    with _whole(path) as stream:
        stream.seek(most_bytes)  # finds the size without keeping what it unpacks
        if stream.read(1):
            raise _too_large(path, most_bytes, what, remedy)
        stream.seek(0)
        return stream.read()


@contextmanager
def reading(path: Path, most_bytes: int, what: str, remedy: str) -> Iterator["BufferedReader[Any]"]:
    """As `read`, for a file that is taken in parts."""
    error = _too_large(path, most_bytes, what, remedy)
    if path.stat().st_size > most_bytes:
        raise error
    with _whole(path) as stream, BufferedReader(_Limited(stream, most_bytes, error)) as limited:
        yield limited


class _Limited(RawIOBase):
    def __init__(self, stream: BufferedIOBase, most_bytes: int, error: GpuwhyError) -> None:
        self._stream, self._left, self._error = stream, most_bytes, error

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left -= (size := self._stream.readinto(buffer))
        if self._left < 0:
            raise self._error
        return size


@contextmanager
def _whole(path: Path) -> Iterator[BufferedIOBase]:
    try:
        with opened(path) as stream:
            yield stream
    except DAMAGE as error:
        raise GpuwhyError(f"{path}: damaged or cut short ({error}); copy it again") from None


def _too_large(path: Path, most_bytes: int, what: str, remedy: str) -> GpuwhyError:
    return GpuwhyError(f"{path}: over {most_bytes >> 20:,} MiB of {what}, the most that gpuwhy reads; {remedy}")
