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
BESIDE_COMPILING = 0.25  # of its predicted saving: a quick fix that saves less waits
MOSTLY_BUSY = 0.7  # with less, compiled blocks cost the host more than they save it
LEAST_GAIN = 0.015
MUCH_BETTER = 0.03  # than a simpler fix
# Where the GPU is busy for less of the step, processes differ by a tenth, so one tells no more than a prediction.
GPU_BOUND = 0.85
SHORT_KERNEL_NS = 30_000  # a slow host takes this long to launch one, in compiled code too


class Search:
    def __init__(self, seen: Mapping[str, Seen], given_up: Sequence[Variant] = (), looks_ahead: bool = False) -> None:
        """`given_up` are the variants that were stopped for want of time.

        Where it `looks_ahead`, the best variant is the one that should be quickest once it is compiled.
        """
        self.seen, self.costs = seen, Costs(seen)
        self._given_up, self._looks_ahead = given_up, looks_ahead
        # By name, for each variant that is a chain of gains: what is left of the unchanged program's step.
        self._left = {BASELINE: 1.0}
        for name, each in seen.items():
            if (
                each in self.winners(base := seen[each.variant.baseline or BASELINE])
                and base.variant.name in self._left
            ):
                self._left[name] = self._left[base.variant.name] * (1 - self.gain(each))
        self.best = min((seen[name] for name in self._left), key=self._rank)
        self.path = [self.best]  # from the unchanged program on
        while before := self.path[0].variant.baseline:
            self.path.insert(0, seen[before])

    def _rank(self, seen: Seen) -> float:
        """A fix that lowers the precision further than another must be much better."""
        known, left = fixes.load(), self._left[seen.variant.name]
        if self._looks_ahead:
            left *= 1 - max(seen.predicted(name) or 0 for name in known if known[name].compiles)
        fixed = (known[name] for name in seen.variant.apply)
        return left * (1 + MUCH_BETTER * any(fix.lowers_precision and fix.replaces for fix in fixed))

    def winners(self, base: Seen) -> list[Seen]:
        found = [each for each in self.seen.values() if each.variant.baseline == base.variant.name]
        found = [each for each in found if not each.facts.failed and not trial.is_control(each.variant.apply)]
        return [each for each in found if self.gain(each) >= LEAST_GAIN]

    def added(self, seen: Seen) -> list[str]:
        return fixes.added(seen.variant.apply, self.seen[seen.variant.baseline or BASELINE].variant.apply)

    def gain(self, seen: Seen) -> float:
        base = self.seen[seen.variant.baseline or BASELINE]
        measured, predicted = 1 - seen.step_ns / base.step_ns, base.predicted(*self.added(seen))
        is_steady = min(base.busy_share or 0, seen.busy_share or 0) >= GPU_BOUND
        if predicted is None or is_steady:
            return measured
        return min((measured + predicted) / 2, measured + 2 * MUCH_BETTER)

    def next_round(self, left_s: float) -> list[Variant]:
        """Empty once nothing is promising, or there is no time for it."""
        left_s -= self.costs.least_proof_s(self.best)
        # A fix that spares the GPU may gain nothing until compiling has spared the host.
        has_compiled = any(fixes.load()[name].compiles for each in self._had() for name in each.apply)
        ahead = Search(self.seen, self._given_up, looks_ahead=True)
        return (self if has_compiled or not ahead._to_compile(left_s) else ahead)._next_round(left_s)

    def _next_round(self, left_s: float) -> list[Variant]:
        known, best, costs = fixes.load(), self.best, self.costs
        compiled = self._to_compile(math.inf)
        # Beside a large saving that takes long to try, small ones wait. They will be a larger share of what it leaves.
        # One that changes the model can't wait, since that would then be compiled again.
        least = BESIDE_COMPILING * max((best.predicted(name) or 0 for name in compiled), default=0)
        cheap = [
            name
            for name in self._promising()
            if not known[name].compiles
            and (known[name].changes_outputs or name in best.found.suspected or (best.predicted(name) or 1) >= least)
        ]
        carried = [name for name in self._carried() if name not in cheap]
        # What compiling leaves often calls for further fixes, and so for compiling again.
        spare_s = left_s - (2 * costs.with_proof_s(best, compiled[0]) if compiled else 0)
        each_s = costs.gate_s(best)
        if cheap and not carried and not costs.compile_s(best):
            # Alone, each shows its own gain and can't spoil another's. A further process then puts them together.
            alone = max(int((spare_s - costs.round_s([each_s]) - costs.round_s([])) // each_s), 0)
            risky = [name for name in cheap if known[name].lowers_precision]
            chosen = list(dict.fromkeys([*risky, *cheap]))[: alone * (alone >= len(risky))]
            if found := self._new(map(self._adding, chosen)):
                return found
        beside_model = [name for name in (*carried, *cheap) if not known[name].changes_outputs]
        choices = (names for names in ([*carried, *cheap], carried, cheap[:1], beside_model) if names)
        choices = (names for names in choices if left_s >= costs.round_s([costs.further_gate_s(best, names)]))
        quick, slow = self._new(self._adding(*names) for names in choices)[:1], self._to_compile(left_s)[:1]
        # With a gain in hand, and no time for both rounds, one variant takes all the fixes.
        if quick and slow and best.variant.apply and costs.with_proof_s(best, *slow) > left_s - costs.round_s([each_s]):
            return self._new([self._adding(*quick[0].apply, *slow)]) or quick
        return quick or self._new(map(self._adding, self._to_compile(left_s)))[:1]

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
        exact = [each for each in exact if not trial.is_control(each.variant.apply)]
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
        step_ns = self.best.step_ns * (1 - (self.best.predicted("compile") or 0))
        return step_ns < SHORT_KERNEL_NS * diagnosis.kernel_count / diagnosis.steps_of_work()


def _clashing(variant: Variant) -> set[str]:
    return {other for name in variant.apply for other in fixes.load()[name].may_fail_with if other in variant.apply}
