"""Find a program's steps: whatever recurs once in each turn of its main loop."""

from __future__ import annotations

import time
import weakref
from collections import Counter
from collections.abc import Callable, MutableMapping
from functools import partial, wraps
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from gpuwhy.harness import protocol
from gpuwhy.harness.imports import after_import
from gpuwhy.harness.steps import module_calls, places, silence
from gpuwhy.harness.steps.loops import Loops
from gpuwhy.harness.steps.measurement import Measurement, Timed
from gpuwhy.harness.steps.outermost import Outermost
from gpuwhy.harness.steps.program import Program

# What may mark a step. One of a lower rank is taken as soon as it recurs, in the place of any of a higher.
NAMED, UPDATE, TOKEN, CALL, BACKWARD, COMPILED = range(6)
IN_STEP = 4  # marks that are this many, and all as frequent, are the whole loop
OUT_OF_STEP = 12  # otherwise the commonest must be this many, so that one which is five times as rare is seen twice
SLOW_S = 2.0  # but with long steps, three will do
PATIENCE_S = 20.0  # for an optimizer's first step, as while the program validates before it trains
LONG_PATIENCE_S = 120.0  # where the source shows that training is still to come
SILENT_FOR = 8  # replays of a CUDA graph with no other mark: the optimizer's steps were only the graph's warm-up
_MAKES_OPTIMIZER = r"\boptim\.[A-Z]\w*\(|\b(AdamW?|SGD|\w*Trainer)\("
_TRAINS = r"\.(train|fit|backward)\(|(?<!def )\btrain\w*\("
_OF_OPTIMIZER, _OF_GRAPH = "a step of ", "a replay of a CUDA graph"
_OF_COMPILED = "a call of the compiled function "


class Mark(NamedTuple):
    rank: int
    words: str
    identity: int = 0


class Finder:
    def __init__(self, program: Program, measurement: Measurement) -> None:
        self._program, self._measurement = program, measurement
        self._patience_s: float | None = None  # by the source, for an optimizer's first step
        self._chosen: Mark | None = None
        self._loops = Loops(program.known.loop)
        self._self_marking: set[Mark] = set()  # of the models that have been chosen
        self._counts: Counter[Mark] = Counter()
        self._ever: Counter[Mark] = Counter()  # ranks may choose a mark at different steps, and must number them alike
        self._calls = 0  # of the models
        self._calls_at: dict[Mark, tuple[int, int]] = {}  # as a mark was last seen, and the time before
        self._seconds: dict[Mark, tuple[float, float]] = {}  # when a mark was last seen, and since the time before
        self._since = self._first = 0.0
        self._replays = 0
        self._is_named = False
        self._is_silent = False  # whether the chosen mark has stopped, as when a first phase of the program is over

    def name_step(self, name: str) -> Callable[[], None]:
        self._is_named, self._program.seeks_cycle = True, False
        return partial(self._see, Mark(NAMED, f"a call of {name}"))

    def attach(self) -> None:
        torch = self._program.torch
        self._outermost = Outermost(self._program, self._see_call)
        self._program.unwatched = self._outermost.unwatched
        # Compiled code that has traced a watched call is compiled again once the watch ends.
        if self._program.is_gate or self._program.applied or not _is_update(self._program.known.step or ""):
            self._outermost.start()
        self._usual_backward, backward = torch.autograd.backward, Mark(BACKWARD, "a backward pass")
        torch.autograd.backward = self._watched_backward = self._marking(self._usual_backward, lambda *_: backward)
        torch.jit.trace = self._program.unwatched()(torch.jit.trace)  # its check calls each layer by itself
        self._watch_optimizers(torch.optim.Optimizer)
        self._watch_replays(torch.cuda.CUDAGraph)
        if (self._program.known.step or _OF_COMPILED).startswith(_OF_COMPILED):
            self._watch_compiled(torch)
        after_import("transformers.generation.utils", self._watch_generation)

    def _see(self, mark: Mark) -> None:
        if self._measurement.is_busy:
            return
        if mark == self._chosen and not self._is_silent and self._measurement.passes_by():
            self._replays = 0
            return
        self._ever[mark] += 1
        self._calls += mark.rank == CALL
        self._calls_at[mark] = self._calls, self._calls_at.get(mark, (0,))[0]
        self._seconds[mark] = (now := time.monotonic()), now - self._seconds.get(mark, (now,))[0]
        if mark.rank == UPDATE:
            self._program.opening.update()
        elif mark.rank == TOKEN or (mark.rank == CALL and not self._program.loaders):  # with a loader, it validates
            self._program.opening.call()
        if not self._is_in_loop(mark):
            return
        if mark == self._chosen:
            self._replays = 0
            if self._is_silent:
                self._settle(mark)
            self._measurement.step()
        elif (self._chosen is None or self._is_silent or mark.rank < self._chosen.rank) and self._may_be_step(mark):
            self._count(mark)

    def _is_in_loop(self, mark: Mark) -> bool:
        """Where the program has gone on to another, the first process does so too. A job's ranks could not agree."""
        chosen, known = self._chosen, self._program.known
        is_minor = (chosen and mark.rank > chosen.rank) or (self._is_named and mark.rank != NAMED)
        if is_minor or self._program.place:
            return True
        is_overtaken = chosen and mark.rank < chosen.rank and not self._may_be_step(mark)
        if not (self._loops.is_in_another() or is_overtaken):
            return True
        if chosen:
            self._measurement.leave_loop(self._loops.latest)
            self._chosen, self._counts, self._first, self._is_silent = None, Counter(), 0.0, False
            if self._program.torch:
                self._outermost.start()
        return not chosen and known.loop is None  # a watched call that has marked itself is seen once more

    def _may_be_step(self, mark: Mark) -> bool:
        known = self._program.known
        if self._is_named:
            return mark.rank == NAMED
        if not known.step or known.step == mark.words:
            return True
        return mark.rank < CALL if known.loop is None else mark.rank == UPDATE and _is_update(known.step)

    def _count(self, mark: Mark) -> None:
        now = time.monotonic()
        self._first = self._first or now
        self._counts[mark] += 1
        # A model may be called once before the loop, to check what it gives.
        if any(each.rank < mark.rank and (count > 1 or each.rank < CALL) for each, count in self._counts.items()):
            return
        counts = {each: count for each, count in self._counts.items() if each.rank == mark.rank}
        most = max(counts.values())
        self._since = now if most <= 2 else self._since
        idle_optimizers = len(self._program.optimizers) - (len(counts) if mark.rank == UPDATE else 0)
        if mark.rank > UPDATE and self._awaits_update(now):
            self._measurement.passed_over = mark.words, most
            return
        self._measurement.passed_over = None
        is_whole = mark.rank == NAMED or (min(counts.values()) == most and idle_optimizers <= 0)
        if most >= (IN_STEP if is_whole else OUT_OF_STEP) or (most >= 3 and now - self._since > SLOW_S):
            self._choose(min((each for each in counts if counts[each] > 1), key=counts.__getitem__))
        self._measurement.seen = most

    def _awaits_update(self, now: float) -> bool:
        """A program may validate before it trains, and even before it makes its optimizer."""
        if known := self._program.known.step:
            return _is_update(known)
        program = self._program
        if self._patience_s is None:
            is_ready = program.optimizers or places.mentions(r"Trainer\(")
            will_train = is_ready and any(map(places.is_ahead, places.mentions(_TRAINS)))
            self._patience_s = LONG_PATIENCE_S if will_train else PATIENCE_S * bool(places.mentions(_MAKES_OPTIMIZER))
        program.waited_s = max(self._patience_s, PATIENCE_S * bool(program.optimizers))
        return now - self._first < program.waited_s

    def _choose(self, mark: Mark) -> None:
        program = self._program
        # Code that has been compiled may call a model, and would be compiled again.
        if program.is_gate and not (self._chosen or program.applied or program.compilations):
            for model in (each for each in program.models if each.method == "forward"):
                model.follow_shapes()
        self._chosen = mark
        program.waited_s *= mark.rank > UPDATE
        self._settle(mark)
        now, before = self._calls_at.get(mark, (0, 0))
        program.calls_in_turn = max((now - before) / max(len(program.models), 1), 1.0)
        if mark.rank < BACKWARD and program.torch and program.torch.autograd.backward is self._watched_backward:
            program.torch.autograd.backward = self._usual_backward
        for module in (model.called for model in program.models if mark == _mark_of(model.called)):
            # A hook would be traced where the program compiles the module, and be saved with it.
            if mark not in self._self_marking:
                module_calls.wrap(module, lambda usual: self._marking(usual, lambda *_: self._if_chosen(mark)))
                self._self_marking.add(mark)
        kind = "graph" if mark.words == _OF_GRAPH else str(mark.rank)
        timed = Timed(mark.words, None if program.place else self._loops.latest, mark.rank == UPDATE)
        self._measurement.begin(timed, kind, self._ever[mark])
        if mark.rank == CALL and not program.place:
            silence.watch(lambda: self._seconds[mark] if self._chosen == mark else None, self._fall_silent)

    def _if_chosen(self, mark: Mark) -> Mark | None:
        """In a later loop, its model may be a part of another."""
        return mark if mark == self._chosen else None

    def _settle(self, mark: Mark) -> None:
        self._counts, self._is_silent = Counter(), False
        if self._program.torch and mark.rank < BACKWARD:
            self._outermost.stop()

    def _fall_silent(self) -> None:
        """On another thread, so perhaps in the midst of the next model's call."""
        if not (self._is_silent or self._measurement.is_busy):
            self._is_silent = True
            self._outermost.start()

    def _marking(self, function: Any, mark_of: Callable[..., Mark | None]) -> Any:
        """The function, with a mark after each call."""
        torch = self._program.torch

        def see(*args: Any) -> None:
            is_captured = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
            if not is_captured and (mark := mark_of(*args)):
                self._see(mark)

        unseen = torch._disable_dynamo(see)

        @wraps(function)
        def marking(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            (unseen if torch.compiler.is_compiling() else see)(*args[:1])
            return result

        return marking

    def _see_call(self, module: Any) -> None:
        if (mark := _mark_of(module)) != self._chosen:  # which marks itself
            self._see(mark)

    def _watch_optimizers(self, base: Any) -> None:
        usual, marked = base.__init__, set()
        numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

        @wraps(usual)
        def init(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            usual(optimizer, *args, **kwargs)
            self._program.optimizers.add(optimizer)
            if self._chosen and not (self._measurement.is_busy or self._outermost.is_outside_models):
                self._program.fix_successors(optimizer)
            # PyTorch's own hooks run inside the profiler's range for the optimizer, which a step must not cut in two.
            if (kind := type(optimizer)) not in marked:
                marked.add(kind)
                kind.step = self._marking(kind.step, partial(_of_optimizer, numbers, kind))

        base.__init__ = init

    def _watch_replays(self, graph: Any) -> None:
        usual, mark = graph.replay, Mark(UPDATE, _OF_GRAPH)

        @wraps(usual)
        def replay(own: Any) -> None:
            usual(own)
            self._program.replays += 1
            if places.is_called_by_user():
                self._replays += 1
                if self._replays > SILENT_FOR and self._chosen and self._chosen.rank == UPDATE:
                    self._choose(mark)
                self._see(mark)

        graph.replay = replay

    def _watch_compiled(self, torch: Any) -> None:
        """No call of a module can be seen inside compiled code."""
        usual = torch.compile

        @wraps(usual)
        def compile(model: Any = None, **options: Any) -> Any:
            compiled = usual(model, **options)
            if not (isinstance(model, (FunctionType, MethodType)) and places.is_own_function(model)):
                return compiled
            mark = Mark(COMPILED, f"{_OF_COMPILED}{model.__name__}", id(compiled))
            marking = self._marking(compiled, lambda *_: mark if self._outermost.is_outside_models else None)

            @wraps(compiled)
            def call(*args: Any, **kwargs: Any) -> Any:  # a mark would cut the graph of any compiled caller
                return (compiled if torch.compiler.is_compiling() else marking)(*args, **kwargs)

            return call

        torch.compile = compile

    def _watch_generation(self, library: Any) -> None:
        """Hugging Face asks whether to stop once for each token, outside whatever it compiles."""
        criteria, usual = library.StoppingCriteriaList, library.GenerationMixin.generate
        criteria.__call__ = self._marking(criteria.__call__, lambda _: Mark(TOKEN, protocol.TOKEN_STEP))
        library.GenerationMixin.generate = self._outermost.generating(
            usual, lambda: bool(self._chosen and self._chosen.rank >= TOKEN), _is_update(self._program.known.step or "")
        )


def _is_update(words: str) -> bool:
    return words.startswith((_OF_OPTIMIZER, _OF_GRAPH))


def _mark_of(module: Any) -> Mark:
    return Mark(CALL, f"a call of {type(getattr(module, '_orig_mod', module)).__name__}", id(module))


def _of_optimizer(numbers: MutableMapping[Any, int], kind: type, optimizer: Any) -> Mark | None:
    """None where it is a subclass's step that has called this one. A new one takes the place of one that is gone."""
    if type(optimizer) is not kind:
        return None
    if optimizer not in numbers:
        numbers[optimizer] = min(set(range(len(numbers) + 1)).difference(numbers.values()))
    return Mark(UPDATE, f"{_OF_OPTIMIZER}{kind.__name__}", numbers[optimizer])
