"""The part of the report that sums up each capture."""

from collections.abc import Iterator, Sequence

from gpuwhy import units
from gpuwhy.claims.facts import Facts
from gpuwhy.report.render.blocks import Block, Folded, Heading, Paragraph, Table
from gpuwhy.report.render.full_names import short
from gpuwhy.report.study import campaign_table, links

ROWS_SHOWN = 8
_SUMMARIES = {
    "nvtx_sum": "NVTX range",
    "cuda_api_sum": "CUDA call",
    "cuda_gpu_kern_sum": "Kernel",
    "cuda_gpu_mem_time_sum": "Copy or memset",
}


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
    for report, noun in _SUMMARIES.items():
        table = campaign_table.summary(facts, report)
        if not table.num_rows:
            continue
        rows = [list(row.values()) for row in table.slice(0, ROWS_SHOWN).to_pylist()]
        csv = links.to(facts, "stats", f"{report}.csv")
        yield Table(
            [noun, ">Share", ">Total", ">Count", ">Median"],
            [
                [
                    short(r[-1].removeprefix(":")),
                    links.on(f"{r[0]:.1f}%", csv),
                    units.duration(r[1]),
                    f"{r[2]:,}",
                    units.duration(r[4]),
                ]
                for r in rows
            ],
        )
        yield Paragraph([f"{len(rows)} of {table.num_rows:,} rows of ", links.on(report, csv)], "note")
