"""The fixes that are worth adding to a trial's best variant, however much time is left."""

import re
from collections import Counter
from collections.abc import Sequence

from gpuwhy.analysis.timeline.together import LOADER
from gpuwhy.claims import trial
from gpuwhy.harness import fixes
from gpuwhy.pipeline.trial.seen import Seen, Variant
from gpuwhy.pipeline.trial.standings import MUCH_BETTER, Standings

LEAST_PREDICTED = 0.02
LEAST_TO_COMPILE = 0.04  # and to try a fix that has gained nothing once
MOST_TRIES = 2
MOSTLY_BUSY = 0.7  # with less, the host sets the pace, and compiled blocks cost it more than they save it
SHORT_KERNEL_NS = 30_000  # a slow host takes this long to launch one, in compiled code too


class Candidates:
    def __init__(self, standings: Standings, given_up: Sequence[Variant] = ()) -> None:
        self._standings, self._best, self._known = standings, standings.best, fixes.load()
        self._passed = {name for each in standings.passed for name in each.variant.apply}
        self._clashed = {name for each in standings.failed for name in _suspects(each)}
        self._blamed = self._to_blame()
        promising = self._promising()
        self.quick = [name for name in promising if not self._known[name].compiles]
        compiling = [name for name in promising if self._known[name].compiles]
        self.stand_ins = [name for name in compiling if self._known[name].predicted_as]  # they compile less
        was_too_slow = any(self._known[name].compiles for each in given_up for name in each.apply)
        self.compiling = self.stand_ins if was_too_slow else self._in_order(compiling)
        self.carried = self._carried()
        self.first = [LOADER] * (self._best.needs_workers and self._is_open(LOADER))

    def adding(self, *names: str) -> Variant:
        """To the best, less any fix beside which one of them has failed."""
        variant = self._best.variant.adding(*names)
        if not (dropped := self._clashed & {other for other, _ in _clashing(variant)}):
            return variant
        instead = [old for name in dropped for old in self._known[name].replaces if old in self._passed]
        base = next(each for each in reversed(self._standings.path) if not dropped.intersection(each.variant.apply))
        return base.variant.adding(*instead, *(name for name in variant.apply if name not in dropped))

    def with_partner(self, name: str) -> list[str]:
        """A fix that compiles, and any that would otherwise follow it and compile everything again."""
        best, standings = self._best, self._standings
        spurned = [set(each.variant.apply) for each in standings.seen.values() if not standings.has_won(each)]
        least = 1 - (1 - LEAST_TO_COMPILE) * (1 - (best.predicted(name) or 0))
        for other, fix in self._known.items():
            is_new = name not in fix.replaces and not any({name, other} <= apply for apply in spurned)
            if is_new and self._is_open(other) and (best.predicted(name, other) or 0) >= least:
                return [name, other]
        return [name]

    def before(self, compiling: Sequence[str]) -> list[str]:
        """The quick fixes, and those of the model that gain only once it is compiled, and can't be added then."""
        planned = self._best.planned if self._best.planned.intersection(compiling) else ()
        new = (name for name in self._known if name in planned and name not in (*self.quick, *self._passed))
        of_model = (name for name in new if self._known[name].changes_models() and not self._known[name].compiles)
        return [*self.quick, *filter(self._is_open, of_model)]

    def _to_blame(self) -> set[str]:
        """Where two fixes may have clashed, neither is."""
        failed = (each for each in self._standings.failed if not _suspects(each))
        blamed = (trial.to_blame(self._standings.added(each), each.facts.gate.detail, self._passed) for each in failed)
        return set(filter(None, blamed))

    def _is_open(self, name: str) -> bool:
        closed = (*self._best.found.obstacles, *self._best.variant.apply, *self._blamed)
        return name not in closed and name in self.adding(name).apply

    def _promising(self) -> list[str]:
        """The largest predicted saving first."""
        best, savings = self._best, dict[str, float]()
        tries = Counter(name for each in self._standings.passed for name in self._standings.added(each))
        for name, fix in self._known.items():
            saving = best.predicted(name) or 0
            least = LEAST_TO_COMPILE if fix.compiles or tries[name] else LEAST_PREDICTED
            if fix.cause and (saving >= least or (name in best.found.suspected and not tries[name])):
                chosen = fix.fallback if name in self._blamed else name
                if chosen and self._is_open(chosen) and tries[chosen] < MOST_TRIES:
                    savings[chosen] = saving
        return sorted(savings, key=lambda name: -savings[name])

    def _carried(self) -> list[str]:
        """Those that won beside one that won by more."""
        standings, known = self._standings, self._known
        winners = (each for base in standings.path[:-1] for each in standings.winners(base))
        won = dict.fromkeys(name for each in winners for name in standings.added(each))
        # Of two for one cause, the better has been chosen.
        causes = {known[name].cause for name in self._best.variant.apply if known[name].lowers_precision}
        carried = [name for name in won if self._is_open(name) and known[name].cause not in causes]
        if not any(known[name].compiles for name in self._best.variant.apply):
            return carried
        # One that changes the model would have it compiled again, and the compiler may have done its work.
        return [
            n for n in carried if not known[n].changes_models() or (self._best.predicted(n) or 0) >= LEAST_PREDICTED
        ]

    def _in_order(self, names: list[str]) -> list[str]:
        """Of fixes that compile. CUDA graphs take more memory, so they must be much better, or needed by the host."""
        best, known = self._best, self._known
        handicap = -MUCH_BETTER if self._would_wait_for_host() else MUCH_BETTER
        whole = [name for name in names if name not in self.stand_ins]
        whole.sort(key=lambda name: handicap * len(known[name].replaces) - (best.predicted(name) or 0))
        has_compiled = any(known[name].compiles for name in self._passed)
        if best.found.varies and not has_compiled:  # a whole model may be compiled anew for each size that changes
            return self.stand_ins + whole
        has_better = (best.busy_share or 0) < MOSTLY_BUSY  # CUDA graphs
        return whole if has_compiled or has_better else whole + self.stand_ins

    def _would_wait_for_host(self) -> bool:
        """Once it is compiled, and has the other planned fixes. A GPU that is often idle will be so all the more."""
        best = self._best
        if (best.busy_share or 1) < MOSTLY_BUSY or "cuda_graphs" in best.planned:
            return True
        if not (diagnosis := best.facts.diagnosis) or not diagnosis.kernel_count:
            return False
        busy_ns = best.step_ns * ((best.busy_share or 0) - (best.predicted("compile") or 0))
        return busy_ns < SHORT_KERNEL_NS * diagnosis.kernel_count / diagnosis.steps_of_work()


def _clashing(variant: Variant) -> list[tuple[str, str]]:
    """Its fixes beside which another may fail, each with the pattern of such a fault."""
    pairs = (pair for name in variant.apply for pair in fixes.load()[name].may_fail_with.items())
    return [(other, pattern) for other, pattern in pairs if other in variant.apply]


def _suspects(failed: Seen) -> set[str]:
    return {other for other, pattern in _clashing(failed.variant) if re.search(pattern, failed.facts.gate.detail or "")}
