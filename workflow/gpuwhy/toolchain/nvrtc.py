"""Compile CUDA to a cubin with NVRTC, which needs neither a toolkit nor a host compiler."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import tools


def compile_cubin(source: Path, options: Sequence[str]) -> tuple[bytes | None, str]:
    """The cubin, or None where the source has errors, and the compiler's log."""
    if (found := tools.for_gpu("nvrtc")) is None:
        raise GpuwhyError(
            f"{source}: no CUDA compiler was found; install gpuwhy's `cuda12` or `cuda13` extra, which brings NVRTC, "
            "or run `gpuwhy tools install nvcc`"
        )
    library, program = ctypes.CDLL(str(found.path)), ctypes.c_void_p()
    library.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), bytes(source), 0, None, None)
    words = [word.encode() for word in (*options, *(f"-I{folder}" for folder in (source.parent, *found.includes)))]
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
