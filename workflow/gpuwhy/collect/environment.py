"""The environment variables of a subject's processes."""

import json
import os
import re
from pathlib import Path

from gpuwhy import bundled
from gpuwhy.collect.context import Context
from gpuwhy.errors import GpuwhyError
from gpuwhy.study.model import Subject
from gpuwhy.toolchain import machine

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_REDIRECTING = bundled.PACKAGE / "harness" / "revision"
_ISOLATED = re.compile(r"\bpython[\d.]*( -[bBOPqsSu]+| -[WX] ?\S+)* -[bBOPqsSu]*[IE]")
_PYTHON_PROJECT = ("pyproject.toml", "setup.py", "setup.cfg")


def environment(context: Context, subject: Subject) -> dict[str, str]:
    study = context.study
    threads = dict.fromkeys(THREAD_VARIABLES, str(study.threads)) if study.threads else {}
    return {**os.environ, **threads, **own(context, subject)}


def own(context: Context, subject: Subject) -> dict[str, str]:
    """What its `env`, `venv` and `revision` set."""
    env = {**subject.env, **machine.activated(context.study, subject)}
    if commit := context.folders.commit(subject):
        tree, inherited = context.folders.tree(commit), env.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        if projects := _projects(tree, Path(context.folders.inner)):
            _refuse_isolated(context, subject)
        entries = [_REDIRECTING, inherited, *projects]
        env["PYTHONPATH"] = os.pathsep.join(str(entry) for entry in entries if entry)
        env["GPUWHY_REVISION"] = json.dumps([str(context.folders.checkout), str(tree.resolve())])
    return env


def _refuse_isolated(context: Context, subject: Subject) -> None:
    """Such a Python ignores PYTHONPATH, so every revision would import what was installed from the checkout."""
    for command in (subject.command, subject.server.start if subject.server else ()):
        if found := _ISOLATED.search(" ".join(command)):
            raise GpuwhyError(
                f'{context.study.path}: with `{found[0]}`, variant "{subject.variant}" would import the installed '
                "package, and not its revision; leave out -I and -E"
            )


def _projects(tree: Path, inner: Path) -> list[Path]:
    """Where the revision's own packages are. They go ahead of a copy that was installed from the checkout."""
    places = [tree / place for place in (inner, *inner.parents)]
    projects = [place for place in places if any((place / name).is_file() for name in _PYTHON_PROJECT)]
    return [place for project in projects for place in (project / "src", project) if place.is_dir()]
