"""A kernel's diagnosis as part of a page: one launch, or a launch beside its fixed variant's."""

from collections.abc import Iterator, Mapping, Sequence

from gpuwhy.analysis.instructions.pairing import source_line
from gpuwhy.analysis.kernel import findings
from gpuwhy.analysis.kernel.description import Traffic
from gpuwhy.analysis.kernel.diagnosis import Diagnosed
from gpuwhy.analysis.kernel.findings import Finding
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
    as_sections,
    joined,
    with_code,
)
from gpuwhy.report.render.full_names import cut, standing_for
from gpuwhy.report.study import links
from gpuwhy.units import counted, duration, number, percent, shortened, size

MOST_KERNELS = 12  # on a page of its own
SPOTS_SHOWN = 3
LONGEST_LINE = 70  # characters of source
_SPOT_HEADERS = ("Where", "Instruction", ">Share", "Of")


def page(name: str, kernels: Sequence[Diagnosed], sources: Mapping[str, str]) -> Iterator[Block]:
    gpus = dict.fromkeys(kernel.gpu for kernel in kernels if kernel.gpu)
    yield Heading(1, f"What limits the kernels of {name}")
    yield Paragraph(f"Diagnosed from a profile by {', on '.join(['Nsight Compute', *gpus])}.", "note")
    rows = text.by_kernel(kernels)
    for at, (position, kernel, _, _) in enumerate(rows[:MOST_KERNELS]):
        title: list[Span] = [named(kernel), f", launch {position}"]
        if at == 0:
            taken = f", which takes {duration(kernel.duration_ns)}" if kernel.duration_ns else ""
            yield Heading(3, ["The kernel with the most time: " * (len(rows) > 1), *title, taken])
            yield from summary({kernel.name: kernel}, sources)
            yield from as_sections(_of_one(kernel, position))
            yield from (Heading(2, "All kernels", is_open=True), _all(rows)) if kernels[1:] else ()
        else:
            yield from (Heading(2, title), *summary({kernel.name: kernel}, sources), *_of_one(kernel, position))
    if len(rows) > MOST_KERNELS:
        left = counted(len(rows) - MOST_KERNELS, "lighter kernel")
        yield Paragraph(with_code(f"Left out: {left}. Choose one with `--kernel NAME`."), "note")


def _all(rows: Sequence[tuple[int, Diagnosed, int, float]]) -> Table:
    return Table(
        ["Kernel", ">Launches", ">Total time", "Top finding of the median launch"],
        [[named(kernel), f"{count:,}", duration(ns), text.top(kernel)] for _, kernel, count, ns in rows],
    )


def _of_one(kernel: Diagnosed, position: int) -> Iterator[Folded]:
    yield from _side_by_side({kernel.name: kernel}, f"kernel-{position}")
    if kernel.instructions:
        yield Folded("Instructions", list(instructions_section.answers({"Answer": kernel.instructions})))


def named(kernel: Diagnosed) -> Code:
    return standing_for(shortened(kernel.name), kernel.demangled or kernel.name)


def section(
    kernels: Mapping[str, Diagnosed], sources: Mapping[str, str], name: str, evidence: Sequence[Link] = ()
) -> Iterator[Block]:
    """The findings are the first kernel's. The others stand beside it. In a study, `evidence` has each one's file."""
    yield from links.cited(summary(kernels, sources), evidence[:1])
    yield from links.cited(_side_by_side(kernels, name), evidence)


def summary(kernels: Mapping[str, Diagnosed], sources: Mapping[str, str]) -> Iterator[Block]:
    """What is slow in the first, what to change, and what that gains."""
    (label, first), *others = kernels.items()
    yield Paragraph([Strong(f"{label}: "), first.verdict] if others else first.verdict, "lead")
    yield from (*kernel_figures.split(first), *cards(first, sources))
    if spots := [_spot(spot, sources, f"all warp samples: {text.stalled(spot)}") for spot in first.stalled_at]:
        yield Folded("The instructions where warps wait most", [Table(_SPOT_HEADERS, spots[:SPOTS_SHOWN])])
    yield from (Paragraph([Strong(f"{label}: "), kernel.verdict], "lead") for label, kernel in others)


def _side_by_side(kernels: Mapping[str, Diagnosed], name: str) -> Iterator[Folded]:
    first = next(iter(kernels.values()))
    if first.ceilings:
        caption = "How near the GPU's busiest units are to the most that they can do."
        wide, narrow = (kernel_figures.ceilings(kernels, narrow=narrow) for narrow in (False, True))
        yield Folded("The busiest units", [Figure(f"{name}-ceilings", wide, caption, narrow_svg=narrow)], True)
    if work := roofline_figure.work_of(kernels):
        caption = (
            "The roofline, at the clocks that the launch ran at. A launch has a mark for each level of memory. "
            "A mark that is close under its level's slope, or under the flat roof, is bound by it."
        )
        yield Folded("Roofline", [Figure(f"{name}-roofline", roofline_figure.roofline(kernels, work), caption)], True)
    if len(stalled := {label: kernel for label, kernel in kernels.items() if kernel.stalls}) > 1:
        wide, narrow = (kernel_figures.stalls(stalled, narrow=narrow) for narrow in (False, True))
        figure = Figure(f"{name}-stalls", wide, "What the warps were doing: the stall reasons.", narrow_svg=narrow)
        yield Folded("What the warps wait for", [figure], True)
    yield Folded("Shape, work, traffic and occupancy", [_counters(kernels)])
    if limits := dict.fromkeys(limit for kernel in kernels.values() for limit in kernel.limits):
        yield Folded("What the profile can't show", [Bullets(list(map(with_code, limits)))], True)


def cards(kernel: Diagnosed, sources: Mapping[str, str] | None) -> Iterator[Block]:
    """One for each finding. With no `sources`, they leave out the instructions that are to blame."""
    found = (*kernel.findings, *kernel.unranked)
    for at, finding in enumerate(found):
        blocks: list[Block] = [
            Paragraph([Strong("What is slow:"), " ", *with_code(finding.summary)]),
            Paragraph([Strong("What to change:"), " ", *with_code(f"{finding.fix} {text.outlook(finding)}".strip())]),
        ]
        if sources is not None and finding.where:
            spots = [_spot(spot, sources, spot.share.denominator) for spot in finding.where[:SPOTS_SHOWN]]
            blocks.append(Table(_SPOT_HEADERS, spots))
        if watched := [span for each in finding.watch for span in (", ", Code(each.metric), f" {each.change}")]:
            blocks.append(Folded("How to check the fix", [Paragraph(["It should send ", *watched[1:], "."])]))
        name = Strong(f"{at + 1}. {findings.title(finding.cause)}")
        yield Folded(
            [name, " (", Code(finding.cause), "). Predicted gain: ", Strong(_gain(kernel, finding))],
            blocks,
            at == 0,
            kernel_figures.COLOURS[0],
        )
    if len(kernel.findings) > 1:
        yield Paragraph("Each gain is predicted for that fix alone, so the gains do not add up.", "note")
    if cheap := [Code(finding.cause) for finding in kernel.negligible]:
        yield Paragraph(["Found, but not worth fixing, since another limit is next: ", *joined(cheap), "."], "note")


def _gain(kernel: Diagnosed, finding: Finding) -> str:
    if finding.saving is None:
        return "unknown for the kernel as a whole"
    gain = f"{percent(finding.saving)} of the kernel's time"
    if before_ns := kernel.duration_ns:
        gain = f"{duration(before_ns)} → {duration(before_ns * (1 - finding.saving))}, {gain}"
    whole = finding.end_to_end_saving
    return gain if whole is None else f"{gain}, and {percent(whole)} of a repetition's"


def _spot(spot: Spot, sources: Mapping[str, str], what: str) -> list[Text]:
    line = source_line(sources, Place(spot.file, spot.line)) if spot.file and spot.line else None
    where: list[Span] = [Strong(text.place(spot))]
    where += [" ", cut(line, LONGEST_LINE)] if line else []
    return [where, standing_for(text.opcode(spot), spot.sass), percent(spot.share.value), what]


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
