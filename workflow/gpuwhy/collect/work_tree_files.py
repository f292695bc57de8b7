"""Give a revision's work tree the files that the study needs and it lacks, and refuse paths that go around it."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.study import sources
from gpuwhy.study.folders import Folders
from gpuwhy.study.model import Study, Subject
from gpuwhy.toolchain import machine

_LENT = ".git/lent.json"  # in a work tree: the files that came from the checkout


def lent(tree: Path) -> list[str]:
    return list(files.read_json(tree / _LENT)) if (tree / _LENT).exists() else []


def lend(study: Study, subject: Subject, folders: Folders, tree: Path, tracked: set[str]) -> None:
    """A file that the study names may be newer than the revision. Of its other sources, only those not in git are lent.

    `tracked` holds the files that git has in the checkout.
    """
    top, written, already = folders.checkout, study.outputs, lent(tree)
    _refuse_absolute(study, subject, top, tree, already)
    named = dict.fromkeys(_named(subject))
    for name in dict.fromkeys([*named, *_others(study, subject)]):
        own = study.folder.resolve() / name
        if Path(name).is_absolute() or os.path.normpath(name) in written or not sources.is_file(own):
            continue
        inside = os.path.relpath(own, top)
        if machine.is_in_venv(own) or (name not in named and (inside in tracked or not files.stays_inside(inside))):
            continue
        whose = f'{study.path}: variant "{subject.variant}" needs "{name}"'
        if not files.stays_inside(inside):
            raise GpuwhyError(f"{whose}, which is outside the repository; with a `revision`, give its absolute path")
        if (tree / inside).exists() and inside not in already:
            continue
        if sources.is_binary(own):
            raise GpuwhyError(f"{whose}, which git does not have; give the study a `build` that makes it")
        if inside not in already:
            files.write_json(tree / _LENT, already := [*already, inside])
        if not sources.is_file(tree / inside) or files.sha256(tree / inside) != files.sha256(own):
            with files.replacing(tree / inside) as partial:
                shutil.copy(own, partial)


def _refuse_absolute(study: Study, subject: Subject, top: Path, tree: Path, already: list[str]) -> None:
    """Data that git does not have may be named so."""
    outputs = subject.build.outputs if subject.build else ()
    words = [*_named(subject), *(word for command in subject.all_commands for word in command), *outputs]
    words += [value for name, value in subject.env.items() if name not in ("PATH", "PYTHONPATH")]
    inner = re.compile(rf"""{re.escape(str(top))}(/[^\s;|&<>"':]*)?(?![\w.-])""")
    for word in words:
        for match in inner.finditer(word):
            inside = (match[1] or "").strip("/")
            if word in outputs or ((tree / inside).exists() and inside not in already):
                raise GpuwhyError(
                    f'{study.path}: variant "{subject.variant}" names "{match[0]}", which is in the checkout and not '
                    "in its revision; make the path relative to the study file"
                )


def _named(subject: Subject) -> Iterator[str]:
    yield from [subject.gate.expected] if subject.gate and subject.gate.expected else ()
    yield from subject.build.cuda if subject.build else ()
    yield from subject.workload[:1] if subject.workload else ()
    yield from (word for command in subject.all_commands for word in sources.candidates(command))


def _others(study: Study, subject: Subject) -> Iterator[str]:
    """Its sources in the checkout, which may no longer have all that the revision needs."""
    for find in (sources.of_build, sources.of_run):
        with suppress(GpuwhyError):
            yield from find(study, subject)
