"""gpuwhy's own lines on standard error. Their prefixes let `gpuwhy run` tell them from Snakemake's."""

import io
import re
import sys

from gpuwhy.errors import NoVerdict, words_of

SAYS = "gpuwhy: "
ERROR = f"{SAYS}error: "
FAILED = f"{SAYS}failed: "
STOPPED = f"{SAYS}stopped: "
UNDECIDED = f"{SAYS}no verdict: "
PLANNED = "gpuwhy plans: "  # a dry run's list; standard output is taken by Snakemake's log then
_PROGRESS = re.compile(rf"{SAYS}\[\d+/\d+\+?\] ")


def is_progress(line: str) -> bool:
    return bool(_PROGRESS.match(line))


def allow_any_locale() -> None:
    """A terminal that lacks µ or a name's letters gets a question mark, not a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def say(text: str, prefix: str = SAYS) -> None:
    first, *rest = text.splitlines() or [""]
    # One write, or another thread's or job's words could land inside the line.
    sys.stderr.write("".join([f"{prefix}{first}\n", *(f"{SAYS}  {line}\n" for line in rest)]))
    sys.stderr.flush()


def say_error(error: Exception) -> None:
    say(words_of(error), UNDECIDED if isinstance(error, NoVerdict) else ERROR)
