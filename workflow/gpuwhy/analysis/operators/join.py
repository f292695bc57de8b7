"""Find, for a piece of an nsys trace, the same place in the PyTorch profiler's."""

from collections import Counter
from functools import cache

import numpy as np

from gpuwhy.analysis.operators import alignment
from gpuwhy.analysis.operators.result import Function
from gpuwhy.analysis.operators.sites import Site, Sites
from gpuwhy.formats.names import call_name
from gpuwhy.formats.traces.trace import UNKNOWN, Trace, column


class Join:
    """Launches are matched by kernel, range and order. All else on the host is placed by the launches around it."""

    def __init__(self, captured: Trace, sites: Sites) -> None:
        self._sites, traced = sites, sites.trace
        self.ours, self._theirs = ours, theirs = alignment.launches(captured), alignment.launches(traced)
        self._launched_at = sites.at(theirs.thread, theirs.start)
        shared = alignment.range_names(captured) & alignment.range_names(traced)
        our_tokens, their_tokens = alignment.tokens(captured, ours, shared), alignment.tokens(traced, theirs, shared)
        self.matched: list[int] = []
        for repetition in np.unique(ours.repetition):
            first, last = np.searchsorted(ours.repetition, [repetition, repetition + 1])
            self.matched += alignment.match(our_tokens[first:last], their_tokens, self._launched_at)

        order = np.argsort(column(traced.calls, "start"), kind="stable")
        self._call_start, thread, name = (column(traced.calls, part)[order] for part in ("start", "thread", "name"))
        self._call_names = [call_name(traced.strings[each]) for each in name]
        self._called_at = sites.at(thread, self._call_start)
        self._host_work = cache(self._dominant)

    def of_launch(self, position: int) -> Site | None:
        """`position` is in `ours`."""
        return None if self.matched[position] == UNKNOWN else self._launched_at[self.matched[position]]

    def of_call(self, time: int, name: str) -> Site | None:
        """A call that launches nothing: that of the first such call between the same two launches."""
        if (stretch := self._stretch(time)) is None:
            return None
        first, last = np.searchsorted(self._call_start, stretch[:2])
        return next((self._called_at[i] for i in range(first, last) if self._call_names[i] == call_name(name)), None)

    def of_host_work(self, time: int) -> Site | None:
        """Work that ends at that time: that of the function which takes most of the time between the same launches."""
        stretch = self._stretch(time)
        return stretch and self._host_work(*stretch)

    def of_next_launch(self, time: int) -> Site | None:
        stretch = self._stretch(time)
        return self._launched_at[stretch[2]] if stretch and stretch[2] != UNKNOWN else None

    def _stretch(self, time: int) -> tuple[int, int, int] | None:
        """In their trace: the start and end of the time between two launches, and the second launch, if any."""
        ours, theirs = self.ours, self._theirs
        repetition = ours.windows.position(np.array([time - 1]))[0]
        following = int(np.searchsorted(ours.start, time))
        is_last = following == len(ours.start) or ours.repetition[following] != repetition
        if is_last and (following == 0 or ours.repetition[following - 1] != repetition):
            return None
        if (anchor := self.matched[following - is_last]) == UNKNOWN:
            return None
        window, after = theirs.repetition[anchor], anchor + is_last
        start, end = int(theirs.windows.start[window]), int(theirs.windows.end[window])
        if after > 0:
            start = max(start, int(theirs.end[after - 1]))
        if after < len(theirs.start) and theirs.start[after] < end:
            return start, int(theirs.start[after]), after
        return start, end, UNKNOWN

    def _dominant(self, start: int, end: int, following: int) -> Site | None:
        thread = self._sites.main_thread if following == UNKNOWN else int(self._theirs.thread[following])
        spent = self._sites.time_by_site(thread, start, end)
        by_function: Counter[Function | None] = Counter()
        for site, time_ns in spent.items():
            by_function[site.function] += time_ns * bool(site.function)
        if not by_function:
            return None
        ((function, _),) = by_function.most_common(1)
        site = next(site for site, _ in spent.most_common() if site.function == function)
        if site.operator or following == UNKNOWN:
            return site
        after = self._launched_at[following]
        return site._replace(operator=after.operator, shapes=after.shapes, before=bool(after.operator))
