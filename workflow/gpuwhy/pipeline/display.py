"""Show a run's lines. On a terminal its progress is one line that updates; anywhere else it is a few plain lines."""

import os
import time
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TextIO

from gpuwhy import messages

_USUAL_COLUMNS = 80
# A log gets its next line after a share of the time so far, so that one of hours stays short.
_QUIET_SHARE, _LEAST_QUIET_S, _MOST_QUIET_S = 0.25, 10, 300
_FAULTS = (messages.ERROR, messages.FAILED, messages.STOPPED)


class Display:
    """Use it in a `with` statement. With `everything`, Snakemake's own log is shown too."""

    def __init__(self, stream: TextIO, everything: bool = False, clock: Callable[[], float] = time.monotonic) -> None:
        self._stream, self._everything, self._clock = stream, everything, clock
        self.in_place = messages.is_terminal(stream) and not everything
        self._latest = ""  # the newest progress, unless it has had a whole line
        self._began = self._next_at = clock()

    def __enter__(self) -> Self:
        return self

    def __call__(self, line: str) -> None:
        if messages.is_progress(line):
            self._show_progress(line)
        elif self._everything or line.startswith(messages.SAYS):
            if line.startswith(_FAULTS):  # the job that it is about stays above it
                self._keep_latest()
            self._erase()
            self._write(f"{line}\n")

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._erase()

    def _show_progress(self, line: str) -> None:
        self._latest, now = line, self._clock()
        if messages.is_last_progress(line) or (not self.in_place and now >= self._next_at):
            self._keep_latest()
            self._next_at = now + min(max((now - self._began) * _QUIET_SHARE, _LEAST_QUIET_S), _MOST_QUIET_S)
        elif self.in_place:
            self._write(self._drawn(line))

    def _keep_latest(self) -> None:
        if self._latest:
            self._write(f"{self._drawn(self._latest) if self.in_place else self._latest}\n")
        self._latest = ""

    def _erase(self) -> None:
        if self.in_place and self._latest:
            self._write(messages.CLEAR_LINE)

    def _drawn(self, line: str) -> str:
        columns = 0
        with suppress(OSError, ValueError):
            columns = os.get_terminal_size(self._stream.fileno()).columns
        return messages.CLEAR_LINE + _fitted(line, (columns or _USUAL_COLUMNS) - 1)

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()


def _fitted(line: str, columns: int) -> str:
    """A line that wraps can't be written over. Its middle is cut, since it ends with the time left."""
    columns -= sum(unicodedata.east_asian_width(character) in "WF" for character in line)
    half = max(columns // 2, 1)
    return line if len(line) <= columns else f"{line[: half - 1]}…{line[-half:]}"
