"""Wait out the warm-up, and time the steps. The gate's process then traces a few, and checks the numbers.

The ranks of a job do all of that at the same steps.
"""

from __future__ import annotations

import atexit
import os
import resource
import statistics
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from gpuwhy.harness import protocol
from gpuwhy.harness.steps import (
    cycle,
    judging,
    loops,
    numbers,
    own_functions,
    sorting,
    stamps,
    threads,
    tracing,
    uploads,
)
from gpuwhy.harness.steps.core_pace import CorePace, is_main_thread
from gpuwhy.harness.steps.loops import Ended, Loop
from gpuwhy.harness.steps.outbox import Outbox
from gpuwhy.harness.steps.own_code import OwnCode
from gpuwhy.harness.steps.program import Program
from gpuwhy.harness.steps.repetitions import Epochs, batches_of, evened, means, without_epoch_starts
from gpuwhy.harness.steps.stamps import Stamp
from gpuwhy.harness.steps.team import Alone, Place, Team
from gpuwhy.harness.steps.tracing import TRACED_STEPS
from gpuwhy.harness.steps.usage import MOST_OBSERVING, Usage
from gpuwhy.harness.steps.window import Window

UNEVEN = 1.4  # a mean step that is this many times the usual one holds a cost that is more than noise
MOST_RESTARTS = 8  # PyTorch gives up on a function that it has compiled this often
AGREEMENTS = 3  # between ranks; each takes a step
LONGEST_PACED_S = 1.0  # a step; the pace of its core takes a few more of them to time
LOOKS_EACH_S = 0.25  # for a cycle; each look waits for the GPU


class Timed(NamedTuple):
    step: str  # what ends one, in words
    loop: Loop | None
    trains: bool


class Measurement:
    """`available` is how many turns the program takes, where it was seen to end before enough had been timed.

    Short steps are timed `stride` at a time, where that can be done, since noting the end of each would slow them.
    """

    def __init__(self, program: Program, folder: Path, available: int | None, started: float, stride: int) -> None:
        self._program, self._available, self._started = program, available, started
        self._outbox, self._wanted_stride, self._stride = Outbox(program, folder), stride, 1
        self._phases: Iterator[None] | None = None
        self._stamps: list[Stamp] = []
        self._found: dict[str, Any] = {}
        self._trains = False
        self._left: list[Ended] = []  # the loops that ended too soon
        self._hooks: list[Any] = []
        self._team = Alone()
        self._own_code: OwnCode | None = None
        self._core: CorePace | None = None  # while the steps are timed
        self._is_judged = False
        self._earlier = 0  # the steps before the first stamp
        self._turns = self._earlier_turns = 0  # of the loop: so far, and before it was known what marks one
        self._cycle = 1  # the turns of a step
        self._first: int | None = None  # the stamp at which the timing began
        self._on_device: Callable[[], Any] = nullcontext
        self.is_busy = False  # what the program's code does meanwhile is none of its steps
        self.seen = 0  # marks, before one is chosen
        # A mark that was not chosen, since an optimizer's step was still to come: its words, and the steps it gives.
        self.passed_over: tuple[str, int] | None = None
        program.reject = self._reject
        atexit.register(self._ended, os.getpid())

    def begin(self, timed: Timed, kind: str, earlier: int) -> None:
        """Ranks whose marks are of one `kind` are measured together. `earlier` is how often it has been seen."""
        known = self._program.known
        self._found, self._turns, self._earlier_turns = {"step": timed.step, "loop": timed.loop}, earlier, earlier
        self._trains, self._threads = timed.trains, threads.Threads()
        is_known = timed.step == known.step
        self._count_in(known.cycle if is_known else 1, self._wanted_stride if self._available is None else 1)
        self._hooks = [fix.after_step for fix in self._program.applied if fix.acts_each_step]
        self._program.began_s = self._program.began_s or time.monotonic()
        self._phases = self._measure() if self._outbox.claim() and self._join(kind) else None
        self._program.wait_for_compilers()
        self._watch_own_code()

    def leave_loop(self, following: Loop) -> None:
        """The program has gone on to another. A trace may have begun by then, so only a new start can go on."""
        if not self._phases:
            return
        if self._program.known.loop is not None or "step_ns" in self._found:
            self._outbox.write_found(self._ending() | {"next_loop": following})
            self._outbox.stop(is_last=True)
        self._left.append(Ended(self._worth(), self._ending(), self._turns))
        self._phases, self._core, self._found, self._earlier_turns = None, None, {}, self._turns
        self._count_in(1)
        self._watch_own_code()

    def _count_in(self, turns: int, stride: int = 1) -> None:
        """From here on, a step is so many turns. A `stride` of them is taken for one, until the times are written."""
        self._cycle, self._stride = turns * stride, stride
        self._earlier, self._stamps, self._first = self._turns // self._cycle, [], None

    def _watch_own_code(self) -> None:
        """With a GPU or several ranks, the trace shows the program's own work. With no model, all of it is that."""
        if self._own_code:  # for an earlier mark
            self._own_code.stop()
        program = self._program
        is_watched = self._phases and program.is_gate and program.models and not (program.on_gpu or self._place)
        self._own_code = OwnCode(program.pauses.seconds) if is_watched else None

    def _join(self, kind: str) -> bool:
        if self._place is None:
            return True
        self._team = team = Team(self._outbox.of_ranks / f"team-{kind}", self._place)
        if (device := self._program.device) is not None:  # a rank need not make its own card the current one
            self._on_device = lambda: self._program.torch.cuda.device(device)
        return not team.is_late

    def passes_by(self) -> bool:
        """At the end of a turn: whether it is inside a stride. It has then been counted, and needs nothing more."""
        self._turns += (is_inside := (self._turns + 1) % self._stride > 0)
        return is_inside

    def step(self) -> None:
        """The end of a turn."""
        self._turns += 1
        if self._phases and self._program.is_gate and self._program.torch and not self._threads.can_follow():
            self.is_busy = True
            self._reject(threads.SEVERAL)
        if self._core:
            self._core.sample()
        if self._turns % self._cycle == 0:
            with self._on_device():
                self._step()

    def _step(self) -> None:
        for hook in self._hooks:
            hook()
        if self._phases:
            self._program.asides.end_step()
            self._stamps.append(Stamp.now(self._program))
            self._team.step = self._step_number
            self.is_busy = True
            next(self._phases)
            self.is_busy = False

    @property
    def _place(self) -> Place | None:
        return self._outbox.place

    def _measure(self) -> Iterator[None]:
        program, team = self._program, self._team
        repetitions = yield from self._time()
        is_slowed = (self._found["observer_share"] or 0) > MOST_OBSERVING
        if is_slowed and program.is_gate and not (program.applied or self._place):
            self._finish(repetitions, None)  # the next start traces it
        if program.is_gate and self._cycle == 1 and not (program.applied or program.same_steps):
            repetitions = yield from self._choose_same_steps(repetitions)
        if program.seeks_cycle and (turns := (yield from self._find_cycle())) > 1:
            program.same_steps = ()
            self._count_in(turns)
            self._watch_own_code()
            yield
            repetitions = yield from self._time()
        self._found["own_site"] = self._own_code and self._own_code.stop()
        fault, core, self._core = None, self._core, None
        if program.is_gate and program.torch:
            program.backward.is_watched = False
            has_steps = self._available is None and self._found["step_ns"] / 1e9 <= LONGEST_PACED_S
            if core and has_steps:
                self._found["busy_scale"] = yield from core.busy_scale(program.torch)
            yield from self._watch_eager_steps()
            passes = len(program.passes_with_workers)
            yield from self._trace()
            # A new epoch waits for the workers' first batches. In so few steps, they would seem to set the pace.
            is_spoilt = passes != len(program.passes_with_workers) and self._cycle == 1
            if is_spoilt and self._available is None and not self._place:
                yield from self._trace()
            fault = self._judge()
        else:
            yield from team.meet()
        self._finish(repetitions, fault)

    def _choose_same_steps(self, repetitions: list[float]) -> Generator[None, None, list[float]]:
        """If any rank's batches are sorted. A loop that has steps to spare is timed again for that."""
        is_sorted = sorting.is_sorted(self._program)
        if self._available is None and (yield from self._team.agree(lambda: True, lambda: is_sorted)):
            repetitions = yield from self._time(for_all=True)
        elif not is_sorted:
            return repetitions
        self._program.same_steps = self._step_number + 1 - self._found["steps"], self._step_number
        return repetitions

    @property
    def _step_number(self) -> int:
        """Of the one that has just ended, counted from the program's start."""
        return self._earlier + len(self._stamps)

    def _time(self, for_all: bool = False) -> Generator[None, None, list[float]]:
        program, team = self._program, self._team
        window = Window(program, self._stamps, self._cycle, self._earlier, for_all)
        spare = 2 + self._most_traced + AGREEMENTS * bool(self._place) if program.torch else 1
        last = None if self._available is None else self._available // self._cycle - spare
        for _ in range(MOST_RESTARTS + 1):
            is_warm = window.warming(None if last is None else last // 2)
            compiled = yield from team.agree(is_warm, lambda: program.compilations)
            self._first = first = len(self._stamps) - 1
            replays, warm_s = program.replays, time.monotonic() - program.began_s
            usage, self._core = Usage(), CorePace() if self._hands_over else None
            if compiled == (yield from team.agree(window.timing(first, last), lambda: program.compilations)):
                break
            if last is not None and (yield from team.agree(lambda: True, lambda: len(self._stamps) >= last)):
                break
        program.replays -= replays
        self._found |= usage.shares(program.cores)
        repetitions = self._repetitions(first)
        step_ns, first_step = statistics.median(repetitions), self._earlier + first + 1
        self._found |= {
            "steps": len(self._stamps) - 1 - first,
            "cycle": self._cycle,
            "step_ns": step_ns,
            "warm_up_ns": max(round(warm_s * 1e9 - first_step * step_ns), 0),
            "timed_s": time.time() - self._started - program.waited_s,
            "compilations": program.compilations,
            "peak_bytes": self._peak_bytes(),
            "has_pytorch": bool(program.torch),
        }
        fetching = self._found["loader_share"] * program.workers or self._found["paused"].get("data_loading", 0)
        program.fetch_s = fetching * step_ns / 1e9 / self._cycle
        if self._place:
            self._found |= {"world_size": self._place.world_size, "first_step": first_step}
        return repetitions

    @property
    def _hands_over(self) -> bool:
        """Whether this is the gate of one process, whose backward passes run on another thread."""
        program = self._program
        trains = program.is_gate and program.on_gpu and program.backward.passes and not self._place
        return bool(trains and is_main_thread() and program.torch.autograd.is_multithreading_enabled())

    def _find_cycle(self) -> Generator[None, None, int]:
        """It waits for a long turn to recur, for as long as that would matter."""
        verdict, looked_s = self._judge_cycle(), time.monotonic()

        def is_decided() -> bool:
            nonlocal verdict, looked_s
            if verdict.is_open and time.monotonic() - looked_s >= LOOKS_EACH_S:
                verdict, looked_s = self._judge_cycle(), time.monotonic()
            return not verdict.is_open

        turns = yield from self._team.follow(is_decided, lambda: verdict.turns)
        self._found["rare_ns"] = max(self._found["rare_ns"], verdict.untimed_s * 1e9)
        return turns

    def _judge_cycle(self) -> cycle.Verdict:
        """A rollout may well put the model in eval mode, so after one, only a turn that saves is left out."""
        program, steps = self._program, stamps.between(self._stamps[self._first :])
        rollout_s = program.opening.rollout_s
        asides = program.asides.among_last(len(steps), 0, evaluating=not rollout_s)[0]
        kept = {number: step for number, step in enumerate(steps) if number not in asides}
        waits_s = statistics.fmean(step.waits_s for step in kept.values())
        return cycle.judge({number: step.other_s for number, step in kept.items()}, rollout_s, waits_s)

    def _watch_eager_steps(self) -> Iterator[None]:
        """Where there are steps to spare. A compiler would trace whatever watches them."""
        program, torch = self._program, self._program.torch
        is_short = self._found["step_ns"] / 1e9 <= tracing.LONG_STEP_S and self._cycle == 1
        if is_short and self._available is None and not (self._place or program.compilations):
            modules = [each.called for each in program.models]
            yield from program.launching.untraced(modules, lambda: program.on_gpu and torch.cuda.synchronize())
            if modules and program.optimizers and not (program.applied or program.replays):
                program.own_functions = yield from own_functions.find(program)

    @property
    def _most_traced(self) -> int:
        return 1 if self._available and self._cycle > 1 else TRACED_STEPS

    def _trace(self) -> Iterator[None]:
        prefetched = 0 if self._available else min(self._program.prefetched // self._cycle, 2 * TRACED_STEPS)
        steps = tracing.steps_for(self._found["step_ns"] / 1e9, self._cycle)
        steps = min(steps, self._most_traced)
        needs_more = self._program.watches_uploads and not self._available and self._cycle == 1
        unrecorded = max(1 + prefetched, uploads.LEAST_STEPS * needs_more)
        yield from self._threads.await_new(0 if self._available else len(self._stamps))
        with self._threads.held():
            has_lines = yield from tracing.trace(self._program, self._team, self._outbox.own, steps, unrecorded)
        self._found["has_lines"] = has_lines or bool(self._own_code)
        self._found["host_scale"] = self._program.launching.host_scale

    def _repetitions(self, first: int) -> list[float]:
        program, steps = self._program, stamps.between(self._stamps[first:])
        every_ns = [step.length_ns for step in steps]
        asides, timed = program.asides.among_last(len(every_ns), program.prefetched // self._cycle)
        self._found["aside_ns"] = max((every_ns[number] for number in asides), default=0)
        self._found["paused"] = stamps.paused_shares([steps[number] for number in timed])
        self._found["loader_share"] = stamps.loader_share([steps[number] for number in timed], program.workers)
        workers = max(program.workers // self._cycle, 1)
        numbered = {self._earlier + 1 + first + number: every_ns[number] for number in timed}
        steps_ns, epoch_ns = without_epoch_starts(numbered, epochs := self._epochs(), workers)
        if not any(start in numbered for each in epochs for start in each.starts):
            epoch_ns = program.restart_ns * self._cycle
        usual = evened(means(steps_ns, int(os.environ[protocol.REPETITIONS]), workers))
        self._found["rare_ns"] = max(steps_ns) * (statistics.fmean(steps_ns) > UNEVEN * statistics.median(usual))
        self._found["epoch_ns"] = epoch_ns
        return [each + epoch_ns for each in usual]

    def _epochs(self) -> list[Epochs]:
        starts: dict[Any, list[int]] = {}
        for number, step in enumerate(map(stamps.Step, self._stamps, self._stamps[1:]), self._earlier + 1):
            for loader in self._program.passes_with_workers[step.start.epochs : step.end.epochs]:
                starts.setdefault(loader, []).append(number)
        return [Epochs(numbers, batches_of(loader) // self._cycle) for loader, numbers in starts.items()]

    def _peak_bytes(self) -> int:
        if self._program.on_gpu:
            return int(self._program.torch.cuda.max_memory_reserved())
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    def _judge(self) -> str | None:
        """What is wrong with the fixes, if anything."""
        program = self._program
        program.place_lines()
        self._found |= judging.learnt(program)
        if (idle := judging.idle_fixes(program)) and not self._place:
            return next(iter(idle.values()))
        self._found |= {"idle": idle} if idle else {}  # it may have had an effect on another rank
        for fix in (each for each in program.applied if each.name not in idle):
            fix.note_edits()
        self._is_judged = True
        self._found["by_hand"] = program.edits.by_hand
        self._found["differences"], fault = numbers.check(program)
        return fault

    def _reject(self, reason: str) -> None:
        if self._outbox.claim():
            self._finish([], reason)

    def _finish(self, repetitions: list[float], fault: str | None) -> NoReturn:
        if repetitions:
            self._outbox.write_times([each / self._stride for each in repetitions])
        self._outbox.write_found({**self._found, "fault": fault})
        is_last = self._team.leave(self._outbox.write_patch if self._is_judged else lambda: None)
        self._outbox.stop(is_last or not repetitions)  # its peers would wait for a rejected rank

    def _ended(self, pid: int) -> None:
        if pid == os.getpid() and (self._outbox.is_ours or ((self.seen or self.passed_over) and self._outbox.claim())):
            self._outbox.write_found(loops.to_time([Ended(self._worth(), self._ending(), self._turns), *self._left]))
            tracing.abandon(self._program.torch)

    def _ending(self) -> dict[str, Any]:
        """What the next start must know of a loop that was too short."""
        step, count = self.passed_over or (self._found.get("step"), self._turns - self._earlier_turns)
        count = max(count - (self._stride - 1), 0)  # those that were passed by may have been another loop's
        has_timed = self._first is not None and len(self._stamps) > self._first + 1
        is_sought = self._program.seeks_cycle and self._cycle == 1 and has_timed
        turns = self._judge_cycle().turns if is_sought else self._cycle // self._stride
        return {"step": step, "loop": self._found.get("loop"), "ended_after": count, "seen": self.seen, "cycle": turns}

    def _worth(self) -> tuple[float, ...]:
        """Of several loops that are all short, one that trains is taken, or else the longest that can be timed."""
        seconds = self._stamps[-1].host_s - self._stamps[0].host_s if self._stamps else 0.0
        return self._trains and bool(self._found), len(self._stamps) >= protocol.LEAST_AVAILABLE, seconds
