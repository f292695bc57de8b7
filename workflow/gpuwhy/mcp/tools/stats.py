"""`gpuwhy stats`."""

from pydantic import Field

from gpuwhy.analysis.summaries import REPORTS
from gpuwhy.errors import GpuwhyError, suggest
from gpuwhy.files import Json
from gpuwhy.formats.traces import any_trace
from gpuwhy.mcp import timelines
from gpuwhy.mcp.root import Root
from gpuwhy.mcp.shapes import Detail, OfSubject, Pager, Reply, brief


class Given(OfSubject):
    path: str = Field(description="A trace, a results folder or an archive.")
    report: str = Field("cuda_gpu_kern_sum", description=f"One of: {', '.join(REPORTS)}.")
    detail: Detail = False


class Table(Reply):
    subject: str | None = None
    report: str
    rows: list[Json] = Field(description="Under the column names of `nsys stats`, the most time first.")


def stats(root: Root, given: Given) -> Table:
    """Give one table of `nsys stats` for a trace or a variant's capture: time by kernel, CUDA call, copy or range.
    Time inside a CUDA call may be waiting for earlier GPU work; diagnose tells the two apart."""
    if given.report not in REPORTS:
        raise GpuwhyError(f'there is no report "{given.report}"; {suggest(given.report, REPORTS)}')
    pager = Pager(given)
    with timelines.opened(root, given.path, given) as timeline:
        rows = pager.cut("rows", REPORTS[given.report](any_trace.read(timeline.file)).to_pylist())
        return Table(
            subject=timeline.subject,
            report=given.report,
            rows=[{name: brief(value, given.detail) for name, value in row.items()} for row in rows],
            artifacts=[timeline.cite()],
            page=pager.page(),
        )
