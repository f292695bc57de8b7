"""Put the ranks on one clock. The ranks of a collective leave it together, so its ends show how their clocks differ."""

from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.timeline.model.dependencies import TOGETHER_NS
from gpuwhy.formats.traces.trace import Flags, Floats, Ints

ROUNDS = 3
LONGEST_CAPTURE_NS = 3600 * 10**9
COVERED = 0.9  # of a rank's collectives end within its stated error of the other ranks' ends
LEAST_FOR_DRIFT = 8  # collectives
MOST_DRIFT = 1e-3  # ten times what a poor quartz clock has


@dataclass(frozen=True)
class Clocks:
    """For each rank. A time on the common clock is `shift + (1 + drift) * time`; `time` is since its origin."""

    shift: Floats
    drift: Floats
    error_ns: Floats  # NaN where no collective joins the rank to another

    def common(self, rank: Ints, time: Ints) -> Ints:
        return np.rint(self.shift[rank] + (1 + self.drift[rank]) * time).astype(np.int64)


def medians(group: Ints, values: Floats | Ints, count: int, share: float = 0.5) -> Floats:
    """Of each of so many groups, or another quantile. NaN for a group with no values."""
    sizes = np.bincount(group, minlength=count)
    ordered = np.append(values[np.lexsort((values, group))], np.nan)
    position = np.where(sizes > 0, np.cumsum(sizes) - sizes + share * (sizes - 1), len(values))
    found: Floats = (ordered[np.floor(position).astype(int)] + ordered[np.ceil(position).astype(int)]) / 2
    return found


def has_time_of_day(origins: Ints) -> Flags:
    """Whether each rank's clock is its host's, and does not count from the start of the capture, as nsys's does."""
    return origins > LONGEST_CAPTURE_NS


def align(origins: Ints, comparable: Flags, rank: Ints, start: Ints, end: Ints, match: Ints, together: Flags) -> Clocks:
    """Each row is a rank's part in a collective, `match`, that has several. `together` are those that end as one.

    The others, such as sends, count only where nothing else joins two sets of ranks. `comparable` are the ranks whose
    own clocks may well be right.
    """
    ranks, matches = len(origins), int(match.max(initial=-1)) + 1
    own = (origins - origins[0]).astype(float)
    shift, drift, island = own.copy(), np.zeros(ranks), np.full(ranks, -1)
    used = together.copy()

    def reach(rows: Flags) -> tuple[Floats, Flags]:
        """The shifts of the ranks that some rows join to those already placed, and the rows that do."""
        placed = rows & (island[rank] >= 0)
        known = medians(match[placed], (shift[rank] + end)[placed], matches)[match]
        joins = rows & (island[rank] < 0) & ~np.isnan(known)
        return medians(rank[joins], (known - end)[joins], ranks), joins

    while (island < 0).any():
        found, joins = reach(together)
        if not joins.any() and (joins := (loose := reach(~together))[1]).any():
            first = rank[joins].min()
            found = np.where(np.arange(ranks) == first, loose[0], np.nan)
            used |= np.isin(match, match[joins & (rank == first)])
        if not joins.any():
            island[np.argmax(island < 0)] = island.max() + 1
            continue
        new = ~np.isnan(found)
        shift[new], island[new] = found[new], island.max()

    rank, start, end, match = rank[used], start[used], end[used], match[used]

    def residuals() -> Floats:
        common = shift[rank] + (1 + drift[rank]) * end
        found: Floats = medians(match, common, matches)[match] - common
        return found

    for _ in range(ROUNDS):
        drift += _drifts(rank, end, residuals(), ranks)
        shift += np.nan_to_num(medians(rank, residuals(), ranks))
    # A pair's median lies between its two ends, and so shows half of their difference.
    off = np.abs(residuals()) * np.where(np.bincount(match)[match] == 2, 2, 1)
    error = medians(rank, off, ranks, COVERED)

    first = np.unique(island, return_index=True)[1][island]
    shift, drift = shift - shift[first] + own[first], drift - drift[first]
    # Where ranks don't leave together, one may always leave first, which no residual shows. All that is sure then is
    # that they leave within one transfer of each other.
    shortest = medians(rank, medians(match, end - start, matches, 0)[match], ranks, 0)
    doubt = np.fmax(error, error[first])
    loose = np.where(doubt > TOGETHER_NS, np.fmax(doubt, shortest), doubt)
    # Clocks that agree within that doubt are better than any estimate, as on one host.
    apart = np.abs(shift - own) + np.abs(drift) * end.max(initial=0)
    agrees = apart <= np.where(comparable, loose, doubt)
    error = np.where(agrees, np.maximum(error, apart), np.maximum(error, loose / 2))
    return Clocks(np.where(agrees, own, shift), np.where(agrees, 0, drift), error)


def _drifts(rank: Ints, time: Ints, residual: Floats, ranks: int) -> Floats:
    """From each rank's earlier half to its later one. It is 0 unless it explains most of the rank's residuals."""
    later = time > medians(rank, time, ranks)[rank]
    rise, run = (
        medians(rank[later], each[later], ranks) - medians(rank[~later], each[~later], ranks)
        for each in (residual, time)
    )
    slope = np.nan_to_num(rise / np.maximum(run, 1))

    def spread(values: Floats) -> Floats:
        return medians(rank, np.abs(values - medians(rank, values, ranks)[rank]), ranks)

    explains = 2 * spread(residual - slope[rank] * time) < spread(residual)
    explains &= (np.bincount(rank, minlength=ranks) >= LEAST_FOR_DRIFT) & (np.abs(slope) < MOST_DRIFT)
    return np.where(explains, slope, 0)
