"""Find NVIDIA's programs and libraries. Those already on the machine come before gpuwhy's own, if they fit."""

import ctypes
import ctypes.util
import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from platformdirs import user_data_path

from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import compatibility, gpu, process

NAMES = ("nsys", "ncu", "nvcc", "cuobjdump", "nvdisasm")
INSTALL_HINT = "run `gpuwhy tools install`"
TITLES = {"cupti": "CUPTI", "nvrtc": "NVRTC"}  # the libraries, which are tools too
CUPTI_HEADERS = ("cupti_pcsampling.h", "cuda.h", "crt/host_defines.h")
_NVRTC_IN_WHEELS = ("nvidia/cu*/lib/libnvrtc.so.*", "nvidia/cuda_nvrtc/lib/libnvrtc.so.*")
_USUAL = Path("/usr/local")
_VERSION = re.compile(r"(?:[Vv]ersion |, V)(\d+(?:\.\d+)+)")


@dataclass(frozen=True)
class Tool:
    name: str
    path: Path
    version: str
    includes: tuple[Path, ...] = ()  # the headers that came with a library

    @property
    def fault(self) -> str | None:
        """Why it can't work with the GPU or its driver."""
        fault = compatibility.fault(self.name, self.version, gpu.find())
        return fault and f"{TITLES.get(self.name, self.name)} {self.version} {fault}"


def prefix() -> Path:
    """Where `gpuwhy tools install` puts things."""
    return Path(os.environ.get("GPUWHY_TOOLS") or user_data_path("gpuwhy") / "tools")


def installed() -> list[Path]:
    """Each release has a folder of its own, since machines with unlike GPUs may share a home."""
    return [prefix(), *_newest_first(prefix(), "cuda-1*")]


@cache
def find(name: str) -> Tool | None:
    """The first copy of a tool that runs. That is enough for reading a file."""
    return next(_copies(name), None)


def for_gpu(name: str) -> Tool | None:
    """The first copy that fits the GPU and its driver; where none does, one with a `fault`."""
    return next((tool for tool in _copies(name) if not tool.fault), None) or next(_copies(name), None)


def require(name: str, purpose: str) -> Tool:
    """The copy that suits the GPU best, though it may not fit."""
    if tool := for_gpu(name):
        return tool
    raise GpuwhyError(f"{name} is needed to {purpose}, and was not found; {remedy(name)}")


def why_not(name: str) -> str | None:
    """Why the tool can't be used with the GPU, and the remedy."""
    missing = "CUPTI and its headers were not found" if name == "cupti" else f"{name} was not found"
    fault = tool.fault if (tool := for_gpu(name)) else missing
    return fault and f"{fault}; {remedy(name)}"


def remedy(name: str) -> str:
    found = gpu.find()
    if name == "nvrtc":
        extra = compatibility.cupy_extra(found)
        return f"install gpuwhy's `{extra}` extra" if extra else "install a CuPy and an NVRTC for this GPU and driver"
    if found and compatibility.release(name, found) is None:
        return compatibility.otherwise(name, found)
    return f"run `gpuwhy tools install {name}`" if name in ("nvcc", "cupti") else INSTALL_HINT


def versions() -> dict[str, str]:
    return {name: tool.version for name in NAMES if (tool := for_gpu(name))}


def _copies(name: str) -> Iterator[Tool]:
    return _cuptis() if name == "cupti" else _nvrtcs() if name == "nvrtc" else _programs(name)


def _programs(name: str) -> Iterator[Tool]:
    for path in _candidates(name):
        if path.is_file() and os.access(path, os.X_OK) and (version := _version(path)):
            yield Tool(name, path, version)


@cache
def _version(path: Path) -> str | None:
    try:
        answer = process.run([str(path), "--version"], timeout_s=30)
    except GpuwhyError:
        return None
    return version[1] if answer.status == 0 and (version := _VERSION.search(answer.text)) else None


def nsight_compute_homes() -> Iterator[Path]:
    """Nsight Compute's install folders, which also hold an nsys and the Python reader of its reports."""
    if found := shutil.which("ncu"):
        yield Path(found).resolve().parent
        yield from _newest_first(Path(found).parent.parent, "nsight-compute*")
    yield from _newest_first(Path("/opt/nvidia/nsight-compute"), "*")
    for folder in (*cuda_homes(), *installed()):
        yield from _newest_first(folder, "nsight-compute*")


def cuda_homes() -> list[Path]:
    named = [os.environ.get(variable) for variable in ("CUDA_HOME", "CUDA_PATH")]
    return [Path(home) for home in (*named, _USUAL / "cuda", *_newest_first(_USUAL, "cuda-1*")) if home]


def _newest_first(folder: Path, pattern: str) -> list[Path]:
    return sorted(folder.glob(pattern), reverse=True)


def _candidates(name: str) -> Iterator[Path]:
    yield from (Path(folder, name).absolute() for folder in os.get_exec_path())
    yield from (home / "bin" / name for home in cuda_homes())
    if name == "nsys":
        yield from _newest_first(Path("/opt/nvidia"), "nsight-systems*/*/bin/nsys")
        target = "target-linux-x64" if platform.machine() == "x86_64" else "target-linux-*"
        for home in nsight_compute_homes():
            yield from home.glob(f"host/{target}/nsys")
    if name == "ncu":
        yield from (home / "ncu" for home in nsight_compute_homes())
    yield from (home / "bin" / name for home in installed())


def _cuptis() -> Iterator[Tool]:
    """Of each toolkit that has both the library and the headers. Its own file may be named for a year."""
    for home in _cupti_homes():
        roots = [home / "extras/CUPTI", home, *sorted(home.glob("targets/*"))]
        libraries = [path for root in roots for path in sorted(root.glob("lib*/libcupti.so.*"))]
        folders = [root / "include" for root in roots]
        holders = {name: folder for folder in reversed(folders) for name in CUPTI_HEADERS if (folder / name).is_file()}
        if libraries and len(holders) == len(CUPTI_HEADERS):
            found = re.search(r"#define CUDA_VERSION (\d+)", (holders["cuda.h"] / "cuda.h").read_text(errors="replace"))
            includes = tuple(dict.fromkeys(holders[name] for name in CUPTI_HEADERS))
            yield Tool("cupti", libraries[0], gpu.cuda_version(int(found[1])) if found else "0", includes)


def _cupti_homes() -> Iterator[Path]:
    yield from cuda_homes()
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parent.parent
    yield from (home for entry in sys.path for home in _newest_first(Path(entry), "nvidia/cu1[0-9]"))
    yield from installed()


def _nvrtcs() -> Iterator[Tool]:
    """From NVIDIA's wheels, and then the system's."""
    paths = [path for entry in sys.path for pattern in _NVRTC_IN_WHEELS for path in sorted(Path(entry).glob(pattern))]
    for path in paths:
        with suppress(OSError):
            # NVRTC opens this by name when it compiles, and the wheel's folder is on no search path.
            for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(str(builtins))
            yield Tool("nvrtc", path, _nvrtc_version(str(path)), tuple(sorted(path.parents[2].glob("*/include"))))
    if name := ctypes.util.find_library("nvrtc"):
        yield Tool("nvrtc", Path(name), _nvrtc_version(name), (_USUAL / "cuda/include",))


def _nvrtc_version(library: str) -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    ctypes.CDLL(library).nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"
