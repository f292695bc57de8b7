"""Rank the variants that a trial has seen: what each most likely takes, which have won, and which is the best."""

from collections.abc import Mapping

from gpuwhy.analysis.timeline.together import LOADER
from gpuwhy.claims import trial
from gpuwhy.harness import fixes
from gpuwhy.pipeline.trial.seen import BASELINE, Seen

LEAST_GAIN = 0.015
MUCH_BETTER = 0.03  # than a simpler fix
# Where the GPU is busy for less of the step, processes differ. A measured and a predicted saving are then weighted by
# their usual errors, so the prediction counts for more where both are small, and the process where either is large.
GPU_BOUND = 0.85
HOST_DRIFT, LEAST_DOUBT, DOUBT_OF_SAVING = 0.07, 0.02, 0.5


class Standings:
    def __init__(self, seen: Mapping[str, Seen], looks_ahead: bool = False) -> None:
        """Where it `looks_ahead`, the best variant is the one that should be quickest once it is compiled."""
        self.seen, self._looks_ahead = seen, looks_ahead
        self.passed = [each for each in seen.values() if not each.facts.failed]
        self.failed = [each for each in seen.values() if each.facts.failed]
        self._likely_ns = {BASELINE: seen[BASELINE].step_ns}  # by name: what a step most likely takes
        for each in self.passed:
            if each.variant.baseline:
                self._likely_ns[each.variant.name] = self._weighed_ns(each, seen[each.variant.baseline])
        outdone = {each.variant.baseline for each in self.passed if self._clears_the_way(each)}
        contenders = (each for each in self.passed if each.variant.name not in outdone)
        # A fix that spares the GPU may gain nothing until compiling has spared the host.
        self.best = min((each for each in contenders if looks_ahead or self.has_won(each)), key=self._rank)
        self.path = [self.best]  # from the unchanged program on
        while before := self.path[0].variant.baseline:
            self.path.insert(0, seen[before])

    def added(self, seen: Seen) -> list[str]:
        return fixes.added(seen.variant.apply, self.seen[seen.variant.baseline or BASELINE].variant.apply)

    def gain(self, seen: Seen) -> float:
        return 1 - self._likely_ns[seen.variant.name] / self._likely_ns[seen.variant.baseline or BASELINE]

    def winners(self, base: Seen) -> list[Seen]:
        return [each for each in self.passed if each.variant.baseline == base.variant.name and self.has_won(each)]

    def recommended(self) -> list[Seen]:
        """The best of all, and then the best that keeps the precision."""
        base = self.seen[BASELINE]
        if not trial.lowers_precision(self.best.variant.apply):
            return [] if self.best is base else [self.best]
        exact = (each for each in self.passed if not trial.lowers_precision(each.variant.apply))
        quickest = min(exact, key=lambda each: each.step_ns)
        return [self.best, quickest] if quickest.step_ns <= (1 - MUCH_BETTER) * base.step_ns else [self.best]

    def has_won(self, seen: Seen) -> bool:
        if seen.facts.failed:
            return False
        return not seen.variant.baseline or self.gain(seen) >= LEAST_GAIN or self._clears_the_way(seen)

    def _clears_the_way(self, seen: Seen) -> bool:
        """More workers need not gain anything by themselves, where the rest of the step is just as slow."""
        base = self.seen[seen.variant.baseline or BASELINE]
        return base.needs_workers and LOADER in self.added(seen) and self.gain(seen) > -HOST_DRIFT

    def _weighed_ns(self, seen: Seen, base: Seen) -> float:
        predicted = base.predicted(*self.added(seen))
        if predicted is None or min(base.busy_share or 0, seen.busy_share or 0) >= GPU_BOUND:
            return seen.step_ns
        before_ns = self._likely_ns[base.variant.name]
        expected_ns = before_ns * (1 - predicted)
        doubt = LEAST_DOUBT + DOUBT_OF_SAVING * max(predicted, 1 - seen.step_ns / before_ns)
        return expected_ns + (seen.step_ns - expected_ns) * doubt**2 / (doubt**2 + HOST_DRIFT**2)

    def _rank(self, seen: Seen) -> float:
        """A fix that lowers the precision further than another must be much better."""
        known, step_ns = fixes.load(), self._likely_ns[seen.variant.name]
        if self._looks_ahead:
            step_ns *= 1 - max(seen.predicted(name) or 0 for name in known if known[name].compiles)
        fixed = (known[name] for name in seen.variant.apply)
        return step_ns * (1 + MUCH_BETTER * any(fix.lowers_precision and fix.replaces for fix in fixed))
