"""gpuwhy's own lines on standard error. Their prefixes let `gpuwhy run` tell them from Snakemake's."""

import io
import os
import re
import sys
from typing import TextIO

from gpuwhy.errors import NoVerdict, words_of

SAYS = "gpuwhy: "
ERROR = f"{SAYS}error: "
FAILED = f"{SAYS}failed: "
STOPPED = f"{SAYS}stopped: "
UNDECIDED = f"{SAYS}no verdict: "
PLANNED = "gpuwhy plans: "  # a dry run's list; standard output is taken by Snakemake's log then
CLEAR_LINE = "\r\x1b[K"
ALL_DONE = "done in"
_PROGRESS = re.compile(rf"{SAYS}\[\d+/\d+\+?\] ({ALL_DONE} )?")


def is_progress(line: str) -> bool:
    return bool(_PROGRESS.match(line))


def is_last_progress(line: str) -> bool:
    return bool((found := _PROGRESS.match(line)) and found[1])


def is_terminal(stream: TextIO) -> bool:
    """One on which a line can be written over."""
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def allow_any_locale() -> None:
    """A terminal that lacks µ or a name's letters gets a question mark, not a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def say(text: str, prefix: str = SAYS) -> None:
    first, *rest = text.splitlines() or [""]
    clear = CLEAR_LINE * is_terminal(sys.stderr)  # Snakemake's process may have its progress on this line
    # One write, or another thread's or job's words could land inside the line.
    sys.stderr.write("".join([f"{clear}{prefix}{first}\n", *(f"{SAYS}  {line}\n" for line in rest)]))
    sys.stderr.flush()


def say_error(error: Exception) -> None:
    say(words_of(error), UNDECIDED if isinstance(error, NoVerdict) else ERROR)
