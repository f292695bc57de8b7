"""Where warps wait and why: by reason, by kernel, and by source line."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gpuwhy.analysis.kernel.blame import Blame
from gpuwhy.analysis.kernel.hotspots import Hot, Located, by_reason, hottest, located, waits_for
from gpuwhy.analysis.kernel.stalls import meaning
from gpuwhy.analysis.samples.totals import Amounts, Totals
from gpuwhy.formats import sass
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.samples import Code, Function
from gpuwhy.units import counted, percent

SCHEMA_VERSION = 1
MOST_LINES = 20  # of a kernel
FEW_SAMPLES = 1000  # a share of this many is known to about 3 points
FEW_WINDOWS = 5


@dataclass(frozen=True)
class Reason:
    reason: str
    meaning: str
    share: float  # of its holder's cycles
    samples: int
    cycles: float


@dataclass(frozen=True)
class Line:
    """A source line, by its top reason's heaviest instruction. With no line information, one instruction."""

    file: str | None
    line: int | None
    share: float  # of its kernel's cycles
    samples: int
    reason: str
    offset: int
    sass: str | None
    waits_for: Located | None


@dataclass(frozen=True)
class Kernel:
    name: str
    full_name: str
    mangled: str
    share: float  # of all kernels' cycles
    samples: int
    cycles: float
    reasons: list[Reason]
    lines: list[Line]
    limit: str | None


@dataclass(frozen=True, kw_only=True)
class Stalls:
    """As `gpuwhy stalls --json` prints them."""

    schema_version: int = SCHEMA_VERSION
    kind: Literal["samples"] = "samples"
    gpus: list[str]
    processes: int
    slices: int
    start_ns: int
    end_ns: int
    covered_ns: int
    sampled_ns: int
    cost_ns: int  # as the sampler charges it
    samples: int
    cycles: float
    dropped: int
    reasons: list[Reason]
    kernels: list[Kernel]
    limits: list[str]


@dataclass(frozen=True, kw_only=True)
class StudyStalls(Stalls):
    """What a study's stalls stage stores."""

    repetitions: int
    warmed: bool  # whether the samples are of the marked repetitions alone


def stalls(totals: Totals, code: Code) -> Stalls:
    reasons = _reasons(*totals.by_function.values())
    samples, cycles = sum(each.samples for each in reasons), sum((each.cycles for each in reasons), 0.0)
    return Stalls(
        gpus=sorted(totals.gpus),
        processes=len(totals.processes),
        slices=totals.slices,
        start_ns=totals.start_ns,
        end_ns=totals.end_ns,
        covered_ns=totals.covered_ns,
        sampled_ns=totals.sampled_ns,
        cost_ns=totals.cost_ns,
        samples=samples,
        cycles=cycles,
        dropped=totals.counts["dropped"] + totals.counts["overflowed"],
        reasons=reasons,
        kernels=[_kernel(function, totals.by_function[function], code, cycles) for function in totals.ranked()],
        limits=list(_limits(totals, samples)),
    )


def blame_of(function: Function, code: Code) -> Blame:
    listed = sass.functions(code.listings.get(Code.key(function), ""))
    return Blame(next((each.instructions for each in listed if each.mangled == function.mangled), ()))


def _reasons(*kernels: Amounts) -> list[Reason]:
    samples, cycles = by_reason(*(each.samples for each in kernels)), by_reason(*(each.cycles for each in kernels))
    whole = sum(cycles.values()) or 1
    return [Reason(name, meaning(name), own / whole, int(samples[name]), own) for name, own in cycles.items()]


def _kernel(function: Function, amounts: Amounts, code: Code, all_cycles: float) -> Kernel:
    cycles, blame, limit = sum(amounts.cycles.values()), blame_of(function, code), code.limits.get(Code.key(function))

    def line(hot: Hot) -> Line:
        at, share = located(hot.instruction), hot.weight / (cycles or 1)
        samples = sum(amounts.samples[key] for key in hot.weights)
        return Line(at.file, at.line, share, samples, hot.reason, at.offset, at.sass or None, waits_for(blame, hot))

    lines = [line(hot) for hot in hottest(blame, amounts.cycles)[:MOST_LINES]] if blame.code or limit else []
    if blame.code and not any(each.file for each in lines):
        limit = "it has no source lines; compile it with -lineinfo"
    full_name = code.names.get(function.mangled, function.mangled)
    share, samples, reasons = cycles / (all_cycles or 1), amounts.samples.total(), _reasons(amounts)
    return Kernel(kernel_name(full_name), full_name, function.mangled, share, samples, cycles, reasons, lines, limit)


def _limits(totals: Totals, samples: int) -> Iterator[str]:
    counts = totals.counts
    taken = max(counts["total"], samples + counts["dropped"] + counts["unattributed"] + counts["overflowed"])
    if counts["dropped"]:
        share = percent(counts["dropped"] / taken)
        yield f"The GPU dropped {counted(counts['dropped'], 'sample')}, {share} of all; a longer period drops fewer."
    if counts["full_buffers"]:
        yield f"The GPU's buffer filled {counted(counts['full_buffers'], 'time')}, and lost all; use a longer period."
    if counts["discarded_records"]:
        yield f"CUPTI discarded {counted(counts['discarded_records'], 'record')} at pauses; use a longer period."
    if counts["overflowed"]:
        yield f"{counted(counts['overflowed'], 'sample')} found no room in a slice's table; use shorter slices."
    if counts["unattributed"] and (share := percent(counts["unattributed"] / taken)) != percent(0):
        yield f"{share} of all samples are left out: CUPTI can't name the driver's kernels, or another context's."
    if samples < FEW_SAMPLES:
        yield f"With {counted(samples, 'sample')}, the shares are rough."
    if totals.slices < FEW_WINDOWS and 2 * totals.sampled_ns < totals.covered_ns:
        yield f"With {counted(totals.slices, 'window')}, a program whose work varies may be shown at an unusual moment."
