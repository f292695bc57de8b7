"""Find the part of a trace that repeats."""

import numpy as np

from gpuwhy.analysis.timeline.model.events import Events
from gpuwhy.analysis.timeline.result import Steady
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.trace import Ints

LEAST_PERIODS = 3
MOST_CANDIDATES = 12
COPY_WEIGHT = 0.01
NEARLY_AS_LONG = 0.9  # a shorter period is preferred unless a longer one covers clearly more


Found = tuple[Steady, Ints]  # with the start of each period


def find(events: Events) -> Found | None:
    """The stretch with most of the kernels in which the busiest GPU's work repeats by name and stream."""
    works = events.works
    if len(works) < LEAST_PERIODS:
        return None
    rank = ordering.codes(works.process, works.device)
    rows = np.flatnonzero(rank == np.bincount(rank).argmax())
    rows = rows[np.argsort(events.launched_at[rows], kind="stable")]
    names = ordering.codes(works.name[rows], works.stream[rows])

    # A period is the usual distance between two uses of some name. The rarer names give the longer periods.
    counts = np.bincount(names)
    first_use = np.full(len(counts), len(names))
    np.minimum.at(first_use, names, np.arange(len(names)))
    by_count = {int(counts[name]): name for name in np.argsort(-first_use) if counts[name] >= LEAST_PERIODS}
    periods = {
        ordering.typical(np.diff(np.flatnonzero(names == by_count[n])), 1) for n in sorted(by_count)[:MOST_CANDIDATES]
    }
    # Kernels count by number and by time. Copies count for little, since loading a model is a loop of them.
    kernel = works.computes[rows]
    length = (works.end - works.start)[rows] * kernel
    weight = np.r_[
        0, np.cumsum(kernel / max(kernel.sum(), 1) + length / max(length.sum(), 1) + COPY_WEIGHT / len(rows))
    ]
    best, most = (0, 0, 0), 0.0
    for period in sorted(periods):
        breaks = np.concatenate([[-1], np.flatnonzero(names[:-period] != names[period:]), [len(names) - period]])
        firsts, times = breaks[:-1] + 1, (np.diff(breaks) - 1 + period) // period
        held = np.where(times >= LEAST_PERIODS, weight[firsts + times * period] - weight[firsts], 0)
        if held[heaviest := int(held.argmax())] * NEARLY_AS_LONG > most:
            best, most = (int(firsts[heaviest]), period, int(times[heaviest])), float(held[heaviest])
    first, period, repeats = best
    if not repeats:
        return None
    covered = rows[first : first + period * repeats]
    starts = works.start[covered[::period]]
    steady = Steady(
        int(starts[0]), int(works.end[covered].max()), repeats, ordering.typical(np.diff(starts), 0), period
    )
    return steady, starts
