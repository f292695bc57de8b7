"""How the ranks of a job agree on the step at which each part of a measurement begins.

They share a small file. No collective is added, and until its measurement is over no rank waits for another.
"""

from __future__ import annotations

import fcntl
import mmap
import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

JOIN_S = 10.0  # a rank that has found no steps by then is left out
PATIENCE_S = 6.0  # for ranks that do not keep in step
MOST_AHEAD = 8  # steps; a host may be that far ahead of its GPU, however long they take
_POLL_S = 0.002
# The file is rows of numbers. Each rank has one, after that of the last agreement.
_STEP, _ROUND, _VOTE, _STATE = range(_WIDTH := 4)
_JOINED, _DONE = 1, 2


class Place(NamedTuple):
    rank: int
    world_size: int


class Alone:
    """A process that is no rank agrees with itself at once."""

    step = rank = 0

    def agree(self, is_ready: Callable[[], bool], vote: Callable[[], int]) -> Generator[None, None, int]:
        """It yields for each step, up to one at which all ranks are ready. Returns the sum of their votes."""
        while not is_ready():
            yield
        return vote()

    def follow(self, is_ready: Callable[[], bool], choose: Callable[[], int]) -> Generator[None, None, int]:
        """As `agree`, but it returns rank 0's choice, or 0 if that rank has no steps."""
        return (yield from self.agree(is_ready, lambda: 0 if self.rank else choose()))

    def meet(self) -> Iterator[None]:
        """Wait for the others to end their measurements."""
        return iter(())

    def leave(self, last_words: Callable[[], None]) -> bool:
        """Whether it is the last. The ranks say their `last_words` one at a time."""
        last_words()
        return True


class Team(Alone):
    """`step` counts from the program's start, and whoever sees the steps keeps it current."""

    def __init__(self, path: Path, place: Place) -> None:
        self._file, size = os.open(path, os.O_RDWR | os.O_CREAT), 8 * _WIDTH * (1 + place.world_size)
        self._here = int(os.environ.get("LOCAL_WORLD_SIZE") or place.world_size)
        self.rank, self._since = place.rank, time.monotonic()
        with self._turn():
            os.ftruncate(self._file, max(size, os.fstat(self._file).st_size))
            self._table = memoryview(mmap.mmap(self._file, size)).cast("q")
            self._own = self._table[_WIDTH * (1 + place.rank) :]
            self._round = self._table[_ROUND]
            self.is_late = self._round > 0 and not self._own[_STATE]
            self._own[_STATE] = 0 if self.is_late else _JOINED

    def agree(self, is_ready: Callable[[], bool], vote: Callable[[], int]) -> Generator[None, None, int]:
        self._round += 1
        while not (agreed := self._look(is_ready(), vote())):
            yield
        (step, votes), deadline = agreed, time.monotonic() + PATIENCE_S
        while self.step < step and (step - self.step <= MOST_AHEAD or time.monotonic() < deadline):
            yield
        return votes

    def meet(self) -> Iterator[None]:
        """A later stage of a pipeline may need what this one sends next, so after a while it takes another step."""
        self._own[_ROUND] = self._round = self._round + 1
        deadline = time.monotonic() + PATIENCE_S
        while min(self._of_members(_ROUND)) < self._round:
            time.sleep(_POLL_S)
            if time.monotonic() > deadline:
                yield
                deadline = time.monotonic() + PATIENCE_S

    def leave(self, last_words: Callable[[], None]) -> bool:
        with self._turn():
            last_words()
            self._own[_STATE] = _DONE
            return min(self._of_members(_STATE)) == _DONE

    def _look(self, is_ready: bool, vote: int) -> tuple[int, int] | None:
        """Every rank has looked at the step in its row, so the one after the highest is still to come for all."""
        table, own = self._table, self._own
        with self._turn():
            own[_STEP], own[_ROUND], own[_VOTE] = self.step - 1, self._round if is_ready else 0, vote
            if is_ready and table[_ROUND] < self._round and self._are_all_ready():
                table[_STEP], table[_VOTE] = max(self._of_members(_STEP)) + 1, sum(self._of_members(_VOTE))
                table[_ROUND] = self._round
            own[_STEP] = self.step
            return (table[_STEP], table[_VOTE]) if table[_ROUND] == self._round else None

    def _are_all_ready(self) -> bool:
        rounds = self._of_members(_ROUND)
        return min(rounds) == self._round and (len(rounds) >= self._here or time.monotonic() - self._since > JOIN_S)

    def _of_members(self, column: int) -> list[int]:
        values, states = (self._table[_WIDTH + each :: _WIDTH] for each in (column, _STATE))
        return [value for value, state in zip(values, states) if state]

    @contextmanager
    def _turn(self) -> Iterator[None]:
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)
