"""Each thread loads a few bytes at a time, so too little is in flight, at too many instructions a byte."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpuwhy.analysis.kernel import calibration, traffic, waits
from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.kernel import Kernel, Step
from gpuwhy.analysis.kernel.rules.rule import Found, Share
from gpuwhy.analysis.kernel.traffic import ratio
from gpuwhy.units import number, percent

NEEDS = (m.requests("global", "ld"), m.sectors("global", "ld"), m.INSTRUCTIONS)
SAVING_NEEDS = (*calibration.WAITS, m.ACHIEVED, m.GRID, m.BLOCK)
PARENTS = ("small_grid", "tail_effect", "theoretical_occupancy", "achieved_occupancy")  # more warps do the same job
WATCH = {m.requests("global", "ld"): "down", m.INSTRUCTIONS: "down", m.DRAM_THROUGHPUT: "up"}
LABEL = "narrow loads"
FIX = "Load and store 16 bytes a thread, as float4 or uint4, from aligned addresses."

VECTOR_BYTES, WORD_BYTES = 16, 4
LEAST_SHARE = 0.4  # of the loads
MOST_GAIN = 8.0  # in bytes in flight: beyond it, wider loads wait on each other
OVERHEAD = 6  # the instructions that find a load's address, store its result and go round its loop
WARP_OVERHEAD = 10  # and those that start and end a thread


def _is_narrow(step: Step) -> bool:
    """Only a load whose threads read one unbroken run can be widened. A broadcast or a gather can't."""
    instruction, width = step.instruction, step.instruction.bytes_per_thread or VECTOR_BYTES
    if instruction.opcode not in ("LDG", "LD") or width >= VECTOR_BYTES:
        return False
    dense = step.count("thread_inst_executed_true") * width / m.SECTOR_BYTES
    return 0.9 * dense <= step.count(m.SECTORS) <= 1.3 * dense


def _widenable(kernel: Kernel) -> dict[int, Step]:
    """By offset. A load whose address was itself loaded must wait for that, however dense it turns out to be."""
    loaded: set[str] = set()
    found: dict[int, Step] = {}
    for step in [*kernel.steps, *kernel.steps]:  # twice, for an address that the last round of a loop loaded
        each = step.instruction
        follows = any(name[0] == "R" for name in each.reads & loaded)
        found.pop(each.offset, None)
        if _is_narrow(step) and not follows:
            found[each.offset] = step
        loaded = loaded | each.writes if follows or waits.is_far(each) else loaded - each.writes
    return found


def _packed(kernel: Kernel, narrow: Mapping[int, Step]) -> Iterator[tuple[Step, float]]:
    """Bitwise work on bytes and halves is done a word at a time once they are loaded so. Gives the executions saved."""
    widths: dict[str, int] = {}
    for step in kernel.steps:
        each = step.instruction
        width = (each.bytes_per_thread or WORD_BYTES) if each.offset in narrow else WORD_BYTES
        if each.opcode in ("LOP3", "POPC"):
            width = max((widths.get(name, WORD_BYTES) for name in each.reads if name[0] == "R"), default=WORD_BYTES)
            yield step, step.count() * max(1 - width / WORD_BYTES, 0)
        widths |= dict.fromkeys(each.writes, WORD_BYTES if each.opcode == "POPC" else width)


def apply(kernel: Kernel, parents: Mapping[str, float]) -> Found | None:
    loads = kernel[m.requests("global", "ld")]
    steps = _widenable(kernel)
    narrow, width = _counted(list(steps.values())) if kernel.steps else _guessed(kernel, loads)
    if not narrow or narrow < LEAST_SHARE * loads or width > 0.6 * VECTOR_BYTES:
        return None
    removed = narrow * (1 - width / VECTOR_BYTES)
    kept = 1 - ratio(removed, loads)
    packed = list(_packed(kernel, steps))
    counts = sum(saved for step, saved in packed if waits.is_special(step.instruction))
    special = 1 - ratio(counts, kernel.executed(waits.is_special)) if counts else 1.0

    def fixed(demand: Demand) -> Demand:
        # A thread that loads once takes over its neighbours' work. One that loops goes round fewer times.
        merged = kept if demand.trips <= 1.5 * kernel.warps and not demand.barriers else 1.0
        shed = removed * OVERHEAD + kernel.warps * (1 - merged) * WARP_OVERHEAD + sum(saved for _, saved in packed)
        fewer = demand.with_instructions(max(1 - shed / kernel[m.INSTRUCTIONS], kept), "fma", "fp64", "xu", "tensor")
        in_shared = ratio(kernel.get(m.SHARED_WAVEFRONTS) * traffic.wavefront_ns(kernel), demand.busy_ns.get("l1", 0))
        lines = max(kept, min(width / WORD_BYTES, 1))  # at 4 bytes a thread, a request is already a whole line
        return replace(
            fewer.scaled(blocks=merged, xu=special, l1=in_shared + (1 - in_shared) * lines, l2=lines**0.5),
            trips=demand.trips * max(kept, 1 / MOST_GAIN),
            turnaround_ns=demand.turnaround_ns * merged,
        )

    return Found(
        f"{percent(ratio(narrow, loads))} of the global loads fetch {number(width)} of the {VECTOR_BYTES} bytes that "
        "a thread can fetch at once.",
        Share(1 - kept, "loads that vectors would replace", "global loads"),
        fixed,
        blame=lambda step: step.count() * (step.instruction.offset in steps),
        blamed="narrow loads",
    )


def _counted(steps: list[Step]) -> tuple[float, float]:
    """How many loads could be wider, and their mean bytes a thread."""
    count = sum(step.count() for step in steps)
    return count, sum(step.count() * (step.instruction.bytes_per_thread or 0) for step in steps) / max(count, 1)


def _guessed(kernel: Kernel, loads: float) -> tuple[float, float]:
    """Sectors a request are bytes a thread, where none is wasted. Loads that mostly hit L1 are broadcasts, or reuse."""
    streaming = kernel.get(m.L2_READ) >= 0.5 * kernel[m.sectors("global", "ld")] * m.SECTOR_BYTES
    dense = kernel.has(m.SECTORS) and kernel.get(m.IDEAL_SECTORS) >= calibration.DENSE * kernel[m.SECTORS]
    width = kernel[m.sectors("global", "ld")] / max(loads, 1)
    alike = any(abs(width / each - 1) < 0.05 for each in (1, 2, 4, 8))  # else some are indices, or a window's edge
    return (loads if dense and streaming and alike else 0), width
