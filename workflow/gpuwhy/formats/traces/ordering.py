"""Sorting and searching for columns of millions of rows, most of which arrive nearly in order."""

import numpy as np

from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces.trace import UNKNOWN, Columns, Flags, Ints


def codes(*columns: Ints) -> Ints:
    """Numbers from 0 that are equal where all the columns are, and ordered as the columns are."""
    combined = None
    for values in columns:
        if not len(values) or (low := int(values.min())) == (high := int(values.max())):
            continue
        if high - low < len(values):
            present = np.zeros(high - low + 1, bool)
            present[shifted := values - low] = True
            count, code = int(present.sum()), (np.cumsum(present) - 1)[shifted]
        else:
            distinct = np.unique(values[changes(values)])
            count, code = len(distinct), np.searchsorted(distinct, values)
        combined = code if combined is None else combined * count + code
    return np.zeros(len(columns[0]), np.int64) if combined is None else combined


def is_sorted(values: Ints) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def changes(values: Ints) -> Flags:
    """Where each run of equal values starts."""
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def paired(major: Ints, minor: Ints) -> Ints:
    """One column that sorts as two do. `major` holds codes."""
    if not major.any():
        return minor
    low = int(minor.min())
    width = int(minor.max()) - low + 1
    if width * (int(major.max()) + 1) >= 2**63:
        raise GpuwhyError("the trace's times or ids are too far apart to be real; export it again")
    return major * width + (minor - low)


def order(group: Ints, time: Ints, *ties: Ints) -> Ints:
    """Rows by group, then time, then the tie-breakers, so that the order of a file's rows never matters."""
    key = paired(group, time)
    rows = np.argsort(key, kind="stable")
    tied = ~changes(key[rows])
    tied[:-1] |= tied[1:]
    if ties and tied.any():
        among = rows[tied]
        rows[tied] = among[np.lexsort([*(tie[among] for tie in reversed(ties)), key[among]])]
    return rows


def _one_group(groups: tuple[Ints, ...], in_groups: tuple[Ints, ...]) -> bool:
    pairs = zip(groups, in_groups, strict=True)
    return all(len(ours) and (ours == ours[0]).all() and (theirs == ours[0]).all() for ours, theirs in pairs)


def last_at_or_before(groups: tuple[Ints, ...], values: Ints, in_groups: tuple[Ints, ...], limits: Ints) -> Ints:
    """For each limit, the row of its group whose value is the greatest not above it, or UNKNOWN."""
    size = len(values)
    if not size or not len(limits):
        return np.full(len(limits), UNKNOWN, np.int64)
    if _one_group(groups, in_groups):
        if is_sorted(values):
            return np.searchsorted(values, limits, "right") - 1
        rows = np.argsort(values, kind="stable")
        return pick(rows, np.searchsorted(values[rows], limits, "right") - 1, UNKNOWN)
    group = codes(*(np.concatenate(pair) for pair in zip(groups, in_groups, strict=True)))
    key = paired(group, np.concatenate([values, limits]))
    rows = np.argsort(key[:size], kind="stable")
    found = np.searchsorted(key[:size][rows], key[size:], "right") - 1
    return np.where((found >= 0) & (group[rows[found]] == group[size:]), rows[found], UNKNOWN)


def matching(groups: tuple[Ints, ...], values: Ints, in_groups: tuple[Ints, ...], wanted: Ints) -> Ints:
    """For each wanted value, a row of its group that has it, or UNKNOWN."""
    # Ids that count up can be looked up in a list.
    if len(values) and _one_group(groups, in_groups) and 0 <= values.min() <= values.max() < 4 * len(values):
        rows = np.full(int(values.max()) + 2, UNKNOWN)
        rows[values] = np.arange(len(values))
        return rows[np.clip(wanted, -1, len(rows) - 1)]
    found = last_at_or_before(groups, values, in_groups, wanted)
    return np.where(pick(values, found, 0) == wanted, found, UNKNOWN)


def launching_calls(calls: Columns, work: Columns) -> Ints:
    """For each piece of work, the row of the call with its correlation id, or UNKNOWN."""
    return matching((calls["process"],), calls["correlation"], (work["process"],), work["correlation"])


def pick(values: Ints, rows: Ints, otherwise: int | Ints) -> Ints:
    """`values[rows]`, with something else where the row is UNKNOWN."""
    picked = values.take(rows) if len(values) else np.zeros(len(rows), values.dtype)
    np.copyto(picked, otherwise, where=rows < 0, casting="unsafe")
    return picked


def nothing(count: int) -> Ints:
    """A column of zeros that takes no memory, and so can't be written to."""
    return np.broadcast_to(np.int64(0), count)


def typical(values: Ints, otherwise: int) -> int:
    """A median that is one of the values."""
    return int(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else otherwise
