"""Write the summary tables of one capture, as `nsys stats` has them, and what each of its repetitions did.

Of a job, each rank has its own summaries, and a repetition's figures are the mean of the ranks'.
"""

from pathlib import Path

from gpuwhy import files
from gpuwhy.analysis import repetitions
from gpuwhy.analysis.summaries import REPORTS
from gpuwhy.claims.facts import REPETITIONS
from gpuwhy.formats.arrow_files import write_parquet
from gpuwhy.formats.traces import parquet
from gpuwhy.formats.traces.trace import Trace
from gpuwhy.report.render.tables import to_csv
from gpuwhy.stages import tables
from gpuwhy.stages.task import Task


def run(task: Task) -> None:
    ranks = tables.of_ranks(task)
    if (trace := tables.read(task.source("tables"))) is None:
        return
    per_repetition = repetitions.per_step if task.subject.traces_steps else repetitions.per_repetition
    _summarise(trace, task.attempt.folder)
    found = [per_repetition(trace)]
    for rank, folder in list(ranks.items())[1:]:
        _summarise(trace := parquet.read(folder), task.attempt.folder / f"rank-{rank}")
        found.append(per_repetition(trace))
    task.attempt.write_json(REPETITIONS, repetitions.mean_of_ranks(found))


def _summarise(trace: Trace, folder: Path) -> None:
    for name, report in REPORTS.items():
        table = report(trace)
        files.write_text(folder / f"{name}.csv", to_csv(table))
        write_parquet(table, folder / f"{name}.parquet")
