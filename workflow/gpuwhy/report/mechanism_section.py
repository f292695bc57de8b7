"""The part of the report that sums up each capture."""

from collections.abc import Iterator, Sequence

from gpuwhy import units
from gpuwhy.claims.facts import Facts
from gpuwhy.formats.names import kernel_name
from gpuwhy.report import campaign_table
from gpuwhy.report.blocks import Block, Code, Folded, Heading, Link, Paragraph, Table

ROWS_SHOWN = 8
_SUMMARIES = {
    "nvtx_sum": "NVTX range",
    "cuda_api_sum": "CUDA call",
    "cuda_gpu_kern_sum": "Kernel",
    "cuda_gpu_mem_time_sum": "Copy or memset",
}


def short(name: str) -> Code:
    """A long C++ name, cut to its function's name, with the whole at hand."""
    shown = units.shortened(kernel_name(name) if "(" in name and len(name) > 40 else name)
    return Code(shown, name if shown != name else None)


def captures(subjects: Sequence[Facts]) -> Iterator[Block]:
    captured = [facts for facts in subjects if facts.repetitions]
    if not captured:
        return
    yield Heading(2, "Captures")
    yield from campaign_table.campaign_tables(captured)
    yield Heading(3, "Each capture")
    yield Paragraph(
        "Totals over each whole capture, under nsys. Time inside a CUDA call or a range may be spent waiting for "
        "earlier GPU work, so it is not that call's cost. A share is the row's total over the sum of all rows' totals."
    )
    for facts in captured:
        assert facts.repetitions is not None
        busy, window = sum(facts.repetitions["busy_ns"]), sum(facts.repetitions["window_ns"])
        repetitions = units.counted(facts.repetitions["repetitions"], "repetition")
        busy_for = f"{units.duration(busy)} of {units.duration(window)}"
        summary = f"{facts.subject.label}: the GPU is busy for {busy_for}, in {repetitions}"
        yield Folded(summary, [*_summaries(facts), campaign_table.checksums(facts)])


def _summaries(facts: Facts) -> Iterator[Block]:
    (stats,) = facts.of_stage("stats")
    for report, noun in _SUMMARIES.items():
        table = campaign_table.summary(facts, report)
        if not table.num_rows:
            continue
        rows = [list(row.values()) for row in table.slice(0, ROWS_SHOWN).to_pylist()]
        yield Table(
            [noun, ">Share", ">Total", ">Count", ">Median"],
            [
                [
                    short(r[-1].removeprefix(":")),
                    f"{r[0]:.1f}%",
                    units.duration(r[1]),
                    f"{r[2]:,}",
                    units.duration(r[4]),
                ]
                for r in rows
            ],
        )
        yield Paragraph(
            [f"{len(rows)} of {table.num_rows:,} rows of ", Link(report, stats.relative(f"{report}.csv"))], "note"
        )
