"""The operators stage: the PyTorch profiler's trace of warmed repetitions, in a process of its own."""

from collections.abc import Sequence
from functools import partial

from gpuwhy.collect import jit
from gpuwhy.collect.clean_kineto import clean_kineto
from gpuwhy.collect.context import Context, Gated
from gpuwhy.collect.gate import recheck
from gpuwhy.collect.launch import launch
from gpuwhy.errors import GpuwhyError
from gpuwhy.harness import protocol
from gpuwhy.harness.operators import NO_PYTORCH
from gpuwhy.study.model import Subject
from gpuwhy.study.sources import is_file

STATUS = "operators.json"
TRACE = "trace.json.gz"


def operators(context: Context, gated: Gated, sources: Sequence[str]) -> None:
    study, attempt, subject = context.study, context.attempt, gated.subject
    if gated.failed:
        attempt.write_json(STATUS, {"status": "skipped", "fault": None})
        return
    run = launch(context, gated, "operators", warmups=study.timing.warmups, repetitions=study.operators.repetitions)
    if run.fault and run.fault.endswith(NO_PYTORCH):
        raise GpuwhyError(
            f'{study.path}: `operators` needs PyTorch, and the interpreter of "{subject.label}" has none; '
            "install it there, name another under `interpreter`, or leave the variant out of `operators`"
        )
    if run.fault:
        raise GpuwhyError(f'{study.path}: under the PyTorch profiler, "{subject.label}" failed: {run.fault}')

    is_users = partial(is_users_file, context, subject, sources)
    clean_kineto(run.folder / protocol.OPERATORS, attempt.folder / TRACE, attempt.scrubber.symbol, is_users)
    attempt.write_json(STATUS, {"status": "traced", "fault": recheck(context, gated, run)})


def is_users_file(context: Context, subject: Subject, sources: Sequence[str], file: str) -> bool:
    """Of a frame. The profiler gives its file relative to the entry of sys.path that it is under, if any."""
    folder, compiled = context.folder(subject), context.attempt.results.absolute() / jit.WORKING
    if any(f"/{folder / source}".endswith(f"/{file}") for source in sources):
        return True
    places = [folder, *((folder / word).parent for word in subject.workload or subject.command if word.endswith(".py"))]
    paths = [place / file for place in places if (place / file).is_relative_to(place)]
    is_compiled = any(path.is_relative_to(compiled) for path in paths)
    return "site-packages" not in file and not is_compiled and any(map(is_file, paths))
