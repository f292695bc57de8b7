"""What works on this machine, what doesn't, and the remedy."""

import importlib.metadata
import importlib.util
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuwhy.scratch import scratch_folder
from gpuwhy.toolchain import compatibility, gpu, native, nsys, process, tools, visible_cards

COUNTERS_REMEDY = (
    "run as root (in a container, with CAP_SYS_ADMIN), or load the nvidia module with "
    "NVreg_RestrictProfilingToAdminUsers=0"
)
_COMPILERS = ("nvcc", "nvrtc")
_CAP_SYS_ADMIN, _CAP_PERFMON = 21, 38
_NEEDED_FOR = {
    "nsys": "the capture stage",
    "ncu": "the profile stage",
    "cuobjdump": "SASS",
    "nvdisasm": "SASS",
    "cupti": "PC sampling",
}
# The one kind of machine that gpuwhy has measured on. docs/support.md says the same, for those who have none yet.
TESTED_CUDA, TESTED_GPU, TESTED_PROCESSOR = 13, "H100", "x86_64"


@dataclass(frozen=True)
class Check:
    name: str
    works: bool
    detail: str
    remedy: str | None = None
    tested: bool = True  # False where gpuwhy has never run so, and `works` is only that no fault is known


def cuda_extra() -> str | None:
    """The extra that brings the CuPy for this machine's driver and card."""
    return compatibility.cupy_extra(found) if (found := gpu.find()) else None


def checks() -> Iterator[Check]:
    if found := gpu.find():
        yield Check("GPU", True, f"{found.name}, {found.arch}, driver {found.driver}, CUDA {found.cuda}")
        yield _counters()
        if unseen := gpu.unanswered():
            detail = f"NVML won't report {' or '.join(unseen)}, so a timing can't be flagged for that"
            yield Check("watching", False, detail, "see for yourself that the GPU is cool and idle while you measure")
    else:
        why = visible_cards.why_none(os.environ) or "none found"
        remedy = "to measure, use a machine where `nvidia-smi` lists a GPU, and check CUDA_VISIBLE_DEVICES"
        yield Check("GPU", False, f"{why}; cpu studies, recordings and audits still work", remedy)
    yield from map(_tool, _NEEDED_FOR)
    yield from _compilers(found)
    yield _cupy(found)
    yield from _untested_system()
    if found:
        yield from _untested_gpu(found)


def _tool(name: str) -> Check:
    title = tools.TITLES.get(name, name)
    if (tool := tools.for_gpu(name)) is None:
        return Check(title, False, f"not found; it is needed for {_NEEDED_FOR[name]}", tools.remedy(name))
    if tool.fault:
        return Check(title, False, f"{tool.fault.removeprefix(f'{title} ')}; at {tool.path}", tools.remedy(name))
    if name == "nsys" and nsys.lacks_libdw():
        return Check(title, False, f"{tool.version}, at {tool.path}", nsys.LIBDW_HINT)
    if name == "cupti" and native.compiler("CXX") is None:
        return Check(title, False, "there is no C++ compiler to build the sampler with", "install g++")
    return Check(title, True, f"{tool.version}, at {tool.path}")


def _compilers(found: gpu.Gpu | None) -> Iterator[Check]:
    """One line for those that work, and one for each that doesn't."""
    working, broken = [], []
    for tool in filter(None, map(tools.for_gpu, _COMPILERS)):
        title = tools.TITLES.get(tool.name, tool.name)
        if tool.fault:
            broken.append((title, tool.fault, tools.remedy(tool.name)))
        elif tool.name == "nvcc" and found and (fault := _fails_to_compile(tool, found)):
            broken.append((title, fault, "put a g++ that this nvcc supports first on PATH, or a newer nvcc"))
        else:
            working.append(f"{title} {tool.version}")
    if working:
        yield Check("compiler", True, ", ".join(working))
        yield from (Check(name, False, fault.removeprefix(f"{name} "), remedy) for name, fault, remedy in broken)
    else:
        detail = "; ".join(fault for _, fault, _ in broken) or "neither nvcc nor NVRTC was found"
        remedies = [remedy for *_, remedy in broken] or map(tools.remedy, _COMPILERS)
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
        return Check("CuPy", False, "not installed; the pagerank study needs it to run live", tools.remedy("nvrtc"))
    for major in (11, 12, 13):
        package, why = f"cupy-cuda{major}x", compatibility.fault("nvrtc", f"{major}.9", found)
        if why and any(importlib.metadata.distributions(name=package)):
            return Check("CuPy", False, f"{package} {why}", f"uninstall it, and {tools.remedy('nvrtc')}")
    return Check("CuPy", True, "installed")


def _counters() -> Check:
    def setting(file: str, name: str) -> str | None:
        text = Path(file).read_text() if os.access(file, os.R_OK) else ""
        return found[1] if (found := re.search(rf"^{name}:\s*(\w+)", text, re.MULTILINE)) else None

    if _is_wsl():  # being root says nothing there
        remedy = "allow them in Windows, in the NVIDIA Control Panel's developer settings"
        return Check("counters", False, "Windows decides whether they can be read; studies finish without", remedy)
    capabilities = int(setting("/proc/self/status", "CapEff") or "0", 16)
    privileged = capabilities & (1 << _CAP_SYS_ADMIN | 1 << _CAP_PERFMON)
    if privileged or setting("/proc/driver/nvidia/params", "RmProfilingAdminOnly") == "0":
        return Check("counters", True, "this user is allowed to read them")
    return Check(
        "counters", False, "this user is not known to be allowed them; studies finish without", COUNTERS_REMEDY
    )


def _untested(name: str, unavailable: str, remedy: str) -> Check:
    return Check(name, True, f"never tested: {unavailable}", remedy, tested=False)


def _is_wsl() -> bool:
    return "microsoft" in platform.release().lower()


def _untested_system() -> Iterator[Check]:
    if (system := platform.system()) != "Linux":
        yield _untested(
            system,
            "the GPU stages, `gpuwhy sample`, pinning to CPUs, and stopping a program's daemons need Linux",
            "measure on Linux; diagnose and verify need no GPU",
        )
    if (processor := platform.machine()) != TESTED_PROCESSOR:
        yield _untested(
            "Arm" if processor in ("aarch64", "arm64") else processor,
            "no stage has run on this processor, nor has `gpuwhy tools install`; any tool marked NO is unavailable",
            "where a tool can't be fetched, put NVIDIA's own build for this machine on PATH",
        )
    if _is_wsl():
        yield _untested(
            "WSL2",
            "NVML there may list no processes, so another GPU user, Windows included, goes unseen, even by --check",
            "keep the GPU idle in Windows while you measure, and don't carry launch costs over to native Linux",
        )


def _untested_gpu(found: gpu.Gpu) -> Iterator[Check]:
    if found.cuda_major != TESTED_CUDA:
        yield _untested(
            f"CUDA {found.cuda_major}",
            "the tools for this driver are chosen by NVIDIA's release notes, and have not run on a GPU under gpuwhy",
            "if one fails, put the toolkit that came with the driver first on PATH",
        )
    if (count := len(visible_cards.cards(os.environ))) > 1:
        yield _untested(
            f"{count} GPUs",
            "only the first is timed with events; a collective is never profiled",
            "choose one by its UUID in CUDA_VISIBLE_DEVICES (`nvidia-smi -L` lists them)",
        )
    if TESTED_GPU not in found.name:
        yield _untested(
            "GPU model",
            f"a kernel's predicted savings use latencies from an {TESTED_GPU}, and their error here is unmeasured",
            "test a finding with a variant and a claim before you rely on its figure",
        )
