"""Compile gpuwhy's own C and C++ on first use, and keep each library in the user's cache."""

import ctypes
import hashlib
import os
import platform
import shutil
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import process, tools

_COMPILERS = {"CC": ("cc", "gcc", "clang"), "CXX": ("c++", "g++", "clang++")}
_SAMPLER_FLAGS = ("-std=c++17", "-pthread", "-fvisibility=hidden", "-Wl,--exclude-libs,ALL")
# The program may have loaded an older C++ library than the compiler's.
_OWN_RUNTIME = ("-static-libstdc++", "-static-libgcc")
_ONE_AT_A_TIME = threading.Lock()


def compiler(variable: str) -> str | None:
    usual, *others = _COMPILERS[variable]
    return next(filter(None, map(shutil.which, (os.environ.get(variable, usual), *others))), None)


def load(source: Path) -> ctypes.CDLL | None:
    """None where there is no compiler that works, or nowhere to keep its output. Callers have a slower way."""
    with _ONE_AT_A_TIME:
        return _load(source)


@cache
def _load(source: Path) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(str(_build(source, "CC", [source], [()])))
    except (GpuwhyError, OSError):
        return None


def build_sampler(source: Path) -> Path:
    """Linked with the CUPTI that suits the GPU."""
    if why := tools.why_not("cupti"):
        raise GpuwhyError(why)
    cupti = tools.require("cupti", "sample")
    inputs = [*sorted(source.parent.glob("*.[ch]pp")), cupti.includes[0] / tools.CUPTI_HEADERS[0]]
    linked = [str(cupti.path), "-ldl", "-Xlinker", "--enable-new-dtags", "-Xlinker", f"-rpath={cupti.path.parent}"]
    options = [*_SAMPLER_FLAGS, *(f"-I{folder}" for folder in cupti.includes), *linked]
    try:
        return _build(source, "CXX", inputs, [[*options, *_OWN_RUNTIME], options])
    except GpuwhyError as error:
        raise GpuwhyError(f"the sampler could not be built: {error}") from None


def _build(source: Path, variable: str, inputs: Sequence[Path], tries: Sequence[Sequence[str]]) -> Path:
    """With the first set of options that works. It is built again when they or the `inputs` change."""
    key = hashlib.sha256(repr((tries, [files.sha256(path) for path in inputs])).encode()).hexdigest()[:16]
    library = user_cache_path("gpuwhy") / f"{source.stem}-{platform.machine()}-{key}.so"
    if library.exists():
        return library
    if (found := compiler(variable)) is None:
        raise GpuwhyError(f"no compiler was found; install {_COMPILERS[variable][1]}")
    with files.replacing(library) as partial:
        for options in tries:
            argv = [found, "-O2", "-shared", "-fPIC", str(source), *options, "-o", str(partial)]
            if (fault := process.run(argv).fault) is None:
                return library
        raise GpuwhyError(f"{Path(found).name} {fault}")
