"""Tell which ranks' parts are one collective, and split each part into waiting and transfer.

A group and a sequence number settle it. Without the number, the order within the group does. Without the group, the
rhythm of the streams may. Failing that, parts are matched by their order, and groups are told apart by their times.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpuwhy.analysis.ranks import clocks, streams
from gpuwhy.analysis.ranks.clocks import Clocks, medians
from gpuwhy.analysis.ranks.rank import Part, Rank
from gpuwhy.analysis.timeline.model.dependencies import TOGETHER_NS
from gpuwhy.formats.traces.ordering import changes
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Ints

# No rank can finish one of these before all have begun it.
OF_ALL = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier")
PAIRED = ("send", "recv")
_OF_ONE_SIZE = ("all_reduce", "reduce_scatter", "broadcast", "reduce")
MOST_SHIFT = 200  # collectives by which one rank's capture may have begun before another's
MOST_TRIES = 3
LEAST_POSSIBLE = 0.2  # of each rank's collectives
APART_FACTOR = 20  # times the usual distance between two ranks' ends


@dataclass(frozen=True)
class Matched:
    """A row for each part of each rank, rank by rank. Times are on the common clock."""

    parts: list[Part]
    rank: Ints  # a position among the ranks
    match: Ints  # numbers the collectives
    start: Ints
    end: Ints
    waits: Flags  # whether it can't end before the collective's last rank arrives
    waiting_ns: Ints
    at_odds: Flags  # it should be one collective with others, by its group or its order, and its time or size says not
    clocks: Clocks

    @property
    def transfer_ns(self) -> Ints:
        return self.column("end") - self.column("start") - self.waiting_ns

    @property
    def is_shared(self) -> Flags:
        """Whether another rank's part in it is here."""
        return _is_shared(self.match)

    @property
    def leaving_ns(self) -> float:
        """How far apart the first and the last rank usually leave a collective."""
        rows = self.is_shared & self.of_kind(*OF_ALL)
        apart = _largest(self.match, self.end) + _largest(self.match, -self.end)
        return float(np.median(apart[rows])) if rows.any() else 0.0

    def column(self, name: str) -> Ints:
        return np.array([getattr(part, name) for part in self.parts], np.int64)

    def of_kind(self, *kinds: str) -> Flags:
        return np.array([part.kind in kinds for part in self.parts], bool)


def match(ranks: Sequence[Rank], one_clock: bool = False) -> Matched:
    """`one_clock` says that the traces were taken on one host, and count from one moment."""
    parts = [part for each in ranks for part in each.parts]
    rank = np.repeat(np.arange(len(ranks)), [len(each.parts) for each in ranks])
    own_start, own_end = (np.array([getattr(part, edge) for part in parts], np.int64) for edge in ("start", "end"))
    size = np.array([part.bytes or 0 if part.kind in _OF_ONE_SIZE else 0 for part in parts], np.int64)
    of_all = np.array([part.kind in OF_ALL for part in parts], bool)
    # Only these are split by their times. A broadcast's ranks need not overlap, nor a send and its receive.
    is_guessed = np.array([it.kind == "send_recv" or (not it.group and it.kind in OF_ALL) for it in parts], bool)
    classes = _numbered([_class(part, each.rank) for each in ranks for part in each.parts])
    origins = np.array([each.origin for each in ranks])
    comparable = clocks.has_time_of_day(origins) | [one_clock or each.file == ranks[0].file for each in ranks]

    def aligned(found: Ints, rows: Flags) -> tuple[Clocks, Ints, Ints]:
        made = clocks.align(origins, comparable, rank[rows], own_start[rows], own_end[rows], found[rows], of_all[rows])
        return made, made.common(rank, own_start), made.common(rank, own_end)

    def possible(start: Ints, end: Ints) -> Flags:
        found: Flags = is_guessed & _is_shared(keyed) & (_largest(keyed, start) < -_largest(keyed, -end))
        return found

    keyed = _numbered(list(_keys(ranks)))
    by_streams, trusted = _by_streams(keyed, parts, rank, is_guessed)
    if _joins_all(len(ranks), rank[trusted], by_streams[trusted]):
        keyed = by_streams
    else:
        # The order alone lumps two groups together. So only those guesses count that the best of a few clocks bears
        # out: the hosts' own, and those that the commonest kinds and sizes give.
        own, shared = (origins - origins[0])[rank], _is_shared(keyed)
        tries = [possible(own + own_start, own + own_end)] * bool(comparable.all())
        for each, _ in Counter(classes[is_guessed & shared].tolist()).most_common(MOST_TRIES):
            tries.append(possible(*aligned(keyed, shared & (classes == each))[1:]))
        best = max(tries, key=np.count_nonzero, default=is_guessed)
        enough = np.bincount(rank, best, len(ranks)) >= LEAST_POSSIBLE * np.bincount(rank, is_guessed, len(ranks))
        trusted = shared & (best | ~is_guessed | ~enough.all())
    clock, start, end = aligned(keyed, trusted)

    too_soon = of_all & (end + TOGETHER_NS < _largest(keyed, start))
    at_odds = _largest(keyed, too_soon | (size != _largest(keyed, size))) > 0
    # On the host, a collective's ends are as far apart as the scheduler makes them.
    is_timely = np.array([part.stream != UNKNOWN for part in parts], bool)
    found = _split(keyed, start, end, is_guessed | at_odds, is_timely)
    found = _paired(_joined(found, classes, rank, start, end, size), parts, rank, start, end)
    if (trusted != _is_shared(keyed)).any() or (np.bincount(found)[found] != np.bincount(keyed)[keyed]).any():
        clock, start, end = aligned(found, _is_shared(found))

    last = _largest(found, start)
    waits = _is_shared(found) & (end + TOGETHER_NS * of_all > last)
    waiting = np.where(waits, np.clip(last - start, 0, own_end - own_start), 0)
    return Matched(parts, rank, found, start, end, waits, waiting, at_odds, clock)


def _numbered(keys: list[Hashable]) -> Ints:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def _is_shared(found: Ints) -> Flags:
    return np.bincount(found)[found] > 1


def _by_streams(keyed: Ints, parts: list[Part], rank: Ints, is_guessed: Flags) -> tuple[Ints, Flags]:
    """The matches, with those that the streams' rhythms give in place of guesses; and the parts that are then sure."""
    unsure = is_guessed | np.array([part.kind in PAIRED and part.peer is None for part in parts], bool)
    found, is_sure = keyed.copy(), ~unsure
    for rows in streams.matched(parts, rank, unsure):
        found[rows], is_sure[rows] = len(parts) + rows[0], True
    found = np.unique(found, return_inverse=True)[1]
    return found, is_sure & _is_shared(found)


def _joins_all(count: int, rank: Ints, found: Ints) -> bool:
    """Whether some matches lead from the first rank to every other."""
    reached = np.arange(count) == 0
    while not reached[further := rank[np.isin(found, found[reached[rank]])]].all():
        reached[further] = True
    return bool(reached.all())


def _largest(group: Ints, values: Ints | Flags) -> Ints:
    """For each row, of its group."""
    found = np.full(len(group), np.iinfo(np.int64).min)
    np.maximum.at(found, group, values.astype(np.int64))
    return found[group]


def _class(part: Part, rank: int | None) -> Hashable:
    """What all parts of one collective have in common."""
    if part.kind in PAIRED and part.peer is not None:
        return part.group, (rank, part.peer) if part.kind == "send" else (part.peer, rank)
    size = part.bytes if part.group is None and part.kind in _OF_ONE_SIZE else None
    return part.group, part.members, part.kind, size, rank if part.kind in PAIRED else None


def _keys(ranks: Sequence[Rank]) -> Iterator[Hashable]:
    first_ends: dict[Hashable, Ints] = {}
    for position, each in enumerate(ranks):
        series: dict[Hashable, list[int]] = defaultdict(list)
        for row, part in enumerate(each.parts):
            within: Hashable = None
            # Each end of a send counts by itself, so its number says nothing of the other's.
            if part.sequence is not None and part.group is not None and part.kind in (*OF_ALL, *_OF_ONE_SIZE):
                within = "sequence", part.sequence
            elif each.numbers:
                within = ("step", each.numbers[part.step]) if 0 <= part.step < each.steps else ("alone", position)
            series[_class(part, each.rank), within].append(row)
        keys: list[Hashable] = [None] * len(each.parts)
        for key, rows in series.items():
            # Where a record is lost, the order within that step is no guide.
            count, shift = len(rows), 0
            if key[1] is None:  # type: ignore[index]
                ends = np.array([each.parts[row].end for row in rows])
                count, shift = 0, _shift(first_ends.setdefault(key, ends), ends)
            for order, row in enumerate(rows):
                keys[row] = key, count, order + shift
        yield from keys


def _shift(known: Ints, ends: Ints) -> int:
    """How many of another rank's collectives came before this one's first: then their ends keep the best time."""

    def spread(shift: int) -> float:
        ours, theirs = ends[max(-shift, 0) :][:MOST_SHIFT], known[max(shift, 0) :][:MOST_SHIFT]
        difference = ours[: len(theirs)] - theirs[: len(ours)]
        return float(np.abs(difference - np.median(difference)).mean())

    best, least = 0, spread(0)
    most = min(min(len(known), len(ends)) // 2, MOST_SHIFT)
    for shift in sorted(range(-most, most + 1), key=abs) if most > 1 else ():
        if least <= TOGETHER_NS / 5:
            break
        if 2 * (found := spread(shift)) < least:
            best, least = shift, found
    return best


def _split(keyed: Ints, start: Ints, end: Ints, unsure: Flags, is_timely: Flags) -> Ints:
    """Parts that end far apart, or of which one ends before another begins, are not one collective."""
    order = np.lexsort((end, keyed))
    first, start, end = changes(keyed[order]), start[order], end[order]
    first |= unsure[order] & (start > np.roll(end, 1) + TOGETHER_NS)
    gap = np.where(first, np.inf, np.diff(end, prepend=0))
    nearest = np.minimum(gap, np.append(gap[1:], np.inf))
    usual = float(np.median(nearest[np.isfinite(nearest)])) if np.isfinite(nearest).any() else 0
    shorter = np.minimum(end - start, np.roll(end - start, 1))
    apart = gap > np.maximum(TOGETHER_NS + shorter // 2, APART_FACTOR * usual)
    found = np.empty_like(keyed)
    found[order] = np.cumsum(first | (apart & (unsure & is_timely)[order])) - 1
    return found


def _joined(found: Ints, classes: Ints, rank: Ints, start: Ints, end: Ints, size: Ints) -> Ints:
    """A part that is left alone joins the collective of its class and size that ends when it does."""
    sizes = np.bincount(found)
    if not (sizes == 1).any():
        return found
    first = np.unique(found, return_index=True)[1]
    ended, begun = medians(found, end, len(sizes)), _largest(found, start)[first]
    members: dict[int, set[int]] = defaultdict(set)
    for each, of_rank in zip(found.tolist(), rank.tolist(), strict=True):
        members[each].add(of_rank)
    into, before = np.arange(len(sizes)), None
    for each in np.lexsort((ended, size[first], classes[first])).tolist():
        if (
            before is not None
            and (classes[first[each]], size[first[each]]) == (classes[first[before]], size[first[before]])
            and min(sizes[each], sizes[before]) == 1
            and 4 * (ended[each] - ended[before] - TOGETHER_NS) <= ended[before] - max(begun[each], begun[before])
            and members[each].isdisjoint(members[before])
        ):
            into[each] = before
            members[before] |= members[each]
        else:
            before = each
    return np.unique(into[found], return_inverse=True)[1]


def _paired(found: Ints, parts: list[Part], rank: Ints, start: Ints, end: Ints) -> Ints:
    """A receive that names no peer takes the send of its size that had begun, and whose end is nearest to its own."""
    alone = np.flatnonzero(~_is_shared(found)).tolist()
    sends, receives = (
        np.array([row for row in alone if (parts[row].kind, parts[row].peer) == (kind, None)], int) for kind in PAIRED
    )
    sends, found = sends[np.argsort(start[sends], kind="stable")], found.copy()
    begun, is_taken = start[sends], np.zeros(len(parts), bool)
    for row in receives[np.argsort(end[receives], kind="stable")].tolist():
        recent = sends[: np.searchsorted(begun, end[row])][-MOST_SHIFT:]
        recent = recent[~is_taken[recent] & (rank[recent] != rank[row])].tolist()
        if fitting := [each for each in recent if parts[each].bytes == parts[row].bytes]:
            send = min(fitting, key=lambda each: abs(end[each] - end[row]))
            found[row], is_taken[send] = found[send], True
    return np.unique(found, return_inverse=True)[1]


def step_shifts(ranks: Sequence[Rank], matched: Matched) -> Ints:
    """What to add to each rank's count of its steps, for the steps of one collective to have one number."""
    if all(each.numbers for each in ranks):
        order = sorted({number for each in ranks for number in each.numbers or ()})
        return np.array([order.index((each.numbers or [])[0]) for each in ranks])
    step, shifts, known = matched.column("step"), np.zeros(len(ranks), np.int64), dict[int, int]()
    for position, each in enumerate(ranks):
        rows = np.flatnonzero((matched.rank == position) & (step >= 0) & (step < each.steps))
        own = dict(zip(matched.match[rows].tolist(), step[rows].tolist(), strict=True))
        votes = Counter(known[key] - value for key, value in own.items() if key in known)
        shifts[position] = votes.most_common(1)[0][0] if votes else 0
        known |= {key: value + int(shifts[position]) for key, value in own.items() if key not in known}
    return shifts
