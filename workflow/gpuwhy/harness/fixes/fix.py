"""What a fix defines. Most need only a few of these."""

from __future__ import annotations

import gc
import inspect
import linecache
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar

from gpuwhy.harness.imports import after_import
from gpuwhy.harness.steps import places

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model
    from gpuwhy.harness.steps.program import Program

NO_GPU = "the program does not use a GPU"
NO_MODEL = "the program calls no module that has parameters, outside any function that it compiles"
REPLICATED = (
    "nn.DataParallel copies the model to several GPUs, and each copy would then run the first one's weights. "
    "Use DistributedDataParallel, or one GPU"
)


def overwritten(torch: Any) -> str | None:
    """PyTorch bars what is left of a CUDA graph's first results. Later ones silently take each new replay's values.

    A model's last gradients may be barred too, but the program has not stored those for later.
    """
    gc.collect()
    objects = gc.get_objects()
    gradients = {id(each.grad) for each in objects if type(each) is torch.nn.Parameter}
    for each in objects:
        try:
            if type(each) is torch.Tensor and each.is_cuda and id(each) not in gradients:
                each.data_ptr()
        except RuntimeError as error:
            if "CUDAGraphs" in str(error):
                return (
                    "the compiled code stores a tensor for later, and the CUDA graph writes over it. "
                    "Return that tensor instead, and store a .clone() of it outside the compiled code"
                )
    return None


class Fix:
    name: ClassVar[str]  # in `apply`
    words: ClassVar[str]
    cause: ClassVar[str | None]  # None for a control
    order: ClassVar[int] = 50  # one that wraps a model's forward() wraps what the earlier ones left
    replaces: ClassVar[tuple[str, ...]] = ()  # those that are of no use beside it
    # Other fixes, each with a pattern. Where it fails beside one, and the fault matches, it is tried without that.
    may_fail_with: ClassVar[Mapping[str, str]] = {}
    goes_with: ClassVar[tuple[str, ...]] = ()  # it may gain only beside one of these, so each pair is predicted too
    changes_outputs: ClassVar[bool] = False  # if only by rounding; the model is then checked against its old self
    lowers_precision: ClassVar[bool] = False
    compiles: ClassVar[bool] = False
    wraps_forward: ClassVar[bool] = False
    rides_along: ClassVar[bool] = False  # it can't spoil another fix, so it takes no round of its own before compiling
    fallback: ClassVar[str | None] = None  # the one to try where this one is rejected
    predicted_as: ClassVar[str | None] = None  # where no finding names it: the fix that saves about as much
    new_call: ClassVar[str | None] = None  # a CUDA call that it brings in, for its claim to predict
    acts_each_step: ClassVar[bool] = False
    suspicion: ClassVar[str] = ""  # where `is_suspected`: what the program was seen to do, and what to do about it
    breaks: ClassVar[Mapping[str, str]] = {}  # by a pattern: what would go wrong at such a line, which may run late
    caution: ClassVar[str] = ""  # said beside a patch that has it
    no_effect: ClassVar[str] = "the program has nothing that it changes"

    def __init__(self, program: Program, is_applied: bool, seconds: float) -> None:
        self.program, self.is_applied, self.seconds = program, is_applied, seconds
        self.is_made = False

    @classmethod
    def changes_models(cls) -> bool:
        """Whether a model that has been compiled must be compiled again."""
        return cls.changes_outputs

    @property
    def torch(self) -> Any:
        return self.program.torch

    def prepare(self) -> None:
        """Just after PyTorch's import."""

    def watch(self) -> None:
        """In the place of `prepare`, where it is not applied."""

    def lines(self, model: Model) -> list[str]:
        """To run before a model's first call, with {model} for its name. The user is given these same lines."""
        return []

    def helpers(self) -> list[str]:
        """Functions that its `lines` may call. The user is given those that they do."""
        return []

    def before_reading(self, loader: Any, iterate: Callable[[Any], Any]) -> None:
        """It may raise Rejected."""

    def after_step(self) -> None: ...

    def counters(self) -> dict[str, float]:
        """For a claim to predict, whether it is applied or not."""
        return {}

    def obstacle(self) -> str | None:
        """Why it can't be made in the program as that has run."""
        return None

    def later_harm(self) -> str | None:
        """What it would do to code that the trial's few steps may not reach. It is then not made."""
        if self.wraps_forward and any(model.is_replicated for model in self.program.models):
            return REPLICATED
        sites = ((site, harm) for pattern, harm in self.breaks.items() for site in places.anywhere(pattern))
        return next((f"{self.program.edits.in_words(site)} {harm}" for site, harm in sites), None)

    def is_suspected(self) -> bool:
        """Whether it is worth a try, even if a few traced steps do not show its cause."""
        return False

    def took_effect(self) -> bool:
        return self.is_made

    def note_edits(self) -> None:
        """Those beside its `lines`."""

    def fault(self) -> str | None:
        """What it gets wrong, apart from the models' outputs and gradients."""
        return None

    def beside_models(self) -> list[Model]:
        """What it has changed around the models, to be checked as they are."""
        return []

    def undone(self) -> AbstractContextManager[object]:
        """For what it changes outside the models, or in the tensors that they share with their unchanged copies."""
        return nullcontext()


class Setting(Fix):
    """It is one line, just after the imports."""

    line: ClassVar[str]

    def prepare(self) -> None:
        exec(self.line, {"torch": self.torch})

    def note_edits(self) -> None:
        self.program.edits.after_imports([self.line])


class Keywords(Fix):
    """It passes more keywords where the program makes some object."""

    harmless: ClassVar[tuple[str, ...]] = ()  # those that suit an object even if it has no need of them
    in_place_of: ClassVar[Mapping[str, str]] = {}  # by keyword: the only value that its new one may replace

    def __init__(self, program: Program, is_applied: bool, seconds: float) -> None:
        super().__init__(program, is_applied, seconds)
        # By site and function: for each call there, the keywords that it gained, and the arguments that it had.
        self._calls: dict[tuple[places.Site | None, str], list[tuple[Mapping[str, Any], dict[str, bool]]]] = {}
        self.made: weakref.WeakSet[Any] = weakref.WeakSet()

    def passing(self, kind: Any, choose: Callable[[dict[str, Any]], Mapping[str, Any]]) -> None:
        """`choose` gives the keywords, from all the arguments of one call by their names."""
        usual = kind.__init__
        names = list(inspect.signature(usual).parameters)[1:]

        @wraps(usual)
        def init(made: Any, *args: Any, **kwargs: Any) -> None:
            placed = dict(zip(names, args))
            wanted = choose({**placed, **kwargs})
            self._note(kind.__name__, wanted, {name: name in placed for name in (*placed, *kwargs)})
            others = {name: value for name, value in wanted.items() if name not in placed}
            args = (*(wanted.get(name, value) for name, value in placed.items()), *args[len(placed) :])
            usual(made, *args, **{**kwargs, **others})
            self.made.add(made)

        kind.__init__ = init

    def passing_to_trainer(self, choose: Callable[[Any], Mapping[str, Any]]) -> None:
        """Hugging Face's Trainer makes the optimizer and the loaders itself, from its arguments."""

        def patch(library: Any) -> None:
            usual = library.TrainingArguments.__post_init__

            def post_init(arguments: Any) -> None:
                name, site = type(arguments).__name__, places.site()
                # A trainer may make more of them for itself, as to list the options that are not the defaults.
                is_further = site and name not in linecache.getline(*site) and any(name in key for key in self._calls)
                if not is_further and (wanted := choose(arguments)):
                    vars(arguments).update(wanted)
                    self._note(name, wanted, {})
                usual(arguments)

            library.TrainingArguments.__post_init__ = post_init

        after_import("transformers.training_args", patch)

    def _note(self, called: str, wanted: Mapping[str, Any], given: dict[str, bool]) -> None:
        self.is_made |= bool(wanted)
        self._calls.setdefault((places.site(), called), []).append((wanted, given))

    def note_edits(self) -> None:
        """One line may make several objects, as a loader for each split. It is given only what suits them all."""
        for (site, called), calls in self._calls.items():
            if changed := [wanted for wanted, _ in calls if wanted]:
                every = {name: value for wanted in changed for name, value in wanted.items()}
                suiting = set(every).intersection(*changed).union(self.harmless)
                common = {name: value for name, value in every.items() if name in suiting}
                given = {name: is_placed for _, names in calls for name, is_placed in names.items()}
                self.program.edits.set_keywords(
                    site, called, common or changed[0], given, len(changed), self.in_place_of
                )


class Removal(Fix):
    """It takes out a call that the user's own code makes again and again."""

    function: ClassVar[str]

    def owner(self) -> Any:
        raise NotImplementedError

    def prepare(self) -> None:
        usual = getattr(self.owner(), self.function)
        self._calls: Counter[places.Site | None] = Counter()

        @wraps(usual)
        def call(*args: Any, **kwargs: Any) -> Any:
            if places.is_called_by_user():
                site = places.site()
                self._calls[site] += 1
                if self.is_applied and self._calls[site] > 1:
                    return 0
            return usual(*args, **kwargs)

        setattr(self.owner(), self.function, call)

    watch = prepare

    def took_effect(self) -> bool:
        return max(self._calls.values(), default=0) > 1

    is_suspected = took_effect

    def obstacle(self) -> str | None:
        return None if self.took_effect() else f"your own code does not call {self.function}() again and again"

    def note_edits(self) -> None:
        for site in (site for site, count in self._calls.items() if count > 1):
            self.program.edits.remove(site, rf"[\w.]*{self.function}\(\d?\)", f"Remove the call of {self.function}()")
