"""The part of a job's diagnosis that follows its findings on a terminal."""

from collections.abc import Iterator, Sequence

from gpuwhy.analysis.ranks.result import JobDiagnosis
from gpuwhy.report.ranks import job_words
from gpuwhy.report.render import terminal

RANKS_SHOWN = 8
TRAFFIC_SHOWN = 6


def tables(job: JobDiagnosis) -> Iterator[str]:
    ranks, rows = job_words.notable(job, RANKS_SHOWN), job.collectives[:TRAFFIC_SHOWN]
    yield from ("", f"Each rank, in one step under the profiler{_of(len(ranks), len(job.ranks))}:")
    yield from _table(job_words.RANK_HEADERS, [job_words.rank_row(job, each) for each in ranks])
    yield "Exposed is communication with no compute beside it. Waiting is communication before the last rank arrives."
    if rows:
        yield from ("", f"Collectives, by group, kind and size{_of(len(rows), len(job.collectives))}:")
        yield from _table(job_words.TRAFFIC_HEADERS, [job_words.traffic_row(job, each) for each in rows])


def _of(shown: int, count: int) -> str:
    return f" ({shown} of {count:,})" * (shown < count)


def _table(headers: Sequence[str], rows: list[list[str]]) -> Iterator[str]:
    return (f"  {line}" for line in terminal.table([header.lower() for header in headers], rows))
