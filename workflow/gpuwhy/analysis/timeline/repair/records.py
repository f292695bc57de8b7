"""A trace's calls and GPU work as columns that a repair can edit, with each piece of work joined to its launch."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpuwhy.analysis.timeline.model.call_roles import Role
from gpuwhy.analysis.timeline.model.columns import Calls, Works
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import Direction, Flags, Ints, Trace


@dataclass(frozen=True)
class Records:
    calls: Calls  # in the trace's order
    work: Works  # by stream, then time
    rows: Ints  # of each piece of work in the trace

    @staticmethod
    def of(trace: Trace) -> "Records":
        calls = Calls.of(trace)
        work = Works.of(trace, calls)
        rows = ordering.order(work.lane, work.start, work.correlation, work.end)
        return Records(calls, work.take(rows), rows)

    def with_times(self, start: Ints, end: Ints) -> "Records":
        return replace(self, work=replace(self.work, start=start, end=end))

    @cached_property
    def called(self) -> Flags:
        return self.work.launch >= 0

    @cached_property
    def launched_at(self) -> Ints:
        """When each piece of work's call began; with no call, when it began itself."""
        return pick(self.calls.start, self.work.launch, self.work.start)

    @cached_property
    def waits(self) -> tuple[Ints, Ints]:
        """Calls, and for each a piece of work that certainly ended before that call returned."""
        calls, work = self.calls, self.work
        download = self.called & (work.direction == Direction.TO_HOST)
        blocking = (work.pageable > 0) | (pick(calls.role, work.launch, Role.OTHER) == Role.BLOCKING_COPY)
        copies = np.flatnonzero(download & blocking)

        syncs = np.flatnonzero(calls.has_role(Role.DEVICE_SYNC, Role.STREAM_SYNC))
        process = calls.process[syncs]
        last = next(work.neighbours(np.flatnonzero(self.called), self.launched_at, process, calls.start[syncs] - 1))
        # Which stream or device a call waited for is sure where there is only one, or the call follows a download.
        lanes = np.flatnonzero(ordering.changes(work.lane))
        one_stream = _only_once(work.process[lanes])
        one_device = _only_once(np.unique(np.stack([work.process[lanes], work.device[lanes]]), axis=1)[0])
        sure = np.isin(process, one_stream) | (np.isin(process, one_device) & (calls.role[syncs] == Role.DEVICE_SYNC))
        sure |= download[last] & (calls.correlation[syncs] == work.correlation[last] + 1)
        sure &= last >= 0
        return np.concatenate([work.launch[copies], syncs[sure]]), np.concatenate([copies, last[sure]])


def _only_once(values: Ints) -> Ints:
    distinct, counts = np.unique(values, return_counts=True)
    found: Ints = distinct[counts == 1]
    return found
