"""The command line. Each command's module is imported only when that command runs, so `--help` is quick."""

import importlib
import os
import sys
from collections.abc import Sequence

from gpuwhy import scratch
from gpuwhy.cli.parser import parser
from gpuwhy.errors import BAD_INPUT, DONE, INTERRUPTED, GpuwhyError, reporting_lack_of_memory
from gpuwhy.messages import allow_any_locale, say_error
from gpuwhy.startup import collect_less


def main(argv: Sequence[str] | None = None) -> int:
    allow_any_locale()
    arguments, extra = parser().parse_known_args(argv)
    if extra and arguments.command != "run":
        arguments.parser.error(f"unrecognized arguments: {' '.join(extra)}")
    arguments.extra = extra
    module, function = arguments.handler.split(":")
    scratch.sweep()
    try:
        with reporting_lack_of_memory(getattr(arguments, "file", None)):
            status: int = getattr(importlib.import_module(f"gpuwhy.cli.{module}"), function)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE
    except (GpuwhyError, OSError) as error:
        say_error(error)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return status


def program() -> int:
    """`main` as a process of its own."""
    collect_less()
    return main()
