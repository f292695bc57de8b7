"""Turn a cleaned trace, from either profiler, into the Parquet tables that all analysis reads.

The ranks of a job are dealt out among its `tables` jobs, which is one to each if the study knows how many there are.
"""

from pathlib import Path

from gpuwhy.collect import operators, ranks
from gpuwhy.collect.capture import EXPORT
from gpuwhy.collect.clean_export import cut_to_rank
from gpuwhy.evidence.record import Evidence
from gpuwhy.formats.traces import any_trace, parquet
from gpuwhy.formats.traces.trace import Trace
from gpuwhy.scratch import scratch_folder
from gpuwhy.stages.task import Task

_FILES = {
    "gate": ("gate.json", operators.TRACE),
    "capture": ("capture.json", EXPORT),
    "operators": (operators.STATUS, operators.TRACE),
}


def run(task: Task) -> None:
    """A trace whose gate failed, before it or after it, gets no tables."""
    traced, every, folder = _measurement(task), ranks_of(task), task.attempt.folder
    status, trace = _FILES[traced.stage]
    if not (trace in traced.names or every) or traced.json(status).get("fault"):
        return
    if not every and not task.job.rank:
        parquet.write(any_trace.read(traced.path(trace)), folder)
    for number, rank in enumerate(every[task.job.rank :: task.subject.ranks]):
        with scratch_folder() as scratch:
            if traced.stage == "gate":
                own = traced.path(ranks.trace_name(rank))
            else:
                cut_to_rank(traced.path(trace), own := scratch / trace, rank, traced.json(status)["world_size"])
            parquet.write(any_trace.read(own), folder / f"rank-{rank}" if number else folder)


def _measurement(task: Task) -> Evidence:
    (traced,) = (task.source(stage) for stage in _FILES if task.earlier.keyed(stage, task.job.key))
    return traced


def ranks_of(task: Task) -> list[int]:
    """Those that the measurement traced, in order. A single process has none."""
    status, trace = _FILES[(traced := _measurement(task)).stage]
    if trace in traced.names:
        return list(traced.json(status).get("ranks", ())) if traced.stage == "capture" else []
    return ranks.traced(traced.names)


def of_ranks(task: Task) -> dict[int, Path]:
    """The folder of each rank's tables. A single process has none, and nor has a trace whose gate failed."""
    shares = [task.keyed("tables", task.job.key, share) for share in range(task.subject.ranks)]
    every, count = ranks_of(task) if parquet.FILES[0] in shares[0].names else [], len(shares)
    folders = [share.whole() for share in shares[: len(every)]]
    return {rank: folders[at % count] / (f"rank-{rank}" if at >= count else "") for at, rank in enumerate(every)}


def read(tables: Evidence) -> Trace | None:
    """Of a job, its first rank's."""
    return parquet.read(tables.whole()) if parquet.FILES[0] in tables.names else None


def of_capture(task: Task, capture: Evidence) -> Trace | None:
    return read(task.keyed("tables", capture.job.key))
