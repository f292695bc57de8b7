"""The outer layout of a report: blocks, each with a protobuf header.

NVIDIA's reader does not tell ncu's settings, and skips in silence what is damaged or cut off.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from google.protobuf.message import DecodeError

from gpuwhy.formats.ncu import MAGIC
from gpuwhy.formats.protobuf import message_classes

_KNOWN_VERSION = 7
# The fields that are read, from the format's description in Nsight Compute's extras/FileFormat.
_MESSAGES = message_classes(
    {
        "FileHeader": {"version": (1, "uint64")},
        "BlockHeader": {
            "kernels": (2, "uint64"),
            "session": (3, "Session"),
            "payload_bytes": (5, "uint64"),
            "ranges": (7, "uint64"),
            "command_lists": (8, "uint64"),
            "graphs": (9, "uint64"),
        },
        "Session": {"settings": (10, "Settings"), "command_line": (11, "bytes")},
        "Settings": {"clock_control": (8, "bytes"), "replay_mode": (11, "bytes")},
    }
)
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
    try:
        with path.open("rb") as stream:
            headers = list(_headers(stream, path.stat().st_size))
    except DecodeError:
        raise DamagedError("the report is damaged") from None
    count = sum(each.kernels + each.ranges + each.command_lists + each.graphs for each in headers)
    return Outline(count, _settings([header.session for header in headers]))


def _settings(sessions: list[Any]) -> dict[str, str]:
    found: dict[str, str] = {}
    for session in sessions:
        if command := session.command_line.decode(errors="replace"):
            found.setdefault("cache_control", "all")  # ncu's default; that for the clocks depends on its version
            for name, values in _OPTIONS.items():
                if given := re.search(rf"\s--{name.replace('_', '-')}[= ]+\"?({values})\b", command):
                    found[name] = given[1]
        for field, stored in session.settings.ListFields():
            if (value := stored.decode(errors="replace").lower()) in _OPTIONS[field.name].split("|"):
                found.setdefault(field.name, value)
    return found


def _headers(stream: BinaryIO, size: int) -> Iterator[Any]:
    def within(length: int) -> int:
        if stream.tell() + length > size:
            raise DamagedError("the report is cut short or damaged")
        return length

    def message(name: str) -> Any:
        length = int.from_bytes(stream.read(within(4)), "little")
        return _MESSAGES[name].FromString(stream.read(within(length)))

    if stream.read(len(MAGIC)) != MAGIC:
        raise DamagedError("not an Nsight Compute report" if size else "the file is empty")
    if message("FileHeader").version != _KNOWN_VERSION:
        return
    while stream.tell() < size:
        header = message("BlockHeader")
        if not header.ByteSize():
            raise DamagedError("the report is damaged")
        stream.seek(stream.tell() + within(header.payload_bytes))
        yield header
