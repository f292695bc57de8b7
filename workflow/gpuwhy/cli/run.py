"""`gpuwhy run`: the same Snakefile, from any folder."""

import argparse
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuwhy import messages
from gpuwhy.cli.arguments import share
from gpuwhy.errors import FAILED, NO_VERDICT, GpuwhyError
from gpuwhy.pipeline import interrupts, running
from gpuwhy.pipeline.display import Display
from gpuwhy.study import document
from gpuwhy.study.model import Study
from gpuwhy.toolchain import locks

DEFAULT_WAIT_S = 120.0
# Options that ask Snakemake to say something, which it says in its log.
_TALKATIVE = {"-p", "-np", "-pn", "--printshellcmds", "--verbose", "--unlock", "--lint"}


def run(arguments: argparse.Namespace) -> int:
    read = document.read(document.locate(arguments.study))
    config = running.config_of(read.path, arguments.rerun, arguments.variant)
    extra: list[str] = arguments.extra
    everything = arguments.snakemake_log or bool(_TALKATIVE & set(extra))
    if arguments.check:
        return _check(arguments, read, everything)
    if arguments.threshold is not None or arguments.wait is not None:
        raise GpuwhyError("--threshold and --wait set up a check; give --check with them")
    return _snakemake(config, extra, everything)


def _snakemake(config: Mapping[str, object], options: Sequence[str], everything: bool) -> int:
    ran = attended(running.Run(config, options), everything)
    print(ran.output, end="", flush=True)
    return ran.status


def attended(started: running.Running, everything: bool) -> running.Ran:
    """Show its progress, and pass signals on."""
    before = {number: signal.signal(number, lambda got, _: started.stop(got)) for number in interrupts.heeded()}
    try:
        with Display(sys.stderr, everything) as display:
            ran = started.finish(display)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if ran.log and not everything:
        messages.say(f"the whole log, with Snakemake's, is in {ran.log}")
    return ran


def _check(arguments: argparse.Namespace, read: document.Document, everything: bool) -> int:
    if arguments.rerun or arguments.extra:
        raise GpuwhyError("--check chooses its own stages, so it takes no --rerun, stage or option of Snakemake's")
    study = read.study()
    if all(subject.baseline is None for subject in study.subjects):
        raise GpuwhyError(
            f"{study.path}: --check has nothing to compare; add a second variant, as in `after: {{revision: HEAD}}`"
        )
    threshold = study.margin if arguments.threshold is None else share(arguments.threshold, "--threshold")
    wait_s = DEFAULT_WAIT_S if arguments.wait is None else arguments.wait
    if not 0 <= wait_s < float("inf"):
        raise GpuwhyError("--wait is a number of seconds, 0 or more, as in --wait 300")

    # The verdict is read between two runs of Snakemake, when the results' own lock is free.
    lock, waiting = Path("results", study.name, ".check.lock"), "waiting: another check of this study is running"
    with locks.turn(lock, lambda: messages.say(waiting), wait_s) as taken:
        if taken:
            return _checked(study, threshold, wait_s, everything)
    messages.say(f"another check was still running after {wait_s:g} s", messages.UNDECIDED)
    return NO_VERDICT


def _checked(study: Study, threshold: float, wait_s: float, everything: bool) -> int:
    from gpuwhy.pipeline import checking
    from gpuwhy.pipeline.config import Config

    config = {
        "study": str(study.path),
        "results": str(checking.folder(Path("results"), study.name)),
        "evidence": "live",
    }
    check = {"threshold": threshold, "wait_s": wait_s}
    if status := _snakemake(config | {"rerun": "timing", "check": check}, ["timing"], everything):
        return status
    checked = checking.check(Config.read(config | {"check": check}).plan()[0], threshold)
    print("\n".join(checked.lines), flush=True)
    if checked.status == FAILED:
        messages.say("looking for its cause")
        try:
            _snakemake(config | {"check": check}, [], everything)
        except GpuwhyError as error:  # the regression stands, whether or not it can be explained
            messages.say_error(error)
    return checked.status
