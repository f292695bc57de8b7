"""Costs that a program pays once: module loading, JIT, first calls, set-up, and the profiler's own."""

import re
from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.timeline.model import overheads
from gpuwhy.analysis.timeline.model.call_roles import ALLOCATIONS, SYNCS, Role
from gpuwhy.analysis.timeline.model.columns import Calls
from gpuwhy.analysis.timeline.model.dependencies import STAGED_BYTES
from gpuwhy.analysis.timeline.model.events import Events
from gpuwhy.analysis.timeline.model.overheads import Overhead
from gpuwhy.analysis.timeline.model.pauses import Pause, Pauses
from gpuwhy.analysis.timeline.window import Window
from gpuwhy.formats.names import kernel_name
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.trace import Flags, Ints, Trace

SLOW_NS = 100_000  # a first call that is quicker than this loaded nothing
SLOW_FACTOR = 10  # times the usual call of its kind
LEAST_REPEATS = 3
LONGEST_WAKE_NS = 200_000  # a wait that goes on for longer after its work has ended is for work that the trace lacks
LOOK_AHEAD = 8  # calls between a JIT compilation and the loading or launch of its result
_FREES = re.compile("Free|Release|Unmap|Unregister")

PROFILER = Overhead.PROFILER.value
START_UP = "the first compilation, or the first batch of a DataLoader"
RARE_STALL = "a rare stall in"  # the profiler stalls so when its buffer is full, and says nothing of it


@dataclass(frozen=True)
class OneOffs:
    in_call: Ints  # the part of each call's own time that is paid once
    in_gap: Ints  # likewise, of the gap before it
    names: dict[tuple[int, bool], str]  # by call, and whether in its gap; the rest is PROFILER's


def find(
    trace: Trace, window: Window, events: Events, gap: Ints, own: Ints, renewed: Flags, usual_ns: int, pauses: Pauses
) -> OneOffs:
    """`usual_ns` is what a usual launch takes."""
    calls = events.calls
    found = OneOffs(np.zeros(len(calls), np.int64), np.zeros(len(calls), np.int64), {})
    _listed(trace, window, events, gap, own, found, Overhead.PROFILER)
    _rare_slow_calls(events, own, found)
    first_launches, slow = _first_launches(events, own, found, usual_ns)

    set_up = calls.has_role(Role.SET_UP) & ~renewed
    # With no range to say what matters, memory that is not freed again and again is the program's set-up.
    if window.name is None and not _keeps_freeing(calls) and not _keeps_allocating(events):
        set_up |= calls.has_role(*ALLOCATIONS)
    rows = np.flatnonzero(set_up)
    _charge(found, rows, own[rows], "set-up in", calls.names(rows))

    first_uses = set_up.copy()
    first_uses[first_launches if window.name is None else first_launches[slow]] = True
    _gaps_before(first_uses, window, gap, found)
    for kind in (Overhead.LOADING, Overhead.JIT):
        _listed(trace, window, events, gap, np.where(renewed, 0, own), found, kind)
    start_up = pauses.in_gap(Pause.START_UP)
    found.names.update({(row, True): START_UP for row in np.flatnonzero(2 * start_up > found.in_gap).tolist()})
    np.maximum(found.in_gap, start_up, out=found.in_gap)
    # What is loaded or first called while compiling is paid at each compilation.
    found.in_call[pauses.calls(Pause.COMPILING)] = 0
    return found


def _charge(found: OneOffs, rows: Ints, amounts: Ints, what: str, names: list[str]) -> None:
    found.in_call[rows] = np.maximum(found.in_call[rows], amounts)
    found.names.update({(row, False): f"{what} {name}" for row, name in zip(rows.tolist(), names, strict=True)})


def _rare_slow_calls(events: Events, own: Ints, found: OneOffs) -> None:
    """A call that is far slower than others of its name, and is so less than three times, is a first use or a stall."""
    calls = events.calls
    copies = events.calls_of(events.works.bytes > STAGED_BYTES)  # they are as long as their bytes make them
    rows = np.flatnonzero((own > SLOW_NS) & ~copies)
    # A wait can stall only in waking up, after work that the trace has. Otherwise it may be for other work.
    woke_late = (own[rows] <= LONGEST_WAKE_NS) & (own[rows] < calls.end[rows] - calls.start[rows])
    long_calls = rows[woke_late | ~np.isin(calls.role[rows], SYNCS)]
    first_calls = _firsts(calls.process, calls.name, calls.start) if len(long_calls) else long_calls
    for name in np.unique(calls.name[long_calls]):
        rows, namesakes = long_calls[calls.name[long_calls] == name], np.sort(own[calls.name == name])
        if len(namesakes) < LEAST_REPEATS and calls.role[rows[0]] in ALLOCATIONS:
            continue  # nothing to compare it with, and an allocation may well take this long each time
        usual = max(int(namesakes[(len(namesakes) - 1) // 2]), 0) if len(namesakes) > 1 else 0
        as_slow = len(namesakes) - np.searchsorted(namesakes, own[rows] // 3)
        rows = rows[(own[rows] > SLOW_FACTOR * usual) & (as_slow < LEAST_REPEATS)]
        first = np.isin(rows, first_calls) | np.isin(calls.role[rows], ALLOCATIONS)
        _charge(found, rows[first], own[rows[first]] - usual, "a first or rare slow call of", calls.names(rows[first]))
        stalled = rows[~first & (2 * found.in_call[rows] < own[rows])]
        _charge(found, stalled, own[stalled] - usual, RARE_STALL, calls.names(stalled))
        found.in_call[rows] = np.maximum(found.in_call[rows], own[rows] - usual)


def _first_launches(events: Events, own: Ints, found: OneOffs, usual: int) -> tuple[Ints, Flags]:
    """Each kernel's first launch, and whether it is slow enough to have loaded its module. Those are charged."""
    works = events.works
    first_works = _firsts(works.process, works.name, events.launched_at)
    first_works = first_works[(works.launch[first_works] >= 0) & (works.bytes[first_works] == 0)]
    launches = works.launch[first_works]
    slow = own[launches] > max(SLOW_NS, SLOW_FACTOR * usual)
    names = [kernel_name(works.text(row)) for row in first_works[slow]]
    _charge(found, launches[slow], own[launches[slow]] - usual, "the first launch of", names)
    return launches, slow


def _gaps_before(first_uses: Flags, window: Window, gap: Ints, found: OneOffs) -> None:
    """A long gap that does not recur, and leads to a module's loading or a kernel's first launch, is a part of that."""
    long = np.flatnonzero(gap - found.in_gap > SLOW_NS)
    ahead = np.concatenate([[0], np.cumsum(first_uses)])
    is_lead = ahead[np.minimum(long + LOOK_AHEAD, len(gap))] > ahead[long]
    others = np.sort(gap[long[~is_lead]])
    recurs = len(others) - np.searchsorted(others, gap[long] // 4) >= LEAST_REPEATS - 1
    if window.name is not None or ahead[-1] * LOOK_AHEAD > len(gap):
        # In a short trace every gap is near a first launch, so such gaps must be allowed to vouch for each other.
        every = np.sort(gap[long])
        recurs |= np.searchsorted(every, gap[long] * 1.25) - np.searchsorted(every, gap[long] * 0.8) >= LEAST_REPEATS
    for row in long[is_lead & ~recurs].tolist():
        found.in_gap[row] = gap[row]
        found.names[row, True] = "host work before a first use (JIT, or a library's set-up)"


def _keeps_freeing(calls: Calls) -> bool:
    frees = calls.take(calls.has_role(*ALLOCATIONS)).named(_FREES.search)
    return bool(frees.sum() >= LEAST_REPEATS - 1)


def _keeps_allocating(events: Events) -> bool:
    """Whether each quarter of the launches has an allocation among them, which a warm-up does not."""
    times = events.calls.start[events.calls.has_role(*ALLOCATIONS)]
    if len(times) < LEAST_REPEATS or not len(events.works):
        return False
    return bool(np.histogram(times, np.quantile(events.launched_at, np.linspace(0, 1, 5)))[0].all())


def _firsts(process: Ints, name: Ints, time: Ints) -> Ints:
    """The earliest row of each name in each process."""
    group = ordering.codes(process) * (int(name.max(initial=0)) + 1) + name
    earliest = np.full(int(group.max(initial=0)) + 1, np.iinfo(np.int64).max)
    np.minimum.at(earliest, group, time)
    rows = np.flatnonzero(time == earliest[group])
    return np.sort(rows[np.unique(group[rows], return_index=True)[1]])


def _listed(trace: Trace, window: Window, events: Events, gap: Ints, own: Ints, found: OneOffs, kind: Overhead) -> None:
    """The overheads of one kind that the trace lists. CUDA's give their name to a cost that they are most of."""
    calls = events.calls
    for spans, rows in overheads.spans(trace, window.origin, calls, kind):
        in_call = spans.overlap(calls.end[rows] - np.maximum(own[rows], 0), calls.end[rows])
        in_gap = spans.overlap(calls.start[rows] - gap[rows], calls.start[rows])
        for is_gap, charged, listed in ((False, found.in_call, in_call), (True, found.in_gap, in_gap)):
            if kind is not Overhead.PROFILER:
                found.names.update({(row, is_gap): kind.value for row in rows[2 * listed > charged[rows]].tolist()})
            charged[rows] = np.maximum(charged[rows], listed)
