"""A study's captures: side by side in the campaign table, and then each one's summaries."""

from collections.abc import Iterator, Sequence
from statistics import median

import pyarrow as pa

from gpuwhy import units
from gpuwhy.analysis import campaign
from gpuwhy.claims.facts import Facts
from gpuwhy.claims.stage_files import Repetitions
from gpuwhy.formats.arrow_files import read_parquet
from gpuwhy.formats.traces import parquet
from gpuwhy.report.render.blocks import Block, Code, Folded, Heading, Link, Paragraph, Table, Terms, Text
from gpuwhy.report.render.full_names import short
from gpuwhy.report.study import links
from gpuwhy.report.why.chain import HASH_DIGITS

ROWS_SHOWN = 8  # of one capture
_SUMMARIES = {
    "nvtx_sum": "NVTX range",
    "cuda_api_sum": "CUDA call",
    "cuda_gpu_kern_sum": "Kernel",
    "cuda_gpu_mem_time_sum": "Copy or memset",
}
_COUNTED = ("malloc", "free", "memcpy", "stream sync", "device sync")
_HASHED = (("capture", "capture.json"), ("stats", "cuda_api_sum.csv"))
_RANGE_HEADERS = ("Library call", "Marked by", ">Count", ">Median", ">Total", ">Total / repetitions' time")
Captured = tuple[Facts, Repetitions]


def section(subjects: Sequence[Facts]) -> Iterator[Block]:
    captured = [(facts, facts.repetitions) for facts in subjects if facts.repetitions and facts.capture]
    if not captured:
        return
    calls = [campaign.calls_by_kind(summary(facts, "cuda_api_sum")) for facts, _ in captured]
    yield Heading(2, "Captures")
    yield Paragraph("A capture is a trace of one variant. It shows what the program did, and not how fast it is.")
    yield from _counts(captured, calls)
    yield from _shares(captured, calls)
    yield from _library_calls(captured)
    yield Heading(3, "Each capture")
    yield Paragraph(
        "Totals over each whole capture, under nsys. Time inside a CUDA call or a range may be spent waiting for "
        "earlier GPU work, so it is not that call's cost. A share is the row's total over the sum of all rows' totals."
    )
    if any(facts.capture and facts.capture.ranks for facts, _ in captured):
        yield Paragraph(
            "Of a job with several ranks, the tables in this section are the first rank's, and the GPU's busy time is "
            "the mean of the ranks. Each other rank's tables are beside the first's, in a folder of its own.",
            "note",
        )
    for facts, traced in captured:
        busy_for = f"{units.duration(sum(traced.busy_ns))} of {units.duration(sum(traced.window_ns))}"
        title = f"{facts.subject.label}: the GPU is busy for {busy_for}, in {units.counted(traced.count, 'repetition')}"
        checksums = Terms([(name, ["SHA-256 ", Code(sha256)]) for name, _, sha256 in _hashed(facts)])
        yield Folded(title, [*_summaries(facts), checksums])


def summary(facts: Facts, report: str) -> pa.Table:
    (stats,) = facts.of_stage("stats")
    return read_parquet(stats.path(f"{report}.parquet"))


def _hashed(facts: Facts) -> Iterator[tuple[str, str, str]]:
    for stage, name in _HASHED:
        (evidence,) = facts.of_stage(stage)
        yield name, evidence.relative(name), evidence.record["outputs"][name]["sha256"]


def _work(facts: Facts) -> str:
    counters = facts.capture.counters if facts.capture else []
    names = dict.fromkeys(name for each in counters for name in each)
    return ", ".join(f"{name} {units.number(median(each.get(name, 0) for each in counters))}" for name in names)


def _counts(captured: Sequence[Captured], calls: Sequence[dict[str, campaign.Calls]]) -> Iterator[Block]:
    has_work, sizes = any(_work(facts) for facts, _ in captured), {traced.count for _, traced in captured}
    rows: list[list[Text]] = [
        [
            Code(facts.subject.label),
            *[f"{traced.count:,}"] * (len(sizes) > 1),
            units.duration(median(traced.window_ns)),
            *(f"{kinds[kind].count:,}" for kind in _COUNTED),
            f"{campaign.kernel_count(summary(facts, 'cuda_gpu_kern_sum')):,}" + " + graphs" * traced.whole_graphs,
            *[_work(facts) or "–"] * has_work,
            *(Link(sha256[:HASH_DIGITS], path) for _, path, sha256 in _hashed(facts)),
        ]
        for (facts, traced), kinds in zip(captured, calls, strict=True)
    ]
    headers = ["Capture", *[">Repetitions"] * (len(sizes) > 1), ">Median under the profiler"]
    headers += [*(f">{kind}" for kind in _COUNTED), ">kernel launches", *["Work in one run"] * has_work]
    yield Heading(3, "The captures side by side", "campaign")
    each = f"Each capture has {units.counted(min(sizes), 'repetition')}. " * (len(sizes) == 1)
    warmed = sorted({bool(facts.capture and facts.capture.warmed) for facts, _ in captured})
    beside = " or ".join("what runs between repetitions" if one else "the program's start-up" for one in warmed)
    yield Paragraph(
        f"{each}Counts are for a whole capture, as nsys stats gives them, so they include {beside}. The median is of "
        "one repetition with the profiler attached: it does not measure speed, and the medians of separate "
        "captures can't be added or subtracted."
    )
    yield Table([*headers, "JSON's hash", "API summary's hash"], rows)
    yield Paragraph(
        "Runtime and driver calls count alike. Kernel launches are the kernels that ran, those in graphs included "
        "where graphs are traced by node. A hash is the start of the file's SHA-256; each is given whole below.",
        "note",
    )


def _shares(captured: Sequence[Captured], calls: Sequence[dict[str, campaign.Calls]]) -> Iterator[Block]:
    rows: list[list[Text]] = []
    for (facts, _), kinds in zip(captured, calls, strict=True):
        total_ns = sum(each.total_ns for each in kinds.values())
        shares = [units.percent(each.total_ns / max(total_ns, 1)) if each.count else "–" for each in kinds.values()]
        total = links.on(units.duration(total_ns), links.to(facts, "stats", "cuda_api_sum.csv"))
        rows.append([Code(facts.subject.label), total, *shares])
    yield Heading(3, "Shares of API time")
    yield Paragraph(
        "A share is the time in one kind of call over the API time: the sum of all CUDA calls' durations in that "
        "capture. It is not a share of elapsed time. Time in a call may be spent waiting for earlier GPU work, so it "
        "is not that call's cost."
    )
    yield Table(["Capture", ">API time", *(f">{kind}" for kind in campaign.CALL_KINDS)], rows)


def _library_calls(captured: Sequence[Captured]) -> Iterator[Block]:
    creations: list[list[Text]] = []
    largest: list[list[Text]] = []
    for facts, traced in captured:
        (capture,) = facts.of_stage("capture")
        tables = next(
            each for each in facts.of_stage("tables") if each.job.key == capture.job.key and "rank" not in each.record
        )
        for rank, each in enumerate(campaign.library_ranges(parquet.read(tables.whole()))):
            row: list[Text] = [Code(facts.subject.label), short(each.name), each.source or "the program"]
            source = links.to(facts, "capture") if each.source else links.to(facts, "stats", "nvtx_sum.csv")
            row += [links.on(f"{each.count:,}", source), units.duration(each.median_ns), units.duration(each.total_ns)]
            row.append(units.percent(each.total_ns / max(sum(traced.window_ns), 1)))
            creations += [row] * each.name.endswith("Create")
            largest += [row] * (rank < ROWS_SHOWN)
    if not largest:
        return
    yield Heading(3, "Library calls")
    yield Paragraph(
        "A library's call holds CUDA calls, so its time is no further share of API time. The last column is its total "
        "over the summed time of the capture's repetitions. A call that both the program and the library mark is "
        "listed twice."
    )
    if creations:
        yield Table(["Capture", *_RANGE_HEADERS], creations)
    yield Folded("The longest library calls of each capture", [Table(["Capture", *_RANGE_HEADERS], largest)])


def _summaries(facts: Facts) -> Iterator[Block]:
    for report, noun in _SUMMARIES.items():
        table, csv = summary(facts, report), links.to(facts, "stats", f"{report}.csv")
        rows: list[list[Text]] = []
        for row in table.slice(0, ROWS_SHOWN).to_pylist():
            percent, total_ns, count, _, median_ns, *_, name = row.values()  # each report has its own column names
            figures = units.duration(total_ns), f"{count:,}", units.duration(median_ns)
            rows.append([short(name.removeprefix(":")), links.on(f"{percent:.1f}%", csv), *figures])
        if rows:
            yield Table([noun, ">Share", ">Total", ">Count", ">Median"], rows)
            yield Paragraph([f"{len(rows)} of {table.num_rows:,} rows of ", links.on(report, csv)], "note")
