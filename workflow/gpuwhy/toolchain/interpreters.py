"""What a Python interpreter would import, as a checksum. It imports none of it."""

import ast
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import process

NAME = re.compile(r"python[\d.]*")
_ASK = "import os, sys; print('\\n'.join([sys.executable, os.path.dirname(os.__file__)] + sys.path))"
_MAPPING = re.compile(r"^MAPPING\b[^=]*= (\{.*\})$", re.MULTILINE)  # in the finder of a setuptools editable install
_SOURCES = (".py", ".pyx", ".cu", ".cuh", ".h", ".hpp", ".c", ".cpp", ".ptx")


@dataclass(frozen=True)
class Interpreter:
    sha256: str
    installed: str  # a checksum of its packages' own lists of files
    editable: tuple[Path, ...]  # packages and modules that it imports from where they are being written


@cache
def ask(path: Path, folder: Path, python_path: str | None) -> Interpreter:
    """The path may be a shim, so the interpreter itself is asked."""
    env = {**os.environ, **({} if python_path is None else {"PYTHONPATH": python_path})}
    answer = process.run([str(path), "-c", _ASK], cwd=folder, env=env, timeout_s=60)
    if answer.fault:
        raise GpuwhyError(f"{path} {answer.fault}")
    real, standard, *entries = map(Path, filter(None, os.fsdecode(answer.stdout).splitlines()))
    listed: list[str] = []
    editable: list[Path] = []
    for entry in (entry for entry in entries if entry.is_dir()):
        if packages := sorted(entry.glob("*.dist-info")):
            listed += [_record(package) for package in packages if not package.name.startswith("gpuwhy-")]
            editable += _mapped(entry)
        elif not entry.is_relative_to(standard):
            editable += [init.parent for init in entry.glob("*/__init__.py")]
            # Beside the study, a file is a source only if it is imported.
            editable += [] if entry.samefile(folder) else entry.glob("*.py")
    own = tuple(sorted({each for each in editable if each.name != "gpuwhy"}))
    return Interpreter(files.sha256(real), _digest(listed), own)


def with_editable(interpreter: Interpreter, compiled: bool) -> str:
    """`compiled` takes in extension modules too."""
    listed = []
    for top in interpreter.editable:
        for path in (top.with_suffix(".py"), *top.rglob("*")):
            if "results" in path.relative_to(top.parent).parts:  # a study inside a package keeps its sources there
                continue
            if (path.suffix in _SOURCES or (compiled and path.suffix == ".so")) and path.is_file():
                listed.append(f"{path.relative_to(top.parent)} {files.sha256(path)}")
    return _digest([interpreter.installed, *listed]) if listed else interpreter.installed


def of_script(program: Path) -> str | None:
    """The Python that a script's first line names: a path, or a name to look for on PATH."""
    with suppress(OSError), program.open("rb") as stream:
        line = os.fsdecode(stream.readline(4096))
        return next((word for word in line[2:].split() if line[:2] == "#!" and NAME.fullmatch(Path(word).name)), None)
    return None


def _record(package: Path) -> str:
    """A package can be installed again with other code at the same version."""
    record = package / "RECORD"
    return f"{package.name} {files.sha256(record) if record.is_file() else ''}"


def _mapped(site: Path) -> Iterator[Path]:
    for finder in site.glob("__editable__*_finder.py"):
        if mapping := _MAPPING.search(finder.read_text(errors="replace")):
            with suppress(ValueError, SyntaxError):
                yield from map(Path, ast.literal_eval(mapping[1]).values())


def _digest(lines: list[str]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(sorted(set(lines))))).hexdigest()
