"""The text of a first study file: for a command, or from a template."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuwhy import bundled
from gpuwhy.errors import GpuwhyError
from gpuwhy.study import sources

TEMPLATES = bundled.ROOT / "config" / "templates"
_SETTINGS = "settings.yaml"
_NOT_TEXT = {"true", "false", "null", "yes", "no", "on", "off"}
_COMPILED = ("cu", "cuh", "c", "cc", "cpp", "h", "hpp")
_TARGET = re.compile(r"^([\w./+-]+) *:(?!=)", re.MULTILINE)
_HINTS = """\
# gate: {compare: stdout, pattern: 'loss (\\S+)', rtol: 1e-4}  # checks each run's answer, which a claim needs
# metric: {name: step time, pattern: '(\\S+) ms/step', unit: ms}  # a printed figure, which leaves start-up out
"""


def text(name: str, device: str, settings: str, file: Path) -> str:
    """`variants` comes last, so that a variant and its claim can be pasted at the end."""
    stages = "cuda adds a timeline, kernel counters and SASS" if device == "cpu" else "cpu skips the GPU stages"
    return (
        f"# Run it with: gpuwhy run {shlex.quote(file.name) if file.name.isprintable() else 'FILE'}\n"
        f"name: {scalar(name)}\ndevice: {device}  # {stages}\n{settings}"
        "variants:  # each is compared with the first, and may set params, env, command, revision or venv\n"
        "  baseline: {}\n"
    )


def check(text: str) -> None:
    """Only a name or a word that the user gave can be wrong."""
    from gpuwhy.study import document  # it is slow to import, and a report needs only `scalar` of this module

    try:
        document.parse(text, Path("study.yaml")).study()
    except GpuwhyError as error:
        raise GpuwhyError(document.without_example(error).partition(" ")[2]) from None  # it has no file and line yet


def check_program(program: str, folder: Path) -> None:
    if not shutil.which(folder.absolute() / program if "/" in program else program) and not is_made(program, folder):
        remedy = "check its name and PATH, and give each word of the command apart"
        if sources.is_file(path := folder / program):
            remedy = f"write ./{program}" if os.access(path, os.X_OK) else "put its interpreter, such as python3, first"
        raise GpuwhyError(f'"{program}" can\'t be run; {remedy}')


def scalar(word: str) -> str:
    """As YAML that reads back as this text, in a list too."""
    if re.fullmatch(r"(?:-*[A-Za-z_/]|\.+/)[\w./=+-]*", word, re.ASCII) and word.lower() not in _NOT_TEXT:
        return word
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(word, ensure_ascii=False))


def name_for(command: Sequence[str], folder: Path) -> str:
    """After the first file that the command names, or else its program."""
    files = (word for word in sources.candidates(tuple(command)) if word and sources.is_file(folder / word))
    named = next((word for word in files if not Path(word).name.startswith("python")), command[0])
    name = re.sub(r"[^\w.+-]+", "-", Path(named.removesuffix("/__main__.py").removesuffix("/__init__.py")).stem).strip(
        ".+-"
    )[:80]
    return name if name not in ("", "recorded") else "study"


def of_command(command: Sequence[str], folder: Path) -> str:
    return f"command: {flow_list(command)}\n{''.join(_make(command[0], folder))}{_HINTS}"


def of_template(template: str) -> tuple[str, dict[str, bytes]]:
    """Its settings, and its other files by name."""
    paths = sorted(path for path in (TEMPLATES / template).iterdir() if path.is_file())
    others = {path.name: path.read_bytes() for path in paths}
    return others.pop(_SETTINGS).decode(), others


def is_made(program: str, folder: Path) -> bool:
    """Whether the folder's Makefile seems to make this program."""
    if "/" not in program or not (path := folder / program).resolve().is_relative_to(folder.resolve()):
        return False
    if sources.is_file(path) and not sources.is_binary(path):
        return False
    word = re.compile(rf"(?<![\w.-]){re.escape(path.name)}(?![\w.-])")
    return bool(word.search(_makefile(folder)) and _globs(folder))


def _makefile(folder: Path) -> str:
    found = (folder / name for name in sources.MAKEFILES if sources.is_file(folder / name))
    return next((file.read_text(errors="replace") for file in found), "")


def _make(program: str, folder: Path) -> Iterator[str]:
    if is_made(program, folder):
        targets, program = _TARGET.findall(_makefile(folder)), os.path.normpath(program)
        outputs = [program, *dict.fromkeys(name for name in targets if re.search(r"\.so[\d.]*$", name))]
        command = ["make", *outputs] if program in targets else ["make"]
        yield f"build: {{command: {flow_list(command)}, outputs: {flow_list(outputs)}}}  # list its own libraries too\n"
        yield f"sources: {flow_list(_globs(folder))}  # an edit to these builds and measures again\n"


def _globs(folder: Path) -> list[str]:
    """The folder's own sources, and those of each folder in it but for results, builds and environments."""
    inner = [
        path.name
        for path in sorted(folder.iterdir())
        if path.is_dir() and re.fullmatch(r"\w[\w.-]*", path.name) and path.name not in ("results", "build")
        if not sources.is_environment(path)
    ]
    patterns = [f"{place}*.{ending}" for place in ("", *(f"{name}/**/" for name in inner)) for ending in _COMPILED]
    return [pattern for pattern in patterns if any(folder.glob(pattern))]


def flow_list(words: Sequence[str]) -> str:
    return f"[{', '.join(map(scalar, words))}]"
