"""Which of a program's loops is running. It may have several, one after another, as to build an index and then search.

A quicker variant gets further in the same time, so every process must be held to the loop that the first one timed.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from gpuwhy.harness import protocol
from gpuwhy.harness.steps import places, variables

Loop = tuple[str, ...]  # the user's lines that lead to it, from the outermost in. A library's loop ends with its call.


def running() -> Loop:
    """The outermost one, so that training and its validation, or all the epochs, are one."""
    return tuple(_named(frame.f_code.co_filename, frame.f_lineno)[0] for frame in frames_to_loop())


def frames_to_loop() -> list[FrameType]:
    """The user's, from the outermost in to the first that is in a loop."""
    frames = []
    for frame in places.frames():
        frames.append(frame)
        if _named(frame.f_code.co_filename, frame.f_lineno)[1]:
            break
    return frames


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


class Ended(NamedTuple):
    """A loop that was over before it had been measured."""

    worth: tuple[float, ...]
    found: dict[str, Any]
    turns: int  # of the whole program by then


def to_time(ended: list[Ended]) -> dict[str, Any]:
    """In the next start. Those that are too short count as one if they are one code, as in `epoch(); epoch()`."""
    best, begun = max(ended, key=lambda each: each.worth).found, [each for each in ended if each.found["loop"]]
    codes = {(each.found["step"], each.found["loop"][-1]) for each in begun}
    if best["ended_after"] >= protocol.LEAST_AVAILABLE or len(begun) < 2 or len(codes) > 1:
        return best
    before = min(each.turns - each.found["ended_after"] for each in begun)
    return begun[0].found | {"loop": (), "ended_after": max(each.turns for each in begun) - before}


def _holds(loop: Loop, other: Loop) -> bool:
    return other[: len(loop)] == loop


def _shared(loops: list[Loop]) -> Loop:
    return tuple(lines[0] for lines in takewhile(lambda lines: len(set(lines)) == 1, zip(*loops)))
