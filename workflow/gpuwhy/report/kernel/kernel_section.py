"""A kernel's diagnosis as part of a page: one launch, or a launch beside its fixed variant's."""

from collections.abc import Iterator, Mapping, Sequence

from gpuwhy.analysis.instructions.pairing import source_line
from gpuwhy.analysis.kernel.description import Traffic
from gpuwhy.analysis.kernel.diagnosis import Diagnosed
from gpuwhy.analysis.kernel.hotspots import Spot
from gpuwhy.formats.sass import Place
from gpuwhy.report.instructions import instructions_section
from gpuwhy.report.kernel import kernel_figures, roofline_figure
from gpuwhy.report.kernel import kernel_text as text
from gpuwhy.report.render.blocks import (
    Block,
    Bullets,
    Code,
    Figure,
    Folded,
    Heading,
    Link,
    Paragraph,
    Span,
    Strong,
    Table,
    Text,
    joined,
    with_code,
)
from gpuwhy.report.render.full_names import standing_for
from gpuwhy.report.study import links
from gpuwhy.units import counted, duration, number, percent, shortened, size

MOST_KERNELS = 12  # on a page of its own
SPOTS_SHOWN = 3


def page(name: str, kernels: Sequence[Diagnosed], sources: Mapping[str, str]) -> Iterator[Block]:
    gpus = dict.fromkeys(kernel.gpu for kernel in kernels if kernel.gpu)
    yield Heading(1, f"What limits the kernels of {name}")
    yield Paragraph(f"Diagnosed from a profile by {', on '.join(['Nsight Compute', *gpus])}.", "banner")
    rows = text.by_kernel(kernels)
    if len(kernels) > 1:
        yield Table(
            ["Kernel", ">Launches", ">Total time", "Top finding of the median launch"],
            [[named(k), f"{count:,}", duration(ns), text.top(k)] for _, k, count, ns in rows],
        )
    for position, kernel, _, _ in rows[:MOST_KERNELS]:
        yield Heading(2, [named(kernel), f", launch {position}"])
        yield from section({kernel.name: kernel}, sources, f"kernel-{position}")
        if kernel.instructions:
            yield from instructions_section.answers({"Answer": kernel.instructions})
    if len(rows) > MOST_KERNELS:
        left = counted(len(rows) - MOST_KERNELS, "lighter kernel")
        yield Paragraph(with_code(f"Left out: {left}. Choose one with `--kernel NAME`."), "note")


def named(kernel: Diagnosed) -> Code:
    return standing_for(shortened(kernel.name), kernel.demangled or kernel.name)


def section(
    kernels: Mapping[str, Diagnosed], sources: Mapping[str, str], name: str, evidence: Sequence[Link] = ()
) -> Iterator[Block]:
    """The findings are the first kernel's. The others stand beside it. In a study, `evidence` has each one's file."""
    (label, first), *others = kernels.items()
    yield Paragraph([Strong(f"{label}: "), first.verdict] if others else Strong(first.verdict), "lead")
    yield from links.cited([*_findings(first), *_spots(first, sources)], evidence[:1])
    yield from (Paragraph([Strong(f"{label}: "), kernel.verdict], "lead") for label, kernel in others)
    yield from links.cited(_side_by_side(kernels, name), evidence)


def _side_by_side(kernels: Mapping[str, Diagnosed], name: str) -> Iterator[Block]:
    first = next(iter(kernels.values()))
    if first.ceilings:
        caption = "How near each unit is to its ceiling, for the busiest ones."
        wide, narrow = (kernel_figures.ceilings(kernels, narrow=narrow) for narrow in (False, True))
        yield Figure(f"{name}-ceilings", wide, caption, narrow_svg=narrow)
    if work := roofline_figure.work_of(kernels):
        caption = (
            "The roofline, at the clocks that the launch ran at. A launch has a mark for each level of memory. "
            "A mark that is close under its level's slope, or under the flat roof, is bound by it."
        )
        yield Figure(f"{name}-roofline", roofline_figure.roofline(kernels, work), caption)
    if stalled := {label: kernel for label, kernel in kernels.items() if kernel.stalls}:
        wide, narrow = (kernel_figures.stalls(stalled, narrow=narrow) for narrow in (False, True))
        yield Figure(f"{name}-stalls", wide, "What the warps were doing: the stall reasons.", narrow_svg=narrow)
    yield Folded("Shape, work, traffic and occupancy", [_counters(kernels)])
    if limits := dict.fromkeys(limit for kernel in kernels.values() for limit in kernel.limits):
        yield Bullets([with_code(f"Limit: {limit}") for limit in limits])


def _findings(kernel: Diagnosed) -> Iterator[Block]:
    carried = any(finding.end_to_end_saving is not None for finding in kernel.findings)
    rows: list[list[Text]] = [
        [
            Code(finding.cause),
            percent(finding.saving) if finding.saving is not None else "local only",
            *[percent(finding.end_to_end_saving or 0)] * carried,
            " ".join(filter(None, [finding.summary, text.outlook(finding)])),
            finding.fix,
        ]
        for finding in (*kernel.findings, *kernel.unranked)
    ]
    if rows:
        savings = [">Saving, of the kernel", *[">Of the repetition"] * carried]
        yield Table(["Cause", *savings, "In the profile", "Usual fix"], rows)
        notes: list[Span] = ["Each saving is predicted for that one fix, up to the next ceiling. They do not add up."]
        for position, each in enumerate(kernel.findings[0].watch if kernel.findings else ()):
            notes += [", " if position else " The first should send ", Code(each.metric), f" {each.change}"]
        notes += ["."] * (len(notes) > 1)
        yield Paragraph(notes, "note")
    if cheap := [Code(finding.cause) for finding in kernel.negligible]:
        yield Paragraph(["Present, but a fix would meet another ceiling at once: ", *joined(cheap), "."])


def _spots(kernel: Diagnosed, sources: Mapping[str, str]) -> Iterator[Block]:
    def row(spot: Spot, what: str) -> list[Text]:
        line = source_line(sources, Place(spot.file, spot.line)) if spot.file and spot.line else None
        where: list[Span] = [Strong(text.place(spot))]
        where += [" ", standing_for(shortened(line, 70), line)] if line else []
        return [where, standing_for(text.opcode(spot), spot.sass), percent(spot.share.value), what]

    blamed = [spot for finding in kernel.findings[:1] for spot in finding.where[:SPOTS_SHOWN]]
    rows = [row(spot, spot.share.denominator) for spot in blamed]
    rows += [row(spot, f"all warp samples: {text.stalled(spot)}") for spot in kernel.stalled_at[:SPOTS_SHOWN]]
    if rows:
        yield Table(["Where", "Instruction", ">Share", "Of"], rows)


def _counters(kernels: Mapping[str, Diagnosed]) -> Block:
    columns = [_column(kernel) for kernel in kernels.values()]
    rows = [[term, *(column[term] or "not collected" for column in columns)] for term in columns[0]]
    return Table(["", *(label.lstrip(">") for label in kernels)], rows)


def _column(kernel: Diagnosed) -> dict[str, str]:
    threads = kernel.work.threads_per_instruction
    return {
        "Duration under ncu": duration(kernel.duration_ns) if kernel.duration_ns else "",
        "Shape": text.shape(kernel),
        "Work": text.work(kernel),
        "Threads an instruction": f"{number(threads)} of 32" if threads else "",
        **{text.LEVELS[each.level]: _moved(each) for each in kernel.traffic},
        "Occupancy": text.occupancy(kernel),
        "Issue": text.scheduler(kernel),
    }


def _moved(traffic: Traffic) -> str:
    ways = {"read": traffic.read_bytes, "written": traffic.write_bytes}
    parts = [f"{size(count)} {verb}" for verb, count in ways.items() if count is not None]
    parts = parts or ([size(traffic.bytes)] if traffic.bytes is not None else [])
    hits = f"; {percent(traffic.hit_rate.value)} of the sectors looked up hit" if traffic.hit_rate else ""
    return (", ".join(parts) + hits).lstrip("; ")
