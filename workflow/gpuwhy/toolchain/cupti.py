"""Find CUPTI, and build a library against it on first use."""

import hashlib
import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import fit, gpu, process, tools

_HEADERS = ("cupti_pcsampling.h", "cuda.h", "crt/host_defines.h")
_FLAGS = ("-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-Wl,--exclude-libs,ALL")
# The program may have loaded an older C++ library than the compiler's.
_OWN_RUNTIME = ("-static-libstdc++", "-static-libgcc")


@dataclass(frozen=True)
class Cupti:
    library: Path
    includes: tuple[Path, ...]

    @property
    def version(self) -> str:
        """Its toolkit's. Its own file may be named for a year."""
        texts = [path.read_text(errors="replace") for folder in self.includes if (path := folder / "cuda.h").is_file()]
        found = re.search(r"#define CUDA_VERSION (\d+)", "".join(texts))
        return f"{int(found[1]) // 1000}.{int(found[1]) % 1000 // 10}" if found else "0"

    @property
    def fault(self) -> str | None:
        fault = (found := gpu.find()) and fit.fault("cupti", self.version, found)
        return f"CUPTI {self.version} {fault}" if fault else None


def find() -> Cupti | None:
    """The first that fits the GPU and its driver; where none does, one with a `fault`."""
    return next((each for each in _copies() if not each.fault), None) or next(_copies(), None)


def why_not() -> str | None:
    fault = found.fault if (found := find()) else "CUPTI and its headers were not found"
    return fault and f"{fault}; {tools.remedy('cupti')}"


def _copies() -> Iterator[Cupti]:
    """Each toolkit that has both the library and the headers."""
    for home in _homes():
        roots = [home / "extras/CUPTI", home, *sorted(home.glob("targets/*"))]
        libraries = [path for root in roots for path in sorted(root.glob("lib*/libcupti.so.*"))]
        includes = [next((r / "include" for r in roots if (r / "include" / name).is_file()), None) for name in _HEADERS]
        if libraries and None not in includes:
            yield Cupti(libraries[0], tuple(dict.fromkeys(filter(None, includes))))


def _homes() -> Iterator[Path]:
    yield from tools.cuda_homes()
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parent.parent
    yield from (home for entry in sys.path for home in sorted(Path(entry).glob("nvidia/cu1[0-9]"), reverse=True))
    yield from tools.installed()


def compiler() -> str | None:
    return next(filter(None, map(shutil.which, (os.environ.get("CXX", "c++"), "g++", "clang++"))), None)


def build(source: Path) -> Path:
    """The cache's key holds the source's whole folder, and which CUPTI it is linked with."""
    if (cupti := find()) is None or cupti.fault:
        raise GpuwhyError(str(why_not()))
    inputs = [*sorted(source.parent.glob("*.[ch]pp")), cupti.includes[0] / _HEADERS[0]]
    key = hashlib.sha256(repr((cupti, _FLAGS, [files.sha256(path) for path in inputs])).encode()).hexdigest()[:16]
    library = user_cache_path("gpuwhy") / f"{source.parent.name}-{platform.machine()}-{key}.so"
    if library.exists():
        return library
    if (found := compiler()) is None:
        raise GpuwhyError("a C++ compiler is needed to build the sampler, and none was found; install g++")
    linked = [
        str(cupti.library),
        "-ldl",
        "-Xlinker",
        "--enable-new-dtags",
        "-Xlinker",
        f"-rpath={cupti.library.parent}",
    ]
    argv = [found, *_FLAGS, *(f"-I{folder}" for folder in cupti.includes), str(source), *linked]
    with files.replacing(library) as partial:
        for runtime in (_OWN_RUNTIME, ()):
            if (fault := process.run([*argv, *runtime, "-o", str(partial)]).fault) is None:
                return library
        raise GpuwhyError(f"the sampler could not be built: {Path(found).name} {fault}")
