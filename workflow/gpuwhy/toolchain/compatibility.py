"""Which versions of NVIDIA's tools work with a driver and a card. docs/support.md gives the sources."""

import re

from gpuwhy.toolchain.gpu import Gpu

Version = tuple[int, ...]

_VOLTA, _TURING = 70, 75
# The first CUDA that knows each architecture since Turing. One that is newer than these needs more than the last.
_KNOWN_SINCE = {
    **{75: (10, 0), 80: (11, 0), 86: (11, 1), 87: (11, 4), 89: (11, 8), 90: (11, 8)},
    **{100: (12, 8), 101: (12, 8), 120: (12, 8), 103: (12, 9), 121: (12, 9), 88: (13, 0), 110: (13, 0)},
}
_AFTER_THOSE = (13, 1)
# The first Nsight for each CUDA that matters here. Older ones lack options that gpuwhy passes.
_NSIGHT: dict[str, dict[Version, Version]] = {
    "nsys": {(2022, 2): (11, 7), (2022, 4): (12, 0), (2024, 6): (12, 8), (2025, 1, 3): (12, 9), (2025, 3): (13, 0)},
    "ncu": {
        **{(2021, 1): (11, 3), (2021, 2): (11, 4), (2022, 3): (11, 8), (2022, 4): (12, 0)},
        **{(2025, 1): (12, 8), (2025, 2): (12, 9), (2025, 3): (13, 0)},
    },
}
_NSIGHT_AFTER_THOSE = (2025, 4)
_SAMPLER_SINCE = (12, 0)
# The disassemblers never meet the driver, and nsys brings a CUPTI for each older one.
_FOR_ANY_DRIVER = ("nsys", "cuobjdump", "nvdisasm")
# What `gpuwhy tools install` can fetch, newest first: each CUDA with its Nsight Compute, which holds an nsys.
RELEASES = {"13.0": "2025.3", "12.9": "2025.2", "12.8": "2025.1", "12.6": "2024.3", "12.4": "2024.1", "12.2": "2023.2"}
_PROFILERS = ("nsys", "ncu", "cupti")


def numbers(version: str) -> Version:
    return tuple(map(int, re.findall(r"\d+", version)))


def _cuda_of(name: str, version: Version) -> Version | None:
    if name not in _NSIGHT:
        return None if name == "cupti" and version < _SAMPLER_SINCE else version[:2]
    if version >= _NSIGHT_AFTER_THOSE:
        return _AFTER_THOSE
    return max((cuda for first, cuda in _NSIGHT[name].items() if first <= version), default=None)


def fault(name: str, version: str, gpu: Gpu | None) -> str | None:
    """Why this version can't work there, as the rest of a sentence that starts with the tool."""
    if gpu is None:
        return None
    (arch,), card = numbers(gpu.arch), f"the {gpu.name} ({gpu.arch})"
    if name in ("ncu", "cupti") and arch < _VOLTA:
        return f"can't work on {card}: it needs Volta or newer"
    if (cuda := _cuda_of(name, numbers(version))) is None:
        return "is too old for gpuwhy"
    # A driver runs what any toolkit of its own major version, or an older one, makes.
    if name not in _FOR_ANY_DRIVER and cuda[0] > gpu.cuda_major:
        return f"needs a driver for CUDA {cuda[0]}, and this one is for CUDA {gpu.cuda}"
    dropped_in = (12, 0) if arch < 50 and name != "nsys" else (13, 1) if name == "nsys" else (13, 0)
    if arch < _TURING and cuda >= dropped_in:
        return f"no longer supports {card}"
    since = (13, 0) if (name, arch) == ("ncu", 103) else _KNOWN_SINCE.get(arch, _AFTER_THOSE)
    return f"is older than {card}" if arch >= _TURING and cuda < since else None


def release(name: str, gpu: Gpu | None) -> str | None:
    """The CUDA whose copy of the tool to fetch, if any fits."""
    fitting = [cuda for cuda, nsight in RELEASES.items() if not fault(name, nsight if name in _NSIGHT else cuda, gpu)]
    if gpu is None or name not in _PROFILERS or not fitting:
        return next(iter(fitting), None)
    # A profiler is surest with the driver that it came with, or a later one. On older cards nsys comes with ncu.
    newest = min(numbers(gpu.cuda), (12, 9)) if numbers(gpu.arch) < (_TURING,) else numbers(gpu.cuda)
    return next((cuda for cuda in fitting if numbers(cuda) <= newest), fitting[-1])


def otherwise(name: str, gpu: Gpu) -> str:
    """What to do where no release fits."""
    if name in ("ncu", "cupti") and numbers(gpu.arch) < (_VOLTA,):
        return "use a newer GPU for that; timings and timelines work on this one"
    return f"gpuwhy has none to fetch for this GPU and driver, so put a CUDA {gpu.cuda} toolkit on PATH"


def cupy_extra(gpu: Gpu | None) -> str | None:
    """gpuwhy's extra that brings a CuPy and an NVRTC that work there."""
    return next((f"cuda{major}" for major in (13, 12) if not fault("nvrtc", f"{major}.9", gpu)), None)
