"""Where warps wait and why: by reason, by kernel, and by source line."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from gpuwhy.analysis.kernel.hotspots import Awaited
from gpuwhy.analysis.kernel.stalls import meaning
from gpuwhy.analysis.samples.blame import Blame
from gpuwhy.analysis.samples.totals import Amount, Spot, Totals, summed
from gpuwhy.formats import sass
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.samples import Code, Function
from gpuwhy.units import counted, percent

SCHEMA_VERSION = 1
MOST_LINES = 20  # of a kernel
FEW_SAMPLES = 1000  # a share of this many is known to about 3 points
FEW_WINDOWS = 5
Key = TypeVar("Key", bound=Hashable)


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
    waits_for: Awaited | None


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


@dataclass(frozen=True)
class Stalls:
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


def stalls(totals: Totals, code: Code) -> Stalls:
    spots = [pair for spots in totals.by_function.values() for pair in spots.items()]
    whole = summed(amount for _, amount in spots)
    return Stalls(
        gpus=sorted(totals.gpus),
        processes=len(totals.processes),
        slices=totals.slices,
        start_ns=totals.start_ns,
        end_ns=totals.end_ns,
        covered_ns=totals.covered_ns,
        sampled_ns=totals.sampled_ns,
        cost_ns=totals.cost_ns,
        samples=whole.samples,
        cycles=whole.cycles,
        dropped=totals.counts["dropped"] + totals.counts["overflowed"],
        reasons=_reasons(spots),
        kernels=[_kernel(function, totals.by_function[function], code, whole) for function in totals.ranked()],
        limits=list(_limits(totals, whole)),
    )


def blame_of(function: Function, code: Code) -> Blame | None:
    found = [
        each for each in sass.functions(code.listings.get(Code.key(function), "")) if each.mangled == function.mangled
    ]
    return Blame(found[0].instructions) if found else None


def _grouped(spots: Iterable[tuple[Spot, Amount]], key: Callable[[Spot], Key]) -> list[tuple[Key, dict[Spot, Amount]]]:
    """The heaviest first."""
    groups: dict[Key, dict[Spot, Amount]] = defaultdict(lambda: defaultdict(Amount))
    for spot, amount in sorted(spots, key=lambda pair: pair[0]):
        groups[key(spot)][spot].add(amount)
    return sorted(groups.items(), key=lambda group: -summed(group[1].values()).cycles)


def _reasons(spots: Iterable[tuple[Spot, Amount]]) -> list[Reason]:
    amounts = [(reason, summed(own.values())) for reason, own in _grouped(spots, lambda spot: spot[1])]
    cycles = sum(amount.cycles for _, amount in amounts) or 1
    return [
        Reason(reason, meaning(reason), each.cycles / cycles, each.samples, each.cycles) for reason, each in amounts
    ]


def _kernel(function: Function, spots: Mapping[Spot, Amount], code: Code, whole: Amount) -> Kernel:
    own, blame, limit = summed(spots.values()), blame_of(function, code), code.limits.get(Code.key(function))

    def place(spot: Spot) -> sass.Place | int:
        instruction = blame and blame.at(spot[0])
        return (instruction and instruction.place) or spot[0]

    def line(where: sass.Place | int, here: Mapping[Spot, Amount]) -> Line:
        _, of_reason = _grouped(here.items(), lambda spot: spot[1])[0]
        (offset, reason), amount = max(of_reason, key=lambda spot: of_reason[spot].cycles), summed(here.values())
        instruction, awaited = (blame.at(offset), blame.awaited(offset, reason)) if blame else (None, None)
        file, number = (None, None) if isinstance(where, int) else where
        share, text = amount.cycles / (own.cycles or 1), instruction.text if instruction else None
        return Line(file, number, share, amount.samples, reason, offset, text, _awaited(awaited) if awaited else None)

    lines = [line(*group) for group in _grouped(spots.items(), place)[:MOST_LINES]] if blame or limit else []
    if blame and not any(each.file for each in lines):
        limit = "it has no source lines; compile it with -lineinfo"
    full_name = code.names.get(function.mangled, function.mangled)
    share, reasons = own.cycles / (whole.cycles or 1), _reasons(spots.items())
    return Kernel(
        kernel_name(full_name), full_name, function.mangled, share, own.samples, own.cycles, reasons, lines, limit
    )


def _awaited(instruction: sass.Instruction) -> Awaited:
    file, line = instruction.place or (None, None)
    return Awaited(file, line, instruction.offset, instruction.text)


def _limits(totals: Totals, whole: Amount) -> Iterator[str]:
    counts = totals.counts
    taken = max(counts["total"], whole.samples + counts["dropped"] + counts["unattributed"] + counts["overflowed"])
    if counts["dropped"]:
        share = percent(counts["dropped"] / taken)
        yield f"The GPU dropped {counted(counts['dropped'], 'sample')}, {share} of all; a longer period drops fewer."
    if counts["full_buffers"]:
        yield f"The GPU's buffer filled {counted(counts['full_buffers'], 'time')}, and lost all; use a longer period."
    if counts["discarded_records"]:
        yield f"CUPTI discarded {counted(counts['discarded_records'], 'record')} at windows' ends; use a longer period."
    if counts["overflowed"]:
        yield f"{counted(counts['overflowed'], 'sample')} found no room in a slice's table; use shorter slices."
    if counts["unattributed"] and (share := percent(counts["unattributed"] / taken)) != percent(0):
        yield f"{share} of all samples are in no share: CUPTI can't name the driver's kernels, or another context's."
    if whole.samples < FEW_SAMPLES:
        yield f"With {counted(whole.samples, 'sample')}, the shares are rough."
    if totals.slices < FEW_WINDOWS and 2 * totals.sampled_ns < totals.covered_ns:
        yield f"With {counted(totals.slices, 'window')}, a program whose work varies may be shown at an unusual moment."
