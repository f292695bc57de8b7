"""The cubins of a build, and of its subjects' JIT caches."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuwhy import files
from gpuwhy.collect import jit
from gpuwhy.collect.capture import EXPORT
from gpuwhy.collect.context import Context, Gated, binaries
from gpuwhy.evidence import keys
from gpuwhy.evidence.record import Evidence
from gpuwhy.formats.traces import launches, nsys_sqlite
from gpuwhy.toolchain.binaries import Log, extract, whole_cubin

_FUNCTION = re.compile(rb"\0\.text\.([^\0\s]+)(?=\0)")  # a section's name; quicker than starting cuobjdump
_ELF = b"\x7fELF"


@dataclass(frozen=True)
class Captured:
    gated: Gated
    time_ns: Counter[str]  # by mangled name; empty where no kernel was traced
    loaded: Sequence[str]  # the files of its JIT cache that the captured process read

    @classmethod
    def of(cls, gated: Gated, capture: Evidence) -> "Captured":
        time_ns: Counter[str] = Counter()
        for launch in launches.of(nsys_sqlite.read(capture.path(EXPORT))) if EXPORT in capture.names else ():
            time_ns[launch.mangled] += launch.end - launch.start
        return cls(gated, time_ns, capture.json("capture.json").get("loaded", ()))


@dataclass(frozen=True)
class Cubin:
    path: Path
    stem: str  # of the files that are written for it
    ptx: tuple[Path, ...]  # any of these may hold its PTX
    # Each function to list, with the subjects whose JIT made it. A build's has None: it is all of its subjects'.
    functions: dict[str, list[str] | None] = field(default_factory=dict)


def of_build(context: Context, build: Evidence, log: Log) -> Iterator[Cubin]:
    for name in binaries(build):
        code = extract(build.path(name).absolute(), context.scratch, log)
        yield from (Cubin(path, path.stem, code.ptx, dict.fromkeys(_functions(path))) for path in code.cubins)


def of_jit(context: Context, captures: Sequence[Captured]) -> list[Cubin]:
    """Subjects that compiled the same bytes share an entry."""
    found: dict[str, Cubin] = {}
    for captured in captures:
        if not captured.gated.failed:
            for path, name in _used(captured, Path(tempfile.mkdtemp(dir=context.scratch))):
                stem = f"jit-{files.sha256(path)[: keys.KEY_DIGITS]}"
                beside = tuple(filter(Path.is_file, [path.with_suffix(".ptx")]))
                functions = found.setdefault(stem, Cubin(path, stem, beside)).functions
                functions[name] = list(dict.fromkeys([*(functions.get(name) or ()), captured.gated.subject.label]))
    return list(found.values())


def _used(captured: Captured, folder: Path) -> Iterator[tuple[Path, str]]:
    """The kernels that were launched. A tuner leaves several of one name, of which later processes load the winner."""
    jit.unpack(captured.gated, folder)
    by_name: dict[str, list[Path]] = {}
    for path in (folder / name for name in jit.code_in(folder)):
        # CuPy puts a hash, and perhaps a table of names, before the cubin.
        content = path.read_bytes()
        if (start := content.find(_ELF)) >= 0 and path.suffix != ".nbc":
            path.write_bytes(whole_cubin(content[start:]))
            for name in _functions(path):
                by_name.setdefault(name, []).append(path)
    loaded = {folder / name for name in captured.loaded}
    for name, paths in by_name.items():
        if name in captured.time_ns or not captured.time_ns:
            yield from ((path, name) for path in [path for path in paths if path in loaded] or paths)


def _functions(cubin: Path) -> list[str]:
    return list(dict.fromkeys(name.decode(errors="replace") for name in _FUNCTION.findall(cubin.read_bytes())))
