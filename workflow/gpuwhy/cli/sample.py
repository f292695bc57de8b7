"""`gpuwhy sample`. It becomes the program, so that signals and the exit status are the program's own."""

import argparse
import os
import re
import shlex
import shutil
import signal
import sys
from datetime import datetime
from pathlib import Path
from typing import NoReturn

from gpuwhy import messages
from gpuwhy.cli.arguments import command_of, share
from gpuwhy.collect import sampling
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats import samples

LEAST_BYTES = 1 << 20
_SLICE = re.compile(r"\d+-\d+\.json")
_SIZE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([KMGT])i?B?", re.IGNORECASE)


def sample(arguments: argparse.Namespace) -> NoReturn:
    command = command_of(arguments.program)
    if not command:
        raise GpuwhyError("there is no program to sample; give it after --, as in: gpuwhy sample -- ./app")
    if shutil.which(command[0]) is None:
        raise GpuwhyError(f'"{command[0]}" can\'t be run; check its name and PATH')
    settings = _settings(arguments)
    folder: Path = arguments.output or Path("samples", f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}")
    if folder.exists() and not _takes_samples(folder):
        raise GpuwhyError(f"{folder}: holds other things than samples; give a new or an empty folder")
    env = dict(os.environ)
    try:
        if env.get(sampling.INJECTION):
            raise GpuwhyError(f"another profiler is attached (${sampling.INJECTION} is set)")
        env |= sampling.variables(folder, settings)
        messages.say(f"sampling; `gpuwhy stalls {shlex.quote(str(folder))}` reads the samples, now or later")
    except (GpuwhyError, OSError) as error:
        messages.say(f"nothing is sampled, and the program runs on: {error}")
    sys.stdout.flush()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the program would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], command, env)


def _takes_samples(folder: Path) -> bool:
    """It is empty, or an earlier run's. A folder of the user's may have a `slices` in it too."""
    if samples.is_samples(folder) and (folder / samples.CUBINS).is_dir():
        return all(_SLICE.fullmatch(path.name) for path in (folder / samples.SLICES).iterdir())
    return folder.is_dir() and not any(folder.iterdir())


def _settings(arguments: argparse.Namespace) -> sampling.Settings:
    overhead = share(arguments.overhead, "--overhead")
    if not 0 < overhead < 1:
        raise GpuwhyError("--overhead must be above 0% and below 100%; to sample all the time, give --mode always")
    if not 5 <= arguments.period <= 31:
        raise GpuwhyError(
            "--period is from 5 to 31, and sets a power of two: with 18, a sample is taken every 262,144 cycles"
        )
    for name in ("window", "slice"):
        if not 0.001 <= getattr(arguments, name) <= 86400:
            raise GpuwhyError(f"--{name} is a number of seconds, from 0.001 to 86400")
    size = _SIZE.fullmatch(arguments.most_disk.strip())
    most_bytes = round(float(size[1]) * 1024 ** ("KMGT".index(size[2].upper()) + 1)) if size else 0
    if not LEAST_BYTES <= most_bytes < 1 << 62:
        raise GpuwhyError(f'--most-disk can\'t be "{arguments.most_disk}"; give 1M or more, such as 256M or 2G')
    return sampling.Settings(arguments.mode, overhead, arguments.window, arguments.slice, arguments.period, most_bytes)
