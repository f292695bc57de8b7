"""Get the device code out of a cubin, fatbin, object, executable, library or JIT cache file."""

import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import process, tools

# Called after each command, with the tool, its arguments, and what it printed other than the result.
Log = Callable[[tools.Tool, Sequence[str], str], None]

_ELF = b"\x7fELF"
_EM_CUDA = (190).to_bytes(2, "little")  # a cubin's machine type, at byte 18 of its ELF header
_ELF_HEADER = struct.Struct("<32xQQ6xHHHH")
_FATBIN = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # a container's magic, version and header size; its size follows
_PREFIX_BYTES = 128  # CuPy puts a hash of 32 or 40 characters before the cubin


@dataclass(frozen=True)
class DeviceCode:
    cubins: tuple[Path, ...]
    ptx: tuple[Path, ...]


def extract(binary: Path, scratch: Path, log: Log | None = None) -> DeviceCode:
    """Both are empty for a file with no device code. What is unpacked goes under `scratch`, and no two names clash."""
    head = files.head(binary, _PREFIX_BYTES + 20)
    start = head.find(_ELF)
    is_cubin = (start == 0 or (start > 0 and head[:start].isalnum())) and head[start + 18 : start + 20] == _EM_CUDA
    beside = binary.with_suffix(".ptx")  # as in Triton's cache
    ptx = (beside,) if is_cubin and beside != binary and beside.is_file() else ()
    if is_cubin and start == 0:
        return DeviceCode((binary,), ptx)
    folder = Path(tempfile.mkdtemp(dir=scratch)).absolute()
    if is_cubin:
        cubin = folder / f"{binary.stem}.cubin"
        cubin.write_bytes(whole_cubin(binary.read_bytes()[start:]))
        return DeviceCode((cubin,), ptx)
    # cuobjdump gives the same name to the code of several source files, so each container is unpacked by itself.
    for container in _containers(binary):
        _unpack(container, binary.stem, folder, log)
    return DeviceCode(tuple(sorted(folder.glob("*.cubin"))), tuple(sorted(folder.glob("*.ptx"))))


def whole_cubin(content: bytes) -> bytes:
    """CuPy takes a cubin for a C string, and so drops the zero that ends its table of segments."""
    if len(content) < _ELF_HEADER.size:
        return content
    segments_at, sections_at, segment_bytes, segments, section_bytes, sections = _ELF_HEADER.unpack_from(content)
    end = max(segments_at + segment_bytes * segments, sections_at + section_bytes * sections)
    return content + b"\0" if end == len(content) + 1 else content


def _containers(binary: Path) -> Iterator[bytes]:
    content = binary.read_bytes()
    start = content.find(_FATBIN)
    while start >= 0:
        end = start + 16 + int.from_bytes(content[start + 8 : start + 16], "little")
        whole = start + 16 < end <= len(content)
        if whole:
            yield content[start:end]
        start = content.find(_FATBIN, end if whole else start + 1)


def _unpack(container: bytes, stem: str, folder: Path, log: Log | None) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        inner = Path(temporary)
        (inner / "code.fatbin").write_bytes(container)
        for option in ("--extract-elf", "--extract-ptx"):  # each fails where there is nothing of its kind
            _run("cuobjdump", [option, "all", "code.fatbin"], log, inner)
        for path in sorted([*inner.glob("*.cubin"), *inner.glob("*.ptx")]):
            ending = ".".join(path.name.split(".")[-2:])  # such as sm_90.cubin
            name, copies = f"{stem}.{ending}", 1
            while (folder / name).exists():
                copies += 1
                name = f"{stem}.{copies}.{ending}"
            path.rename(folder / name)


def listing(cubin: Path, log: Log | None = None) -> str:
    """nvdisasm's listing, with source lines and the calls that they were inlined at."""
    return _output("nvdisasm", ["--print-code", "--print-line-info-inline"], cubin, log)


def function_listing(cubin: Path, symbol: int, mangled: str) -> str:
    """One function's listing, by the index of its symbol. Where that names another, the whole cubin's."""
    options = ["--print-code", "--print-line-info-inline", f"--cuda-function-index={symbol}", str(cubin.absolute())]
    text = _run("nvdisasm", options, None).stdout.decode(errors="replace")
    return text if f".text.{mangled}" in text else listing(cubin)


def resource_usage(cubin: Path, log: Log | None = None) -> str:
    return _output("cuobjdump", ["--dump-resource-usage"], cubin, log)


def demangled(names: Sequence[str], scratch: Path) -> dict[str, str]:
    """Where there is no c++filt, each name stays as it is."""
    plain = list(names)
    if any(name.startswith("_Z") for name in names) and (program := shutil.which("c++filt")):
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=scratch) as given:
            given.write("".join(f"{name}\n" for name in names))
            given.flush()
            lines = process.run([program], stdin=Path(given.name)).stdout.decode(errors="replace").splitlines()
        plain = lines if len(lines) == len(names) else plain
    return dict(zip(names, plain, strict=True))


def _output(name: str, options: list[str], cubin: Path, log: Log | None) -> str:
    finished = _run(name, [*options, str(cubin.absolute())], log)
    if finished.fault:
        version = tools.require(name, "read SASS").version
        raise GpuwhyError(f"{cubin.name}: {name} {version} {finished.fault}; use one as new as the compiler")
    return finished.stdout.decode(errors="replace")


def _run(name: str, arguments: list[str], log: Log | None, cwd: Path | None = None) -> process.Finished:
    tool = tools.require(name, "read SASS")
    finished = process.run([str(tool.path), *arguments], cwd=cwd)
    if log:
        log(tool, arguments, finished.stderr.decode(errors="replace"))
    return finished
