"""Turn a cleaned trace, from either profiler, into the Parquet tables that all analysis reads."""

from gpuwhy.collect import operators
from gpuwhy.collect.capture import EXPORT
from gpuwhy.evidence.record import Evidence
from gpuwhy.formats.traces import any_trace, parquet
from gpuwhy.formats.traces.trace import Trace
from gpuwhy.stages.task import Task

_FILES = {
    "gate": ("gate.json", operators.TRACE),
    "capture": ("capture.json", EXPORT),
    "operators": (operators.STATUS, operators.TRACE),
}


def run(task: Task) -> None:
    """A trace whose gate failed, before it or after it, gets no tables."""
    (traced,) = (task.source(stage) for stage in _FILES if task.earlier.keyed(stage, task.job.key))
    status, trace = _FILES[traced.stage]
    if trace in traced.names and not traced.json(status).get("fault"):
        parquet.write(any_trace.read(traced.path(trace)), task.attempt.folder)


def read(tables: Evidence) -> Trace | None:
    return parquet.read(tables.whole()) if parquet.FILES[0] in tables.names else None


def of_capture(task: Task, capture: Evidence) -> Trace | None:
    return read(task.keyed("tables", capture.job.key))
