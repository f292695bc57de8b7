"""The campaign table: a study's captures side by side."""

from collections.abc import Iterator, Sequence
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

from gpuwhy import units
from gpuwhy.analysis import campaign
from gpuwhy.claims.facts import Facts
from gpuwhy.collect.capture import EXPORT
from gpuwhy.formats.traces import nsys_sqlite
from gpuwhy.report.render.blocks import Block, Code, Folded, Heading, Link, Paragraph, Table, Terms, Text
from gpuwhy.report.render.full_names import short
from gpuwhy.report.study import links

HASH_DIGITS = 8
RANGES_SHOWN = 8
_COUNTED = ("malloc", "free", "memcpy", "stream sync", "device sync")
_HASHED = (("capture", "capture.json"), ("stats", "cuda_api_sum.csv"))
_RANGE_HEADERS = ("Library call", "Marked by", ">Count", ">Median", ">Total", ">Total / repetitions' time")


def campaign_tables(captured: Sequence[Facts]) -> Iterator[Block]:
    calls = [campaign.calls_by_kind(summary(facts, "cuda_api_sum")) for facts in captured]
    yield from _counts(captured, calls)
    yield from _shares(captured, calls)
    yield from _library_calls(captured)


def summary(facts: Facts, report: str) -> pa.Table:
    (stats,) = facts.of_stage("stats")
    return pq.read_table(stats.path(f"{report}.parquet"))


def checksums(facts: Facts) -> Terms:
    return Terms([(name, ["SHA-256 ", Code(sha256)]) for name, _, sha256 in _hashed(facts)])


def _hashed(facts: Facts) -> Iterator[tuple[str, str, str]]:
    for stage, name in _HASHED:
        (evidence,) = facts.of_stage(stage)
        yield name, evidence.relative(name), evidence.record["outputs"][name]["sha256"]


def _windows_ns(facts: Facts) -> list[int]:
    assert facts.repetitions is not None
    return list(facts.repetitions["window_ns"])


def _work(facts: Facts) -> str:
    counters = facts.capture.counters if facts.capture else []
    names = dict.fromkeys(name for each in counters for name in each)
    return ", ".join(f"{name} {units.number(median(each.get(name, 0) for each in counters))}" for name in names)


def _kernels(facts: Facts) -> str:
    count = campaign.kernel_count(summary(facts, "cuda_gpu_kern_sum"))
    return f"{count:,} + graphs" if facts.repetitions and facts.repetitions["whole_graphs"] else f"{count:,}"


def _counts(captured: Sequence[Facts], calls: Sequence[dict[str, campaign.Calls]]) -> Iterator[Block]:
    has_work, sizes = any(map(_work, captured)), {len(_windows_ns(facts)) for facts in captured}
    rows: list[list[Text]] = [
        [
            Code(facts.subject.label),
            *[f"{len(_windows_ns(facts)):,}"] * (len(sizes) > 1),
            units.duration(median(_windows_ns(facts))),
            *(f"{kinds[kind].count:,}" for kind in _COUNTED),
            _kernels(facts),
            *[_work(facts) or "–"] * has_work,
            *(Link(sha256[:HASH_DIGITS], path) for _, path, sha256 in _hashed(facts)),
        ]
        for facts, kinds in zip(captured, calls, strict=True)
    ]
    headers = ["Capture", *[">Repetitions"] * (len(sizes) > 1), ">Instrumented median (no score)"]
    headers += [*(f">{kind}" for kind in _COUNTED), ">kernel launches", *["Work in one run"] * has_work]
    yield Heading(3, "Campaign", "campaign")
    each = f"Each capture has {units.counted(min(sizes), 'repetition')}. " * (len(sizes) == 1)
    warmed = sorted({bool(facts.capture and facts.capture.warmed) for facts in captured})
    beside = " or ".join("what runs between repetitions" if one else "the program's start-up" for one in warmed)
    yield Paragraph(
        f"{each}Counts are for a whole capture, as nsys stats gives them, so they include {beside}. The median is of "
        "one repetition with the profiler attached: it is no score, and the medians of separate captures can't be "
        "added or subtracted."
    )
    yield Table([*headers, "JSON's hash", "API summary's hash"], rows)
    yield Paragraph(
        "Runtime and driver calls count alike. Kernel launches are the kernels that ran, those in graphs included "
        "where graphs are traced by node. A hash is the start of the file's SHA-256; each is given whole below.",
        "note",
    )


def _shares(captured: Sequence[Facts], calls: Sequence[dict[str, campaign.Calls]]) -> Iterator[Block]:
    rows: list[list[Text]] = []
    for facts, kinds in zip(captured, calls, strict=True):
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


def _library_calls(captured: Sequence[Facts]) -> Iterator[Block]:
    creations: list[list[Text]] = []
    largest: list[list[Text]] = []
    for facts in captured:
        (capture,) = facts.of_stage("capture")
        for rank, each in enumerate(campaign.library_ranges(nsys_sqlite.read(capture.path(EXPORT)))):
            row: list[Text] = [Code(facts.subject.label), short(each.name), each.source or "the program"]
            source = links.to(facts, "capture") if each.source else links.to(facts, "stats", "nvtx_sum.csv")
            row += [links.on(f"{each.count:,}", source), units.duration(each.median_ns), units.duration(each.total_ns)]
            row.append(units.percent(each.total_ns / max(sum(_windows_ns(facts)), 1)))
            creations += [row] * each.name.endswith("Create")
            largest += [row] * (rank < RANGES_SHOWN)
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
