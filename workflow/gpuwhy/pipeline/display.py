"""Show a run's lines. On a terminal its progress keeps to one line; anywhere else each is a plain line."""

import os
import unicodedata
from contextlib import suppress
from typing import Self, TextIO

from gpuwhy import messages

_CLEAR_LINE = "\r\x1b[K"
_USUAL_COLUMNS = 80


class Display:
    """Use it in a `with` statement. With `everything`, Snakemake's own log is shown too."""

    def __init__(self, stream: TextIO, everything: bool = False) -> None:
        self._stream, self._everything = stream, everything
        self._in_place = stream.isatty() and os.environ.get("TERM") != "dumb" and not everything
        self._is_open = False  # whether the cursor is at the end of a line of progress

    def __enter__(self) -> Self:
        return self

    def __call__(self, line: str) -> None:
        if self._in_place and messages.is_progress(line):
            self._write(_CLEAR_LINE + _fitted(line, self._columns() - 1))
            self._is_open = True
        elif self._everything or line.startswith(messages.SAYS):
            # The job that an error is about stays above it.
            self._write("\n" * self._is_open + line + "\n")
            self._is_open = False

    def __exit__(self, *_: object) -> None:
        self._write("\n" * self._is_open)

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()

    def _columns(self) -> int:
        with suppress(OSError, ValueError):
            return os.get_terminal_size(self._stream.fileno()).columns or _USUAL_COLUMNS
        return _USUAL_COLUMNS


def _fitted(line: str, columns: int) -> str:
    """A line that wraps can't be written over. Its middle is cut, since it ends with the time left."""
    columns -= sum(unicodedata.east_asian_width(character) in "WF" for character in line)
    half = max(columns // 2, 1)
    return line if len(line) <= columns else f"{line[: half - 1]}…{line[-half:]}"
