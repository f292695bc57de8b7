"""How a machine differs from the one kind that gpuwhy has measured on, and what is unavailable there.

docs/support.md says the same, for a reader who has no such machine yet.
"""

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass

from gpuwhy.toolchain import gpu, visible

TESTED_CUDA, TESTED_GPU, TESTED_PROCESSOR = 13, "H100", "x86_64"


@dataclass(frozen=True)
class Untested:
    name: str
    unavailable: str
    remedy: str


def is_wsl() -> bool:
    return "microsoft" in platform.release().lower()


def of_machine(found: gpu.Gpu | None) -> Iterator[Untested]:
    if (system := platform.system()) != "Linux":
        yield Untested(
            system,
            "the GPU stages, `gpuwhy sample`, pinning to CPUs, and stopping a program's daemons need Linux",
            "measure on Linux; diagnose and verify need no GPU",
        )
    if (processor := platform.machine()) != TESTED_PROCESSOR:
        yield Untested(
            "Arm" if processor in ("aarch64", "arm64") else processor,
            "no stage has run on this processor, nor has `gpuwhy tools install`; any tool marked NO is unavailable",
            "where a tool can't be fetched, put NVIDIA's own build for this machine on PATH",
        )
    if is_wsl():
        yield Untested(
            "WSL2",
            "NVML there may list no processes, so another tenant, Windows included, goes unseen, even by --check",
            "keep the GPU idle in Windows while you measure, and don't carry launch costs over to native Linux",
        )
    if found:
        yield from _of_gpu(found)


def _of_gpu(found: gpu.Gpu) -> Iterator[Untested]:
    if found.cuda_major != TESTED_CUDA:
        yield Untested(
            f"CUDA {found.cuda_major}",
            "the tools for this driver are chosen by NVIDIA's release notes, and have not run on a GPU under gpuwhy",
            "if one fails, put the toolkit that came with the driver first on PATH",
        )
    if (count := len(visible.cards(os.environ))) > 1:
        yield Untested(
            f"{count} GPUs",
            "only the first is timed with events; a collective is never profiled",
            "choose one by its UUID in CUDA_VISIBLE_DEVICES (`nvidia-smi -L` lists them)",
        )
    if TESTED_GPU not in found.name:
        yield Untested(
            "GPU model",
            f"a kernel's predicted savings use latencies from an {TESTED_GPU}, and their error here is unmeasured",
            "test a finding with a variant and a claim before you rely on its figure",
        )
