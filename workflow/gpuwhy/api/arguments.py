"""Paths as callers give them, and the one kind of error that they get back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuwhy.errors import GpuwhyError, reporting_lack_of_memory, words_of

PathLike = str | os.PathLike[str]


def path_of(given: object, name: str) -> Path:
    """No shell has expanded a `~` in it."""
    text = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise GpuwhyError(f"`{name}` can't be {given!r:.80}; give a path")
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path's own raises for a name that is no user's


@contextmanager
def own_errors(file: Path | None = None) -> Iterator[None]:
    try:
        with reporting_lack_of_memory(file):
            yield
    except OSError as error:
        raise GpuwhyError(words_of(error)) from error
