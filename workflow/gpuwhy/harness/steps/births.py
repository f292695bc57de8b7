"""Where each module was made, so that no line of a patch names one that is not there yet."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.places import Site
from gpuwhy.harness.steps.variables import LOOPS


class Birth(NamedTuple):
    number: int  # in the order of time
    stack: list[Site]  # the user's lines, from the outermost in
    methods: dict[int, tuple[Site, dict[str, Any]]]  # by the id of a `self` there: its innermost line, and the globals
    is_late: bool  # whether no module's constructor was running, as in Lightning's setup()


class Births:
    """A module is first seen when it is given a part, or becomes one."""

    def __init__(self) -> None:
        self._seen: dict[int, Birth] = {}  # by id, since a module may have an `==` of its own, as a metric does
        self._added: dict[int, Birth] = {}
        self._numbers = itertools.count()

    def attach(self, torch: Any) -> None:
        def note(whole: Any, _: str, part: Any) -> None:
            if part is not None and not torch.compiler.is_compiling() and (frames := places.frames()):
                stack = list(map(places.site_of, frames))
                methods = {_id_of_self(frame): (site, frame.f_globals) for frame, site in zip(frames, stack)}
                birth = Birth(next(self._numbers), stack, methods, not places.is_in_constructor())
                for known, module in ((self._seen, whole), (self._seen, part), (self._added, part)):
                    if known.setdefault(id(module), birth) is birth:
                        weakref.finalize(module, known.pop, id(module), None)

        torch.nn.modules.module.register_module_module_registration_hook(note)

    def inside(self, module: Any, frames: Sequence[FrameType]) -> Site | None:
        """The line that made it or one of its layers, if the last of these frames is still calling that line's code."""
        running = list(map(places.site_of, frames))
        for part in filter(places.has_weights, module.modules()):
            stack = birth.stack if (birth := self._seen.get(id(part))) else []
            # A library may replace a layer, as for SyncBatchNorm. The model's lines can come before that.
            if stack[: len(running)] == running and (part is module or stack != running):
                return stack[: len(running) + 1][-1]
        return None

    def during(self, module: Any, frame: FrameType) -> bool:
        """Whether an earlier line of the frame's function made it."""
        file, line = places.site_of(frame)
        stack = birth.stack if (birth := self._seen.get(id(module))) else []
        return any(site.file == file and frame.f_code.co_firstlineno < site.line < line for site in stack)

    def in_loop(self, module: Any) -> bool:
        """Whether a loop led to its constructor, as in cross-validation."""
        callers = birth.stack[:-1] if (birth := self._seen.get(id(module))) else []
        return any(isinstance(each, LOOPS) for site in callers for each in places.around(site))

    def late(self, owner: Any, module: Any) -> Birth | None:
        """The last part that its owner gained late, of those that hold the module or are layers of it."""
        parts = (part for part in list(owner.modules())[1:] if places.has_weights(part))
        births = (self._added.get(id(part)) for part in parts if _holds(part, module) or _holds(module, part))
        first = own.number if (own := self._seen.get(id(owner))) else 0
        late = (birth for birth in births if birth and birth.is_late and birth.number >= first)
        return max(late, key=lambda birth: birth.number, default=None)


def _id_of_self(frame: FrameType) -> int:
    return id(frame.f_locals.get("self") if "self" in frame.f_code.co_varnames else None)


def _holds(whole: Any, part: Any) -> bool:
    return any(each is part for each in whole.modules())
