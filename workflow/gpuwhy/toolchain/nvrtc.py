"""Compile CUDA to a cubin with NVRTC, which needs neither a toolkit nor a host compiler."""

import ctypes
import ctypes.util
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import fit, gpu

_IN_WHEELS = ("nvidia/cu*/lib/libnvrtc.so.*", "nvidia/cuda_nvrtc/lib/libnvrtc.so.*")


@cache
def _library(on: gpu.Gpu | None) -> tuple[ctypes.CDLL, list[Path]] | None:
    fitting = (each for each in _copies() if not fit.fault("nvrtc", _version(each[0]), on))
    return next(fitting, None) or next(_copies(), None)


def _copies() -> Iterator[tuple[ctypes.CDLL, list[Path]]]:
    """NVRTC from NVIDIA's wheels or from the system, and the include folders that came with it."""
    paths = [path for entry in sys.path for pattern in _IN_WHEELS for path in sorted(Path(entry).glob(pattern))]
    for path in paths:
        try:
            # NVRTC opens this by name when it compiles, and the wheel's folder is on no search path.
            for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(str(builtins))
            yield ctypes.CDLL(str(path)), sorted(path.parents[2].glob("*/include"))
        except OSError:
            continue
    if name := ctypes.util.find_library("nvrtc"):
        yield ctypes.CDLL(name), [Path("/usr/local/cuda/include")]


def _version(library: ctypes.CDLL) -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


def version() -> str | None:
    return _version(found[0]) if (found := _library(gpu.find())) else None


def fault() -> str | None:
    """Why the NVRTC that was found can't compile for the GPU."""
    why = (found := version()) and fit.fault("nvrtc", found, gpu.find())
    return f"NVRTC {found} {why}" if why else None


def remedy() -> str:
    extra = fit.cupy_extra(gpu.find())
    return f"install gpuwhy's `{extra}` extra" if extra else "install a CuPy and an NVRTC for this GPU and driver"


def compile_cubin(source: Path, options: Sequence[str]) -> tuple[bytes | None, str]:
    """The cubin, or None where the source has errors, and the compiler's log."""
    if (found := _library(gpu.find())) is None:
        raise GpuwhyError(
            f"{source}: no CUDA compiler was found; install gpuwhy's `cuda12` or `cuda13` extra, which brings NVRTC, "
            "or run `gpuwhy tools install nvcc`"
        )
    library, includes = found
    program = ctypes.c_void_p()
    library.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), bytes(source), 0, None, None)
    words = [word.encode() for word in (*options, *(f"-I{folder}" for folder in (source.parent, *includes)))]
    status = library.nvrtcCompileProgram(program, len(words), (ctypes.c_char_p * len(words))(*words))

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(library, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(library, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw

    cubin, log = None if status else fetch("CUBIN"), fetch("ProgramLog")
    library.nvrtcDestroyProgram(ctypes.byref(program))
    return cubin, log.rstrip(b"\0").decode(errors="replace")
