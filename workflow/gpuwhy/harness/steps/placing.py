"""The places in the user's source where a model's lines could go, as seen from a call of that model."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from gpuwhy.harness.steps import dropping, places
from gpuwhy.harness.steps.births import Births
from gpuwhy.harness.steps.core_pace import is_main_thread
from gpuwhy.harness.steps.naming import MARK, Naming, files_about, is_in_choice, on_condition, wrap_forward
from gpuwhy.harness.steps.places import Site
from gpuwhy.harness.steps.source import Source
from gpuwhy.harness.steps.variables import LOOPS

LIBRARIES = ("functools", "gc", "torch")  # those that a fix's lines may use
# A model and its wrapper hold each other, and Python may not look for such garbage in a whole run.
_FREEING = "gc.collect()  # frees any earlier model"
LEAST_FREED = 2_000_000  # weights; a small model is not worth the tenth of a second that this takes
# A layer under weight_norm or the like has a class of its own, so each model is compiled anew.
_FORGETTING = "torch.compiler.reset()  # or else PyTorch stops compiling after a few models"
_WITHOUT_STATEMENTS = ("<lambda>", "<genexpr>", "<listcomp>", "<dictcomp>")


class Spot(NamedTuple):
    site: Site
    names: Container[str]  # the globals of its file
    add: Callable[[Source], bool]  # says whether the lines could be added
    marked: tuple[object, ...] | None = None  # what it shares with the spot of any model that takes turns with this one


class Placing:
    def __init__(
        self, module: Any, lines: list[str], functions: list[list[str]], births: Births, has_others: bool
    ) -> None:
        """The lines have {model} in the place of its name. The `functions` that they use go at the top of their file.

        `has_others` says whether the program has further models.
        """
        self.module, self.lines, self.functions = module, lines, functions
        self._births, self._has_others = births, has_others
        self.called_at = places.site()
        self.made_at: Site | None = None  # where that is during the call of a trainer, for example
        self.spots = list(self._spots())  # from the outermost in
        self.freeing = [  # the lines to add after each statement that lets go of it
            (Site(places.site_of(frame).file, line), usable([_FREEING], frame, frame.f_globals))
            for frame, line in (dropping.statements(module) if self._lingers() else ())
        ]

    def _spots(self) -> Iterator[Spot]:
        in_loop = by_library = False  # whether the frame's function is called so; a trainer's loop is in its library
        for depth, frame in enumerate(frames := places.frames(), 1):
            by_library |= _caller(frame) not in frames and (frame is not frames[0] or not is_main_thread())
            self.made_at = (inside := self._births.inside(self.module, frames[:depth])) or self.made_at
            can_name = frame.f_code.co_name not in _WITHOUT_STATEMENTS and not inside
            name = places.name_of(self.module, frames[depth - 1 :]) if can_name else None
            # A function that a library calls may make the model itself, as Hydra's main() does.
            is_new = name in frame.f_code.co_varnames and self._births.during(self.module, frame)
            recurs = in_loop or (by_library and not is_new)
            if name and (spot := self._spot(frames[depth - 1 :], name, recurs, in_loop or by_library)):
                yield spot
            in_loop |= any(isinstance(each, LOOPS) for each in places.around(places.site_of(frame)))

    def _spot(self, frames: list[FrameType], name: str, recurs: bool, may_run_again: bool) -> Spot | None:
        """It has that name in the first of the frames, whose function `recurs` if it may meet the same model again."""
        frame = frames[0]
        site, owner, names = places.site_of(frame), frame.f_locals.get("self"), frame.f_globals
        is_own = name.partition(".")[0] == "self" and places.is_module(owner)
        naming = Naming(name, [] if is_own else places.around(site), files_about(name))
        is_sometimes_called = any(is_in_choice(places.around(places.site_of(each))) for each in frames)
        conditions = naming.conditions(is_sometimes_called, frame.f_locals) + naming.unless_compiled(self.lines)
        conditions += naming.unless_replicated(self.lines)
        named = naming.named(self.lines)
        if is_own:
            named += self._clearing_up() * self._births.in_loop(owner)
            return self._in_owner(owner, site, set(names), named, conditions)
        if not (statement := naming.statement()):
            return None
        named += self._clearing_up() * (may_run_again or naming.is_in_loop(statement))
        named = naming.once(statement, named, conditions, type(self.module).__name__, recurs, self._has_others)
        whole = usable(named, frame, {*names, *frame.f_locals})
        marked = (site.file, statement.lineno, named[0]) if MARK in named[0] else None
        return Spot(site, set(names), lambda source: source.add_before(statement, whole), marked)

    def _clearing_up(self) -> list[str]:
        """After an earlier model, where this one may have taken its place."""
        text, module = "\n".join(self.lines), self.module
        is_unique = "torch._dynamo." in text and any(hasattr(part, "parametrizations") for part in module.modules())
        return [_FORGETTING] * is_unique + [_FREEING] * self._lingers()

    def _lingers(self) -> bool:
        return wrap_forward(self.lines) and sum(each.numel() for each in self.module.parameters()) >= LEAST_FREED

    def _in_owner(
        self, owner: Any, site: Site, names: Container[str], lines: list[str], conditions: list[str]
    ) -> Spot | None:
        """A module's own method, such as training_step, is called for each batch. So they go where its part is made."""
        if not (late := self._births.late(owner, self.module)):
            site, names = _constructor(type(owner)) or (site, names)
            whole = with_imports(on_condition(lines, conditions), names)
            return Spot(site, names, lambda source: source.add_to_constructor(site.line, whole))
        if id(owner) not in late.methods:
            return None
        site, names = late.methods[id(owner)]
        return Spot(site, names, lambda source: source.add_after(site.line, with_imports(lines, names)))


def _caller(frame: FrameType) -> FrameType | None:
    """Past a decorator such as `@torch.no_grad()`, which calls its function only once."""
    back = frame.f_back
    return _caller(back) if back and back.f_code.co_name in ("decorate_context", "decorate_autocast") else back


def _constructor(kind: type) -> tuple[Site, dict[str, Any]] | None:
    """The user's that ends last, and its globals. A base class's may end before the model has been made."""
    own = (inspect.unwrap(vars(each)["__init__"]) for each in kind.__mro__ if "__init__" in vars(each))
    found = next(filter(places.is_own_function, own), None)
    return found and (Site(found.__code__.co_filename, found.__code__.co_firstlineno), found.__globals__)


def imports(lines: list[str], names: Container[str]) -> list[str]:
    used = (name for name in LIBRARIES if any(re.search(rf"\b{name}\.", line) for line in lines))
    return [f"import {name}" for name in used if name not in names]


def usable(lines: list[str], frame: FrameType, imported: Iterable[str]) -> list[str]:
    """In a frame's code. That may import a library only later, or have a variable of the same name."""
    code, values = frame.f_code, {**frame.f_globals, **frame.f_locals}
    for name in (name for name in LIBRARIES if not inspect.ismodule(values.get(name, sys))):
        lines = [re.sub(rf"(?<![\w.]){name}\.", f'__import__("{name}").', line) for line in lines]
    later = {*code.co_varnames, *code.co_cellvars}.difference(frame.f_locals)
    return with_imports(lines, set(imported) - later)


def with_imports(lines: list[str], names: Container[str]) -> list[str]:
    return [*imports(lines, names), *lines]
