"""`gpuwhy.run`."""

import io
import sys
import warnings
from collections.abc import Callable
from typing import Literal

from gpuwhy import messages
from gpuwhy.api.arguments import PathLike, own_errors, path_of
from gpuwhy.api.results import Results, load
from gpuwhy.errors import DONE, FAILED, GpuwhyError
from gpuwhy.pipeline import running
from gpuwhy.pipeline.display import Display
from gpuwhy.study import document


def run(
    study: PathLike,
    *,
    folder: PathLike = ".",
    evidence: Literal["auto", "live", "recorded"] = "auto",
    rerun: str | None = None,
    variant: str | None = None,
    cores: int = 1,
    progress: bool | Callable[[str], None] = True,
) -> Results:
    """Run a study file, or a shipped study by name, into `folder`/results/NAME, and load what it found.

    Only what an edit changed is redone, and the stage that `rerun` names. A failed gate raises nothing: see `passed`.
    `progress` shows on standard error, or goes line by line to a function.
    """
    if not isinstance(cores, int) or cores < 1:
        raise GpuwhyError(f"`cores` can't be {cores!r:.80}; give a whole number, 1 or more")
    if not (where := path_of(folder, "folder").absolute()).is_dir():
        raise GpuwhyError(f"{folder}: no such folder; make it, and the results will go under it")
    with own_errors(), Display(sys.stderr if progress is True else io.StringIO()) as display:
        read = document.read(document.locate(str(path_of(study, "study"))))
        config = running.config_of(read.path.absolute(), rerun, variant) | {"evidence": evidence}

        def on_line(line: str) -> None:
            display(line)
            if callable(progress) and line.startswith(messages.SAYS):
                progress(line.removeprefix(messages.SAYS))

        ran = running.Run(config, ["--cores", str(cores)], where).finish(on_line)
    for sentence in ran.moved if progress is False else ():
        warnings.warn(sentence, stacklevel=2)
    if ran.status in (DONE, FAILED):
        results = load(where / "results" / read.data["name"])
        if ran.status == DONE or not results.passed:  # or else they are an earlier run's
            return results
    raise GpuwhyError(ran.fault + (f"\nThe whole log is in {ran.log}" if ran.log else ""))
