"""The changes to the user's source that do what the fixes did in the running program."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from gpuwhy.harness.steps import loops, pasting, places
from gpuwhy.harness.steps.places import Site
from gpuwhy.harness.steps.placing import LIBRARIES, Placing, imports, usable, with_imports
from gpuwhy.harness.steps.rewriting import Change
from gpuwhy.harness.steps.source import Source

OWN_SHAPES = ", dynamic=False"  # a model that is compiled without this is not worth compiling a second time


class Edits:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._sources: dict[str, Source] = {}
        self._marked: dict[tuple[object, ...] | None, list[str]] = {}  # the lines that a marked spot has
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
            if self._source(places.site_of(frame)).add_after_imports(with_imports(lines, frame.f_globals)):
                return
        self.say("At the start of the program, add:", *lines)

    def place(self, placing: Placing) -> None:
        """A model's lines, in the first spot that takes them."""
        kind, lines, functions = type(placing.module).__name__, placing.lines, placing.functions
        for site, freeing in placing.freeing:
            self._source(site).add_right_after(site.line, freeing)
        for spot in placing.spots:
            if spot.marked in self._marked:  # no condition tells it from another of its class
                new = (line for line in lines if line.replace(OWN_SHAPES, "") not in self._marked[spot.marked])
                lacking = [line.replace("{model}", "model") for line in new]
                weights = sum(each.numel() for each in placing.module.parameters())
                if lacking:
                    self.say(
                        f"Once the {kind} with {weights:,} weights is made, with `model` as its name, add:", *lacking
                    )
            elif not spot.add(self._source(spot.site)):
                continue
            if spot.marked:
                self._marked.setdefault(spot.marked, lines)
            for function in functions:
                self._define(function, spot.site, spot.names)
            return
        named = [line.replace("{model}", "model") for line in lines]
        whole = with_imports([*(line for function in functions for line in function), *named], ["torch"])
        which = f"the {kind} that {self.in_words(placing.called_at)} calls"
        where = f" at {self.in_words(placing.made_at)}" * bool(placing.made_at)
        self.say(f"Once {which} is made{where}, with `model` as its name, add:", *whole)

    def around_loop(self, before: list[str], after: list[str]) -> None:
        """The one that is running. Where a `return` may leave it, those `after` follow the call of its function."""
        frames = loops.frames_to_loop()[::-1]
        if not any(self._add_at(frame, Source.add_before_loop, before) for frame in frames[:1]):
            self.say("Before your loop, add:", *with_imports(before, ()))
        if not any(self._add_at(frame, Source.add_after, after) for frame in frames):
            self.say("After your loop, add:", *with_imports(after, ()))

    def _add_at(self, frame: FrameType, add: Callable[[Source, int, list[str]], bool], lines: list[str]) -> bool:
        """What they need is imported at the top of the file, where that can be done."""
        source = self._source(site := places.site_of(frame))
        local = {*frame.f_code.co_varnames, *frame.f_code.co_cellvars}
        lines = usable(lines, frame, set(LIBRARIES) - local)
        needed = imports(lines, source.imported_before(site.line) | local)
        if needed and not source.add_after_imports(needed):
            lines = needed + lines
        return add(source, site.line, lines)

    def _define(self, function: list[str], site: Site, names: Container[str]) -> None:
        needed = imports(function, names)
        if not all(map(self._source(site).add_after_imports, filter(None, [needed, ["", *function, ""]]))):
            self.say(f"At the top of {os.path.relpath(site.file, self._folder)}, add:", *needed, *function)

    def set_keywords(
        self,
        site: Site | None,
        called: str,
        wanted: Mapping[str, Any],
        given: Mapping[str, bool],
        seen: int,
        in_place_of: Mapping[str, str] | None = None,
    ) -> None:
        """`called` is the function's name. `given` says of each argument whether it came by position."""
        can_edit = site and not any(map(given.get, wanted))
        if not (
            site and can_edit and self._source(site).set_keywords(site.line, called, wanted, given, seen, in_place_of)
        ):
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

    def to_paste(self) -> bytes:
        """The patch, for a later process to run. It is empty unless that could change each of the files."""
        splices = {file: source.splices for file, source in self._sources.items() if source.splices}
        return pasting.stored(splices, self._folder) if all(map(pasting.can_load, splices)) else b""

    def _diff(self, folder: str) -> bytes:
        return b"".join(source.diff(os.path.relpath(file, folder)) for file, source in self._sources.items())

    def _source(self, site: Site) -> Source:
        if (file := os.path.realpath(site.file)) not in self._sources:  # patch follows no link
            self._sources[file] = Source(file)
        return self._sources[file]
