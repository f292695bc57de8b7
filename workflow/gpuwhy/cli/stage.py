"""`gpuwhy stage`: the command of each of the Snakefile's rules."""

import argparse
from contextlib import suppress
from pathlib import Path

from gpuwhy.errors import DONE, FAILED, GpuwhyError, reporting_lack_of_memory, words_of
from gpuwhy.pipeline import interrupts
from gpuwhy.stages import execute
from gpuwhy.stages.settings import ERROR, Job


def stage(arguments: argparse.Namespace) -> int:
    run, job = Job.load(arguments.settings, arguments.name)
    try:
        with interrupts.interruptible(), reporting_lack_of_memory():
            execute.in_slot(run, job, arguments.reads, arguments.writes, arguments.log)
    except execute.GateFailed:
        return FAILED
    except (GpuwhyError, OSError) as error:
        with suppress(OSError):  # the disk may be full
            Path(run.results, ERROR).write_text(words_of(error), "utf-8", "backslashreplace")
        raise
    return DONE
