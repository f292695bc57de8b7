"""How the intervals of a thread nest: which holds another, and which holds a moment."""

from collections.abc import Iterator

import numpy as np

from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import UNKNOWN, Columns, Flags, Ints


class Nesting:
    """Some rows of a table that has `process`, `thread`, `start` and `end`. Its answers are rows, or UNKNOWN.

    Of two rows with the same times, the outer is the first by `ties`, or else in the table.
    """

    def __init__(self, table: Columns, chosen: Flags | None = None, *ties: Ints) -> None:
        rows = np.arange(len(table["start"])) if chosen is None else np.flatnonzero(chosen)
        process, thread, start, end = (table[name][rows] for name in ("process", "thread", "start", "end"))
        group = ordering.codes(process, thread)
        by_time = ordering.order(group, start, -end, *(tie[rows] for tie in ties))
        self._rows, self._threads = rows[by_time], (process[by_time], thread[by_time])
        self._start, self._end = start[by_time], table["end"]
        if "parent" in table:
            self.parent = table["parent"]
            return
        # Each row's parent is the nearest earlier one on its thread that ends no sooner.
        self.parent = np.full(len(self._end), UNKNOWN)
        self.parent[self._rows] = np.where(ordering.changes(group[by_time]), UNKNOWN, np.roll(self._rows, 1))
        self._climb(self.parent, self._end)

    def _climb(self, found: Ints, until: Ints) -> Ints:
        pending = np.flatnonzero(found >= 0)
        while len(pending := pending[(found[pending] >= 0) & (self._end[found[pending]] < until[pending])]):
            found[pending] = self.parent[found[pending]]
        return found

    def _last_begun(self, process: Ints, thread: Ints, time: Ints) -> Ints:
        found = ordering.last_at_or_before(self._threads, self._start, (process, thread), time)
        return pick(self._rows, found, UNKNOWN)

    def innermost(self, process: Ints, thread: Ints, start: Ints, end: Ints | None = None) -> Ints:
        """The innermost row that holds each moment, or the whole of each interval."""
        return self._climb(self._last_begun(process, thread, start), start + 1 if end is None else end)

    def all_around(self, process: Ints, thread: Ints, time: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Each row around each moment, one level a step: positions of moments, and their rows."""
        found, moments = self._last_begun(process, thread, time), np.arange(len(time))
        while (found >= 0).any():
            moments, found = moments[found >= 0], found[found >= 0]
            holds = self._end[found] > time[moments]
            yield moments[holds], found[holds]
            found = self.parent[found]

    def nearest(self, wanted: Flags) -> Ints:
        """For each row, itself if it is wanted, or else the innermost wanted row around it."""
        found = np.append(np.where(wanted, np.arange(len(wanted)), self.parent), UNKNOWN)
        while ((further := found[found]) != found).any():  # each turn doubles the levels that are passed
            found = further
        return found[:-1]
