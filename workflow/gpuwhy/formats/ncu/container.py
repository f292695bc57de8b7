"""The outer layout of a report: blocks, each with a protobuf header.

NVIDIA's reader does not tell ncu's settings, and skips in silence what is damaged or cut off.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

MAGIC = b"NVR\0"
_KNOWN_VERSION = 7
# Field numbers, from the format's description in Nsight Compute's extras/FileFormat.
_VERSION = 1
_SESSION, _PAYLOAD_BYTES = 3, 5
_RESULT_COUNTS = (2, 7, 8, 9)  # kernels, ranges, command lists and graphs
_SETTINGS, _COMMAND_LINE = 10, 11
_CLOCK_MODE, _REPLAY_MODE = 8, 11
_FIXED_BYTES = {1: 8, 5: 4}
_OPTIONS = {
    "cache_control": "all|none",
    "clock_control": "base|boost|force-boost|none",
    "replay_mode": "kernel|application|range|app-range",
}


class DamagedError(Exception):
    """The file is not a whole report."""


@dataclass(frozen=True)
class Outline:
    launch_count: int
    settings: dict[str, str]  # those that the report tells


def outline(path: Path) -> Outline:
    headers = list(_headers(path))
    counts = [header.get(number) for header in headers for number in _RESULT_COUNTS]
    return Outline(sum(count for count in counts if isinstance(count, int)), _settings(headers))


def _settings(headers: list[dict[int, int | bytes]]) -> dict[str, str]:
    found: dict[str, str] = {}
    for header in headers:
        session = _fields(_bytes(header, _SESSION))
        if command := _bytes(session, _COMMAND_LINE).decode(errors="replace"):
            found.setdefault("cache_control", "all")  # ncu's default; that for the clocks depends on its version
            for name, values in _OPTIONS.items():
                if given := re.search(rf"\s--{name.replace('_', '-')}[= ]+\"?({values})\b", command):
                    found[name] = given[1]
        stored = _fields(_bytes(session, _SETTINGS))
        for name, number in (("clock_control", _CLOCK_MODE), ("replay_mode", _REPLAY_MODE)):
            value = _bytes(stored, number).decode(errors="replace").lower()
            if value in _OPTIONS[name].split("|"):
                found.setdefault(name, value)
    return found


def _headers(path: Path) -> Iterator[dict[int, int | bytes]]:
    size = path.stat().st_size
    with path.open("rb") as stream:
        if stream.read(len(MAGIC)) != MAGIC:
            raise DamagedError("not an Nsight Compute report" if size else "the file is empty")
        if _message(stream, size).get(_VERSION) != _KNOWN_VERSION:
            return
        while stream.tell() < size:
            header = _message(stream, size)
            payload_bytes = header.get(_PAYLOAD_BYTES, 0)
            if not header or not isinstance(payload_bytes, int):
                raise DamagedError("the report is damaged")
            stream.seek(_end(stream, payload_bytes, size))
            yield header


def _message(stream: BinaryIO, size: int) -> dict[int, int | bytes]:
    _end(stream, 4, size)
    length = int.from_bytes(stream.read(4), "little")
    _end(stream, length, size)
    return _fields(stream.read(length))


def _end(stream: BinaryIO, length: int, size: int) -> int:
    if stream.tell() + length > size:
        raise DamagedError("the report is cut short or damaged")
    return stream.tell() + length


def _fields(message: bytes) -> dict[int, int | bytes]:
    fields: dict[int, int | bytes] = {}
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == 0:
            fields[number], at = _varint(message, at)
            continue
        length, at = _varint(message, at) if wire_type == 2 else (_FIXED_BYTES.get(wire_type, len(message)), at)
        fields[number], at = message[at : at + length], at + length
    if at > len(message):
        raise DamagedError("the report is damaged")
    return fields


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for i, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << (7 * i)
        if byte < 0x80:
            return value, at + i + 1
    raise DamagedError("the report is damaged")


def _bytes(fields: dict[int, int | bytes], number: int) -> bytes:
    value = fields.get(number)
    return value if isinstance(value, bytes) else b""
