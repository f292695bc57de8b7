"""Time stamps that can't be right, whatever the clocks' difference."""

import numpy as np

from gpuwhy.analysis.timeline.model.columns import Calls, Works
from gpuwhy.analysis.timeline.repair.records import Records
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.trace import Flags, Ints

# Work on one stream may overlap, as with a dependent launch. It does not outlast what follows it by this much.
PAST_NEXT_NS = 1_000_000
PAST_SECOND_NEXT_NS = 50_000
TINY_NS = 5_000  # a kernel that usually takes less may round to nothing in whole microseconds


def misplaced(records: Records) -> Flags:
    """Work that starts before its launch, and either at zero or ahead of work that its stream was given earlier."""
    work, launched_at = records.work, records.launched_at
    early: Flags = work.start < launched_at
    if not early.any():
        return early
    rows = np.flatnonzero(records.called)
    rows = rows[np.lexsort((work.start[rows], launched_at[rows], work.lane[rows]))]
    place = np.zeros(len(early), np.int64)  # rows are in a stream's order, so a row's number stands for its time
    place[rows] = np.maximum.accumulate(rows)
    found: Flags = early & ((place > np.arange(len(early))) | (work.start == 0))
    return found


def overrunning(records: Records) -> Flags:
    """Work that outlasts later launches on its own stream."""
    end, lane, correlation = records.work.end, records.work.lane, records.work.correlation
    found = np.zeros(len(end), bool)
    for ahead, most_ns in ((1, PAST_NEXT_NS), (2, PAST_SECOND_NEXT_NS)):
        rows = np.flatnonzero(end[:-ahead] > end[ahead:] + most_ns)
        later = rows + ahead
        # The branches of one graph run side by side, and may be listed under one stream.
        apart = (lane[rows] == lane[later]) & (correlation[rows] != correlation[later])
        found[rows[apart & (end[later] > records.work.start[rows])]] = True
    return found


def outlasting_waits(records: Records) -> Flags:
    """Work that began before a wait for it returned, and ends long after that."""
    waiter, awaited = records.waits
    returned, found = records.calls.end[waiter], np.zeros(len(records.called), bool)
    start, end = records.work.start[awaited], records.work.end[awaited]
    found[awaited[(start < returned) & (end > returned + PAST_NEXT_NS)]] = True
    return found


def lengthless(work: Works) -> Flags:
    """Kernels that end when they start, or sooner."""
    length, is_kernel = work.end - work.start, work.computes
    found: Flags = (is_kernel & (length == 0)) | (length < 0)
    if found.any() and (is_kernel & ~found).any() and not (length % 1000).any():
        for name in np.unique(work.name[found]):
            namesakes = work.name == name
            if ordering.typical(length[namesakes & ~found], 0) <= TINY_NS:
                found &= ~namesakes | (length < 0)
    return found


def call_ends(calls: Calls) -> Ints:
    """A call that outlasts two more of its name on its thread has a wrong end. It gets the usual length of those."""
    start, end = calls.start, calls.end
    long = np.flatnonzero(end - start > PAST_NEXT_NS)
    if not len(long) or (ordering.is_sorted(start) and ordering.is_sorted(end)):
        return end
    rows = np.flatnonzero(np.isin(calls.name, calls.name[long]))
    alike = ordering.codes(calls.process[rows], calls.thread[rows], calls.name[rows])
    by_time = ordering.order(alike, start[rows], end[rows])
    rows, alike = rows[by_time], alike[by_time]
    wrong = np.flatnonzero((alike[:-2] == alike[2:]) & (end[rows[:-2]] > end[rows[2:]]))
    if not len(wrong):
        return end
    mended = end.copy()
    for at in wrong:
        usual_ns = ordering.typical((end - start)[rows[alike == alike[at]]], 0)
        mended[rows[at]] = min(start[rows[at]] + usual_ns, start[rows[at + 1]])
    return mended
