"""Which of a program's loops is running. It may have several, one after another, as to build an index and then search.

A quicker variant gets further in the same time, so every process must be held to the loop that the first one timed.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path

from gpuwhy.harness.steps import places, variables

Loop = tuple[str, ...]  # the user's lines that lead to it, from the outermost in. A library's loop ends with its call.


def running() -> Loop:
    """The outermost one, so that training and its validation, or all the epochs, are one."""
    lines = []
    for frame in places.frames():
        line, is_loop = _named(frame.f_code.co_filename, frame.f_lineno)
        lines.append(line)
        if is_loop:
            break
    return tuple(lines)


@cache
def _named(file: str, line: int) -> tuple[str, bool]:
    """With no folder, which may hold the user's name."""
    own = variables.in_own_function(places.around(places.Site(file, line or 0)))
    loop = next((each for each in own if isinstance(each, variables.LOOPS)), None)
    return f"{Path(file).name}:{loop.lineno if loop else line}", bool(loop)


class Loops:
    def __init__(self, known: Sequence[str] | None) -> None:
        """With a `known` loop, it stays with that."""
        self._is_known = known is not None
        self._entered: list[Loop] = [] if known is None else [tuple(known)]

    @property
    def latest(self) -> Loop:
        return self._entered[-1]

    def is_in_another(self) -> bool:
        """To come back to an earlier loop shows that a library's holds them both."""
        now = running()
        if self._entered and _holds(self.latest, now):
            return False
        if not self._is_known:
            first = next((at for at, each in enumerate(self._entered) if _holds(each, now)), len(self._entered))
            self._entered[first:] = [_shared([*self._entered[first:], now])]
        return True


def _holds(loop: Loop, other: Loop) -> bool:
    return other[: len(loop)] == loop


def _shared(loops: list[Loop]) -> Loop:
    return tuple(lines[0] for lines in takewhile(lambda lines: len(set(lines)) == 1, zip(*loops)))
