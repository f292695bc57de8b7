"""Compile one of gpuwhy's own C files on first use, and keep the library in the user's cache."""

import ctypes
import os
import platform
import shutil
import threading
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import process

_ONE_AT_A_TIME = threading.Lock()


def compiler() -> str | None:
    return next(filter(None, map(shutil.which, (os.environ.get("CC", "cc"), "gcc", "clang"))), None)


def load(source: Path) -> ctypes.CDLL | None:
    """None where there is no compiler that works, or nowhere to keep its output. Callers have a slower way."""
    with _ONE_AT_A_TIME:
        return _load(source)


@cache
def _load(source: Path) -> ctypes.CDLL | None:
    library = user_cache_path("gpuwhy") / f"{source.stem}-{platform.machine()}-{files.sha256(source)[:16]}.so"
    try:
        if not library.exists() and (found := compiler()):
            with files.replacing(library) as partial:
                if fault := process.run([found, "-O2", "-shared", "-fPIC", str(source), "-o", str(partial)]).fault:
                    raise GpuwhyError(fault)
        return ctypes.CDLL(str(library))
    except (GpuwhyError, OSError):
        return None
