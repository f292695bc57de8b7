"""What is known of the running program, and the fixes that are made in it."""

from __future__ import annotations

import os
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuwhy.harness.attention.watch import Watch
from gpuwhy.harness.steps import dataset_state, exports, places, successors
from gpuwhy.harness.steps.asides import Asides
from gpuwhy.harness.steps.backward import Backward
from gpuwhy.harness.steps.births import Births
from gpuwhy.harness.steps.cycle import Opening
from gpuwhy.harness.steps.edits import Edits
from gpuwhy.harness.steps.launching import Launching
from gpuwhy.harness.steps.loading import Loading
from gpuwhy.harness.steps.model import Model
from gpuwhy.harness.steps.pauses import Pauses
from gpuwhy.harness.steps.placing import LIBRARIES, Placing
from gpuwhy.harness.steps.repetitions import batches_of
from gpuwhy.harness.steps.source import ONCE_IS_ENOUGH
from gpuwhy.harness.steps.team import Place
from gpuwhy.harness.steps.uploads import Uploads

if TYPE_CHECKING:
    from gpuwhy.harness.fixes.fix import Fix

MOST_MODELS = 12  # a program that calls more modules by itself has no model to compile or to wrap
MOST_WORKERS = 16
WORKER_START_S = 0.05  # to fork a process that uses CUDA
MOST_LOADERS = 4  # a program that reads more of them makes new ones as it goes
SPARE_CORES = 2  # for the loop itself, and for the thread that pins
COMPILERS_START_S = 30.0  # at most
PASTED = "gpuwhy_pasted"


class Rejected(Exception):
    """A fix is known to be wrong before anything is timed."""


class Known(NamedTuple):
    """What an earlier process of the program found, which a fix needs before this one can tell."""

    step: str | None = None
    loop: Sequence[str] | None = None
    models: int = 0
    accumulates: bool = False
    last_model: int | None = None
    holders: Sequence[str] = ()
    varies: bool = False
    cycle: int = 1
    same_steps: Sequence[int] = ()
    forward_site: str | None = None
    has_graphs: bool = False
    own_attention: Sequence[Any] = ()  # the changes that fuse it
    attention_stays: str | None = None  # or why there are none
    uploads: Sequence[Any] = ()  # the changes by which the copies of its batches do not wait
    own_functions: Sequence[Any] = ()  # the files and names of those that are worth compiling
    workers: int = 0
    most_workers: int = 0
    fetch_s: float = 0.0
    changed_in_pass: str | None = None
    is_checked: bool = False  # whether its models have passed the check, with the very fixes that they have now


class Program:
    def __init__(self, folder: str, is_gate: bool, known: Known) -> None:
        self.folder, self.is_gate, self.known, self.edits = folder, is_gate, known, Edits(folder)
        self.torch: Any = None
        self.fixes: list[Fix] = []  # all that there are, in the order in which they are made
        self.models: list[Model] = []  # the modules that the program itself calls
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.loaders: list[Any] = []  # those that it has read from
        self.launching, self.uploads = Launching(), Uploads(self.edits)
        self.pauses, self.asides, self.backward = Pauses(), Asides(), Backward(self.models, self.launching)
        self.opening, self.loading, self.attention = Opening(), Loading(), Watch(self.edits)
        self.seeks_cycle = is_gate and not known.step  # only the first process does, so that all have the same step
        self.passes_with_workers: list[Any] = []  # the loader of each that has begun
        self.reads_again = False  # whether the latest of the loaders may have several passes
        self.fetch_s = 0.0  # what it takes to make one step's batches, once the steps have been timed
        self._starts_ns: dict[int, int] = {}  # by a loader's id: what it took to start its workers, if each pass does
        self.same_steps = known.same_steps  # where its batches are sorted: the first and the last that are timed
        self.own_functions: list[tuple[str, str]] = []
        self.calls_in_turn = 1.0  # of each model, on average
        self.replays = 0  # of any CUDA graph
        self.began_s = 0.0  # at the first call of a model
        self.waited_s = 0.0  # for an optimizer's step that never came
        # A first generate() holds many steps. Each has a new length, for which cuDNN may have to choose a kernel.
        self.in_first_call = False
        self.reject: Any = None  # ends the measurement, with a reason
        self.unwatched: Callable[[], AbstractContextManager[object]] = nullcontext  # for a compiler to trace in
        self.pasted = sys.modules[PASTED] = ModuleType(PASTED)  # stands for the top of the user's file
        self._births = Births()
        self._placings: dict[Model, list[Placing]] = {}  # at its first call, and at the latest before training
        self._fixed: list[tuple[Any, list[str]]] = []  # each model's module, and its lines
        self._defined: set[str] = set()
        self._inner: weakref.WeakSet[Any] = weakref.WeakSet()

    @property
    def applied(self) -> list[Fix]:
        return [fix for fix in self.fixes if fix.is_applied]

    @property
    def shown(self) -> Known:
        """By this process, of its models."""
        site = self.backward.forward_site
        return Known(
            models=len(self.models),
            accumulates=self.backward.accumulates,
            last_model=self.backward.last_model,
            holders=sorted({name for model in self.models for name in model.holders}),
            varies=any(model.has_varying_shapes for model in self.models),
            same_steps=self.same_steps,
            forward_site=self.edits.in_words(site) if site and self.edits.name_inside(site) else None,
            has_graphs=self.replays > 0,
            own_attention=self.attention.changes,
            attention_stays=self.attention.reason,
            uploads=self.uploads.changes,
            own_functions=self.own_functions,
            workers=self.workers,
            most_workers=self.most_workers,
            fetch_s=self.fetch_s,
            changed_in_pass=self.loading.changed,
        )

    @property
    def watches_uploads(self) -> bool:
        return bool(self.loaders) and not self.applied

    @property
    def on_gpu(self) -> bool:
        return bool(self.torch and self.torch.cuda.is_initialized())

    @property
    def place(self) -> Place | None:
        """In a process group of several."""
        group = self.torch and self.torch.distributed
        in_group = group and group.is_available() and group.is_initialized() and group.get_world_size() > 1
        return Place(group.get_rank(), group.get_world_size()) if in_group else None

    @property
    def is_first_rank(self) -> bool:
        """Of processes that a launcher has started, and that form no group."""
        return int(os.environ.get("RANK") or 0) == 0

    @property
    def device(self) -> Any:
        """The card of its first model that has one, or else of an optimizer's weights."""
        weights = (each.param_groups[0]["params"][:1] for each in self.optimizers)
        devices = [*(model.device for model in self.models), *(weight.device for some in weights for weight in some)]
        return next((device for device in devices if device.type == "cuda"), None)

    @property
    def compilations(self) -> int:
        dynamo = sys.modules.get("torch._dynamo.utils")
        return int(dynamo.counters["stats"]["unique_graphs"]) if dynamo else 0

    @property
    def cores(self) -> float:
        """This process's share of the machine's."""
        return len(os.sched_getaffinity(0)) / int(os.environ.get("LOCAL_WORLD_SIZE") or 1)

    @property
    def most_workers(self) -> int:
        """Each shortens an epoch's fetching, but takes time to start. So with short epochs, fewer are quicker."""
        epoch_s = self.fetch_s * max(map(batches_of, self.loaders), default=0)
        paying = round((epoch_s / WORKER_START_S) ** 0.5) if epoch_s else MOST_WORKERS
        return self.known.most_workers or min(max(min(int(self.cores) - SPARE_CORES, paying), 2), MOST_WORKERS)

    @property
    def restart_ns(self) -> float:
        """Each batch's share of starting the workers. The loader with the most batches is taken to feed the steps."""
        counts = {id(loader): batches_of(loader) for loader in self.loaders}
        if not (counts and all(counts.values())):
            return 0.0
        longest = max(counts, key=counts.__getitem__)
        return self._starts_ns.get(longest, 0) / counts[longest]

    @property
    def workers(self) -> int:
        return max((loader.num_workers for loader in self.loaders), default=0)

    @property
    def prefetched(self) -> int:
        """The batches that pile up while the program stalls. The steps that take them are quicker than the rest."""
        return max((loader.num_workers * (loader.prefetch_factor or 0) for loader in self.loaders), default=0)

    def wait_for_compilers(self) -> None:
        """torch.compile starts helper processes, even if its cache has everything. For seconds, they slow each step."""
        library = sys.modules.get("torch._inductor.async_compile")
        if library and (pool := library.AsyncCompile.process_pool).cache_info().currsize:
            futures.wait([pool().submit(int)], COMPILERS_START_S)

    def attach(self, torch: Any) -> None:
        self.torch = torch
        self._watch_loaders(torch.utils.data.DataLoader)
        self.asides.attach(torch)
        if self.is_gate and self.applied:  # no other process writes a patch
            self._births.attach(torch)
        if self.is_gate:
            self.backward.attach(torch)
            self.pauses.attach(torch)
            self.loading.attach(torch, watches=not self.applied)
        for fix in self.fixes:
            if fix.is_applied:
                fix.prepare()
            elif self.is_gate:
                fix.watch()

    def is_model(self, module: Any) -> bool:
        """A loss or an image's transform has no parameters, and a checkpointed layer is called again from outside.

        Lightning Fabric's wrapper would hand a new forward() to the model inside it, so that is taken instead.
        """
        return module not in self._inner and type(module).__name__ != "_FabricModule" and places.has_weights(module)

    def call(self, module: Any, method: str, usual: Any, args: Any, kwargs: Any) -> Any:
        """One of the program's own calls of a module. The first one makes the fixes."""
        self.began_s = self.began_s or time.monotonic()
        if self.is_gate:
            self.backward.note_forward(module)
        model = next((each for each in self.models if each.called is module), None)
        if model is None and len(self.models) < MOST_MODELS:
            return self._first_call(module, method, usual, args, kwargs)
        if model and method == "forward" and self.optimizers and self.torch.is_grad_enabled():
            model.method = method  # it has only given a sample before it trains
        if not (model and model.method == method and self.is_gate):
            return usual(module, *args, **kwargs)
        is_new_use = model.keep(args, kwargs, self.backward.passes > 0)
        if is_new_use and not self.backward.passes and model in self._placings:
            first = self._placings[model][0]
            self._placings[model] = [first, self._placing(model, first.lines, first.functions)]
        return model.observed(usual, args, kwargs)

    def _first_call(self, module: Any, method: str, usual: Any, args: Any, kwargs: Any) -> Any:
        self.models.append(model := Model(self.torch, module, method))
        self._inner.update(list(module.modules())[1:])
        if self.is_gate and not self.known.is_checked and any(fix.changes_outputs for fix in self.applied):
            model.keep_unchanged(bool(self.place))
        with model.being_fixed():
            self._fix(model)
        if self.is_gate:
            model.keep(args, kwargs)
        self.in_first_call = True
        is_watched = self.is_gate and not (self.applied or model.is_compiled)
        with self.attention.watching(self.torch, module) if is_watched else nullcontext():
            output = model.observed(usual, args, kwargs)
        self.in_first_call = False
        return output

    def _fix(self, model: Model) -> None:
        """The user is given the lines of all the fixes as one block, since a model passes its condition only once."""
        made, helpers = list[str](), list[str]()
        for fix in self.applied:
            if (lines := fix.lines(model)) and not fix.later_harm():
                helpers += self._run(lines, fix.helpers(), model.module)
                made += [line for line in lines if not (line in made and line.startswith(ONCE_IS_ENOUGH))]
                fix.is_made = True
        if lines := exports.lines(made):
            helpers += self._run(lines, [exports.helper(self.torch)], model.module)
        self._fixed += [(model.module, made + lines)] * bool(made)
        if made and self.is_gate:
            functions = [each.splitlines() for each in dict.fromkeys(helpers)]
            self._placings[model] = [self._placing(model, made + lines, functions)]

    def fix_successors(self, optimizer: Any) -> None:
        """Calls of models are not watched while steps are timed, but a new one comes with a new optimizer."""
        for module, lines in successors.of(optimizer, self._fixed) if self._fixed else ():
            self._run(lines, [], module)

    def _placing(self, model: Model, lines: list[str], functions: list[list[str]]) -> Placing:
        return Placing(model.module, lines, functions, self._births, self.known.models > 1)

    def place_lines(self) -> None:
        """Where training begins, since a resumed run may skip a validation before that. Else at the first call."""
        for placings in self._placings.values():
            self.edits.place(placings[-1 if self.backward.passes else 0])

    def _run(self, lines: list[str], helpers: list[str], module: Any) -> list[str]:
        """The lines that the user is given are the very ones that are measured. Returns the helpers that they use."""
        text = "\n".join(lines)
        helpers = [each for each in helpers if each.removeprefix("def ").partition("(")[0] in text]
        with self.torch.inference_mode(False):  # a model may be validated before it is trained
            (names := vars(self.pasted)).update({name: sys.modules[name] for name in LIBRARIES})
            exec("\n".join(set(helpers) - self._defined), names)
            self._defined.update(helpers)
            exec(text.replace("{model}", "model"), {**names, "model": module})
        return helpers

    def _watch_loaders(self, loader_class: Any) -> None:
        usual = loader_class.__iter__

        @wraps(usual)
        def iterate(loader: Any) -> Any:
            if not any(loader is each for each in self.loaders):
                self.loaders.append(loader)
                self.reads_again = len(self.loaders) > MOST_LOADERS or dataset_state.is_read_again()
                try:
                    for fix in self.applied:
                        fix.before_reading(loader, usual)
                except Rejected as reason:
                    self.reject(str(reason))
            self.passes_with_workers += [loader] * (loader.num_workers > 0)
            start_ns, batches = time.perf_counter_ns(), usual(loader)
            if self.reads_again and loader.num_workers and not loader.persistent_workers:
                self._starts_ns[id(loader)] = time.perf_counter_ns() - start_ns
            return batches

        loader_class.__iter__ = iterate
