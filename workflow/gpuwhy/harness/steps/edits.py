"""The changes to the user's source that do what the fixes did in the running program."""

from __future__ import annotations

import inspect
import json
import os
import re
from collections.abc import Container, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.births import Births
from gpuwhy.harness.steps.core_pace import is_main_thread
from gpuwhy.harness.steps.naming import MARK, Naming, files_about, is_in_choice, on_condition
from gpuwhy.harness.steps.places import Site
from gpuwhy.harness.steps.rewriting import Change
from gpuwhy.harness.steps.source import Source
from gpuwhy.harness.steps.variables import LOOPS

LIBRARIES = ("functools", "gc", "torch")  # those that a fix's lines may use


class Edits:
    def __init__(self, folder: str, has_several_models: bool = False) -> None:
        self._folder, self._has_several_models, self.births = folder, has_several_models, Births()
        self._sources: dict[str, Source] = {}
        self._blocks: dict[tuple[object, ...], list[str]] = {}  # a model's lines, by their place and the first of them
        self.by_hand: list[str] = []  # what has no exact place in the source: a sentence, and under it any code

    def in_words(self, site: Site | None) -> str:
        return f"{os.path.relpath(site.file, self._folder)}:{site.line}" if site else "your program"

    def name_inside(self, site: Site) -> str | None:
        """Its file's, from the program's folder. None for a file outside: the way there may hold the user's name."""
        name = os.path.relpath(site.file, self._folder)
        return None if name.startswith("../") else name

    def real_path(self, name: str) -> str:
        return str(Path(self._folder, name).resolve())

    def say(self, sentence: str, *lines: str) -> None:
        if (said := "\n".join([sentence, *lines])) not in self.by_hand:
            self.by_hand.append(said)

    def after_imports(self, lines: list[str]) -> None:
        """In the outermost of the user's files that is running."""
        for frame in places.frames()[:1]:
            if self._source(places.site_of(frame)).add_after_imports(_with_imports(lines, frame.f_globals)):
                return
        self.say("At the start of the program, add:", *lines)

    def before_loop(self, module: Any, lines: list[str], functions: list[list[str]]) -> None:
        """Before the loop that is calling a module now. The lines have {model} in the place of its name.

        The `functions` that they use go at the top of their file.
        """
        in_loop = by_library = False  # whether the frame's function is called so; a trainer's loop is in its library
        made = None  # the line that makes the module, where that is during the call of a trainer, for example
        for depth, frame in enumerate(frames := places.frames(), 1):
            by_library |= frame.f_back not in frames and (frame is not frames[0] or not is_main_thread())
            made = (inside := self.births.inside(module, frames[:depth])) or made
            has_statements = frame.f_code.co_name not in ("<lambda>", "<genexpr>", "<listcomp>", "<dictcomp>")
            name = places.name_of(module, frames[depth - 1 :]) if has_statements and not inside else None
            is_new = name in frame.f_code.co_varnames and self.births.during(module, frame)  # as in Hydra's main()
            recurs = in_loop or (by_library and not is_new)
            if name and (placed := self._place(module, frames[depth - 1 :], name, lines, recurs)):
                site, names = placed
                for function in functions:
                    self._define(function, site, names)
                return
            in_loop |= any(isinstance(each, LOOPS) for each in places.around(places.site_of(frame)))
        named = [line.replace("{model}", "model") for line in lines]
        which = f"the {type(module).__name__} that {self.in_words(places.site())} calls"
        whole = _with_imports([*(line for function in functions for line in function), *named], ["torch"])
        where = f" at {self.in_words(made)}" * bool(made)
        self.say(f"Once {which} is made{where}, with `model` as its name, add:", *whole)

    def _define(self, function: list[str], site: Site, names: Container[str]) -> None:
        imports = _imports(function, names)
        if not all(map(self._source(site).add_after_imports, filter(None, [imports, ["", *function, ""]]))):
            self.say(f"At the top of {os.path.relpath(site.file, self._folder)}, add:", *imports, *function)

    def _place(
        self, module: Any, frames: list[FrameType], name: str, lines: list[str], recurs: bool
    ) -> tuple[Site, Container[str]] | None:
        """It has that name in the first of the frames. Gives a line of the file in which they went, and its globals."""
        frame = frames[0]
        site, owner, names = places.site_of(frame), frame.f_locals.get("self"), frame.f_globals
        is_own = name.partition(".")[0] == "self" and places.is_module(owner)
        naming = Naming(name, [] if is_own else places.around(site), files_about(name))
        is_sometimes_called = any(is_in_choice(places.around(places.site_of(each))) for each in frames)
        conditions = naming.conditions(is_sometimes_called, frame.f_locals)
        named = naming.named(lines)
        if not is_own:
            if not (statement := naming.statement()):
                return None
            named = naming.once(statement, named, conditions, type(module).__name__, recurs, self._has_several_models)
            earlier = self._blocks.setdefault((site.file, statement.lineno, named[0]), lines)
            if MARK in named[0] and earlier is not lines:
                self._say_what_it_lacks(module, [line for line in lines if line not in earlier])
                return site, names
            local = {*frame.f_code.co_varnames, *frame.f_code.co_cellvars}  # such a one may be imported only later
            bound = names.keys() - local | frame.f_locals.keys()
            is_placed = self._source(site).add_before(statement, _with_imports(named, bound))
        elif late := self.births.late(owner, module):
            site, names = late.methods.get(id(owner), (site, names))
            is_placed = id(owner) in late.methods and self._source(site).add_after(
                site.line, _with_imports(named, names)
            )
        else:  # a module's own method, such as training_step, is called for each batch
            site, names = _constructor(type(owner)) or (site, names)
            named = _with_imports(on_condition(named, conditions), names)
            is_placed = self._source(site).add_to_constructor(site.line, named)
        return (site, names) if is_placed else None

    def _say_what_it_lacks(self, module: Any, lines: list[str]) -> None:
        """No condition tells it from another of its class, which has the same name in its turn."""
        if lines:
            which = f"the {type(module).__name__} with {sum(each.numel() for each in module.parameters()):,} weights"
            named = [line.replace("{model}", "model") for line in lines]
            self.say(f"Once {which} is made, with `model` as its name, add:", *named)

    def set_keywords(
        self, site: Site | None, called: str, wanted: Mapping[str, Any], given: Mapping[str, bool], seen: int
    ) -> None:
        """`called` is the function's name. `given` says of each argument whether it came by position."""
        can_edit = site and not any(map(given.get, wanted))
        if not (site and can_edit and self._source(site).set_keywords(site.line, called, wanted, given, seen)):
            keywords = ", ".join(f"{name}={value!r}" for name, value in wanted.items())
            old = " and ".join(name for name in wanted if name in given)
            instead = f" If your code or a library has an option for {old}, use that." * bool(old)
            self.say(f"Pass {keywords} to the {called} that {self.in_words(site)} makes.{instead}")

    def remove(self, site: Site | None, pattern: str, advice: str) -> None:
        """The statement at a site, if its text matches. Otherwise the user gets the `advice`."""
        if not (site and self._source(site).remove(site.line, pattern)):
            self.say(f"{advice} ({self.in_words(site)})." if site else f"{advice}.")

    def replace(self, site: Site, last: int, statement: str, function: list[str]) -> None:
        """The lines from a site to the `last`, by a statement that uses a `function`."""
        if not self._source(site).replace(site.line, last, statement, ["", *function, ""]):
            self.say(f"Replace {self.in_words(site)} to {last} by the last of these lines:", *function, statement)

    def adds_lines(self, file: str, first: int, last: int) -> bool:
        return self._source(Site(file, first)).adds_lines(first, last)

    def decorate(self, site: Site, decorator: str) -> None:
        if not self._source(site).decorate(site.line, decorator):
            self.say(f"Above the function at {self.in_words(site)}, add:", f"@{decorator}")

    def make(self, change: Change) -> None:
        site = Site(str(Path(self._folder, change.file)), change.span[0])
        if not self._source(site).make(change):
            where = self.in_words(site)
            if change.text:
                self.say(f"At {where}, use this in place of the code that does the same:", change.text)
            else:
                self.say(f"Remove the statement at {where}.")

    def pool(self, path: Path) -> None:
        """With those of the ranks that have left theirs in a file: a line under `if rank == 0` is seen by only one."""
        pooled = json.loads(path.read_bytes()) if path.exists() else {}
        for file in [*pooled, *(file for file in self._sources if file not in pooled)]:
            pooled[file] = self._source(Site(file, 0)).pool([(*each,) for each in pooled.get(file, ())])
        path.write_text(json.dumps(pooled), encoding="utf-8")

    def changes(self) -> bytes:
        """To be read: each file is named from the program's folder."""
        return self._diff(os.path.realpath(self._folder))

    def patch(self) -> bytes:
        """For `patch -p0`, which leaves no folder. So it runs in the nearest one that holds every changed file too."""
        changed = (file for file, source in self._sources.items() if source.diff(file))
        return self._diff(os.path.commonpath([os.path.realpath(self._folder), *changed]))

    def _diff(self, folder: str) -> bytes:
        return b"".join(source.diff(os.path.relpath(file, folder)) for file, source in self._sources.items())

    def _source(self, site: Site) -> Source:
        if (file := os.path.realpath(site.file)) not in self._sources:  # patch follows no link
            self._sources[file] = Source(file)
        return self._sources[file]


def _constructor(kind: type) -> tuple[Site, dict[str, Any]] | None:
    """The user's that ends last, and its globals. A base class's may end before the model has been made."""
    own = (inspect.unwrap(vars(each)["__init__"]) for each in kind.__mro__ if "__init__" in vars(each))
    found = next(filter(places.is_own_function, own), None)
    return found and (Site(found.__code__.co_filename, found.__code__.co_firstlineno), found.__globals__)


def _imports(lines: list[str], names: Container[str]) -> list[str]:
    used = (name for name in LIBRARIES if any(re.search(rf"\b{name}\.", line) for line in lines))
    return [f"import {name}" for name in used if name not in names]


def _with_imports(lines: list[str], names: Container[str]) -> list[str]:
    return [*_imports(lines, names), *lines]
