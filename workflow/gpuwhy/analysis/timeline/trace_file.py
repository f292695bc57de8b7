"""Diagnose a trace that the user already has."""

from dataclasses import replace
from pathlib import Path

from gpuwhy.analysis.timeline.comparison import against
from gpuwhy.analysis.timeline.diagnosis import Examined, examine_mended
from gpuwhy.analysis.timeline.repair.mending import mend
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces import any_trace
from gpuwhy.formats.traces.trace import Trace


def examine_file(
    path: Path,
    range_name: str | None,
    accepted: str = any_trace.KINDS,
    older: Path | None = None,
    step_ns: int | None = None,
    trace: Trace | None = None,
) -> Examined:
    """`accepted` is what an error tells the user to give instead. With an older trace, the change is split too.

    `step_ns` is what one step takes with no profiler, where the user has said. `trace` is the file's, if it has
    been read.
    """
    trace = trace or any_trace.read(path, accepted)
    try:
        if range_name is None:
            examined = examine_steps(trace, step_ns=step_ns)
        else:
            examined = examine_mended(mend(trace), range_name, step_ns=step_ns)
    except GpuwhyError as error:
        raise GpuwhyError(f"{path}: {error}") from None
    if older is None:
        return examined
    split = against(examined, examine_file(older, range_name))
    return replace(examined, diagnosis=replace(examined.diagnosis, against=split))
