"""Run a trial: the unchanged program, a round for each further choice of fixes, and then the proof."""

import os
import signal
import textwrap
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from gpuwhy import files, messages
from gpuwhy.claims.outcome import CLAIMS, Outcome
from gpuwhy.collect.unchanged import IMPORTS_WITHIN_S, NAME_THE_STEP, TRACKERS
from gpuwhy.errors import DONE, FAILED, GpuwhyError
from gpuwhy.evidence import keys, user_files
from gpuwhy.evidence.attempt import LOG
from gpuwhy.evidence.record import RUN
from gpuwhy.harness import fixes
from gpuwhy.pipeline import running
from gpuwhy.pipeline.trial import proof as proving
from gpuwhy.pipeline.trial import seen as seeing
from gpuwhy.pipeline.trial import study_file
from gpuwhy.pipeline.trial.costs import ENDING_S, OVERRUN_S, USUAL_BLOCKS, USUAL_BUDGET_S, Costs
from gpuwhy.pipeline.trial.proof import Proof
from gpuwhy.pipeline.trial.search import Search
from gpuwhy.pipeline.trial.seen import BASELINE, Seen, Variant
from gpuwhy.report import trial_text, wording
from gpuwhy.study import starter
from gpuwhy.toolchain import fence, gpu, locks
from gpuwhy.units import counted

STUDY, JOURNAL, LOCK = "study.yaml", ".trial.json", ".trial.lock"
CORES = "4"  # for the diagnoses. A measurement runs alone, whatever this is.
SCREENING = ("diagnose", "stats")
WIDTH = 108
DOUBT_S = 75.0  # by then, most programs have been timed once


@dataclass
class Journal:
    """The choices so far. They depend on the clock, so a trial that is resumed must not make them again."""

    of: str  # the unchanged program's gate, and the budget
    variants: list[Variant] = field(default_factory=lambda: [Variant()])
    given_up: list[Variant] = field(default_factory=list)
    spent_s: float = 0.0
    proof: Proof | None = None


class _Ended(Exception):
    def __init__(self, ran: running.Ran) -> None:
        self.ran = ran


class Trial:
    """It is used as a `running.Run` is."""

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        *,
        name: str | None = None,
        step: str | None = None,
        budget_s: float | None = None,
    ) -> None:
        if budget_s is not None and not 0 < budget_s < float("inf"):
            raise GpuwhyError("the budget is a number of seconds, above 0")
        self._folder, self._has_own_budget = folder.resolve(), budget_s is not None
        self._budget_s = budget_s or USUAL_BUDGET_S
        usual = starter.name_for(command, folder)
        name = name or (f"{usual[:76]}-try" if _is_of_another_study(self._folder / "results" / usual) else usual)
        self.results = self._folder / "results" / name
        inner = "../.." if self.results.resolve() == self.results else str(self._folder)
        self._program = study_file.Program(name, tuple(command), "cuda" if gpu.find() else "cpu", step or "auto", inner)
        starter.check(study_file.text(self._program, [Variant()]))
        if _is_of_another_study(self.results):
            raise GpuwhyError(f"{self.results} holds the results of another study; choose another --name")
        self._running: running.Run | None = None
        self._stopped_by, self._is_error, self._has_waited = 0, False, False
        self._may_lack_steps = False

    def finish(self, on_line: Callable[[str], None]) -> running.Ran:
        self._on_line = on_line
        self._say(
            f"This starts your program many times, for a few steps each, for up to about {self._budget_s:g} s. "
            f"The files that it writes from Python are thrown away. {TRACKERS} are switched off, unless it switches "
            "them on itself. " + fence.not_held_back(self._folder)
        )
        with locks.turn(self.results / LOCK, lambda: self._say("waiting: another trial of it is running")):
            self._began = time.monotonic()
            try:
                self._conduct()
            except _Ended as ended:
                if self._stopped_by:
                    self._say("Stopped. The same command goes on from here.")
                return ended.ran
        outcome = Outcome.from_json(files.read_json(self.results / CLAIMS))
        shown = Path(os.path.relpath(self.results, self._folder))
        said = f"{wording.terminal(outcome, shown)}\nThe report: {shown / 'report.html'}\n"
        return running.Ran(DONE, said)

    def stop(self, number: int) -> None:
        self._stopped_by = self._stopped_by or number
        if self._running:
            self._running.stop(number)

    def abandon(self) -> None:
        self._stopped_by = self._stopped_by or signal.SIGTERM
        if self._running:
            self._running.abandon()

    def _conduct(self) -> None:
        journal = self._begin()
        seen = seeing.read(self.results, journal.variants)
        if not seen[BASELINE].facts.diagnosis:
            self._diagnose_only(seen[BASELINE])
            return
        while journal.proof is None:
            if any(each.name not in seen for each in journal.variants):
                seen = self._screen(journal, seen)
            search, left_s = Search(seen, journal.given_up), self._left_s()
            if variants := search.next_round(left_s) or list(filter(None, [search.same_precision(left_s)])):
                journal.variants += variants
            else:
                journal.proof = proving.design(search.standings, left_s)
            self._keep(journal)
        proof = journal.proof
        fresh = counted(proof.blocks, "fresh process", "fresh processes")
        what = f"{len(proof.timed)} variants again, each" if len(proof.timed) > 1 else "it again,"
        self._say(f"Measuring {what} in {fresh}." if proof.timed else "There is no time to measure it again.")
        self._run(study_file.text(self._program, journal.variants, proof), ("all",))

    def _begin(self) -> Journal:
        """Run the unchanged program. Where that has been done, and nothing has changed, the trial goes on."""
        kept = files.read_mapping(self.results / JOURNAL)
        self._say("Finding its steps, and tracing a few.")
        # A failure is otherwise kept, and its cause may have been outside the program, such as a GPU that was full.
        again = "gate" if kept.get("failed") else None
        self._may_lack_steps = True
        self._run(study_file.text(self._program, [Variant()]), SCREENING, self._budget_s, again)
        self._may_lack_steps = False
        has_begun = (self.results / RUN).exists()
        if not (has_begun and (first := seeing.read(self.results, [Variant()]).get(BASELINE))):
            raise GpuwhyError(f"no steps were timed within the budget of {self._budget_s:g} s. {self._why_untimed()}")
        (gate,) = first.facts.of_stage("gate")
        if first.facts.failed:
            files.write_json(self.results / JOURNAL, {"failed": True})
            log = os.path.relpath(self.results / gate.relative(LOG), self._folder)
            raise GpuwhyError(f"with no fix at all, {first.facts.gate.detail}\nWhat it printed is in {log}")
        self._program = replace(self._program, ranks=len(first.found.ranks) or 1)
        if first.step_ns:
            self._say(f"A step {trial_text.step_is(first.step_ns, first.found.step, first.found.cycle)}")
        if not self._has_own_budget and (longer_s := Costs({BASELINE: first}).usual_budget_s()) > self._budget_s:
            self._budget_s = longer_s
            self._say(f"Your program is slow to start, so this may take up to {longer_s:g} s. --budget sets a limit.")
        of = keys.digest(gate.job.sha256, self._budget_s)
        journal = msgspec.convert(kept, Journal) if kept.get("of") == of else Journal(of)
        self._began -= journal.spent_s
        self._keep(journal)
        return journal

    def _why_untimed(self) -> str:
        if self._has_waited:
            return "Some of that was spent waiting for another study. Try again once it has ended, or raise --budget."
        return f"If the program takes longer to compile or to reach its loop, raise --budget. {self._if_no_steps()}"

    def _if_no_steps(self) -> str:
        if (step := self._program.step) != "auto":
            return f"Otherwise it calls no Python function named {step} again and again; check --step."
        return f"Otherwise its steps were not found. {NAME_THE_STEP}."

    def _screen(self, journal: Journal, seen: dict[str, Seen]) -> dict[str, Seen]:
        """A variant that would take the time that the proof needs is given up."""
        new = [each for each in journal.variants if each.name not in seen]
        added = (fixes.added(each.apply, seen[each.baseline or ""].variant.apply) for each in new)
        words = "; ".join(" + ".join(fixes.load()[name].words for name in names) for names in added)
        starts_over = len(seen) > 1 and all(each.baseline == BASELINE for each in new)
        self._say(f"Trying {words}{', with no other fix' * starts_over}.")
        search = Search(seen)
        kept_s = ENDING_S if len(journal.variants) == 2 else search.costs.least_proof_s(search.standings.best)
        spare_s = self._left_s() - kept_s
        within_s = min(spare_s + OVERRUN_S, max(search.patience_s(each, spare_s) for each in new))
        self._run(study_file.text(self._program, journal.variants), SCREENING, max(within_s, OVERRUN_S))
        seen = seeing.read(self.results, journal.variants)
        if stopped := [each for each in journal.variants if each.name not in seen]:
            self._say(f"Stopped {', '.join(each.name for each in stopped)}, to keep to the budget.")
        journal.given_up += stopped
        journal.variants = [each for each in journal.variants if each.name in seen]
        return seen

    def _diagnose_only(self, first: Seen) -> None:
        """For a program that PyTorch's profiler can't trace. On a GPU, nsys captures a little of it."""
        captured = self._program.device == "cuda" and not first.found.has_pytorch
        if not (captured or first.step_ns):
            when = f"within {IMPORTS_WITHIN_S:g} s" if first.found.ran_on else "before it ended"
            raise GpuwhyError(
                f"the program did not import PyTorch {when}, and there is no GPU here whose work could be captured. "
                "To time another Python program, name its step with --step."
            )
        if captured:
            self._say("The program does not use PyTorch, so no fix can be tried. Capturing a little of its work.")
        proof = Proof([BASELINE] * bool(first.step_ns), blocks=USUAL_BLOCKS)
        self._run(study_file.text(self._program, [Variant()], proof, captured=captured), ("all",))

    def _run(self, text: str, targets: Sequence[str], within_s: float | None = None, rerun: str | None = None) -> None:
        """Snakemake runs in the results, so that it leaves nothing in the user's folder."""
        with user_files.taking([study := self.results / STUDY], self.results, self.results):
            files.write_text(study, text)
        config = running.config_of(study, rerun) | {"results": str(self.results.parent), "evidence": "live"}
        self._running = started = running.Run(config, [*targets, "--cores", CORES], self.results)
        if self._stopped_by:
            started.stop(self._stopped_by)
        timer = threading.Timer(within_s or threading.TIMEOUT_MAX, started.abandon)
        timer.start()
        try:
            ran = started.finish(self._pass_on)
        finally:
            is_late = timer.finished.is_set()
            timer.cancel()
        if self._stopped_by or not (is_late or ran.status in (DONE, FAILED)):  # a fix that fails its gate is a result
            raise _Ended(replace(ran, output="", status=128 + self._stopped_by if self._stopped_by else ran.status))

    def _pass_on(self, line: str) -> None:
        self._is_error = line.startswith(messages.ERROR) or (self._is_error and line.startswith(f"{messages.SAYS} "))
        self._has_waited |= (waits := line.startswith(f"{messages.SAYS}waiting"))
        goes_on = messages.is_progress(line) and not messages.is_last_progress(line)  # a round's end is not the trial's
        if self._is_error or waits or goes_on or line.startswith(user_files.MOVED):
            self._on_line(line)
        if self._may_lack_steps and goes_on and not self._has_waited and time.monotonic() - self._began > DOUBT_S:
            self._may_lack_steps = False
            self._say(
                f"This is taking long. If the program is still starting or compiling, wait. {self._if_no_steps()}"
            )

    def _say(self, text: str) -> None:
        for number, line in enumerate(textwrap.wrap(text, WIDTH)):
            self._on_line(f"{messages.SAYS}{'  ' * bool(number)}{line}")

    def _left_s(self) -> float:
        return self._budget_s - (time.monotonic() - self._began)

    def _keep(self, journal: Journal) -> None:
        journal.spent_s = time.monotonic() - self._began
        files.write_json(self.results / JOURNAL, msgspec.to_builtins(journal))


def _is_of_another_study(results: Path) -> bool:
    return (results / RUN).exists() and not (results / LOCK).exists()
