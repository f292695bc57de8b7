"""The files that a subject names, which are in its keys and are kept. Finding them runs none of the study's code."""

import ast
import glob
import os
import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.study.model import Argv, Study, Subject

_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"\0]+)"', re.MULTILINE)
_C_FAMILY = {".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp"}
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")


def of_build(study: Study, subject: Subject) -> list[str]:
    if (build := subject.build) is None:
        return []
    named = [*_required(study, build.cuda), *_named(study, build.command)]
    found = _complete(study, subject, named)
    if build.command and Path(build.command[0]).name == "make":
        found += [name for name in MAKEFILES if (study.folder / name).is_file()]
    return sorted(set(found))


def of_run(study: Study, subject: Subject) -> list[str]:
    required = [subject.workload[0]] if subject.workload else []
    named = [name for command in subject.commands for name in _named(study, command)]
    if gate := subject.gate:
        required += [gate.expected] if gate.expected else []
        named += [*_named(study, gate.reference), *_named(study, gate.checker)]
    return _complete(study, subject, [*_required(study, required), *named])


def of_rules(study: Study) -> list[str]:
    """The study's own rules, and the neighbouring files that they import. No measurement depends on them."""
    return _with_used(study, study.rules, set())


def candidates(command: Argv) -> Iterator[str]:
    """Each word of a command that might be a path: arguments, values of `--option=value`, and words of `sh -c`."""
    for position, word in enumerate(command):
        if position == 0 and (Path(word).is_absolute() or "/" not in word):
            continue  # an installed program, which belongs to the machine's fingerprint
        yield from (word, word.partition("=")[2])
        if position and command[position - 1] == "-c":
            yield from (part for part in re.split(r"""[\s;|&<>"']+""", word) if not part.startswith("/"))
        if position and command[position - 1] == "-m":
            yield from (word.replace(".", "/") + ending for ending in (".py", "/__main__.py", "/__init__.py"))


def matches(study: Study, pattern: str) -> list[str]:
    found = glob.glob(pattern, root_dir=study.folder, recursive=True)  # noqa: PTH207 (allows absolute patterns)
    return [name for name in found if is_file(study.folder / name)]


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a word too long to be a path)


def is_environment(folder: Path) -> bool:
    """Whether it is a venv or conda's. A folder that can't be entered is neither, where Path.exists would raise."""
    return any(os.path.lexists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def is_binary(file: Path) -> bool:
    """Whether it is a compiled program or library."""
    return files.head(file, 4) == b"\x7fELF"


def _named(study: Study, command: Argv) -> Iterator[str]:
    return (word for word in candidates(command) if word and is_file(study.folder / word))


def _required(study: Study, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        if not is_file(study.folder / name):
            raise GpuwhyError(
                f'{study.path}: "{name}" is not a file; paths are relative to the study file, as in src/main.cu'
            )
        yield name


def _complete(study: Study, subject: Subject, named: list[str]) -> list[str]:
    """Add the `sources:` globs and what the files include or import, and leave out what the study writes."""
    pending = list(named)
    for pattern in subject.sources:
        if not (found := matches(study, pattern)):
            raise GpuwhyError(
                f'{study.path}: no file matches "{pattern}" under `sources:`; write a glob such as "src/**/*.cu"'
            )
        pending += [name for name in found if not _is_no_source(study, name)]
    return _with_used(study, pending, study.outputs)


def _with_used(study: Study, names: Iterable[str], left_out: Container[str]) -> list[str]:
    pending = list(names)
    found: set[str] = set()
    while pending:
        name = os.path.normpath(pending.pop())
        if name not in found and name not in left_out:
            found.add(name)
            pending += [
                str(Path(name).parent / used)
                for used in _used_by(study.folder / name, 1 if name.startswith(("..", "/")) else len(Path(name).parts))
            ]
    return sorted(found)


def _is_no_source(study: Study, name: str) -> bool:
    """A wide glob also matches the study file and its rules, which are analysis, and what a run leaves behind."""
    parts = Path(name).parts
    in_results = ("results", study.name) in zip(parts, parts[1:], strict=False)  # noqa: RUF007
    analysis = filter(is_file, (study.path, *(study.folder / rule for rule in study.rules)))
    return in_results or "__pycache__" in parts or any(map((study.folder / name).samefile, analysis))


def _used_by(file: Path, depth: int) -> list[str]:
    """The neighbouring files that a C or Python source includes or imports.

    An import may be from any folder between the file's and the study's, which is `depth` parts of its path away.
    """
    names: list[str] = []
    if file.suffix in _C_FAMILY:
        names = [os.fsdecode(name) for name in _INCLUDE.findall(file.read_bytes())]
    elif file.suffix == ".py":
        modules = [module.split(".") for module in _imports(file)]
        paths = {"/".join(parts[:length]) for parts in modules for length in range(1, len(parts) + 1)}
        names = [
            "../" * up + path + ending for up in range(depth) for path in paths for ending in (".py", "/__init__.py")
        ]
    return [name for name in names if not name.startswith("/") and is_file(file.parent / name)]


def _imports(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # the gate reports it, in the words of the interpreter that runs it
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" if node.module else alias.name for alias in node.names)
