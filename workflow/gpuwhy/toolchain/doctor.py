"""What works on this machine, what doesn't, and the remedy."""

import importlib.metadata
import importlib.util
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuwhy.scratch import scratch_folder
from gpuwhy.toolchain import cupti, fit, gpu, nsys, nvrtc, process, tools, untested, visible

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
    """The extra that brings the CuPy for this machine's driver and card."""
    return fit.cupy_extra(found) if (found := gpu.find()) else None


def checks() -> Iterator[Check]:
    if found := gpu.find():
        yield Check("GPU", True, f"{found.name}, {found.arch}, driver {found.driver}, CUDA {found.cuda}")
        yield _counters()
        if unseen := gpu.unanswered():
            detail = f"NVML won't report {' or '.join(unseen)}, so a timing can't be flagged for that"
            yield Check("watching", False, detail, "see for yourself that the GPU is cool and idle while you measure")
    else:
        why = visible.why_none(os.environ) or "none found"
        remedy = "to measure, use a machine where `nvidia-smi` lists a GPU, and check CUDA_VISIBLE_DEVICES"
        yield Check("GPU", False, f"{why}; cpu studies, recordings and audits still work", remedy)
    yield from _profilers()
    yield _sampler()
    yield from _compilers(found)
    yield _cupy(found)
    for each in untested.of_machine(found):
        yield Check(each.name, True, f"never tested: {each.unavailable}", each.remedy, tested=False)


def _profilers() -> Iterator[Check]:
    for name, purpose in _NEEDED_FOR.items():
        if (tool := tools.for_gpu(name)) is None:
            yield Check(name, False, f"not found; it is needed for {purpose}", tools.remedy(name))
        elif tool.fault:
            yield Check(name, False, f"{tool.fault.removeprefix(f'{name} ')}; at {tool.path}", tools.remedy(name))
        elif name == "nsys" and nsys.lacks_libdw():
            yield Check(name, False, f"{tool.version}, at {tool.path}", nsys.LIBDW_HINT)
        else:
            yield Check(name, True, f"{tool.version}, at {tool.path}")


def _sampler() -> Check:
    if (sampler := cupti.find()) is None:
        return Check("CUPTI", False, "not found; it is needed for PC sampling", tools.remedy("cupti"))
    if sampler.fault:
        return Check(
            "CUPTI", False, f"{sampler.fault.removeprefix('CUPTI ')}; at {sampler.library}", tools.remedy("cupti")
        )
    if cupti.compiler() is None:
        return Check("CUPTI", False, "there is no C++ compiler to build the sampler with", "install g++")
    return Check("CUPTI", True, f"at {sampler.library}")


def _compilers(found: gpu.Gpu | None) -> Iterator[Check]:
    """One line for those that work, and one for each that doesn't."""
    working, broken = [], []
    if nvcc := tools.for_gpu("nvcc"):
        if nvcc.fault:
            broken.append(("nvcc", nvcc.fault, tools.remedy("nvcc")))
        elif found and (fault := _fails_to_compile(nvcc, found)):
            broken.append(("nvcc", fault, "put a g++ that this nvcc supports first on PATH, or a newer nvcc"))
        else:
            working.append(f"nvcc {nvcc.version}")
    if fault := nvrtc.fault():
        broken.append(("NVRTC", fault, nvrtc.remedy()))
    elif version := nvrtc.version():
        working.append(f"NVRTC {version}")
    if working:
        yield Check("compiler", True, ", ".join(working))
        yield from (Check(name, False, fault.removeprefix(f"{name} "), remedy) for name, fault, remedy in broken)
    else:
        detail = "; ".join(fault for _, fault, _ in broken) or "neither nvcc nor NVRTC was found"
        remedies = [remedy for *_, remedy in broken] or [tools.remedy("nvcc"), nvrtc.remedy()]
        yield Check("compiler", False, detail, "; or ".join(remedies))


def _fails_to_compile(nvcc: tools.Tool, found: gpu.Gpu) -> str | None:
    """nvcc also refuses a host compiler that is newer than itself."""
    with scratch_folder() as folder:
        (folder / "empty.cu").write_text("__global__ void empty() {}\n")
        finished = process.run([str(nvcc.path), "-cubin", f"-arch={found.arch}", "empty.cu"], cwd=folder, timeout_s=120)
    said = next((line for line in finished.text.splitlines() if re.search("error|fatal", line)), finished.fault)
    return finished.fault and f"nvcc {nvcc.version} can't compile an empty kernel: {said}"


def _cupy(found: gpu.Gpu | None) -> Check:
    if not importlib.util.find_spec("cupy"):
        return Check("CuPy", False, "not installed; the pagerank study needs it to run live", nvrtc.remedy())
    for major in (11, 12, 13):
        package = f"cupy-cuda{major}x"
        if any(importlib.metadata.distributions(name=package)) and (why := fit.fault("nvrtc", f"{major}.9", found)):
            return Check("CuPy", False, f"{package} {why}", f"uninstall it, and {nvrtc.remedy()}")
    return Check("CuPy", True, "installed")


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
