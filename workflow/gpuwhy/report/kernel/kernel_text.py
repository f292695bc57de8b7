"""A kernel's diagnosis in words, and on a terminal."""

from collections.abc import Iterator, Sequence

from gpuwhy.analysis.instructions.pairing import file_name
from gpuwhy.analysis.kernel.demand import label
from gpuwhy.analysis.kernel.diagnosis import Diagnosed
from gpuwhy.analysis.kernel.findings import Finding, in_words, title
from gpuwhy.analysis.kernel.hotspots import Located, Spot
from gpuwhy.analysis.kernel.rules.rule import Share
from gpuwhy.analysis.kernel.stalls import meaning
from gpuwhy.analysis.samples.stalls import Line
from gpuwhy.report.render.terminal import wrapped
from gpuwhy.report.timeline.answer import NO_SUM
from gpuwhy.report.timeline.diagnosis_text import SHOWN
from gpuwhy.units import counted, duration, number, percent, scaled, shortened, size

MOST_IN_FULL = 5  # launches; a longer profile is shown by kernel
LEVELS = {"dram": "DRAM", "l2": "L2", "l1": "L1", "shared": "Shared memory"}


def share(given: Share) -> str:
    return f"{percent(given.value)} ({given.numerator} / {given.denominator})"


def place(spot: Located | Line) -> str:
    if spot.file and spot.line:
        return f"{shortened(file_name(spot.file), 40)}:{spot.line}"
    return f"+{spot.offset:#x}"


def opcode(spot: Located) -> str:
    return next((word for word in spot.sass.split() if not word.startswith("@")), "")


def stalled(spot: Spot) -> str:
    awaited = f", from the {opcode(spot.waits_for)} at {place(spot.waits_for)}" if spot.waits_for else ""
    return meaning(spot.reason or "unknown") + awaited


def outlook(finding: Finding) -> str:
    """What becomes of the kernel after the fix."""
    parts = [f"Then {label(finding.next_ceiling)} would limit it."] if finding.next_ceiling else []
    if finding.bounded_by:
        alone = percent(finding.unbounded_saving or 0)
        parts.append(f"Alone it would save {alone}, but {in_words(finding.bounded_by)} must be fixed first.")
    return " ".join(parts)


def shape(kernel: Diagnosed) -> str:
    given = kernel.shape
    dimensions = {"grid": given.grid, "block": given.block}
    parts = [f"{name} {'×'.join(map(str, sizes))}" for name, sizes in dimensions.items() if sizes]
    parts += [f"{number(given.registers)} registers a thread"] if given.registers else []
    parts += [f"{size(given.shared_bytes)} of shared memory a block"] if given.shared_bytes else []
    return ", ".join([*parts, *([f"{number(given.waves)} waves"] if given.waves else [])])


def work(kernel: Diagnosed) -> str:
    given = kernel.work
    counts = {
        "threads": given.threads,
        "warp instructions": given.instructions,
        "matrix operations": given.matrix_flops,
    }
    counts |= {f"{precision.upper()} operations": count for precision, count in given.flops.items()}
    return ", ".join(f"{scaled(count)} {noun}" for noun, count in counts.items() if count)


def traffic(kernel: Diagnosed) -> str:
    return ", ".join(f"{LEVELS[each.level]} {size(each.bytes)}" for each in kernel.traffic if each.bytes)


def occupancy(kernel: Diagnosed) -> str:
    given = kernel.occupancy
    shares = {"achieved": given.achieved, "theoretical": given.theoretical}
    parts = [f"{percent(each.value)} {name}" for name, each in shares.items() if each]
    text = f"{' and '.join(parts)}, of an SM's warp slots" if parts else ""
    if given.theoretical and given.theoretical.value < 1 and given.limited_by:
        text = f"{text}; limited by {' and '.join(given.limited_by)}"
    if given.ncu_estimate and (gaps := given.ncu_estimate.launches):
        named = (f"{shortened(gap.name or 'launch ' + gap.launch)} {percent(gap.theoretical)}" for gap in gaps)
        text = f"{text}; far below the theoretical of {', '.join(named)}"
    return text


def scheduler(kernel: Diagnosed) -> str:
    given = kernel.scheduler
    if given.active_warps is None or given.eligible_warps is None or given.issue_rate is None:
        return ""
    return (
        f"{number(given.eligible_warps)} of a scheduler's {number(given.active_warps)} warps are ready to run, and "
        f"it issues an instruction in {percent(given.issue_rate.value)} of its active cycles"
    )


def by_kernel(kernels: Sequence[Diagnosed]) -> list[tuple[int, Diagnosed, int, float]]:
    """Each kernel's median launch, with its position, and the count and total time of all. The heaviest is first."""
    groups: dict[str, list[tuple[int, Diagnosed]]] = {}
    for position, kernel in enumerate(kernels):
        groups.setdefault(f"{kernel.demangled} {shape(kernel)}", []).append((position, kernel))
    rows = []
    for group in groups.values():
        group.sort(key=lambda pair: pair[1].duration_ns or 0)
        rows.append((*group[len(group) // 2], len(group), sum(kernel.duration_ns or 0 for _, kernel in group)))
    return sorted(rows, key=lambda row: -row[3])


def top(kernel: Diagnosed) -> str:
    if findings := kernel.findings:
        return f"{in_words(findings[0].cause)} {percent(findings[0].saving or 0)}"
    return "near the GPU's limit" if kernel.near_roof else "no finding"


def terminal(name: str, kernels: Sequence[Diagnosed]) -> str:
    gpus = dict.fromkeys(kernel.gpu for kernel in kernels if kernel.gpu)
    lines = [f"{name}: {', '.join([counted(len(kernels), 'launch', 'launches'), *gpus])}"]
    shown = list(enumerate(kernels))
    if len(kernels) > MOST_IN_FULL:
        rows = by_kernel(kernels)
        lines += ["", "By kernel and shape, with the top finding of the median launch:"]
        lines += [
            f"  {duration(total_ns):>9}  {count:>4} × {shortened(kernel.name, 50)}: {top(kernel)}"
            for _, kernel, count, total_ns in rows
        ]
        lines += ["The heaviest follows; choose another with --kernel NAME."] if len(rows) > 1 else []
        shown = [rows[0][:2]]
    for position, kernel in shown:
        lines += ["", *_launch(position, kernel)]
    limits = dict.fromkeys(limit for _, kernel in shown for limit in kernel.limits)
    lines += [*[""] * bool(limits), *(f"Limit: {limit}" for limit in limits)]
    return "\n".join(wrapped(line, hanging=5) for line in lines)


def _named(finding: Finding) -> str:
    words = title(finding.cause)
    return words if words == finding.cause else f"{words} ({finding.cause})"


def _launch(position: int, kernel: Diagnosed) -> Iterator[str]:
    about = [duration(kernel.duration_ns) if kernel.duration_ns else "", shape(kernel)]
    yield f"[{position}] {shortened(kernel.name)}: {', '.join(filter(None, about))}".rstrip(": ")
    yield kernel.verdict
    for rank, finding in enumerate(kernel.findings):
        yield f"  {rank + 1}. {_named(finding)}: {percent(finding.saving or 0)} less time"
        yield f"     {finding.summary} {outlook(finding) * bool(rank or finding.bounded_by)}"
        if rank == 0 and (spots := finding.where[:SHOWN]):
            where = ", ".join(f"{place(s)} {opcode(s)} {percent(s.share.value)}" for s in spots)
            yield f"     Where, as shares of {spots[0].share.denominator}: {where}."
        if rank == 0:
            yield f"     Fix: {finding.fix}"
    yield from [NO_SUM] * (len(kernel.findings) > 1)
    for finding in kernel.unranked:
        local = f" Its size is {share(finding.local)}." if finding.local else ""
        yield f"  {_named(finding)}, with no saving predicted: {finding.summary}{local}"
    facts = {
        "Present, but a fix gains next to nothing": ", ".join(in_words(each.cause) for each in kernel.negligible),
        "Work": work(kernel),
        "Memory traffic": traffic(kernel),
        "Busiest units, as shares of their peak": ", ".join(
            f"{each.label} {percent(each.utilisation.value)}" for each in kernel.ceilings[:SHOWN]
        ),
        "Occupancy": occupancy(kernel),
        "Scheduling": scheduler(kernel),
        "What warps spend their cycles on": "; ".join(
            f"{percent(each.share.value)} {each.meaning}" for each in kernel.stalls[:SHOWN]
        ),
        "Where warps wait, as shares of all samples": "; ".join(
            f"{percent(spot.share.value)} at {place(spot)}, {stalled(spot)}" for spot in kernel.stalled_at[:2]
        ),
        "Instructions": "; ".join(
            f"{name.replace('_', ' ')}: {answer.verdict}" for name, answer in (kernel.instructions or {}).items()
        ),
    }
    yield from (f"{term}: {text}." for term, text in facts.items() if text)
