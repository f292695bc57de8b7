"""A subject's own JIT and autotune cache. The gate fills it and keeps it; each later process gets a fresh copy."""

import os
import shutil
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gpuwhy import files
from gpuwhy.collect.context import Built, Context, Gated
from gpuwhy.evidence import keys

KEPT = "jit-cache.tar"
WORKING = ".jit"
_FOLDERS = {
    "CUPY_CACHE_DIR": "cupy",
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "PYTORCH_KERNEL_CACHE_PATH": "torch",
    "NUMBA_CACHE_DIR": "numba",
    "CUDA_CACHE_PATH": "driver",
}
_SWITCHES = {"TRITON_CACHE_AUTOTUNING": "1", "CUPY_CACHE_IN_MEMORY": "0"}
# Compiled kernels, and tuners' choices. The driver's cache is not watched: a profiler's own kernels may land there.
_CODE_ENDINGS = (".cubin", ".ltoir", ".nbc", ".autotune.json", ".best_config")


@dataclass(frozen=True)
class Use:
    """What one process did with the cache's code."""

    compiled: list[str] = field(default_factory=list)  # or tuned: this process did not run the kept code alone
    loaded: list[str] = field(default_factory=list)  # empty on a file system that keeps no access times


@dataclass
class Cache:
    folder: Path
    variables: dict[str, str]
    given: dict[str, str] = field(default_factory=dict)  # the checksum of each file of code, before the process ran

    def code(self) -> list[str]:
        return code_in(self.folder)

    def keep(self, context: Context, built: Built) -> files.Json:
        """As one file, since a cache may have thousands. Returns what gate.json says of it."""
        if paths := sorted(path for path in self.folder.rglob("*") if path.is_file()):
            with tarfile.open(context.attempt.private(KEPT), "w", dereference=True) as tar:
                for path in paths:
                    tar.add(path, path.relative_to(self.folder).as_posix())
        return {"jit": {"files": len(self.code()), "elsewhere": elsewhere(built)}}

    def use(self, clean: Callable[[str], str]) -> Use:
        loaded = [name for name in self.given if (path := self.folder / name).exists() and path.stat().st_atime > 0]
        # Triton cuts a long name short, and Inductor then writes the same code beside it, under the whole name.
        had = {(Path(name).parent, checksum) for name, checksum in self.given.items()}
        compiled = [name for name in self.code() if (Path(name).parent, files.sha256(self.folder / name)) not in had]
        return Use(list(map(clean, compiled)), list(map(clean, loaded)))


def code_in(folder: Path) -> list[str]:
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in found if path.name.endswith(_CODE_ENDINGS) or path.parts[0] == "torch")


def elsewhere(built: Built) -> list[str]:
    """The variables by which the subject's own `env` takes a cache out of gpuwhy's hands."""
    own = built.subject.env
    return [name for name in (*_FOLDERS, *_SWITCHES) if name in own and own[name] != _SWITCHES.get(name)]


@contextmanager
def working_copy(context: Context, built: Built, like: Gated | None = None) -> Iterator[Cache | None]:
    """A gate's begins empty, or as that of `like`. None in a cpu study, and after a gate that tells of no cache.

    Every stage has it at one path, since Inductor's files name each other by absolute paths.
    """
    subject = built.subject
    if context.study.device != "cuda" or (isinstance(built, Gated) and not built.gate.json("gate.json").get("jit")):
        yield None
        return
    folder = (context.attempt.results / WORKING / keys.digest(subject.variant, subject.case)).absolute()
    variables = {name: str(folder / part) for name, part in _FOLDERS.items()} | _SWITCHES
    cache = Cache(folder, {name: value for name, value in variables.items() if name not in subject.env})
    shutil.rmtree(folder, ignore_errors=True)
    try:
        for part in _FOLDERS.values():
            (folder / part).mkdir(parents=True)
        if source := built if isinstance(built, Gated) else like:
            unpack(source, folder)
        for name in cache.code():
            cache.given[name] = files.sha256(folder / name)
            os.utime(folder / name, ns=(0, (folder / name).stat().st_mtime_ns))
        yield cache
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def unpack(gated: Gated, folder: Path) -> None:
    if KEPT not in gated.gate.names:
        return
    with tarfile.open(gated.gate.path(KEPT)) as tar:
        for member in tar:
            if member.isfile() and files.stays_inside(member.name) and (content := tar.extractfile(member)):
                files.write_bytes(path := folder / member.name, content.read())
                path.chmod(member.mode & 0o755)
                os.utime(path, (member.mtime, member.mtime))
    # Triton lists a kernel's files by absolute paths, and compiles again if the results have moved.
    for path in folder.rglob("__grp__*.json"):
        group = files.read_json(path)
        children = {name: str(path.with_name(Path(old).name)) for name, old in group.get("child_paths", {}).items()}
        files.write_json(path, group | {"child_paths": children})
