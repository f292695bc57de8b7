"""The bus bandwidth of each group's collectives, by kind and size."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median

import numpy as np

from gpuwhy.analysis.ranks.job import Job
from gpuwhy.analysis.ranks.matching import PAIRED
from gpuwhy.analysis.ranks.rank import Part
from gpuwhy.analysis.ranks.result import Traffic

_SPLIT = ("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter")  # each rank keeps its own share


@dataclass(frozen=True)
class Collective:
    rows: list[int]  # its parts
    group: str | None
    members: tuple[int, ...]
    size: int | None  # how many ranks it has, where that is known
    kind: str
    bytes: int | None
    transfer_ns: int  # the shortest of its ranks' that waited, which is that of the last to arrive


def collectives(job: Job) -> list[Collective]:
    """Those in the steps, in the order of the first rank that has each."""
    matched, rows_of = job.matched, defaultdict(list)
    for row in np.flatnonzero(job.inside).tolist():
        rows_of[int(matched.match[row])].append(row)
    world, length = job.ranks[0].world_size, (matched.column("end") - matched.column("start")).tolist()
    numbers, starts = np.array(job.numbers)[matched.rank].tolist(), matched.start.tolist()
    found = []
    for rows in rows_of.values():
        parts, members = [matched.parts[row] for row in rows], tuple(numbers[row] for row in rows)
        first, is_pair = parts[0], parts[0].kind in PAIRED
        # Where no group is named, a collective that all of these ranks are in is taken to be the whole job's.
        seen = len(rows) if len(rows) > 1 and world in (None, len(job.ranks)) else None
        size = 2 if is_pair else first.group_size or seen or (world if len(rows) == len(job.ranks) else None)
        sizes = [each for part in parts if (each := _bytes(part, size or 1)) is not None]
        # A send may be buffered, and so be over before its data has moved.
        last = max((row for row in rows if matched.waits[row]), key=starts.__getitem__, default=rows[0])
        transfer_ns = length[last] - int(matched.waiting_ns[last])
        kind, moved = "send_recv" if is_pair else first.kind, max(sizes, default=None)
        found.append(Collective(rows, first.group, members, size, kind, moved, transfer_ns))
    return found


def _bytes(part: Part, ranks: int) -> int | None:
    """As nccl-tests counts them: of the whole array, where a rank has only its share on one side."""
    if part.kind in ("all_gather", "gather") and part.bytes:
        return max(part.bytes * ranks, part.output_bytes or 0)
    return max(filter(None, (part.bytes, part.output_bytes)), default=part.bytes)


def table(job: Job) -> list[Traffic]:
    """The most time first."""
    alike = defaultdict(list)
    for each in collectives(job):
        alike[each.group, each.members, each.size, each.kind, each.bytes].append(each)
    rows = []
    for (group, members, size, kind, moved), found in alike.items():
        transfer_ns = round(median(each.transfer_ns for each in found))
        waiting_ns = job.matched.waiting_ns[[row for each in found for row in each.rows]].mean()
        share = (size - 1) / size if size else None
        factor = share and 2 * share if kind == "all_reduce" else share if kind in _SPLIT else 1.0
        rate = factor * moved / transfer_ns * 1e9 if factor and moved and transfer_ns and kind != "barrier" else None
        complete = size == len(members)
        rows.append(
            Traffic(group, list(members), size, kind, moved, len(found), transfer_ns, round(waiting_ns), rate, complete)
        )
    return sorted(rows, key=lambda row: -row.count * row.transfer_ns)
