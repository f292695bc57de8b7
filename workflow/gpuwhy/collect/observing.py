"""Learn what a build or a gate depends on, from the paths that its processes used."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from gpuwhy import bundled
from gpuwhy.collect.context import Context
from gpuwhy.collect.environment import THREAD_VARIABLES
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import dependencies, older, record
from gpuwhy.evidence.dependencies import ABSENT, ANY, EDITED, NEVER, PRESENT, TIMES, Dependencies, Present, ending
from gpuwhy.study import sources
from gpuwhy.study.model import Study, Subject
from gpuwhy.toolchain import inherited, keeper, observer
from gpuwhy.toolchain.observer import LIST, LOOK, READ, RUN, TOUCH, UPDATE, WRITE, signature

MOST_HASHED_BYTES = 8 << 30  # about ten seconds' worth; the largest files beyond it go by their sizes and times
_MOST_CODE_BYTES, _MOST_CODE_FILES = 16 << 20, 5000  # of what is searched for the names of variables and files
_CODE = re.compile(
    r"|\.(py|ipynb|sh|bash|zsh|mk|cmake|c|cc|cpp|cxx|cu|cuh|h|hpp|f90|rs|go|jl|r|lua|pl|rb|js|ts|java|so"
    r"|ya?ml|toml|ini|cfg|conf|env)",
    re.IGNORECASE,
)
_HEADERS = (".h", ".hpp", ".cuh", ".cu", ".inc", ".inl")
_WORD, _FILE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII), re.compile(r"[\w.*+-]+")
_IMPORT = re.compile(r"^\s*(?:from\s+\.*(\w+)|import\s+(\w+))", re.MULTILINE)
_LISTING = re.compile(r"\b([ir]?glob|listdir|scandir|iterdir|walk|wildcard|ls|find)\b|\*\.\w")
# These have the work done by a process that is not theirs.
_DELEGATING = {"docker", "podman", "nerdctl", "kubectl", "srun", "sbatch", "ssh", "bazel", "sccache", "systemd-run"}


class Hindered(GpuwhyError):
    """The job must be done again with nobody looking."""


@dataclass
class _Seen:
    first: list[int] | None  # the file's signature when it was first used
    uses: list[str] = field(default_factory=list)


@contextmanager
def observed(
    context: Context, subjects: Sequence[Subject], variables: Mapping[str, str], edition: str, *, closely: bool = True
) -> Iterator[set[str]]:
    """Write the dependencies of the programs that run in this block. It ends by filling the set with what they wrote.

    Where they can't be observed `closely`, they are taken to have read the whole folder.
    """
    study, log, written = context.study, context.scratch / "paths.jsonl", set[str]()
    log.touch()
    start_ns = log.stat().st_ctime_ns
    with keeper.observing(log) if closely else nullcontext():
        try:
            yield written
        except GpuwhyError:
            _read(log)
            raise
    lines = _read(log)
    names = _Names(context)
    seen, told = names.of(lines), [use for use, path, _ in lines if not path]
    ran = {path for use, path, found in lines if use == RUN and found}
    build = subjects[0].build if context.attempt.about["stage"] == "build" else None
    if build and build.cuda:  # NVRTC compiles inside this process
        for name in (name for flag in build.flags if flag.startswith("-I") for name in names.under(flag[2:])):
            if ending(name) in _HEADERS:
                seen.setdefault(name, _Seen(signature(f"{study.folder}/{name}"), [READ]))
    is_whole = observer.UNSEEN not in told and told.count(observer.STARTED) == told.count(observer.SEEN)
    if not (is_whole and (told or (build and build.cuda))) or _DELEGATING & {Path(path).name for path in ran}:
        _assume_all(study, names, seen, start_ns)

    text = json.dumps([subject.written for subject in subjects], default=str)
    found = _of_files(Present(study.folder, context.attempt.results), seen, text, study)
    written |= {*found.written, *found.rewritten}
    overridden = set.intersection(*(set(subject.env) for subject in subjects))
    overridden |= set(THREAD_VARIABLES if study.threads else ())
    on_path = {os.path.realpath(folder) for folder in os.get_exec_path()}
    used = {Path(path).name for path in ran if os.path.realpath(Path(path).parent) in on_path}
    used |= {path.rstrip("/") for use, path, _ in lines if use == LIST and Path(path).name in inherited.PACKAGE_FOLDERS}
    found = replace(
        found,
        edition=edition,
        overridden=sorted(overridden),
        variables=inherited.that_count(variables, set(found.words), overridden),
        installed={name: state for name in sorted(used) if (state := inherited.installed(name))},
    )
    _write(context, found)


def is_code(name: str) -> bool:
    return bool(ending(name) and _CODE.fullmatch(ending(name)))


def note_left(context: Context, gates: Iterable[Dependencies]) -> None:
    """After a timing: the state of the files that the program reads and then writes."""
    present = Present(context.study.folder, context.attempt.results)
    if left := {name: present.state(name, state) for gate in gates for name, state in gate.rewritten.items()}:
        _write(context, Dependencies(rewritten=left))


def _write(context: Context, found: Dependencies) -> None:
    context.attempt.private(dependencies.FILE)
    context.attempt.write_json(dependencies.FILE, vars(found))


def _read(log: Path) -> list[tuple[str, str, list[int] | None]]:
    lines = [json.loads(line) for line in log.read_bytes().splitlines() if line.endswith(b"]")]
    if any(use == observer.HINDERED for use, _, _ in lines):
        raise Hindered("the program needs privileges or a debugger, so it is run again with its files not observed")
    return lines


class _Names:
    """Says which paths are the study's: those in its folder or its repository, or reached from there."""

    def __init__(self, context: Context) -> None:
        study = context.study
        self._folder = folder = study.folder.resolve()
        top = next((each for each in folder.parents if (each / ".git").exists() and each != Path.home()), folder)
        self._roots = {f"{folder}/": "", f"{study.folder.absolute()}/": ""}
        if not (folder / ".git").exists():
            self._roots.setdefault(f"{top}/", f"{os.path.relpath(top, folder)}/")
        ours = (context.attempt.results, context.scratch, bundled.PACKAGE)
        self._left_out = {os.path.relpath(path.resolve(), folder) for path in ours} | study.outputs
        self._counts = cache(self._is_the_studys)

    def of(self, lines: Iterable[tuple[str, str, list[int] | None]]) -> dict[str, _Seen]:
        seen: dict[str, _Seen] = {}
        for use, path, first in lines:
            if (name := self._name(path)) and self._counts(name):
                seen.setdefault(name, _Seen(first)).uses.append(use)
        # A link that the program makes is its own, but not what it reads through one.
        links = tuple(f"{name}/" for name in seen if WRITE in seen[name].uses and (self._folder / name).is_symlink())
        for name in [name for name in seen if f"{name}/".startswith(links) and READ in seen[name].uses]:
            if self._counts(real := os.path.relpath((self._folder / name).resolve(), self._folder)):
                seen.setdefault(real, _Seen(signature(f"{self._folder}/{real}"), seen[name].uses[-1:]))
        return seen

    def under(self, start: str) -> Iterator[str]:
        pending, walked = [os.path.normpath(start)], set()
        while pending:
            name = pending.pop()
            real = (self._folder / name).resolve()
            if real not in walked and self._counts(name) and not _is_results(real):
                walked.add(real)
                yield name
                for each, kind in dependencies.entries(self._folder, name).items():
                    if kind == dependencies.FOLDER:
                        pending.append(each)
                    elif self._counts(each):
                        yield each

    def _name(self, path: str) -> str | None:
        root = next((root for root in self._roots if f"{path}/".startswith(root)), None)
        if root is None:
            return None
        if "/.." in path:  # the way up from a link is not the way down
            return os.path.relpath(Path(path).parent.resolve() / Path(path).name, self._folder)
        return os.path.normpath(self._roots[root] + path[len(root) :])

    def _is_the_studys(self, name: str) -> bool:
        head, _, tail = name.rpartition("/")
        if name in self._left_out or tail in NEVER or tail in inherited.PACKAGE_FOLDERS:
            return False
        if head and not self._counts(head):
            return False
        path = f"{self._folder}/{name}"
        if signature(path) != [] or tail in (".", ".."):
            return True
        if sources.is_environment(Path(path)):
            return False
        if Path(path).is_symlink():  # the kernel gives a working folder, or one that is listed, by its real path
            self._roots.setdefault(f"{Path(path).resolve()}/", f"{name}/")
        return True


def _is_results(folder: Path) -> bool:
    """Those of any study. They change whenever it runs, and no program depends on them."""
    return all(os.path.lexists(folder / name) for name in (record.RUN, record.LOCK)) or older.is_results(folder)


def _assume_all(study: Study, names: _Names, seen: dict[str, _Seen], start_ns: int) -> None:
    """A file that changed meanwhile may be the program's, and one with no ending is most often a saved output."""
    for name in names.under("."):
        found = signature(path := f"{study.folder}/{name}")
        is_plain = (
            not ending(name) and not os.access(path, os.X_OK) and "/" not in name and name not in sources.MAKEFILES
        )
        use = (
            LIST if found == [] else LOOK if dependencies.is_note(name) or is_plain or name == study.path.name else READ
        )
        entry = seen.setdefault(name, _Seen(found))
        entry.uses += [use, WRITE] if found and found[-1] >= start_ns and use == READ else [use]


def _of_files(present: Present, seen: dict[str, _Seen], settings: str, study: Study) -> Dependencies:
    folder, study_file = study.folder, study.path.name
    now = {name: signature(f"{folder}/{name}") for name in seen}
    written, rewritten = _made(folder, seen, now)
    written |= study.outputs - {"."}
    read = {name: each for name, each in seen.items() if name not in written}
    code = _code(folder, {name: found for name in read if (found := now[name]) and name != study_file})
    text = "\n".join([settings, *code.values()])
    named = set(_FILE_NAME.findall(text))
    states = {name: PRESENT for name in read if now[name] is not None}
    for name, each in read.items():
        is_opened, tail = bool({READ, RUN, UPDATE}.intersection(each.uses)), name.rpartition("/")[2]
        is_aside = name == study_file or (tail not in named and (dependencies.is_note(name) or not ending(name)))
        if each.first is None:
            states[name] = ABSENT
        elif each.first and (is_opened or not is_aside):
            states[name] = "" if each.first == now[name] or name in rewritten else EDITED
        elif each.first and tail not in named:
            states.pop(name, None)

    lists = bool(_LISTING.search(text))
    listed = {name: kinds for name in read if (kinds := _kinds(folder, name, read, written, named, lists))}
    shapes = {dependencies.shape(name) for name in written}
    for name, kinds in listed.items():
        for entry in dependencies.wanted(dependencies.entries(folder, name), kinds):
            if dependencies.shape(entry) not in shapes and states.get(entry, PRESENT) == PRESENT:
                # A timed run may read more of a data set than the gate's did.
                states[entry] = PRESENT if Path(name).name in ("", "..") else ""
    for name, source in code.items():  # Python finds modules by listing, so it never asks for one that isn't there
        for module in {"".join(match) for match in _IMPORT.findall(source)} if ending(name) == ".py" else ():
            for place in (str(Path(name).with_name(module)) + end for end in (".py", "/__init__.py")):
                if place not in written and present.state(place, ABSENT) == ABSENT:
                    states[place] = ABSENT

    sizes = {name: (now.get(name) or signature(f"{folder}/{name}") or [0])[0] for name in states if not states[name]}
    total = 0
    for name in sorted(sizes, key=sizes.__getitem__):
        total += sizes[name]
        states[name] = present.state(name, TIMES if total > MOST_HASHED_BYTES else "")
    # Later runs may replace the checkpoint that this one resumed from.
    rewritten |= {name for name in sizes if dependencies.shape(name) in shapes}
    return Dependencies(
        files={name: state for name, state in states.items() if name not in rewritten},
        listed=listed,
        written=sorted(written),
        rewritten={name: states[name] for name in sorted(rewritten) if name in states},
        words=sorted({inherited.hashed(word) for word in set(_WORD.findall(text))}),
    )


def _made(folder: Path, seen: dict[str, _Seen], now: dict[str, list[int] | None]) -> tuple[set[str], set[str]]:
    """The files that it wrote afresh, and those that it read first."""
    written, rewritten = set[str](), set[str]()
    for name, each in seen.items():
        if WRITE in each.uses or ({UPDATE, TOUCH}.intersection(each.uses) and each.first != now[name]):
            before = each.uses[: each.uses.index(WRITE)] if WRITE in each.uses else each.uses
            was_read = each.first and now[name] and {READ, RUN, UPDATE}.intersection(before)
            (rewritten if was_read else written).add(name)
    # A file also changes when its folder is made or renamed, or under another of its names.
    made = tuple(f"{name}/" for name in written if seen[name].first != [] and now[name] == [])
    real = {(folder / name).resolve() for name in written | rewritten}
    for name in seen.keys() - written - rewritten:
        if name.startswith(made) or (seen[name].first != now[name] and (folder / name).resolve() in real):
            written.add(name)
    return written, rewritten


def _code(folder: Path, signatures: Mapping[str, list[int]]) -> dict[str, str]:
    """The text of its scripts, sources, settings and executables."""
    names = [
        name for name, found in signatures.items() if _CODE.fullmatch(ending(name)) and found[0] < _MOST_CODE_BYTES
    ]
    names = sorted(names, key=lambda name: (name.count("/"), not ending(name)))[:_MOST_CODE_FILES]
    return {name: (folder / name).read_text("latin-1") for name in names if os.access(folder / name, os.R_OK)}


def _kinds(
    folder: Path, name: str, read: Mapping[str, _Seen], written: Collection[str], named: set[str], lists: bool
) -> list[str]:
    """What it looks for in a folder that it lists: anything, or what is like the files that it used and doesn't name.

    Python and make list each folder that has code, so that counts only if the program's own text `lists` something.
    """
    if LIST not in read[name].uses:
        return []
    found = dependencies.entries(folder, name)
    used = {each.rpartition("/")[2]: kind for each, kind in found.items() if each in read}
    has_code = ".py" in used.values() or any(each in used for each in sources.MAKEFILES)
    if not (has_code or name == "." or name.endswith("..") or any(each in written for each in found)):
        return [ANY]
    unnamed = [
        kind
        for each, kind in used.items()
        if kind and each.removesuffix(".py") not in named and each != "__init__.py" and (lists or not has_code)
    ]
    unmatched = {ending(word) for word in named if "*" in word and ending(word)[1:].isalnum()} - set(found.values())
    return sorted({*unnamed, *unmatched})
