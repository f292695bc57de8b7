"""Warp samples by instruction and stall reason, in one form for every source of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuwhy.analysis.kernel import hotspots
from gpuwhy.analysis.kernel.blame import Blame
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.analysis.samples import folder
from gpuwhy.analysis.samples.stalls import blame_of
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.samples import is_samples
from gpuwhy.mcp import profiles
from gpuwhy.mcp.profiles import OfKernel
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import Artifact, cite

SLICES_CITED = 3


@dataclass(frozen=True)
class Samples:
    """Of one kernel."""

    source: str
    kernel: str
    blame: Blame
    weights: hotspots.Weights
    artifacts: list[Artifact]
    sources: Mapping[str, str] = field(default_factory=dict)  # each source file's text
    others: Sequence[str] = ()  # the other kernels' names
    subject: str | None = None
    launch: int | None = None
    limits: Sequence[str] = ()


def read(root: Root, given: OfKernel) -> Samples:
    return _of_folder(root, path, given) if is_samples(path := root.path(given.path)) else _of_profile(root, given)


def _of_profile(root: Root, given: OfKernel) -> Samples:
    profiled = profiles.read(root, given)
    kernel = Kernel(profiled.launch)
    if not (weights := hotspots.sampled(kernel)):
        raise GpuwhyError(
            f"{given.path}: the profile of {profiled.launch.name} has no samples by instruction; give the .ncu-rep of "
            "a run with `--set full`. `kernel_findings` has the stalls of the whole kernel."
        )
    return Samples(
        source="Nsight Compute",
        kernel=profiled.launch.name,
        blame=Blame(kernel.instructions),
        weights=weights,
        artifacts=[profiled.artifact],
        sources=profiled.sources,
        others=profiled.others,
        subject=profiled.subject,
        launch=profiled.position,
    )


def _of_folder(root: Root, path: Path, given: OfKernel) -> Samples:
    """What `gpuwhy sample` wrote. Its samples are weighted, and then scaled to add up to their true number."""
    root.check_tree(path)
    read = folder.read(path, kernel=given.kernel, most_listed=1)
    if not (ranked := read.totals.ranked()):
        raise GpuwhyError(f"{given.path}: no sample fell in a kernel")
    stalls, cycles = read.stalls(), read.totals.by_function[ranked[0]].cycles
    kernel, *others = stalls.kernels
    cited = [each for each in read.paths[-SLICES_CITED:] if each.exists()]
    uncited = f"It is read from {len(read.paths):,} slices, of which the last {len(cited)} are cited."
    return Samples(
        source=f"PC sampling on {' and '.join(stalls.gpus)}",
        kernel=kernel.name,
        blame=blame_of(ranked[0], read.code),
        weights={key: own * kernel.samples / (kernel.cycles or 1) for key, own in cycles.items()},
        artifacts=[cite(root, each) for each in cited],
        others=[each.name for each in others],
        limits=[*stalls.limits, *filter(None, [kernel.limit]), *[uncited] * (len(cited) < len(read.paths))],
    )
