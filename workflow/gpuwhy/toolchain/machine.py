"""The fingerprint of a machine and of the program that runs on it. Neither holds a name or a path of the machine."""

import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.study.model import Study, Subject
from gpuwhy.study.sources import is_environment
from gpuwhy.toolchain import gpu, interpreters, node, nsys, tools, visible_cards

# A sweep has many subjects with one program.
_sha256, _with_editable = cache(files.sha256), cache(interpreters.with_editable)


@dataclass(frozen=True)
class Program:
    """An installed executable, and for a Python, its packages."""

    name: str
    sha256: str
    packages_sha256: str | None


def variables(subject: Subject) -> dict[str, str]:
    """Its variables, as far as they choose a card. A command may set some itself, with `env`."""
    command = subject.server.start if subject.server else subject.command
    words = command[1:] if command and Path(command[0]).name == "env" else ()
    return {**os.environ, **subject.env, **dict(word.split("=", 1) for word in takewhile(lambda w: "=" in w, words))}


def card(subject: Subject) -> visible_cards.Card | None:
    """Its CUDA device 0."""
    return next(iter(visible_cards.cards(variables(subject))), None)


def cards(subject: Subject) -> list[visible_cards.Card]:
    """Those that were set aside for it: all that CUDA_VISIBLE_DEVICES lists, or else its device 0.

    A launcher's ranks may take every card.
    """
    env = variables(subject)
    return visible_cards.cards(env)[: None if visible_cards.DEVICES in env or subject.has_launcher else 1]


def describe(study: Study, subjects: Sequence[Subject]) -> dict[str, Any]:
    """Where the subjects get unlike GPUs, `gpus` has each one's, and `gpu` names them all."""
    found: dict[str, dict[str, str] | None] = {}
    versions: dict[gpu.Gpu, dict[str, str]] = {}
    for subject in subjects if study.device == "cuda" else ():
        with gpu.on(card(subject)):
            if (its := gpu.find()) and its not in versions:
                versions[its] = tools.versions()
        found[subject.label] = asdict(its) if its else None
    whole = {"cpu": node.here().cpu, "system": node.here().system, "tools": _joined(versions.values())}
    return whole | _gpus(found)


def narrowed(machine: Mapping[str, Any], subjects: Sequence[Subject]) -> dict[str, Any]:
    """A study's machine, as some of its subjects have it."""
    rest = {name: value for name, value in machine.items() if name != "gpus"}
    return rest | (_gpus({each.label: machine["gpus"][each.label] for each in subjects}) if "gpus" in machine else {})


def _gpus(found: Mapping[str, dict[str, str] | None]) -> dict[str, Any]:
    together = _joined(filter(None, found.values())) or None
    return {"gpu": together, **({"gpus": dict(found)} if any(each != together for each in found.values()) else {})}


def _joined(each: Iterable[Mapping[str, str]]) -> dict[str, str]:
    values: dict[str, dict[str, None]] = {}
    for name, value in (item for one in each for item in one.items()):
        values.setdefault(name, {})[value] = None
    return {name: " and ".join(distinct) for name, distinct in values.items()}


def why_no_gpu(study: Study) -> str:
    return visible_cards.why_none(variables(study.subjects[0])) or "none was found"


def check(study: Study, subjects: Sequence[Subject], captures: bool = True) -> None:
    """Refuse before anything is measured, where a subject can't have its card, its build or its timeline."""
    archs: dict[str, str] = {}
    checked = set()
    for subject in subjects:
        where, env = f'{study.path}: variant "{subject.variant}"', variables(subject)
        with gpu.on(card(subject)):
            if (found := gpu.find()) is None:
                # An empty value, or -1, is how a variant is kept off the GPU on purpose.
                if re.match(r"\s*(\d|GPU-|MIG-)", env.get(visible_cards.DEVICES, "")):
                    raise GpuwhyError(f"{where} gets no GPU: {visible_cards.why_none(env)}")
                continue
            if captures and subject.captured and found not in checked:
                checked.add(found)
                if why := nsys.why_not(study.capture.options):
                    raise GpuwhyError(f"{where} can't have its timeline captured: {why}")
        build = subject.build
        if build and not (build.command or build.arch) and archs.setdefault(repr(build), found.arch) != found.arch:
            raise GpuwhyError(
                f"{where} shares its build with a variant on another kind of GPU; "
                f"give it `build: {{arch: {found.arch}}}`"
            )


def sitting(device: str) -> str:
    """Differs between GPUs, between boots and between machines. It is for hashing, since it identifies them."""
    return f"{node.boot() or time.time_ns()} {gpu.uuid() if device == 'cuda' else ''}"


def is_in_venv(program: Path) -> bool:
    return is_environment(program.parent.parent)


def _venv(study: Study, subject: Subject) -> Path:
    return (study.folder / os.path.expanduser(subject.venv or "")).absolute()  # noqa: PTH111 (it never raises)


def activated(study: Study, subject: Subject) -> dict[str, str]:
    """What activating its `venv` would set."""
    if subject.venv is None:
        return {}
    venv, inherited = _venv(study, subject), subject.env.get("PATH", os.environ.get("PATH", os.defpath))
    return {"VIRTUAL_ENV": str(venv), "PATH": f"{venv / 'bin'}{os.pathsep}{inherited}"}


def installed(study: Study, subject: Subject, name: str) -> str:
    """An environment's program is the checkout's in every revision, since git has none."""
    own = study.folder.absolute() / name
    return str(own) if subject.revision and "/" in name and is_in_venv(own) else name


def executable(study: Study, subject: Subject) -> str:
    if subject.workload:
        default = str(_venv(study, subject) / "bin/python") if subject.venv else sys.executable
        return installed(study, subject, subject.interpreter or default)
    return installed(study, subject, (subject.server.start if subject.server else subject.command)[0])


def program(study: Study, subject: Subject, folder: Path) -> Program | None:
    """None where the executable is the study's own build, whose sources are in the key. It runs in `folder`."""
    of_venv = _python_of_venv(study, subject) if subject.venv else None
    for command in subject.server.commands if subject.server else ():
        _find(study, subject, command[0], folder)  # a missing one must not wait for a server that is slow to start
    found = _find(study, subject, name := executable(study, subject), folder)
    is_python = found is not None and interpreters.NAME.fullmatch(found.name)
    named = found and not is_python and interpreters.of_script(found)
    used = found if is_python else _find(study, subject, named, folder) if named else None
    if of_venv and used and not used.parent.samefile(of_venv.parent):
        raise GpuwhyError(
            f'{study.path}: variant "{subject.variant}" runs "{name}", whose Python is not from its `venv`; '
            "start the command with `python`, or install the program there"
        )
    if (used := used or of_venv) is None:
        return Program(found.name, _sha256(found), None) if found else None
    interpreter = interpreters.ask(used, study.folder, subject.env.get("PYTHONPATH"))
    # A revision runs none of the checkout's code, and a build may write extension modules.
    packages = interpreter.installed if subject.revision else _with_editable(interpreter, subject.build is None)
    if found and not is_python:
        return Program(found.name, _sha256(found), packages)
    return Program("python", interpreter.sha256, packages)


def _python_of_venv(study: Study, subject: Subject) -> Path:
    if not os.access(path := _venv(study, subject) / "bin/python", os.X_OK):
        raise GpuwhyError(
            f'{study.path}: variant "{subject.variant}" has `venv: {subject.venv}`, which has no bin/python; '
            "give a virtual environment's folder, relative to the study file"
        )
    return path


def _find(study: Study, subject: Subject, name: str, folder: Path) -> Path | None:
    build = subject.build
    built = [*build.outputs, build.executable or ""] if build else []
    if name.startswith("{build}") or os.path.normpath(name) in map(os.path.normpath, built):
        return None
    search = {**subject.env, **activated(study, subject)}.get("PATH")
    found = shutil.which(folder / installed(study, subject, name) if "/" in name else name, path=search)
    if found is None:
        remedy = "make it executable" if (folder / name).is_file() and "/" in name else "check its name and PATH"
        raise GpuwhyError(f'{study.path}: variant "{subject.variant}" runs "{name}", which can\'t be run; {remedy}')
    return Path(found)
