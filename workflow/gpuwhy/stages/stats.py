"""Write the summary tables of one capture, as `nsys stats` has them, and what each of its repetitions did."""

import pyarrow.parquet as pq

from gpuwhy import files
from gpuwhy.analysis import repetitions
from gpuwhy.analysis.summaries import REPORTS
from gpuwhy.claims.facts import REPETITIONS
from gpuwhy.report.render.tables import to_csv
from gpuwhy.stages import tables
from gpuwhy.stages.task import Task


def run(task: Task) -> None:
    if (trace := tables.read(task.source("tables"))) is None:
        return
    for name, report in REPORTS.items():
        table = report(trace)
        files.write_text(task.attempt.folder / f"{name}.csv", to_csv(table))
        pq.write_table(table, task.attempt.folder / f"{name}.parquet")
    per_repetition = repetitions.per_step if task.subject.traces_steps else repetitions.per_repetition
    task.attempt.write_json(REPETITIONS, per_repetition(trace))
