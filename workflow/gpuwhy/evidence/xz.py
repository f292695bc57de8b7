"""The unpacked size of an xz file, from the index at its end. Python's lzma does not give it."""

import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from gpuwhy.evidence.manifest import Broken

MAGIC = b"\xfd7zXZ\0"
_FOOTER = struct.Struct("<II2s2s")  # a checksum, the index's size, flags, and "YZ"
_HEADER_BYTES = 12
_MOST_INDEX_BYTES = 1 << 20  # of all streams; a block takes about six
_MOST_PADDING_BYTES = 4096
_NO_INDEX = "has no whole xz index at its end, so it may be cut short"


def unpacked_size(path: Path) -> int:
    total, index_bytes = 0, 0
    with path.open("rb") as file:
        end = file.seek(0, io.SEEK_END)
        while end > 0:  # a file may be several streams, one after another
            tail = _before(file, end, min(end, _MOST_PADDING_BYTES))
            end -= len(tail) - len(tail.rstrip(b"\0"))
            _, quarters, _, magic = _FOOTER.unpack(_before(file, end, _FOOTER.size))
            length = 4 * (quarters + 1)
            index_bytes += length
            if magic != b"YZ" or index_bytes > _MOST_INDEX_BYTES:
                raise Broken(_NO_INDEX)
            blocks = _blocks(_before(file, end - _FOOTER.size, length))
            total += sum(unpacked for _, unpacked in blocks)
            end -= _FOOTER.size + length + sum(packed + -packed % 4 for packed, _ in blocks) + _HEADER_BYTES
    if end < 0:
        raise Broken(_NO_INDEX)
    return total


def _before(file: IO[bytes], end: int, size: int) -> bytes:
    if size > end:
        raise Broken(_NO_INDEX)
    file.seek(end - size)
    return file.read(size)


def _blocks(index: bytes) -> list[tuple[int, int]]:
    """Each block's packed and unpacked size."""
    if index[0] or zlib.crc32(index[:-4]) != int.from_bytes(index[-4:], "little"):
        raise Broken(_NO_INDEX)
    count, *sizes = list(_numbers(index[1:-4])) or [0]
    return list(zip(sizes[: 2 * count : 2], sizes[1 : 2 * count : 2], strict=False))


def _numbers(content: bytes) -> Iterator[int]:
    """Seven bits a byte, lowest first, in at most nine bytes."""
    value = shift = 0
    for byte in content:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield value
            value = shift = 0
        elif shift >= 63:
            raise Broken(_NO_INDEX)
