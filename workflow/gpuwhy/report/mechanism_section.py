"""The parts of the report that show mechanism: capture summaries, counters and SASS."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow.parquet as pq

from gpuwhy import units
from gpuwhy.claims.facts import Facts, Json
from gpuwhy.collect.profile import EXTRACT
from gpuwhy.formats.names import kernel_name
from gpuwhy.report.blocks import Block, Code, Folded, Heading, Link, Paragraph, Table, Text

ROWS_SHOWN = 8
_SUMMARIES = {
    "nvtx_sum": "NVTX range",
    "cuda_api_sum": "CUDA call",
    "cuda_gpu_kern_sum": "Kernel",
    "cuda_gpu_mem_time_sum": "Copy or memset",
}
_COUNTERS = {
    "SM throughput / peak": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "Memory throughput / peak": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "Active warps / most possible": "sm__warps_active.avg.pct_of_peak_sustained_active",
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
        yield Folded(summary, list(_summaries(facts)))


def _summaries(facts: Facts) -> Iterator[Block]:
    (stats,) = facts.of_stage("stats")
    for report, noun in _SUMMARIES.items():
        table = pq.read_table(stats.path(f"{report}.parquet"))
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


def kernels(subjects: Sequence[Facts], reasons: Mapping[tuple[str, str, str], str]) -> Iterator[Block]:
    """`reasons` says why each variant, case and kernel was profiled."""
    profiled = [row for facts in subjects for row in _profiles(facts)]
    compiled = _compiled(subjects)
    if profiled or compiled:
        yield Heading(2, "Kernels")
    if profiled:
        why = dict.fromkeys(f"{name} was profiled because {reason}." for (_, _, name), reason in reasons.items())
        yield Paragraph(f"{' '.join(why)} Each row is one warmed launch under ncu.")
        yield Table(["Kernel", "Variant", "Grid, block", ">Duration", *(f">{name}" for name in _COUNTERS)], profiled)
    if compiled:
        yield Table(
            ["SASS", "Variants", ">Instructions", ">Registers", ">Shared memory", "Spills and local arrays"], compiled
        )


def _profiles(facts: Facts) -> Iterator[list[Text]]:
    for item in facts.of_stage("profile") if facts.profiles else ():
        about = item.json("profile.json")
        if about["limit"]:
            continue
        metrics = {name: metric["value"] for name, metric in item.json(EXTRACT)["kernels"][0]["metrics"].items()}
        time_ns = metrics.get("gpu__time_duration.sum")
        yield [
            Link(about["name"], item.relative(EXTRACT)),
            facts.subject.label,
            ", ".join("×".join(map(str, about[part])) for part in ("grid", "block")),
            "–" if time_ns is None else units.duration(time_ns),
            *("–" if metrics.get(name) is None else f"{metrics[name]:.1f}%" for name in _COUNTERS.values()),
        ]


def _compiled(subjects: Sequence[Facts]) -> list[list[Text]]:
    users: dict[str, list[Facts]] = {}
    for facts in subjects:
        if facts.sass:
            users.setdefault(facts.of_stage("sass")[0].folder, []).append(facts)
    rows: list[list[Text]] = []
    for sharing in users.values():
        (item,) = sharing[0].of_stage("sass")
        variants = "all" if len(sharing) == len(subjects) else ", ".join(facts.subject.label for facts in sharing)
        rows += [
            [
                Link(units.shortened(kernel["mangled"]), item.relative(kernel["listing"])),
                variants,
                f"{kernel['instructions']:,}",
                str(kernel["registers"]),
                units.size(kernel["shared_bytes"]),
                _spills(kernel),
            ]
            for kernel in sorted(item.json("sass.json")["kernels"], key=lambda kernel: kernel["mangled"])
        ]
    return rows


def _spills(kernel: Json) -> str:
    if not (kernel["stack_bytes"] or kernel["local_loads"] or kernel["local_stores"]):
        return "none"
    return (
        f"{units.size(kernel['stack_bytes'])} a thread; {kernel['local_stores']} stores, {kernel['local_loads']} loads"
    )
