"""Choose the fixes to try next. Each is added to the best variant so far, whose own trace predicts its saving."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gpuwhy.claims import trial
from gpuwhy.harness import fixes
from gpuwhy.pipeline.trial.costs import USUAL_BLOCKS, Costs
from gpuwhy.pipeline.trial.seen import BASELINE, Seen, Variant

LEAST_PREDICTED = 0.02
LEAST_TO_COMPILE = 0.04  # and to try a fix that has gained nothing once
BESIDE_LARGER = 0.25  # of a larger predicted saving: a fix that saves less waits, and is then a larger share
MOSTLY_BUSY = 0.7  # with less, compiled blocks cost the host more than they save it
LEAST_GAIN = 0.015
MUCH_BETTER = 0.03  # than a simpler fix
# Where the GPU is busy for less of the step, processes differ. A measured and a predicted saving are then weighted by
# their usual errors, so the prediction counts for more where both are small, and the process where either is large.
GPU_BOUND = 0.85
HOST_DRIFT, LEAST_DOUBT, DOUBT_OF_SAVING = 0.07, 0.02, 0.5
SHORT_KERNEL_NS = 30_000  # a slow host takes this long to launch one, in compiled code too


class Search:
    def __init__(self, seen: Mapping[str, Seen], given_up: Sequence[Variant] = (), looks_ahead: bool = False) -> None:
        """`given_up` are the variants that were stopped for want of time.

        Where it `looks_ahead`, the best variant is the one that should be quickest once it is compiled.
        """
        self.seen, self.costs = seen, Costs(seen)
        self._given_up, self._looks_ahead = given_up, looks_ahead
        # By name, for each variant that passed: what its step most likely takes.
        self._likely_ns = {BASELINE: seen[BASELINE].step_ns}
        for name, each in seen.items():
            if each.variant.baseline and not each.facts.failed:
                self._likely_ns[name] = self._weighed_ns(each, seen[each.variant.baseline])
        # A fix that spares the GPU may gain nothing until compiling has spared the host.
        passed = [seen[name] for name in self._likely_ns]
        self.best = min((each for each in passed if looks_ahead or self._has_won(each)), key=self._rank)
        self.path = [self.best]  # from the unchanged program on
        while before := self.path[0].variant.baseline:
            self.path.insert(0, seen[before])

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

    def _has_won(self, seen: Seen) -> bool:
        return not seen.variant.baseline or (not seen.facts.failed and self.gain(seen) >= LEAST_GAIN)

    def winners(self, base: Seen) -> list[Seen]:
        return [
            each for each in self.seen.values() if each.variant.baseline == base.variant.name and self._has_won(each)
        ]

    def added(self, seen: Seen) -> list[str]:
        return fixes.added(seen.variant.apply, self.seen[seen.variant.baseline or BASELINE].variant.apply)

    def gain(self, seen: Seen) -> float:
        return 1 - self._likely_ns[seen.variant.name] / self._likely_ns[seen.variant.baseline or BASELINE]

    def next_round(self, left_s: float) -> list[Variant]:
        """Empty once nothing is promising, or there is no time for it."""
        left_s -= self.costs.least_proof_s(self.best)
        has_compiled = any(fixes.load()[name].compiles for each in self._had() for name in each.apply)
        ahead = Search(self.seen, self._given_up, looks_ahead=True)
        return (self if has_compiled or not ahead._to_compile(left_s) else ahead)._next_round(left_s)

    def _next_round(self, left_s: float) -> list[Variant]:
        known, best, costs = fixes.load(), self.best, self.costs
        compiled, promising = self._to_compile(math.inf), [n for n in self._promising() if not known[n].compiles]
        # One that changes the model can't wait for compiling, which would then have to be done again.
        quick = [name for name in promising if known[name].changes_outputs or not self._waits_for(compiled, name)]
        carried = [name for name in self._carried() if name not in quick]
        # What compiling leaves often calls for further fixes, and so for compiling again.
        spare_s = left_s - (2 * costs.with_proof_s(best, compiled[0]) if compiled else 0)
        if not carried and (alone := self._alone(quick, spare_s)):
            return alone
        together, slow = self._together(carried, quick, left_s), self._to_compile(left_s)
        if not slow:
            return together
        # Short of time for a further round, the variant that compiles takes the other fixes too. If it fails, their
        # gain is lost with it, so the first gain is never staked on that.
        is_last = costs.with_proof_s(best, slow[0]) + costs.round_s([costs.gate_s(best)]) > left_s
        if is_last and (best.variant.apply or not together):
            return self._new([self._adding(*carried, *promising, slow[0])]) or together
        return together or self._new(map(self._adding, slow))[:1]

    def _waits_for(self, others: Sequence[str], name: str) -> bool:
        largest = max((self.best.predicted(other) or 0 for other in others), default=0)
        return name not in self.best.found.suspected and (self.best.predicted(name) or 1) < BESIDE_LARGER * largest

    def _alone(self, names: Sequence[str], spare_s: float) -> list[Variant]:
        """Each shows its own gain, and can't spoil another's. A further round then puts them together."""
        costs, each_s = self.costs, self.costs.gate_s(self.best)
        if costs.compile_s(self.best):
            return []
        count = int((spare_s - costs.round_s([each_s]) - costs.round_s([])) // each_s)
        large = [name for name in names if not self._waits_for(names, name)]
        risky = [name for name in large if fixes.load()[name].lowers_precision]
        chosen = list(dict.fromkeys([*risky, *large]))[:count] if count >= len(risky) else []
        return self._new(map(self._adding, chosen))

    def _together(self, carried: Sequence[str], quick: Sequence[str], left_s: float) -> list[Variant]:
        """The fullest choice that is new, and that there is time for."""
        costs, every = self.costs, [*carried, *quick]
        beside_model = [name for name in every if not fixes.load()[name].changes_outputs]
        choices = (names for names in (every, carried, quick[:1], beside_model) if names)
        choices = (names for names in choices if left_s >= costs.round_s([costs.further_gate_s(self.best, names)]))
        return self._new(self._adding(*names) for names in choices)[:1]

    def _adding(self, *names: str) -> Variant:
        """To the best, less any fix beside which one of them has failed."""
        variant = self.best.variant.adding(*names)
        failed = {name for each in self.seen.values() if each.facts.failed for name in _clashing(each.variant)}
        dropped = failed & _clashing(variant)
        return replace(variant, apply=tuple(name for name in variant.apply if name not in dropped))

    def same_precision(self, left_s: float) -> Variant | None:
        """The best variant without its fixes that lower the precision, if that is still to be tried."""
        known, costs = fixes.load(), self.costs
        exact = [name for name in self.best.variant.apply if not known[name].lowers_precision]
        left_s -= costs.least_proof_s(self.best, USUAL_BLOCKS)  # more of the main figure is worth more
        for apply in (exact, [name for name in exact if not known[name].compiles]):
            gate_s = costs.gate_s(self.best if apply is exact else self.seen[BASELINE])
            if not apply or any(set(apply) == set(each.variant.apply) for each in self.seen.values()):
                return None
            if left_s >= costs.round_s([gate_s]) and (found := self._new([Variant(tuple(apply), BASELINE)])):
                return found[0]
        return None

    def recommended(self) -> list[Seen]:
        """The best of all, and then the best that keeps the precision."""
        base = self.seen[BASELINE]
        passed = (each for each in self.seen.values() if each.variant.apply and not each.facts.failed)
        exact = [each for each in passed if not trial.lowers_precision(each.variant.apply)]
        exact = [each for each in exact if each.step_ns <= (1 - MUCH_BETTER) * base.step_ns]
        if not trial.lowers_precision(self.best.variant.apply):
            return [self.best] * (self.best is not base)
        return [self.best, *sorted(exact, key=lambda each: each.step_ns)[:1]]

    def _new(self, variants: Iterable[Variant]) -> list[Variant]:
        had = [set(each.apply) for each in self._had()]
        return [each for each in variants if set(each.apply) not in had]

    def _had(self) -> list[Variant]:
        return [*(each.variant for each in self.seen.values()), *self._given_up]

    def _is_open(self, name: str) -> bool:
        best = self.best
        return (
            name not in best.found.obstacles
            and name not in best.variant.apply
            and name in self._adding(name).apply
            and name not in self._failed()
        )

    def _failed(self) -> set[str]:
        """Of several that were added at once, one is blamed once all the others have passed."""
        passed = {name for each in self.seen.values() if not each.facts.failed for name in each.variant.apply}
        failed = (self.added(each) for each in self.seen.values() if each.facts.failed and not _clashing(each.variant))
        suspects = (names if len(names) == 1 else [name for name in names if name not in passed] for names in failed)
        return {names[0] for names in suspects if len(names) == 1}

    def _promising(self) -> list[str]:
        """The largest predicted saving first."""
        best, known, savings = self.best, fixes.load(), dict[str, float]()
        passed = (each for each in self.seen.values() if each.variant.baseline and not each.facts.failed)
        tried = [name for each in passed for name in self.added(each)]
        for name in (name for name, fix in known.items() if fix.cause):
            saving = best.predicted(name) or 0
            least = LEAST_TO_COMPILE if known[name].compiles or name in tried else LEAST_PREDICTED
            if saving >= least or (name in best.found.suspected and name not in tried):
                instead = known[name].fallback if name in self._failed() else name
                savings |= {instead: saving} if instead and self._is_open(instead) and tried.count(instead) < 2 else {}
        return sorted(savings, key=lambda name: -savings[name])

    def _carried(self) -> list[str]:
        """Those that won beside one that won by more."""
        won = (name for base in self.path[:-1] for each in self.winners(base) for name in self.added(each))
        applied = self.best.variant.apply
        # Of two for one cause, the better has been chosen.
        causes = {fixes.load()[name].cause for name in applied if fixes.load()[name].lowers_precision}
        return [name for name in dict.fromkeys(won) if self._is_open(name) and fixes.load()[name].cause not in causes]

    def _to_compile(self, left_s: float) -> list[str]:
        """Those that there is time for, in the order in which to try them.

        CUDA graphs take more memory, so they must be much better, unless the host may not keep up without them.
        """
        known, best = fixes.load(), self.best
        names = [name for name in self._promising() if known[name].compiles]
        ran = {name for each in self.seen.values() if not each.facts.failed for name in each.variant.apply}
        may_stand_in = (best.busy_share or 0) >= MOSTLY_BUSY and not any(known[name].compiles for name in ran)
        names = [name for name in names if may_stand_in or not known[name].predicted_as]
        handicap = -MUCH_BETTER if self._would_wait_for_host() else MUCH_BETTER
        names.sort(key=lambda name: handicap * len(known[name].replaces) - (best.predicted(name) or 0))
        names.sort(key=lambda name: known[name].predicted_as is not None)  # it only stands in for another
        return [name for name in names if self.costs.with_proof_s(best, name) <= left_s]

    def _would_wait_for_host(self) -> bool:
        """Once it is compiled."""
        if not (diagnosis := self.best.facts.diagnosis) or not diagnosis.kernel_count:
            return False
        busy_ns = self.best.step_ns * ((self.best.busy_share or 0) - (self.best.predicted("compile") or 0))
        return busy_ns < SHORT_KERNEL_NS * diagnosis.kernel_count / diagnosis.steps_of_work()


def _clashing(variant: Variant) -> set[str]:
    return {other for name in variant.apply for other in fixes.load()[name].may_fail_with if other in variant.apply}
