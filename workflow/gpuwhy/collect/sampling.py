"""Put the sampler into a program, and read its cubins afterwards."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpuwhy.errors import GpuwhyError
from gpuwhy.formats import samples
from gpuwhy.formats.samples import Code, Function
from gpuwhy.scratch import scratch_folder
from gpuwhy.toolchain import binaries, locks, native

INJECTION = "CUDA_INJECTION64_PATH"
SOURCE = Path(__file__).with_name("sampler") / "injection.cpp"
Mode = Literal["windows", "always", "serialised", "range"]


@dataclass(frozen=True)
class Settings:
    mode: Mode = "windows"
    overhead: float = 0.01
    window_s: float = 0.5
    slice_s: float = 10  # a longer window is written in several slices
    period: int = 18  # an SM is sampled every 2**period cycles
    most_bytes: int = 256 << 20


def variables(folder: Path, settings: Settings) -> dict[str, str]:
    """What to add to a program's environment. It builds the sampler, and makes the folder."""
    library = native.build_sampler(SOURCE)
    for inner in (samples.SLICES, samples.CUBINS):
        (folder / inner).mkdir(parents=True, exist_ok=True)
    (folder / samples.WARNING).unlink(missing_ok=True)
    told = {
        "FOLDER": folder.absolute(),
        "TURNS": locks.of_device("sampling"),
        "MODE": settings.mode,
        "OVERHEAD_PPM": max(round(settings.overhead * 1e6), 1),
        "WINDOW_US": round(settings.window_s * 1e6),
        "SLICE_US": round(settings.slice_s * 1e6),
        "PERIOD": settings.period,
        "MOST_BYTES": settings.most_bytes,
    }
    return {INJECTION: str(library), **{f"GPUWHY_SAMPLE_{name}": str(value) for name, value in told.items()}}


def demangled(functions: Iterable[Function]) -> dict[str, str]:
    with scratch_folder() as scratch:
        return binaries.demangled(sorted({function.mangled for function in functions}), scratch)


def code(folder: Path, names: dict[str, str], listed: Sequence[Function]) -> Code:
    """A library's cubin may hold thousands of functions, so each is disassembled by itself."""
    listings, limits = {}, {}
    for function in listed:
        cubin, key = folder / samples.CUBINS / f"{function.cubin}.cubin", Code.key(function)
        if not cubin.is_file():
            limits[key] = "its cubin was not kept"
            continue
        try:
            listings[key] = binaries.function_listing(cubin, function.symbol, function.mangled)
        except GpuwhyError as error:
            limits[key] = str(error)
    return Code(names, listings, limits)
