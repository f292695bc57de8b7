"""Diagnose what the user gives: one trace, or a job's."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpuwhy.analysis.timeline.diagnosis import Examined
from gpuwhy.analysis.timeline.trace_file import examine_file
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces import any_trace

if TYPE_CHECKING:
    from gpuwhy.analysis.ranks.diagnosis import ExaminedJob

KINDS = f"{any_trace.KINDS}, or a folder with one for each rank"


def is_job(paths: Sequence[Path]) -> bool:
    return len(paths) > 1 or paths[0].is_dir()


def examine(
    paths: Sequence[Path],
    range_name: str | None,
    accepted: str = KINDS,
    older: Path | None = None,
    step_ns: int | None = None,
) -> "Examined | ExaminedJob":
    """The other arguments are those of `examine_file`."""
    if not is_job(paths):
        trace = any_trace.read(paths[0], accepted)
        if older or not trace.is_merged:
            return examine_file(paths[0], range_name, accepted, older, step_ns, trace)
        del trace
    if older:
        raise GpuwhyError(f"{older}: two jobs can't be compared; give one rank's trace of each")
    from gpuwhy.analysis.ranks.diagnosis import examine_files

    return examine_files(paths, range_name, step_ns)


def name(paths: Sequence[Path]) -> str:
    first = paths[0].name or paths[0].resolve().name
    return f"{first} and {len(paths) - 1:,} more" if paths[1:] else first
