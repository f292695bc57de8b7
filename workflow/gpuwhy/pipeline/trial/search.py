"""Fill a trial's next round, in the time that is left. Each fix is added to the best variant so far."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from gpuwhy.claims.trial import lowers_precision
from gpuwhy.harness import fixes
from gpuwhy.pipeline.trial.candidates import Candidates
from gpuwhy.pipeline.trial.costs import ENDING_S, LEAST_BLOCKS, ROUND_S, USUAL_BLOCKS, Costs
from gpuwhy.pipeline.trial.seen import BASELINE, Seen, Variant
from gpuwhy.pipeline.trial.standings import LEAST_GAIN, Standings

BESIDE_LARGER = 0.25  # of a larger predicted saving: a fix that saves less waits, and is then a larger share
OVERDUE = 2.0  # times what compiling should take


class Search:
    def __init__(self, seen: Mapping[str, Seen], given_up: Sequence[Variant] = (), looks_ahead: bool = False) -> None:
        """`given_up` are the variants that were stopped for want of time."""
        self.standings, self.costs = Standings(seen, looks_ahead), Costs(seen)
        self._seen, self._given_up, self._best = seen, given_up, self.standings.best
        self._candidates = Candidates(self.standings, given_up)
        self._had = [set(each.apply) for each in (*(each.variant for each in seen.values()), *given_up)]

    def next_round(self, left_s: float) -> list[Variant]:
        """Empty once nothing is promising, or there is no time for it."""
        spare_s = left_s - self.costs.least_proof_s(self._best)
        has_compiled = any(fixes.load()[name].compiles for apply in self._had for name in apply)
        ahead = Search(self._seen, self._given_up, looks_ahead=True)
        # Where its workers set the best variant's pace, no trace shows what compiling would save there.
        looks_ahead = not (has_compiled or self._candidates.first) and ahead._to_compile(spare_s)
        found = (ahead if looks_ahead else self)._next_round(spare_s)
        found = found or self._riders_alone(spare_s)
        # One try, with no time to measure it again, is still worth more than none.
        return found or self._together([], self._candidates.quick, left_s - ENDING_S) * (len(self._had) == 1)

    def same_precision(self, left_s: float) -> Variant | None:
        """The best variant without its fixes that lower the precision, if that is still to be tried."""
        known, costs = fixes.load(), self.costs
        exact = [name for name in self._best.variant.apply if not (known[name].lowers_precision or self._is_idle(name))]
        passed = (each.variant.apply for each in self.standings.passed)
        has_total = any(apply and not lowers_precision(apply) for apply in passed)
        for apply in (exact, [name for name in exact if not known[name].compiles]):
            # A third timing of the main figure is worth more than a fuller second total, but not than having one.
            blocks = USUAL_BLOCKS if has_total or apply is exact else LEAST_BLOCKS
            gate_s = costs.gate_s(self._best if apply is exact else self._seen[BASELINE])
            if not apply or any(set(apply) == set(each.variant.apply) for each in self._seen.values()):
                return None
            has_time = left_s >= costs.least_proof_s(self._best, blocks) + costs.round_s([gate_s])
            if has_time and (found := self._new([Variant(tuple(apply), BASELINE)])):
                return found[0]
        return None

    def patience_s(self, variant: Variant, spare_s: float) -> float:
        """How long to wait for it. Compiling that is overdue gives way to a fix that compiles less, if that fits."""
        known, base = fixes.load(), self._seen[variant.baseline or BASELINE]
        added = [name for name in fixes.added(variant.apply, base.variant.apply) if known[name].compiles]
        lesser = [name for name in self._candidates.stand_ins if name not in added]
        if not (added and lesser) or any(known[name].compiles for name in base.variant.apply):
            return math.inf
        latest_s = spare_s - ROUND_S - self.costs.with_proof_s(base, lesser[0])
        return latest_s if latest_s >= OVERDUE * self.costs.gate_s(base, added[0]) else math.inf

    def _is_idle(self, name: str) -> bool:
        """At full precision, where fused attention or another layout may well be slower."""
        fix, unchanged = fixes.load()[name], self._seen[BASELINE]
        saving = unchanged.predicted(name)
        is_small = saving is not None and saving < LEAST_GAIN and name not in unchanged.planned
        return is_small and fix.changes_models() and not fix.compiles

    def _next_round(self, left_s: float) -> list[Variant]:
        known, best, costs, candidates = fixes.load(), self._best, self.costs, self._candidates
        if first := self._together([], candidates.first, left_s):
            return first
        compiling = self._to_compile(left_s)
        # One that changes the model can't wait for compiling, which would then have to be done again.
        promising = candidates.before(compiling)
        quick = [n for n in promising if known[n].changes_models() or not self._waits_for(compiling, n)]
        riders = [name for name in promising if compiling and known[name].rides_along]
        riders = [name for name in riders if not any(name in apply for apply in self._had)]  # each has one ride
        quick = [name for name in quick if name not in riders]
        carried = [name for name in candidates.carried if name not in quick]
        # What compiling leaves often calls for further fixes, and so for compiling again.
        spare_s = left_s - (2 * costs.with_proof_s(best, compiling[0]) if compiling else 0)
        if not carried and (alone := self._alone(quick, spare_s)):
            return alone
        together = self._together(carried, quick, left_s)
        if not compiling:
            return together
        # Short of time for a further round, the variant that compiles takes the other fixes too. If it fails, their
        # gain is lost with it, so the first gain is never staked on that.
        round_s = costs.round_s([costs.gate_s(best)])
        is_last = costs.with_proof_s(best, compiling[0]) + round_s > left_s
        # Nor is a round for small savings worth the time that compiling again would need.
        are_small = quick and not carried and all(self._waits_for(compiling, name) for name in quick)
        if (is_last and (best.variant.apply or not together)) or (are_small and spare_s < round_s):
            every = (*carried, *promising, *candidates.with_partner(compiling[0]))
            return self._new([candidates.adding(*every)]) or together
        compiled = (candidates.adding(*riders, *candidates.with_partner(name)) for name in compiling)
        return together or self._new(compiled)[:1]

    def _riders_alone(self, left_s: float) -> list[Variant]:
        """Where they should save more than was measured with compiling, they may have hidden a loss by that."""
        standings = self.standings
        for base, each in pairwise(standings.path):
            added = [fixes.load()[name] for name in standings.added(each)]
            riders = [fix.name for fix in added if fix.rides_along and any(other.compiles for other in added)]
            has_time = left_s >= self.costs.round_s([self.costs.gate_s(base)])
            if riders and has_time and (base.predicted(*riders) or 0) > standings.gain(each):
                return self._new([base.variant.adding(*riders)])
        return []

    def _to_compile(self, left_s: float) -> list[str]:
        return [name for name in self._candidates.compiling if self.costs.with_proof_s(self._best, name) <= left_s]

    def _waits_for(self, others: Sequence[str], name: str) -> bool:
        largest = max((self._best.predicted(other) or 0 for other in others), default=0)
        saving = self._best.predicted(name)
        return name not in self._best.found.suspected and saving is not None and saving < BESIDE_LARGER * largest

    def _alone(self, names: Sequence[str], spare_s: float) -> list[Variant]:
        """Each shows its own gain, and can't spoil another's. A further round then puts them together."""
        costs, each_s = self.costs, self.costs.gate_s(self._best)
        if costs.compile_s(self._best):
            return []
        count = int((spare_s - costs.round_s([each_s]) - costs.round_s([])) // each_s)
        large = [name for name in names if not self._waits_for(names, name)]
        risky = [name for name in large if fixes.load()[name].lowers_precision]
        chosen = list(dict.fromkeys([*risky, *large]))[:count] if count >= len(risky) else []
        return self._new(map(self._candidates.adding, chosen))

    def _together(self, carried: Sequence[str], quick: Sequence[str], left_s: float) -> list[Variant]:
        """The fullest choice that is new, and that there is time for."""
        costs, every = self.costs, [*carried, *quick]
        beside_model = [name for name in every if not fixes.load()[name].changes_models()]
        choices = (names for names in (every, carried, quick[:1], beside_model) if names)
        choices = (names for names in choices if left_s >= costs.round_s([costs.further_gate_s(self._best, names)]))
        return self._new(self._candidates.adding(*names) for names in choices)[:1]

    def _new(self, variants: Iterable[Variant]) -> list[Variant]:
        return [each for each in variants if set(each.apply) not in self._had]
