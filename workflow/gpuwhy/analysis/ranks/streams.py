"""Find the groups that no trace names, by their streams.

A group's collectives mostly have a stream to themselves on each of its ranks, and those streams keep the same rhythm:
the times between their ends are the same. That needs no common clock.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from gpuwhy.analysis.ranks.rank import Part
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Floats, Ints

LEAST_COLLECTIVES, MOST_COMPARED = 3, 64
# Two streams keep one rhythm if their ends stray by less than this, or than this share of a transfer.
STRAY_NS, STRAY_OF_TRANSFER = 10_000, 0.02
STRAY_FACTOR = 5  # or than so many times what the nearest two usually do


def matched(parts: Sequence[Part], rank: Ints, chosen: Flags) -> Iterator[Ints]:
    """Each group that is found among some parts, as their rows: one line for each rank, one column a collective."""
    streams: dict[Hashable, list[int]] = defaultdict(list)
    for row in np.flatnonzero(chosen).tolist():
        if (part := parts[row]).stream != UNKNOWN and part.step >= 0:
            streams[part.group, _kind(part), int(rank[row]), part.stream].append(row)
    alike = defaultdict(list)
    for rows in streams.values():
        if len(rows) >= LEAST_COLLECTIVES:
            alike[parts[rows[0]].group, _kind(parts[rows[0]]), len(rows)].append(rows)
    for (_, kind, count), found in alike.items():
        lines = np.array(found)
        sample = lines[:, :: -(-count // MOST_COMPARED)].tolist()
        times = np.array([[(parts[row].start, parts[row].end) for row in line] for line in sample], float)
        for group in _in_rhythm(times[..., 1], float(np.median((times[..., 1] - times[..., 0]).min(0)))):
            is_distinct = len(set(rank[lines[group, 0]].tolist())) == len(group)
            if is_distinct and len(group) > 1 and (kind != "pair" or len(group) == 2):
                yield lines[group]


def _kind(part: Part) -> str:
    return "pair" if part.kind in ("send", "recv") else part.kind


def _in_rhythm(ends: Floats, transfer_ns: float) -> Iterator[Ints]:
    ends = ends - ends.mean(1, keepdims=True)
    stray = np.array([np.abs(ends - each).mean(1) for each in ends])
    nearest = np.sort(stray, 1)[:, 1:2]
    most_ns = max(STRAY_NS, STRAY_OF_TRANSFER * transfer_ns, STRAY_FACTOR * np.median(nearest) if nearest.size else 0)
    is_left = np.ones(len(ends), bool)
    while is_left.any():
        group = np.flatnonzero(is_left & (stray[is_left.argmax()] <= most_ns))
        is_left[group] = False
        yield group
