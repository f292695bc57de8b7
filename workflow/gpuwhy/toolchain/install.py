"""Fetch NVIDIA's tools from conda-forge into the user's own folder, with no root and no conda."""

import os
import platform
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import compatibility, conda, gpu, nsys, tools, visible_cards

# Nsight Compute holds an nsys, which needs libdw from elfutils.
_NSIGHT = ("nsight-compute {nsight}.*", "elfutils")
_HEADERS = f"cuda-crt-dev_linux-{'64' if platform.machine() == 'x86_64' else platform.machine()} {{cuda}}.*"
PACKAGES = {
    "nsys": _NSIGHT,
    "ncu": _NSIGHT,
    "cuobjdump": ("cuda-cuobjdump {cuda}.*",),
    "nvdisasm": ("cuda-nvdisasm {cuda}.*",),
    "nvcc": ("cuda-nvcc-impl {cuda}.*", "cuda-nvtx-dev {cuda}.*"),
    "cupti": ("cuda-cupti-dev {cuda}.*", "cuda-cudart-dev {cuda}.*", _HEADERS),
}
DEFAULT = ("nsys", "ncu", "cuobjdump", "nvdisasm")


def why_not(name: str) -> str | None:
    return nsys.why_not() if name == "nsys" else tools.why_not(name)


def missing(names: Sequence[str]) -> dict[str, list[str]]:
    """By CUDA release: the tools to fetch, so that each visible card has one that fits."""
    wanted: dict[str, list[str]] = {}
    cards: Sequence[visible_cards.Card | None] = visible_cards.cards(os.environ)
    for card in cards or [None]:
        with gpu.on(card):
            for name in filter(why_not, names):
                if (cuda := compatibility.release(name, gpu.find())) and name not in wanted.setdefault(cuda, []):
                    wanted[cuda].append(name)
    return wanted


def folder(cuda: str) -> Path:
    return tools.prefix() if cuda == "13.0" else tools.prefix() / f"cuda-{cuda}"


def install(cuda: str, names: Iterable[str]) -> None:
    _take(tools.prefix())
    # A solve describes the whole folder, so it must name what an earlier call put there too.
    installed = {path.name.rsplit("-", 2)[0] for path in (folder(cuda) / "conda-meta").glob("*.json")}
    kept = [name for name, specs in PACKAGES.items() if specs[0].split()[0] in installed]
    nsight = compatibility.RELEASES[cuda]
    specs = {spec.format(cuda=cuda, nsight=nsight) for name in (*names, *kept) for spec in PACKAGES[name]}
    try:
        conda.install(sorted(specs), folder(cuda))
    except GpuwhyError as error:
        raise GpuwhyError(
            f"{error}\nCheck the network and the free space, or install Nsight Compute and the CUDA toolkit yourself."
        ) from None
    tools.find.cache_clear()
    _link_libdw(folder(cuda) / "lib" / nsys.LIBDW)


def _take(prefix: Path) -> None:
    """Installing makes a folder match the solve, which would remove or replace a user's own packages."""
    mark, packages = prefix / ".gpuwhy", {path.name.rsplit("-", 2)[0] for path in prefix.glob("conda-meta/*.json")}
    history = prefix / "conda-meta/history"  # conda writes in it, and rattler does not
    is_by_conda = history.is_file() and history.stat().st_size > 0
    is_earlier = "cuda-version" in packages and "python" not in packages and not is_by_conda
    if "GPUWHY_TOOLS" in os.environ and any(prefix.glob("*")) and not (mark.exists() or is_earlier):
        raise GpuwhyError(
            f"{prefix}: holds files that gpuwhy did not install; set GPUWHY_TOOLS to a new or an empty folder"
        )
    prefix.mkdir(parents=True, exist_ok=True)
    mark.touch()


def _link_libdw(library: Path) -> None:
    """Give libdw a folder of its own, so that using it brings in none of conda-forge's other libraries."""
    link = nsys.libdw_folder() / nsys.LIBDW
    if library.exists() and not link.exists():
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(library.absolute())
