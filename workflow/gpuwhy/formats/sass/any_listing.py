"""The kernels of any file that holds SASS: a binary, a saved listing or a profile."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gpuwhy import files
from gpuwhy.errors import GpuwhyError, suggest
from gpuwhy.formats import sass
from gpuwhy.formats.names import is_called, kernel_name
from gpuwhy.formats.ncu import any_profile
from gpuwhy.formats.sass import Instruction
from gpuwhy.scratch import scratch_folder
from gpuwhy.toolchain import binaries
from gpuwhy.units import shortened

NAMES_SUGGESTED = 30
LARGEST_SOURCE_BYTES = 8 << 20
_SOURCE_SUFFIXES = frozenset([".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inl", ".py", ".jl"])
_ARCH_IN_NAME = re.compile(r"\.(sm_\d+[a-z]?)\.(?:cubin|ptx)$")
_PTX_START = re.compile(r"^\.version\s+\d", re.MULTILINE)
_PTX_ONLY = (
    "it holds PTX and no SASS, so the driver compiles it at run time; build with, say, -arch=sm_90, or profile it"
)


@dataclass(frozen=True)
class Compiled:
    name: str
    demangled: str
    mangled: str | None
    arch: str | None
    registers: int | None
    instructions: tuple[Instruction, ...]
    sources: Mapping[str, str] = field(default_factory=dict)
    ptx: str | None = None

    @property
    def title(self) -> str:
        return _without_parameters(self.demangled)


@dataclass(frozen=True)
class Selection:
    kernels: list[Compiled]
    arch: str | None
    other_archs: list[str]  # which also hold the kernel that was asked for


class _Entry(NamedTuple):
    """A kernel's names, which are enough to choose by: disassembling all of a library would take hours."""

    name: str
    demangled: str
    mangled: str | None
    arch: str | None

    def is_called(self, wanted: str) -> bool:
        """By its function's name, with or without its namespaces, template arguments and parameters."""
        plain = "".join(wanted.split())
        if is_called(self.name, plain):
            return True
        forms = ["".join(form.split()) for form in (self.demangled, _without_parameters(self.demangled))]
        return plain in (self.mangled, *forms) or bool(re.search(rf"(^|::){re.escape(plain)}($|<)", forms[1]))


def _without_parameters(demangled: str) -> str:
    depth = 0
    for i in range(len(demangled) - 1, 0, -1) if demangled.endswith(")") else ():
        depth += (demangled[i] == ")") - (demangled[i] == "(")
        if depth == 0:
            return demangled[:i].removeprefix("void ")
    return demangled


def read(
    path: Path,
    kernel: str | None = None,
    arch: str | None = None,
    prefer: str | None = None,
    *,
    admit: Callable[[Path], Path] = Path,
) -> Selection:
    """The kernels of one architecture: `arch`, or else `prefer` where the file has it, or else the newest.

    Line information may name any file. `admit` gives the path to read for one, or raises GpuwhyError to refuse it.
    """
    if not path.is_file():
        raise GpuwhyError(f"{path}: {'this is a folder; name a file in it' if path.is_dir() else 'no such file'}")
    with scratch_folder() as folder:
        reader = _Reader(path, kernel, arch, prefer, folder, admit)
        if any_profile.is_profile(path):
            return reader.profile()
        return reader.binary() if b"\0" in files.head(path, 4096) else reader.listing()


@dataclass(frozen=True)
class _Reader:
    path: Path
    kernel: str | None
    arch: str | None
    prefer: str | None
    scratch: Path
    admit: Callable[[Path], Path]

    def profile(self) -> Selection:
        first: dict[_Entry, Compiled] = {}
        for launch in any_profile.read(self.path):
            major, minor = (launch.metrics.get(f"device__attribute_compute_capability_{n}") for n in ("major", "minor"))
            arch = f"sm_{major:.0f}{minor or 0:.0f}" if major else None
            entry = _Entry(launch.name, launch.demangled, launch.mangled, arch)
            if launch.instructions and entry not in first:
                registers = int(launch.metrics.get("launch__registers_per_thread", 0)) or None
                first[entry] = Compiled(*entry, registers, sass.profiled(launch.instructions), launch.sources)
        if not first:
            raise self._error("the profile holds no instructions; give the .ncu-rep of a run with `--set full`")
        chosen, arch, others = self._choose(first)
        return Selection([first[entry] for entry in chosen], arch, others)

    def listing(self) -> Selection:
        text = self.path.read_text(encoding="utf-8", errors="replace")
        functions = [function for function in sass.functions(text) if function.is_kernel]
        if not functions:
            kinds = "a cubin, executable, library, nvdisasm listing or Nsight Compute report"
            raise self._error(_PTX_ONLY if _PTX_START.search(text) else f"it holds no device code; give {kinds}")
        found = dict(zip(self._entries([(each.mangled, each.arch) for each in functions]), functions, strict=True))
        chosen, arch, others = self._choose(found)
        return Selection([self._compiled(entry, found[entry], None, None) for entry in chosen], arch, others)

    def binary(self) -> Selection:
        self.admit(self.path.with_suffix(".ptx"))  # a cubin's PTX is read from beside it
        code = binaries.extract(self.path, self.scratch)
        listed: dict[Path, dict[str, sass.Function]] = {}

        def functions(cubin: Path) -> dict[str, sass.Function]:
            if cubin not in listed:
                listed[cubin] = {each.mangled: each for each in sass.functions(binaries.listing(cubin))}
            return listed[cubin]

        def arch_of(cubin: Path) -> str | None:
            named = _ARCH_IN_NAME.search(cubin.name) if len(code.cubins) > 1 else None
            return named[1] if named else next((each.arch for each in functions(cubin).values()), None)

        usages = [(cubin, usage) for cubin in code.cubins for usage in sass.kernels(binaries.resource_usage(cubin), "")]
        if not usages:
            raise self._error(_PTX_ONLY if code.ptx else "it holds no device code; its kernels may be in a library")
        entries = self._entries([(usage.mangled, arch_of(cubin)) for cubin, usage in usages])
        found = dict(zip(entries, usages, strict=True))
        chosen, arch, others = self._choose(found)
        ptx = _ptx_entries(code.ptx, arch)
        kernels = []
        for entry in chosen:
            cubin, usage = found[entry]
            if (function := functions(cubin).get(usage.mangled)) and (function.is_kernel or self.kernel):
                kernels.append(self._compiled(entry, function, usage.registers, ptx.get(usage.mangled)))
        if not kernels:
            raise self._error("it holds device functions and no kernel; name one with --kernel")
        return Selection(kernels, arch, others)

    def _entries(self, found: Sequence[tuple[str, str | None]]) -> list[_Entry]:
        names = binaries.demangled(sorted({mangled for mangled, _ in found}), self.scratch)
        return [_Entry(kernel_name(names[mangled]), names[mangled], mangled, arch) for mangled, arch in found]

    def _choose(self, entries: Iterable[_Entry]) -> tuple[list[_Entry], str | None, list[str]]:
        every = sorted(entries, key=lambda entry: entry.demangled)
        named = [entry for entry in every if self.kernel is None or entry.is_called(self.kernel)]
        if not named:
            known = sorted({shortened(entry.name) for entry in every})
            hint = suggest(self.kernel or "", known)
            if len(known) > NAMES_SUGGESTED and hint.startswith("choose"):
                hint = f"{suggest('', known[:NAMES_SUGGESTED])}, and {len(known) - NAMES_SUGGESTED:,} more"
            raise self._error(f'there is no kernel "{self.kernel}"; {hint}')
        archs = sorted({entry.arch for entry in named if entry.arch}, key=_generation)
        if not archs:
            return named, None, []
        wanted = f"sm_{self.arch.removeprefix('sm_')}" if self.arch else self.prefer
        fitting = [arch for arch in archs if arch == wanted] or [
            arch for arch in archs if arch[:-1] == wanted and arch[-1].isalpha()
        ]
        if self.arch and not fitting:
            raise self._error(f"there is no code for {wanted}; choose from: {', '.join(archs)}")
        arch = (fitting or archs)[-1]
        return [entry for entry in named if entry.arch == arch], arch, [other for other in archs if other != arch]

    def _compiled(self, entry: _Entry, function: sass.Function, registers: int | None, ptx: str | None) -> Compiled:
        sources = dict(self._sources({each.place.file for each in function.instructions if each.place}))
        return Compiled(*entry, registers, function.instructions, sources, ptx)

    def _sources(self, files: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Only files that are older than the binary: one that was edited since would show the wrong lines."""
        for file in files:
            with suppress(GpuwhyError, OSError, ValueError):
                source = self.admit(Path(file))
                if source.suffix in _SOURCE_SUFFIXES and source.is_file():
                    status = source.stat()
                    if status.st_size <= LARGEST_SOURCE_BYTES and status.st_mtime_ns <= self.path.stat().st_mtime_ns:
                        yield file, source.read_text(encoding="utf-8", errors="replace")

    def _error(self, text: str) -> GpuwhyError:
        return GpuwhyError(f"{self.path}: {text}")


def _generation(arch: str | None) -> tuple[int, str]:
    number = re.search(r"\d{1,4}", arch or "")
    return int(number[0]) if number else 0, arch or ""


def _ptx_entries(files: Sequence[Path], arch: str | None) -> dict[str, str]:
    """Each kernel's PTX, from the newest target that is no newer than the SASS."""
    targets = {file: _generation(named[1] if (named := _ARCH_IN_NAME.search(file.name)) else None) for file in files}
    found: dict[str, str] = {}
    for file in sorted(files, key=targets.__getitem__):
        if targets[file][0] <= _generation(arch)[0]:
            text = file.read_text(encoding="utf-8", errors="replace")
            found |= _entries_of(text)
    return found


def _entries_of(text: str) -> dict[str, str]:
    """A kernel ends at the brace that closes its body. Inline assembly may put its own at the start of a line."""
    found = {}
    for entry in re.finditer(r"^(?:\.\w+ +)?\.entry\s+([\w$]+)", text, re.MULTILINE):
        depth = 0
        for mark in re.compile(r"//.*|[{}]").finditer(text, entry.end()):
            depth += (mark[0] == "{") - (mark[0] == "}")
            if mark[0] == "}" and depth == 0:
                found[entry[1]] = text[entry.start() : mark.end()]
                break
    return found
