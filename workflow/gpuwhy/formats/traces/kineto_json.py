"""Decode a Chrome trace's events a piece at a time, so that the file is never in memory whole."""

import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from gpuwhy.errors import GpuwhyError
from gpuwhy.formats import gzipped
from gpuwhy.formats.traces.kineto_mending import SEPARATORS, Beyond, Mender, Unfinished

MOST_BYTES = 8 << 30
PIECE_BYTES = 1 << 20  # its events stay in the processor's cache while they become columns
MOST_VALUE_BYTES = 64 << 20  # of one event, or of one entry beside the events
LOOK_AHEAD_BYTES = 4096  # how a value is mended depends on what follows it
_SEARCHED_BYTES = 32 << 10  # of a piece's end, for a place between two events
_BETWEEN_EVENTS = re.compile(rb'\}(?=\s*+,\s*+\{\s*+")')
_AGAIN = "export the trace again"

Event = TypeVar("Event")


class Document(Generic[Event]):
    """`pieces` gives the events. After that, `entries` has the JSON of all else, by its key."""

    def __init__(self, path: Path, decoder: msgspec.json.Decoder[list[Event]]) -> None:
        self.path, self.mender, self._decode = path, Mender(), decoder.decode
        self.entries: dict[str, bytes] = {}
        self._chunks = _chunks(path)
        self._data, self._at, self._before = b"", 0, 0

    def pieces(self) -> Iterator[list[Event]]:
        try:
            yield from self._whole()
        except RecursionError:
            raise GpuwhyError(f"{self.path}: its JSON is nested hundreds of levels deep, which no trace is") from None
        except Unfinished:
            raise GpuwhyError(f"{self.path}: cut short, since its JSON does not end; copy or {_AGAIN}") from None
        except Beyond as error:
            near = self._data[error.args[0] :][:40].decode(errors="replace")
            where = f"at byte {self._before + error.args[0]:,}, {near!r}"
            raise GpuwhyError(f"{self.path}: not valid JSON {where}; {_AGAIN}") from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise GpuwhyError(f"{self.path}: an event is malformed ({error}); {_AGAIN}") from None

    def _whole(self) -> Iterator[list[Event]]:
        if self._takes(b"["):
            yield from self._events()
        elif self._takes(b"{"):
            while not self._takes(b"}"):
                key = self._mended(self.mender.key)
                if key == b'"traceEvents"' and self._takes(b"["):
                    yield from self._events()
                else:
                    self.entries[json.loads(key)] = self._mended(self.mender.member)
        else:
            raise Beyond(self._at)
        if self._skip():
            raise Beyond(self._at)

    def _events(self) -> Iterator[list[Event]]:
        while not self._takes(b"]"):
            if len(self._data) - self._at < PIECE_BYTES:
                self._read_more()
            yield self._sound_events() or self._mended_events()

    def _sound_events(self) -> list[Event]:
        """A cut that falls inside an event leaves a bracket or a quote open, so only a right one decodes."""
        cuts = list(_BETWEEN_EVENTS.finditer(self._data, max(self._at, len(self._data) - _SEARCHED_BYTES)))
        end = cuts[-1].end() if cuts else self._at
        try:
            events = self._decode(b"".join([b"[", memoryview(self._data)[self._at : end], b"]"]))
        except (msgspec.DecodeError, UnicodeError):
            return []
        self._at = end
        return events

    def _mended_events(self) -> list[Event]:
        found, end = [], self._before + len(self._data)
        while self._skip() not in b"]" and self._before + self._at < end:
            if (value := self._mended(self.mender.value, is_item=True)).startswith(b"{"):
                found.append(value)
        return self._decode(b"[%b]" % b",".join(found))

    def _mended(self, mend: Callable[[bytes, int], tuple[bytes, int]], is_item: bool = False) -> bytes:
        while True:
            try:
                value, end = mend(self._data, self._at)
            except (Unfinished, Beyond) as error:
                if (error.args and len(self._data) - error.args[0] > LOOK_AHEAD_BYTES) or not self._read_more():
                    raise
                continue
            if len(self._data) - end > LOOK_AHEAD_BYTES or not self._read_more():
                if is_item and end == self._at:
                    raise Beyond(end)
                self._at = end
                return value

    def _takes(self, bracket: bytes) -> bool:
        if not (following := self._skip()):
            raise Unfinished
        self._at += following == bracket
        return following == bracket

    def _skip(self) -> bytes:
        """Goes past spaces and commas. Returns the byte that follows, or none at the end of the file."""
        while True:
            found: Any = SEPARATORS.match(self._data, self._at)
            self._at = found.end()
            if self._at < len(self._data) or not self._read_more():
                return self._data[self._at : self._at + 1]

    def _read_more(self) -> bool:
        """At least doubles what is left, so that a long value is not mended again for each piece."""
        left = self._data[self._at :]
        if len(left) > MOST_VALUE_BYTES:
            where = f"the entry at byte {self._before + self._at:,} is over {MOST_VALUE_BYTES >> 20} MiB"
            raise GpuwhyError(f"{self.path}: {where}, which none of a trace is; {_AGAIN}")
        more = list(filter(None, (next(self._chunks, b"") for _ in range(1 + len(left) // PIECE_BYTES))))
        if more:
            self._data, self._at, self._before = b"".join([left, *more]), 0, self._before + self._at
        return bool(more)


def _chunks(path: Path) -> Iterator[bytes]:
    """As UTF-8, with no byte-order mark."""
    with gzipped.reading(path, MOST_BYTES, "JSON", "profile fewer steps") as stream:
        encoding = json.detect_encoding(stream.peek(4)[:4])
        if encoding == "utf-8":
            yield from iter(lambda: stream.read(PIECE_BYTES), b"")
        else:
            text = io.TextIOWrapper(stream, encoding, errors="replace", newline="")
            yield from iter(lambda: text.read(PIECE_BYTES).encode(), b"")
