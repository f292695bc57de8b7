"""Diagnose a trace that the user already has."""

from pathlib import Path

from gpuwhy.analysis.timeline.diagnosis import Examined, examine
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces import any_trace


def examine_file(path: Path, range_name: str | None, accepted: str = any_trace.KINDS) -> Examined:
    """`accepted` is what an error tells the user to give instead."""
    trace = any_trace.read(path, accepted)
    try:
        return examine_steps(trace) if range_name is None else examine(trace, range_name)
    except GpuwhyError as error:
        raise GpuwhyError(f"{path}: {error}") from None
