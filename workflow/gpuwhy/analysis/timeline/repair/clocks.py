"""Bring the GPU's clock in line with the host's: work starts after its launch, and ends before a wait for it does."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gpuwhy.analysis.timeline.model.call_roles import SYNCS
from gpuwhy.analysis.timeline.repair.records import Records
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.trace import UNKNOWN, Flags, Ints

QUEUED_GAP_NS = 5_000  # work that follows other work this closely was waiting for it, and so moves with it
NEAR_NS = 100_000
LEAST_LATE_NS = 1_000  # old traces count whole microseconds


def shifts(records: Records) -> Ints:
    """How much later each piece of work really ran than its stamps say. It is the least that removes the conflicts."""
    work = records.work
    early = records.launched_at - work.start
    waiter, awaited = records.waits
    late = work.end[awaited] - records.calls.end[waiter]
    if late.max(initial=0) <= LEAST_LATE_NS and work.lane[0] != work.lane[-1]:
        awaited, late = _likely_awaited(records)
    shift = np.zeros(len(early), np.int64)
    if early.max() <= 0 and late.max(initial=0) <= LEAST_LATE_NS:
        return shift
    for ours in _gpus(records):
        room = -int(early[ours & records.called].max(initial=np.iinfo(np.int64).min + 1))
        if room < 0:
            rows = np.flatnonzero(ours)
            rows = rows[np.argsort(work.start[rows], kind="stable")]
            shift[rows] = _pushed(work.start[rows], work.end[rows], early[rows])
        else:
            shift[ours] = -late[ours[awaited] & (late > LEAST_LATE_NS) & (late <= room)].max(initial=0)
    return shift


def _likely_awaited(records: Records) -> tuple[Ints, Ints]:
    """For waits on one of several streams: the work that ends nearest to each one's return, if most such end later."""
    calls, work = records.calls, records.work
    syncs = np.flatnonzero(calls.has_role(*SYNCS) & (calls.end - calls.start > NEAR_NS))
    awaited, late = np.full(len(syncs), UNKNOWN), np.full(len(syncs), NEAR_NS)
    for first, after in pairwise([*np.flatnonzero(ordering.changes(work.lane)), len(work.lane)]):
        row = first + np.searchsorted(np.maximum.accumulate(records.launched_at[first:after]), calls.start[syncs]) - 1
        apart = work.end[row] - calls.end[syncs]
        nearer = (row >= first) & (calls.process[syncs] == work.process[first]) & (np.abs(apart) < np.abs(late))
        awaited[nearer], late[nearer] = row[nearer], apart[nearer]
    found = awaited >= 0
    found &= ordering.typical(late[found], 0) > LEAST_LATE_NS
    return awaited[found], late[found]


def _gpus(records: Records) -> Iterator[Flags]:
    code = ordering.codes(records.work.process, records.work.device)
    return (code == each for each in np.unique(code))


def _pushed(start: Ints, end: Ints, early: Ints) -> Ints:
    """Work moves up to its launch, and pushes what is queued behind it. That follows a clock that drifts, too."""
    idle = start[1:] - np.maximum.accumulate(end)[:-1]
    slack = np.concatenate([[0], np.cumsum(np.maximum(idle - QUEUED_GAP_NS, 0))])
    pushed: Ints = np.maximum(np.maximum.accumulate(early + slack) - slack, 0)
    return pushed
