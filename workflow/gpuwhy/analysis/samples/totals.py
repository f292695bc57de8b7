"""Add slices up. Each sample is weighted by its period and by the share of its slice's time that was sampled."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuwhy.formats.samples import Function, Slice


@dataclass
class Amounts:
    """One kernel's, by an instruction's offset and a stall reason."""

    samples: Counter[tuple[int, str]] = field(default_factory=Counter)
    # The estimate for all of the time covered.
    cycles: dict[tuple[int, str], float] = field(default_factory=lambda: defaultdict(float))


@dataclass
class Totals:
    by_function: dict[Function, Amounts] = field(default_factory=lambda: defaultdict(Amounts))
    counts: Counter[str] = field(default_factory=Counter)
    gpus: set[str] = field(default_factory=set)
    processes: set[int] = field(default_factory=set)
    slices: int = 0
    start_ns: int = 0
    end_ns: int = 0
    covered_ns: int = 0  # these three are summed over the processes
    sampled_ns: int = 0
    cost_ns: int = 0

    def ranked(self) -> list[Function]:
        cycles = {function: sum(amounts.cycles.values()) for function, amounts in self.by_function.items()}
        return sorted(cycles, key=lambda function: (-cycles[function], function))


def add_up(slices: Iterable[Slice]) -> Totals:
    totals = Totals()
    for each in slices:
        totals.start_ns = min(totals.start_ns, each.start_ns) if totals.slices else each.start_ns
        totals.end_ns = max(totals.end_ns, each.end_ns)
        totals.slices += 1
        totals.covered_ns += each.end_ns - each.start_ns
        totals.sampled_ns += each.sampled_ns
        totals.cost_ns += each.cost_ns
        totals.counts.update(each.counts)
        totals.gpus.add(each.gpu)
        totals.processes.add(each.process)
        for function, offset, reason, samples in each.samples:
            amounts = totals.by_function[function]
            amounts.samples[offset, reason] += samples
            amounts.cycles[offset, reason] += samples * each.cycles_per_sample
    return totals
