"""Python's file calls as they were before they were hooked."""

from __future__ import annotations

import io
import os
from types import SimpleNamespace

calls = SimpleNamespace(**vars(os))
open_file = io.open
FileIO = io.FileIO


def status(path: str) -> os.stat_result | None:
    """Of a link itself, not of its target. None where there is nothing."""
    try:
        found: os.stat_result = calls.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
