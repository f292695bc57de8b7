"""What a build or a gate was seen to depend on, and whether that still holds. No key has it, as only a run shows it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from gpuwhy import files
from gpuwhy.evidence import checksums, record
from gpuwhy.toolchain import inherited
from gpuwhy.toolchain.observer import signature

FILE = "dependencies.json"  # private, since it names the user's files
# A file's state is its SHA-256, or one of these. Data that is too large to hash goes by its size and times.
ABSENT, PRESENT, EDITED, TIMES = "absent", "present", "edited", "times"
ANY, FOLDER = "*", "/"  # kinds of entry in a folder, beside endings such as .csv
NEVER = {".git", ".hg", ".snakemake", "__pycache__", ".ipynb_checkpoints", ".DS_Store"}
_NOTE = re.compile(
    r"(readme|notes|todo|licen[cs]e|nohup).*|.*(\.(md|rst|log|out|err|sw.|bak|tar\.xz)|~)", re.IGNORECASE
)
_COUNTER = re.compile(r"[0-9a-f]*\d[0-9a-f]*")


@dataclass(frozen=True)
class Dependencies:
    """Files are named from the study's folder."""

    edition: str = ""  # tells this measurement from one with the same key whose dependencies were different
    files: dict[str, str] = field(default_factory=dict)
    listed: dict[str, list[str]] = field(default_factory=dict)  # the kinds of entry that it looks for in each folder
    written: list[str] = field(default_factory=list)
    rewritten: dict[str, str] = field(default_factory=dict)  # read and then written, with the state it left them in
    words: list[str] = field(default_factory=list)  # of its code, hashed; any could name a variable
    overridden: list[str] = field(default_factory=list)  # the variables that the study sets
    variables: dict[str, str] = field(default_factory=dict)
    installed: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, attempt: Path) -> Self | None:
        found = files.read_mapping(attempt / FILE)
        return cls(**{name: found[name] for name in cls.__dataclass_fields__ if name in found}) if found else None


def is_note(name: str) -> bool:
    """Notes, logs and archives count only where the program opens or names them."""
    return bool(_NOTE.fullmatch(name.rpartition("/")[2]))


def shape(name: str) -> str:
    """What ckpt-7.pt and ckpt-8.pt have in common."""
    return _COUNTER.sub("#", name)


def entries(folder: Path, name: str) -> dict[str, str]:
    """The kind of each thing in one of the study's folders."""
    try:
        with os.scandir(folder / name) as found:
            head = "" if name == "." else f"{name}/"
            return {head + e.name: FOLDER if e.is_dir() else ending(e.name) for e in found if e.name not in NEVER}
    except OSError:
        return {}


def ending(name: str) -> str:
    return os.path.splitext(name)[1]  # noqa: PTH122 (pathlib is slow for 100,000 files)


def wanted(found: Mapping[str, str], kinds: list[str]) -> list[str]:
    return [name for name, kind in found.items() if (kind in kinds or ANY in kinds) and not is_note(name)]


class Present:
    """The study's folder as it is now. It looks at each file once."""

    def __init__(self, folder: Path, results: Path, job_folders: Iterable[Path] = ()) -> None:
        """`job_folders` are the study's builds, gates and timings: what one variant writes, another may read."""
        self.folder, self._results, self._job_folders = folder, results, list(job_folders)
        self._states: dict[tuple[str, str], str] = {}
        self._installed = cache(inherited.installed)

    def state(self, name: str, like: str = "") -> str:
        """In the same terms as the earlier state `like`."""
        terms = like.partition(" ")[0] if like.startswith((ABSENT, PRESENT, TIMES)) else ""
        if (name, terms) not in self._states:
            self._states[name, terms] = self._state(os.path.join(self.folder, name), terms)  # noqa: PTH118
        return self._states[name, terms]

    def _state(self, path: str, terms: str) -> str:
        if (found := signature(path)) is None:
            return ABSENT
        if not found or terms in (ABSENT, PRESENT):
            return PRESENT
        if terms == TIMES or not os.access(path, os.R_OK):
            return f"{TIMES} {found}"
        return checksums.of(self._results).sha256(path)

    def edited(self, then: Dependencies) -> Iterator[str]:
        """The files that it read, and that are still there with other contents."""
        for name, state in self._differing(then):
            if state not in (ABSENT, PRESENT) and self.state(name, state) != ABSENT and not state.startswith(TIMES):
                yield name

    def changes(self, then: Dependencies, variables: Mapping[str, str], *, runs_here: bool) -> Iterator[str]:
        """Each difference, in words. On a cluster it does not run here, and the nodes may have other programs."""
        for name, state in self._differing(then):
            gone = self.state(name, state) == ABSENT
            yield f"{name} {'is gone' if gone else 'was added' if state == ABSENT else 'changed'}"
        for folder, kinds in then.listed.items():
            for name in wanted(entries(self.folder, folder), kinds):
                if name not in then.files and shape(name) not in self._shapes and not self._is_ours(name):
                    yield f"{name} was added"
        for name in then.rewritten:
            # A file that each run leaves different is the program's own. One that it leaves alike may be edited.
            left = [each.rewritten[name] for each in self._others("build", "gate") if name in each.rewritten]
            steady = any(each.rewritten.get(name) in left for each in self._others("timing"))
            if steady and name not in self._written and all(self.state(name, state) != state for state in left):
                yield f"{name} changed"
        now = inherited.that_count(variables, set(then.words), then.overridden)
        for name in sorted(name for name in {*now, *then.variables} if now.get(name) != then.variables.get(name)):
            yield f"${name} {'was unset' if name not in now else 'changed' if name in then.variables else 'was set'}"
        for name, state in then.installed.items() if runs_here else ():
            if self._installed(name) not in (state, None):
                yield "its Python's packages changed" if "/" in name else f"PATH finds another {name}"

    def _differing(self, then: Dependencies) -> Iterator[tuple[str, str]]:
        for name, state in then.files.items():
            if self.state(name, state) != state and name not in self._written and name not in self._rewritten:
                yield name, state

    def _is_ours(self, name: str) -> bool:
        return self._results.resolve().is_relative_to((self.folder / name).resolve())

    def _others(self, *stages: str) -> list[Dependencies]:
        return [each for stage, each in self._latest if stage in stages]

    @cached_property
    def _latest(self) -> list[tuple[str, Dependencies]]:
        attempts = ((folder.parent.name, record.last_success(folder)) for folder in self._job_folders)
        return [(stage, found) for stage, attempt in attempts if attempt and (found := Dependencies.of(attempt))]

    @cached_property
    def _written(self) -> set[str]:
        return {name for _, each in self._latest for name in each.written}

    @cached_property
    def _rewritten(self) -> set[str]:
        return {name for _, each in self._latest for name in each.rewritten}

    @cached_property
    def _shapes(self) -> set[str]:
        return {shape(name) for name in self._written | self._rewritten}
