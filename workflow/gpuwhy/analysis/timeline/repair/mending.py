"""Make each repair in turn, and keep a record of what was wrong."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from gpuwhy.analysis.timeline.model.columns import edited
from gpuwhy.analysis.timeline.repair import clocks, holes, stamps
from gpuwhy.analysis.timeline.repair.records import Records
from gpuwhy.formats.traces import trace as tables
from gpuwhy.formats.traces.trace import Ints, Trace, Work, column
from gpuwhy.units import counted, duration

NO_RECORD, NO_END = "[no record]", "[no end time]"  # the names of the two kinds of hole
NOTABLE_SKEW_NS = 20_000  # less is within the jitter of a launch and a wait


@dataclass(frozen=True)
class Mended:
    trace: Trace  # with no page faults in its work, and with a piece of work of the kind MISSING for each hole
    faults: pa.Table  # in the schema of work
    repairs: tuple[str, ...] = ()
    moved: dict[int, int] = field(default_factory=dict)  # from a kernel's start in the file, where that was corrected

    @cached_property
    def records(self) -> Records:
        return Records.of(self.trace)


def mend(trace: Trace) -> Mended:
    """The holes are told of later, since only those in a diagnosis's window matter to it."""
    unmended = _without_faults(trace)
    trace, records = unmended.trace, unmended.records
    if not trace.work.num_rows:
        return unmended
    call_ends = stamps.call_ends(records.calls)
    cut_calls = int(np.count_nonzero(call_ends != records.calls.end))
    records = replace(records, calls=replace(records.calls, end=call_ends)) if cut_calls else records
    if (misplaced := stamps.misplaced(records)).any() and not misplaced.all():
        records = Records(records.calls, records.work.take(~misplaced), records.rows[~misplaced])

    unended = stamps.lengthless(records.work)
    unended |= stamps.overrunning(_ended_at_once(records, unended))
    records = _ended_at_once(records, unended)
    stamped, shift = records.work.start, clocks.shifts(records)
    if shift.any():
        records = records.with_times(stamped + shift, records.work.end + shift)
    unended |= stamps.outlasting_waits(records)
    records = _ended_at_once(records, unended)

    found = {
        NO_RECORD: holes.unrecorded(records),
        NO_END: holes.unended(records, np.flatnonzero(unended)),
    }
    if records is unmended.records and not any(len(each["start"]) for each in found.values()):
        return unmended
    added = [
        tables.table(tables.WORK, each | {"kind": Work.MISSING, "name": len(trace.strings) + position})
        for position, each in enumerate(found.values())
    ]
    work = edited(trace.work, records.rows, start=records.work.start, end=records.work.end)
    mended = replace(
        trace,
        strings=[*trace.strings, *found],
        calls=edited(trace.calls, end=call_ends),
        work=tables.stacked([work, *added]),
    )
    moved = dict(zip(stamped[shift != 0].tolist(), records.work.start[shift != 0].tolist(), strict=True))
    return Mended(mended, unmended.faults, _repairs(shift, cut_calls), moved)


def _ended_at_once(records: Records, rows: tables.Flags) -> Records:
    start, end = records.work.start, records.work.end
    return records.with_times(start, np.where(rows, start, end)) if rows.any() else records


def _repairs(shift: Ints, cut_calls: int) -> tuple[str, ...]:
    said = []
    if (most_ns := int(np.abs(shift).max())) >= NOTABLE_SKEW_NS:
        said.append(
            f"The GPU's clock and the host's differed by up to {duration(most_ns)}. The GPU's times were moved."
        )
    if cut_calls:
        were = "was" if cut_calls == 1 else "were"
        said.append(
            f"{counted(cut_calls, 'CUDA call')} ended after later calls of the same thread, and {were} cut short."
        )
    return tuple(said)


def _without_faults(trace: Trace) -> Mended:
    """Pages move on no stream, and at no call, so they are not work that a replay could order."""
    faulted = np.isin(column(trace.work, "kind"), (Work.MIGRATION, Work.FAULT))
    if not faulted.any():
        return Mended(trace, tables.table(tables.WORK))
    return Mended(replace(trace, work=tables.rows(trace.work, ~faulted)), tables.rows(trace.work, faulted))
