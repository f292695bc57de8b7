"""Open a trace of any kind that gpuwhy reads. The kind is told by content, and nothing is written beside the file."""

import shutil
from pathlib import Path

from gpuwhy.errors import GpuwhyError
from gpuwhy.formats import gzipped
from gpuwhy.formats.ncu import any_profile
from gpuwhy.formats.traces import kineto, nsys_sqlite
from gpuwhy.formats.traces.trace import Trace
from gpuwhy.scratch import scratch_folder
from gpuwhy.toolchain import nsys

MOST_UNPACKED_BYTES = 8 << 30  # of a gzipped export or report, which goes to the temporary folder
_SQLITE = b"SQLite format 3\0"
_NSYS_REPORT = b"NVIDIA Tegra Profiler Report"
_BOMS = b"\xef\xbb\xbf\xff\xfe\0"
_OTHERS = {
    b"\xfd7zXZ": "an xz file; unpack it first",
    b"PK\x03\x04": "a zip file; unpack it first",
}
KINDS = "an Nsight Systems report or SQLite export, or a PyTorch profiler trace"


def read(path: Path, accepted: str = KINDS) -> Trace:
    """`accepted` is what an error tells the user to give instead."""
    if not path.is_file():
        raise GpuwhyError(f"{path}: {'not a file' if path.exists() else 'no such file'}; give {accepted}")
    head, packed = gzipped.head(path, 4096), gzipped.is_packed(path)
    if packed and head.startswith((_SQLITE, _NSYS_REPORT)):
        return _read_unpacked(path, "trace.sqlite" if head.startswith(_SQLITE) else "trace.nsys-rep")
    if head.startswith(_SQLITE):
        return nsys_sqlite.read(path)
    if head.startswith(_NSYS_REPORT):
        return _read_report(path)
    if any_profile.is_profile(path):
        raise GpuwhyError(
            f"{path}: an Nsight Compute report, which profiles kernels and holds no timeline. Give {accepted}."
        )
    if head.lstrip(_BOMS + b" \t\r\n").startswith((b"{", b"[")):
        return kineto.read(path)
    if packed and head:
        raise GpuwhyError(f"{path}: gzipped, but not JSON or SQLite; unpack it, and give the file inside")
    what = next((what for magic, what in _OTHERS.items() if head.startswith(magic)), "not a trace that gpuwhy reads")
    raise GpuwhyError(f"{path}: {what if head else 'the file is empty'}. Give {accepted}.")


def _read_unpacked(path: Path, name: str) -> Trace:
    with scratch_folder() as folder:
        unpacked = folder / name
        try:
            with (
                gzipped.reading(path, MOST_UNPACKED_BYTES, "gzipped data", "unpack it first") as source,
                unpacked.open("wb") as target,
            ):
                shutil.copyfileobj(source, target, 1 << 20)
        except OSError as error:
            raise GpuwhyError(
                f"{path}: can't be unpacked into {folder.parent} ({error.strerror}); unpack it first, or set TMPDIR"
            ) from None
        try:
            return _whole(read(unpacked))
        except GpuwhyError as error:
            raise GpuwhyError(str(error).replace(str(unpacked), str(path))) from None


def _read_report(path: Path) -> Trace:
    with scratch_folder() as folder:
        nsys.export(path, folder / "export.sqlite")
        return _whole(nsys_sqlite.read(folder / "export.sqlite"))


def _whole(trace: Trace) -> Trace:
    """Some of its tables' columns are still in a file that is about to be removed."""
    trace.tables()
    return trace
