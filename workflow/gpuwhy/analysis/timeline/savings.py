"""Replay each cause's fix, and give its saving as a share, with the range in which that lies."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from gpuwhy.analysis.timeline import causes, loader_pace
from gpuwhy.analysis.timeline.cause import Predicted
from gpuwhy.analysis.timeline.loader_pace import Pace
from gpuwhy.analysis.timeline.replay.baseline import Baseline
from gpuwhy.analysis.timeline.replay.graph import Graph
from gpuwhy.analysis.timeline.result import Finding
from gpuwhy.analysis.timeline.together import Together, Way, ways_of

CAUSES = causes.load()
# A range costs two more replays, so only the findings that a reader will act on get one.
MOST_RANGES = 5
LEAST_RANGED = 0.05
LEAST_WIDTH = 0.005


class Savings:
    def __init__(self, graph: Graph, untraced_ns: int | None, pace: Pace = loader_pace.UNKNOWN) -> None:
        self.baseline = baseline = Baseline(graph, untraced_ns, timed=pace.timed)
        self._graph, self._pace, self._ways = graph, pace, list[Way]()
        self._predict = cache(lambda name, start: list(self._of_cause(name, start)))
        self._beside_ns = round(pace.beside * baseline.window_ns)
        self._alternatives = cache(baseline.alternatives)
        self._predicted = [(name, each) for name in CAUSES for each in self._predict(name, baseline)]

    def _of_cause(self, name: str, start: Baseline) -> Iterator[Predicted]:
        for each in CAUSES[name].predict(self._graph, start.costs):
            self._ways += ways_of(name, each) if start is self.baseline else ()
            yield self._pace.limit(each.without_costs(), start.window_ns, start.already_ns)

    def together(self, kept_ns: int) -> Together:
        base_ns = self.baseline.window_ns + kept_ns + self._beside_ns
        return Together(self._graph, self.baseline, self._pace, self._ways, base_ns)

    def findings(self, kept_ns: int = 0) -> list[Finding]:
        """The largest first, however small. `kept_ns` is the one-off costs that stay in the denominator."""
        predicted, kept_ns = self._predicted, kept_ns + self._beside_ns
        if any(each.sets_pace for _, each in predicted):
            none_ns = self.baseline.already_ns  # below 0 where the timed steps waited for longer than the traced ones
            predicted = [(name, each if each.sets_pace else each.at_most(none_ns)) for name, each in predicted]
        found = [(self._finding(name, each, kept_ns), each) for name, each in predicted]
        found.sort(key=lambda pair: -pair[0].saving)
        return [
            self._ranged(finding, each, kept_ns) if rank < MOST_RANGES and finding.saving >= LEAST_RANGED else finding
            for rank, (finding, each) in enumerate(found)
        ]

    def saved_ns(self, cause: str) -> int:
        return sum(self.baseline.beyond(each.saved_ns) for each in self._predict(cause, self.baseline))

    def _finding(self, name: str, found: Predicted, kept_ns: int) -> Finding:
        cause, (saved_ns, share) = CAUSES[name], _measures(self.baseline, kept_ns)
        return Finding(
            cause=name,
            saving=share(found.saved_ns),
            saved_ns=saved_ns(found.saved_ns),
            scope=cause.scope,
            summary=found.summary,
            fix=found.fix or cause.fix,
            site=found.site,
            code=found.code,
            apply=found.apply,
            options=[
                replace(each, saved_ns=saved_ns(each.saved_ns), saving=share(each.saved_ns)) for each in found.options
            ],
            all_sites_ns=saved_ns(found.all_sites_ns) if found.all_sites_ns else 0,
        )

    def _ranged(self, finding: Finding, found: Predicted, kept_ns: int) -> Finding:
        siblings = self._predict(finding.cause, self.baseline)
        position = sum(each.site == found.site for each in siblings[: siblings.index(found)])
        shares = [finding.saving]
        for baseline in self._alternatives():
            share = _measures(baseline, kept_ns)[1]
            alike = [each for each in self._predict(finding.cause, baseline) if each.site == found.site]
            shares += [share(each.saved_ns) for each in alike[position : position + 1]]
        doubt = CAUSES[finding.cause].error(finding.saving)
        low, high = min(*shares, finding.saving - doubt), max(*shares, finding.saving + doubt)
        return finding if high - low < LEAST_WIDTH else replace(finding, saving_low=low, saving_high=high)


def _measures(baseline: Baseline, kept_ns: int) -> tuple[Callable[[int], int], Callable[[int], float]]:
    """From what a replay with a fix saves: the fix's own part in nanoseconds, and as a share."""
    base_ns = baseline.window_ns + kept_ns

    def saved_ns(replayed_ns: int) -> int:
        return min(baseline.beyond(replayed_ns), base_ns)

    return saved_ns, lambda replayed_ns: saved_ns(replayed_ns) / max(base_ns, 1)
