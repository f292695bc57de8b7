"""Open a kernel profile of any kind that gpuwhy reads. The kind is told by content."""

import re
from collections.abc import Callable
from pathlib import Path

from msgspec import ValidationError

from gpuwhy import files
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats import gzipped
from gpuwhy.formats.ncu import MAGIC, csv_file, ncu_rep
from gpuwhy.formats.ncu.profile import Launch

KINDS = "an Nsight Compute report, its CSV, or a study's kernels.json"
_HEAD_BYTES = 1 << 16
_SEARCHED_BYTES = 1 << 24  # how much output a program may print above the table, where nothing before names ncu
_TRACES = (b"SQLite format 3\0", b"NVIDIA Tegra Profiler Report")
_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_EXTRACT = re.compile(r'\s*\{\s*(?:"schema_version":\s*\d+,\s*)?"kernels":\s*\[\s*(?:\]|\{.*"metrics":)', re.DOTALL)


def is_profile(path: Path) -> bool:
    """Also true of ncu's other outputs, such as its source page, for which `read` says what to give instead."""
    try:
        return path.is_file() and _reader(path) is not None
    except OSError:
        return False


def read(path: Path) -> list[Launch]:
    """One launch or more, in the order in which ncu met them."""
    if not path.is_file():
        raise GpuwhyError(f"{path}: {'not a file' if path.exists() else 'no such file'}; give {KINDS}")
    try:
        if (reader := _reader(path)) is None:
            what = "not a profile that gpuwhy reads" if path.stat().st_size else "the file is empty"
            raise GpuwhyError(f"{path}: {what}. Give {KINDS}.")
        launches = reader(path)
    except OSError as error:
        raise GpuwhyError(f"{path}: {error.strerror or error}") from None
    if not launches:
        raise GpuwhyError(f"{path}: the profile holds no launch. Check ncu's kernel filters, and profile again.")
    return launches


def _reader(path: Path) -> Callable[[Path], list[Launch]] | None:
    head = files.head(path, _HEAD_BYTES)
    if head.startswith(_TRACES):
        return None
    if head.startswith(MAGIC) or ncu_rep.is_packed_report(path):
        return _read_report
    if _EXTRACT.match(csv_file.decoded(head)):
        return _read_extract
    try:
        return csv_file.read if _is_text_from_ncu(path) else None
    except gzipped.DAMAGE:
        return None


def _is_text_from_ncu(path: Path) -> bool:
    with gzipped.opened(path) as stream:
        if (head := stream.read(_HEAD_BYTES)).startswith((*_TRACES, MAGIC)):
            return False
        if csv_file.is_ncu_output(text := csv_file.decoded(head)):
            return True
        if _JSON.match(text) or "\0" in text or not (rest := stream.read(_SEARCHED_BYTES)):
            return False
    return csv_file.is_ncu_output(csv_file.decoded(head + rest))


def _read_report(path: Path) -> list[Launch]:
    return ncu_rep.launches(ncu_rep.extract(path))


def _read_extract(path: Path) -> list[Launch]:
    try:
        return ncu_rep.launches(files.read_json(path)["kernels"])
    except (ValidationError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise GpuwhyError(
            f"{path}: the extract is cut short or damaged. Run the study's profile stage again."
        ) from None
