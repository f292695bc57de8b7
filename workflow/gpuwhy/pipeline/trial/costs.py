"""How long the parts of a trial will take, in seconds, judged by those that have run."""

from collections.abc import Mapping, Sequence

from gpuwhy.claims import trial
from gpuwhy.harness import fixes
from gpuwhy.pipeline.trial.seen import BASELINE, Seen

USUAL_BUDGET_S = 285.0  # so that a trial ends within five minutes, even if the last timing is slow
# Most of a trial is the program's starts. Where one takes longer than this, so may the trial.
USUAL_START_S, STARTS, MOST_BUDGET_S = 11.0, 15, 1800.0
UNTIMED_STEPS = 7  # those in which the steps are found, and the warm-up
LEAST_BLOCKS, USUAL_BLOCKS = 2, 3
ROUND_S = 7.0  # Snakemake's start, and the diagnosis of the last trace
GATE_S = 3.0  # a gate's job, its trace and its check
CYCLE_TRACING = 15  # what it takes to trace a cycle, to export that and to clean it, in cycles
TIMED_S = 2.2  # a timed process goes on for longer than a gate's does
UNWATCHED = 0.75  # of the first process's time, in which each file that it used was logged
ENDING_S = 10.0  # the claims, the report and the manifest
OVERRUN_S = 15.0  # a round may take this much of the time that was set aside for the proof
# For a training step's forward and backward pass, with 16 cores.
COMPILE_S, FOR_EACH_KERNEL_S, OF_BLOCKS = 10.0, 0.03, 0.4
VARYING = 3.5  # for a whole model whose shapes change: once for the first of them, and then, far more slowly, for any
AGAIN = 0.6  # of the first compiling
FROM_CACHE = 0.3  # what is left of the compiling, once its results are kept


class Costs:
    def __init__(self, seen: Mapping[str, Seen]) -> None:
        self._unchanged = unchanged = seen[BASELINE]
        self._unwatched = 1.0 if unchanged.found.observer_share is None else UNWATCHED
        others = (each for each in seen.values() if each.step_ns and each is not unchanged)
        # Until its steps are timed, with no fix that compiles. Steps that every process must take are counted apart.
        self._usual_s = min(
            (each.found.timed_s + each.found.spared_ns / 1e9 - self.compile_s(each) - _held_s(each) for each in others),
            default=self._unwatched * (unchanged.found.timed_s - _held_s(unchanged)),
        )

    def usual_budget_s(self) -> float:
        found = self._unchanged.found
        steps = max(found.same_steps, default=found.steps + UNTIMED_STEPS)
        start_s = self._unwatched * (found.timed_s - steps * self._unchanged.step_ns / 1e9)
        return min(USUAL_BUDGET_S + round(STARTS * max(start_s - USUAL_START_S, 0)), MOST_BUDGET_S)

    def compile_s(self, seen: Seen, adding: str | None = None) -> float:
        if adding is None or not (fix := fixes.load()[adding]).compiles:
            return trial.compile_ns(seen.found, self._unchanged.found) / 1e9
        diagnosis = self._unchanged.facts.diagnosis
        kernels = diagnosis.kernels_of_model() if diagnosis else 0
        kernels /= self._unchanged.found.cycle * self._unchanged.found.calls_in_turn  # only one call is compiled
        once_s = COMPILE_S + FOR_EACH_KERNEL_S * kernels * (OF_BLOCKS if fix.predicted_as else 1)
        return once_s * self._for_shapes([adding])

    def _for_shapes(self, names: Sequence[str]) -> float:
        """Blocks take no longer where shapes change: 0.7 to 1.2 times their usual estimate, in three such models."""
        in_blocks = any(fixes.load()[name].predicted_as for name in names)
        return VARYING if self._unchanged.found.varies and not in_blocks else 1.0

    def gate_s(self, like: Seen, adding: str | None = None) -> float:
        """A model with dropout is compiled a second time, for the check with none, and with one shape."""
        again = AGAIN * like.found.is_random / self._for_shapes([adding] if adding else like.variant.apply)
        compiling_s = self.compile_s(like, adding) * (1 + again)
        return self._usual_s + compiling_s + _held_s(like) + _checking_s(like)

    def further_gate_s(self, base: Seen, names: Sequence[str]) -> float:
        """Of quick fixes. Unless they change the model, what `base` has compiled still serves."""
        if any(fixes.load()[name].changes_models() for name in names):
            return self.gate_s(base)
        return self._usual_s + _held_s(base) + _checking_s(base) + FROM_CACHE * self.compile_s(base)

    def process_s(self, seen: Seen) -> float:
        own_s = self._unchanged.found.warm_up_ns / 1e9 if self._unchanged.found.compilations else 0
        return max(self._usual_s - (1 - FROM_CACHE) * own_s, FROM_CACHE * self._usual_s) + (
            FROM_CACHE * self.compile_s(seen) + (_held_s(seen) or TIMED_S)
        )

    def round_s(self, jobs_s: Sequence[float]) -> float:
        return ROUND_S + sum(jobs_s)

    def least_proof_s(self, best: Seen, blocks: int = LEAST_BLOCKS) -> float:
        """The timing of the unchanged program and of the best."""
        return blocks * (self.process_s(self._unchanged) + self.process_s(best)) + ENDING_S

    def with_proof_s(self, best: Seen, adding: str) -> float:
        """A round for one fix that compiles, and what that adds to the timing."""
        return self.round_s([self.gate_s(best, adding)]) + LEAST_BLOCKS * FROM_CACHE * self.compile_s(best, adding)


def _held_s(seen: Seen) -> float:
    """With sorted batches, a slow variant takes as many steps as a fast one."""
    return max(seen.found.same_steps, default=0) * seen.step_ns / 1e9


def _checking_s(like: Seen) -> float:
    return GATE_S + CYCLE_TRACING * like.step_ns / 1e9 * (like.found.cycle > 1)
