"""The error that users see, and the exit statuses of the public contract."""

import errno
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

DONE = 0
FAILED = 1
BAD_INPUT = 2
NO_VERDICT = 3
INTERRUPTED = 130

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
FREE_SPACE = "Free some space, and give the same command: it goes on from here."
# How the loader, threads, SQLite, Arrow and Python itself say it, where no MemoryError is raised.
_NO_MEMORY = re.compile(
    r"(?i)out of memory|cannot allocate memory|bad_alloc|failed to map segment|cannot map zero-fill pages"
    r"|can't start new thread|can't allocate lock|failed to launch worker thread|alloc of size \d+ failed"
    r"|error return without exception set"
)


class GpuwhyError(Exception):
    """A fault that the user can mend. Its text names the file, the cause and the remedy."""


class NoVerdict(GpuwhyError):
    """A check that can't be made now, though nothing is wrong with the study."""


@contextmanager
def reporting_lack_of_memory(file: object = None) -> Iterator[None]:
    """Turn every way of running out of memory into one GpuwhyError. `file` is the input, where there is one."""
    try:
        yield
    except Exception as error:
        if not is_lack_of_memory(error):
            raise
        traceback.clear_frames(error.__traceback__)  # their variables hold what filled it
        raise GpuwhyError(
            f"{f'{file}: ' if file else ''}gpuwhy ran out of memory. Give it more (see `ulimit -v`, or the job's "
            "limit), or record less, such as fewer steps."
        ) from None


def is_lack_of_memory(error: BaseException) -> bool:
    """A GpuwhyError may quote the user's program, whose lack of memory is another matter."""
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or (
        not isinstance(error, GpuwhyError) and bool(_NO_MEMORY.search(str(error)))
    )


def words_of(error: Exception) -> str:
    """An error as the user is told it."""
    if not isinstance(error, OSError):
        return str(error)
    text = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    return f"{text}.\n{FREE_SPACE}" if error.errno in DISK_FULL else text


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error about an unknown name: the nearest known one, or else all of them."""
    names = list(known)
    if close := get_close_matches(word, names, n=1):
        return f'did you mean "{close[0]}"?'
    return f"choose from: {', '.join(names)}" if names else "none is defined"
