"""Diagnose a trace that the user already has."""

from dataclasses import replace
from pathlib import Path

from gpuwhy.analysis.timeline.comparison import against
from gpuwhy.analysis.timeline.diagnosis import Examined, examine
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces import any_trace


def examine_file(
    path: Path, range_name: str | None, accepted: str = any_trace.KINDS, older: Path | None = None
) -> Examined:
    """`accepted` is what an error tells the user to give instead. With an older trace, the change is split too."""
    trace = any_trace.read(path, accepted)
    try:
        examined = examine_steps(trace) if range_name is None else examine(trace, range_name)
    except GpuwhyError as error:
        raise GpuwhyError(f"{path}: {error}") from None
    if older is None:
        return examined
    split = against(examined, examine_file(older, range_name))
    return replace(examined, diagnosis=replace(examined.diagnosis, against=split))
