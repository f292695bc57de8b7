"""PC samples in words, for the terminal and for a study's report."""

from collections.abc import Iterator
from typing import TypeVar

from gpuwhy.analysis.kernel.stalls import meaning
from gpuwhy.analysis.samples.changes import Change, changes
from gpuwhy.analysis.samples.stalls import Kernel, Line, Reason, Stalls
from gpuwhy.report.kernel.kernel_text import place
from gpuwhy.units import counted, duration, percent, printable, scaled, shortened

KERNELS_SHOWN = 5
SHOWN = 4  # reasons, or lines of a kernel
LEAST_SHARE = 0.02
SHARES = "A share is of the sampled warps' cycles, weighted by the share of time that was sampled."
Row = TypeVar("Row", Reason, Line, Kernel)


def coverage(stalls: Stalls) -> str:
    processes = f", in {stalls.processes:,} processes" * (stalls.processes > 1)
    return (
        f"{counted(stalls.samples, 'sample')} on {' and '.join(stalls.gpus)}, "
        f"from {duration(stalls.sampled_ns)} of {duration(stalls.covered_ns)}{processes}; "
        f"{stalls.dropped:,} dropped."
    )


def top(rows: list[Row], most: int = SHOWN) -> list[Row]:
    return [row for rank, row in enumerate(rows[:most]) if rank == 0 or row.share >= LEAST_SHARE]


def why(row: Reason | Line | Change) -> str:
    return f"{meaning(row.reason)} ({row.reason})"


def terminal(name: str, stalls: Stalls, old: Stalls | None = None) -> str:
    return "\n".join(map(printable, _lines(name, stalls, old)))


def _lines(name: str, stalls: Stalls, old: Stalls | None) -> Iterator[str]:
    yield f"{name}: {coverage(stalls)}"
    if 2 * stalls.sampled_ns < stalls.covered_ns:
        yield f"The sampler puts its own cost at {duration(stalls.cost_ns)}, for {counted(stalls.slices, 'burst')}."
    if stalls.kernels:
        yield "Warps are:"
    yield from (f"  {percent(row.share):>6}  {why(row)}" for row in top(stalls.reasons))
    for kernel in top(stalls.kernels, KERNELS_SHOWN):
        yield f"{shortened(kernel.name)}, {percent(kernel.share)} of all. Of its own:"
        for row in top(kernel.lines):
            yield f"  {percent(row.share):>6}  {place(row)}: {why(row)}"
            if row.sass:
                yield f"{'':10}at   {row.sass}"
            if awaited := row.waits_for:
                yield f"{'':10}for  {awaited.sass}, at {place(awaited)}"
        yield from (f"  {percent(row.share):>6}  {why(row)}" for row in top(kernel.reasons) if not kernel.lines)
        if kernel.limit:
            yield f"  Limit: {kernel.limit}."
    if old:
        yield from _compared(stalls, old)
    yield SHARES
    yield from (f"Limit: {limit}" for limit in stalls.limits)


def _compared(new: Stalls, old: Stalls) -> Iterator[str]:
    yield f"Against {coverage(old)}"
    yield "The largest changes, in cycles a second and in share of all:"
    for row in [row for row in changes(new, old) if row.kernel][: 2 * SHOWN]:
        rates = f"{scaled(row.old_cycles_per_s)} → {scaled(row.new_cycles_per_s)}"
        shares = f"{percent(row.old_share)} → {percent(row.new_share)}"
        yield f"  {shortened(row.kernel or '', 40)}, {why(row)}: {rates}; {shares}"
    yield from (f"Limit of the old samples: {limit}" for limit in old.limits)
