"""Predict what several fixes save together, and choose those that are worth making.

Savings do not add up. Two fixes may take away the same time, or one may gain nothing until another has been made.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod

from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.cause import Predicted
from gpuwhy.analysis.timeline.kernels import times
from gpuwhy.analysis.timeline.loader_pace import Pace
from gpuwhy.analysis.timeline.replay.baseline import Baseline
from gpuwhy.analysis.timeline.replay.combined import combined, with_new_kernels
from gpuwhy.analysis.timeline.replay.graph import Graph, Saved
from gpuwhy.analysis.timeline.result import NextFix, Option

LEAST_FURTHER = 0.05  # of the time that the other fixes leave: a fix that saves less is not worth making
MOST_UNNAMED = 5  # of the fixes that only the user can make; each costs several replays
LOADER = "workers"


@dataclass(frozen=True, eq=False)
class Way:
    """One fix for one finding."""

    cause: str
    found: Predicted
    fix: Predicted | Option
    saved: Saved

    @property
    def names(self) -> set[str]:
        return set((self.fix.apply or self.cause).split("+"))

    @property
    def included(self) -> set[str]:
        return {other for name in self.names for other in causes.load()[self.cause].includes.get(name, ())}

    @property
    def effort(self) -> int:
        return len(self.names) - 1 + (self.fix is not self.found)

    @property
    def precedence(self) -> int:
        return causes.load()[self.cause].precedence

    def excludes(self, other: "Way") -> bool:
        is_same = self.found is other.found or (self.fix.apply and self.names & other.names)
        return bool(is_same or self.included & other.names or other.included & self.names)


def ways_of(cause: str, found: Predicted) -> Iterator[Way]:
    """Those that gpuwhy can make, which take a line or two. With none, the finding's own."""
    every: list[Predicted | Option] = [found, *found.options, *found.unlisted]
    for fix in [each for each in every if each.apply] or [found]:
        if isinstance(fix.saved_ns, Saved):
            yield Way(cause, found, fix, fix.saved_ns)


class Together:
    def __init__(self, graph: Graph, baseline: Baseline, pace: Pace, ways: Iterable[Way], base_ns: int) -> None:
        """`base_ns` is the denominator of a saving."""
        self._graph, self._baseline, self._pace, self._base_ns = graph, baseline, pace, max(base_ns, 1)
        self._ways = sorted(ways, key=lambda way: -way.saved)
        self._left_ns = cache(self._replay)

    def saving(self, names: Sequence[str]) -> float | None:
        """Of fixes that gpuwhy can make. None where the trace does not show the cause of one of them."""
        wanted, chosen = set(names), list[Way]()
        for way in sorted(self._ways, key=lambda way: (-len(way.names), -len(way.included))):
            if way.fix.apply and way.names <= wanted and not any(map(way.excludes, chosen)):
                chosen.append(way)
        made = {name for way in chosen for name in way.names | way.included}
        return self._share(chosen) if wanted <= made else None

    def plan(self, least_ns: float) -> list[NextFix]:
        """Empty unless several fixes save clearly more than any one does. A finding saves `least_ns` or more."""
        unnamed = [way for way in self._ways if not way.fix.apply and way.fix.code]
        unnamed = [way for way in unnamed if self._baseline.beyond(way.saved) >= least_ns]
        ways = [way for way in self._ways if way.fix.apply or way in unnamed[:MOST_UNNAMED]]
        chosen = self._worth_making(self._best_choice(ways))
        alone_ns = max((self._baseline.beyond(way.found.saved_ns) for way in self._ways), default=0)
        if len(chosen) < 2 or not _is_clear(self._left(chosen), self._base_ns - alone_ns):
            return []
        made: list[Way] = []
        while rest := [way for way in chosen if way not in made]:
            made.append(min(rest, key=lambda way: self._left([*made, way])))
        return [self._next_fix(made[:count]) for count in range(1, len(made) + 1)]

    def _best_choice(self, ways: Sequence[Way]) -> list[Way]:
        """The simplest, unless another is clearly better. TF32 is simpler than autocast, and compiling than a graph."""
        choices = [each for each in _choices(ways) if all(any(map(way.excludes, each)) for way in ways)]
        least_ns = min(map(self._left, choices))
        good = (each for each in choices if not _is_clear(least_ns, self._left(each)))
        return min(good, key=lambda each: (sum(way.effort for way in each), self._left(each)))

    def _worth_making(self, chosen: list[Way]) -> list[Way]:
        for way in sorted(chosen, key=lambda way: way.saved):
            others = [each for each in chosen if each is not way]
            chosen = chosen if _is_clear(self._left(chosen), self._left(others)) else others
        return chosen

    def _next_fix(self, made: Sequence[Way]) -> NextFix:
        way = made[-1]
        words = way.fix.fix or causes.load()[way.cause].fix
        return NextFix(way.cause, words, way.fix.code, way.found.site, way.fix.apply, self._share(made))

    def _share(self, ways: Sequence[Way]) -> float:
        return 1 - self._left(ways) / self._base_ns

    def _left(self, ways: Sequence[Way]) -> int:
        return self._left_ns(frozenset(ways))

    def _replay(self, ways: frozenset[Way]) -> int:
        """Where a DataLoader's workers set the pace, nothing is gained until they are mended."""
        baseline, pacing = self._baseline, [way for way in self._ways if way.found.sets_pace]
        if not ways or (pacing and ways.isdisjoint(pacing)):
            return self._base_ns
        # A CUDA graph comes last, since it also takes in the launches that other fixes add.
        in_order = sorted((way for way in self._ways if way in ways), key=lambda way: -way.precedence)
        saved_ns: int = in_order[0].saved
        if len(ways) > 1:
            fixed = combined(baseline.costs, (way.saved for way in in_order))
            for way in in_order:
                if (left := causes.load()[way.cause].new_kernels) is not None:
                    factor = prod(left.get(name, 1) for each in ways for name in each.names)
                    fixed = with_new_kernels(fixed, baseline.costs, way.saved, factor)
            saved_ns = times.saved_with(self._graph, baseline.costs, fixed)
        return self._base_ns - min(baseline.beyond(saved_ns), baseline.window_ns - self._loader_ns(ways))

    def _loader_ns(self, ways: frozenset[Way]) -> int:
        """No step is quicker than the workers make its batch. The harness has timed them, where it ran the program."""
        pace, window_ns = self._pace, self._baseline.window_ns
        if not (loader := next((way for way in ways if LOADER in way.names), None)):
            return round((1 - pace.of_others) * window_ns)
        return round((1 - pace.of_workers) * window_ns) or loader.found.least_ns


def _choices(ways: Sequence[Way]) -> Iterator[list[Way]]:
    """Sets of fixes that can be made together. Each that no further fix could join is among them."""
    if not ways:
        yield []
        return
    first, *rest = ways
    others = [way for way in rest if not first.excludes(way)]
    yield from ([first, *each] for each in _choices(others))
    yield from _choices(rest) if len(others) < len(rest) else ()


def _is_clear(left_ns: float, otherwise_ns: float) -> bool:
    return left_ns < (1 - LEAST_FURTHER) * otherwise_ns
