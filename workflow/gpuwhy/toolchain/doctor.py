"""What works on this machine, what doesn't, and the remedy."""

import importlib.util
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuwhy.toolchain import cupti, gpu, nsys, nvrtc, tools, untested

COUNTERS_REMEDY = (
    "run as root (in a container, with CAP_SYS_ADMIN), or load the nvidia module with "
    "NVreg_RestrictProfilingToAdminUsers=0"
)
_CAP_SYS_ADMIN, _CAP_PERFMON = 21, 38
_NEEDED_FOR = {"nsys": "the capture stage", "ncu": "the profile stage", "cuobjdump": "SASS", "nvdisasm": "SASS"}


@dataclass(frozen=True)
class Check:
    name: str
    works: bool
    detail: str
    remedy: str | None = None
    tested: bool = True  # False where gpuwhy has never run so, and `works` is only that no fault is known


def cuda_extra() -> str | None:
    """The extra that brings the CuPy for this machine's driver."""
    return found.extra if (found := gpu.find()) else None


def checks() -> Iterator[Check]:
    if found := gpu.find():
        yield Check("GPU", True, f"{found.name}, {found.arch}, driver {found.driver}, CUDA {found.cuda}")
        yield _counters()
        if unseen := gpu.unanswered():
            detail = f"NVML won't report {' or '.join(unseen)}, so a timing can't be flagged for that"
            yield Check("watching", False, detail, "see for yourself that the GPU is cool and idle while you measure")
    else:
        remedy = "to measure, use a machine where `nvidia-smi` lists a GPU, and check CUDA_VISIBLE_DEVICES"
        yield Check("GPU", False, "none found; cpu studies, recordings and audits still work", remedy)
    yield from _profilers()
    yield _sampler(found)
    yield from _compilers(found)
    for each in untested.of_machine(found):
        yield Check(each.name, True, f"never tested: {each.unavailable}", each.remedy, tested=False)


def _profilers() -> Iterator[Check]:
    for name, purpose in _NEEDED_FOR.items():
        if (tool := tools.find(name)) is None:
            yield Check(name, False, f"not found; it is needed for {purpose}", tools.INSTALL_HINT)
        elif name == "nsys" and nsys.lacks_libdw():
            yield Check(name, False, f"{tool.version}, at {tool.path}", nsys.LIBDW_HINT)
        else:
            yield Check(name, True, f"{tool.version}, at {tool.path}")


def _is_too_new(version: str, found: gpu.Gpu | None) -> bool:
    """A driver runs what any toolkit of its own major version, or an older one, makes."""
    major = re.match(r"\d\d?\b", version)  # some of CUPTI's files are named for a year instead
    return bool(found and major and int(major[0]) > found.cuda_major)


def _sampler(found: gpu.Gpu | None) -> Check:
    if (sampler := cupti.find()) is None:
        return Check("CUPTI", False, "not found; it is needed for PC sampling", cupti.INSTALL_HINT)
    if found and _is_too_new(sampler.library.name.partition(".so.")[2], found):
        return Check("CUPTI", False, f"{sampler.library} is too new for this driver", _older_toolkit(found))
    if cupti.compiler() is None:
        return Check("CUPTI", False, "there is no C++ compiler to build the sampler with", "install g++")
    return Check("CUPTI", True, f"at {sampler.library}")


def _older_toolkit(found: gpu.Gpu) -> str:
    return f"put a CUDA {found.cuda_major} toolkit first on PATH and in $CUDA_HOME, or update the driver"


def _compilers(found: gpu.Gpu | None) -> Iterator[Check]:
    extra = f"install gpuwhy's `{(found and found.extra) or 'cuda13'}` extra"
    nvcc = tools.find("nvcc")
    versions = {name: v for name, v in (("nvcc", nvcc and nvcc.version), ("NVRTC", nvrtc.version())) if v}
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    if not versions:
        remedy = f"{extra}, or run `gpuwhy tools install nvcc`"
        yield Check("compiler", False, "neither nvcc nor NVRTC was found", remedy)
    elif found and (new := [name for name, version in versions.items() if _is_too_new(version, found)]):
        remedy = _older_toolkit(found) if "nvcc" in new or not found.extra else extra
        yield Check("compiler", False, f"{listed}; this driver can't run code from {' or '.join(new)}", remedy)
    else:
        yield Check("compiler", True, listed)
    if importlib.util.find_spec("cupy"):
        yield Check("CuPy", True, "installed")
    else:
        yield Check("CuPy", False, "not installed; the pagerank study needs it to run live", extra)


def _counters() -> Check:
    def setting(file: str, name: str) -> str | None:
        text = Path(file).read_text() if os.access(file, os.R_OK) else ""
        return found[1] if (found := re.search(rf"^{name}:\s*(\w+)", text, re.MULTILINE)) else None

    if untested.is_wsl():  # being root says nothing there
        remedy = "allow them in Windows, in the NVIDIA Control Panel's developer settings"
        return Check("counters", False, "Windows decides whether they can be read; studies finish without", remedy)
    capabilities = int(setting("/proc/self/status", "CapEff") or "0", 16)
    privileged = capabilities & (1 << _CAP_SYS_ADMIN | 1 << _CAP_PERFMON)
    if privileged or setting("/proc/driver/nvidia/params", "RmProfilingAdminOnly") == "0":
        return Check("counters", True, "this user is allowed to read them")
    return Check(
        "counters", False, "this user is not known to be allowed them; studies finish without", COUNTERS_REMEDY
    )
