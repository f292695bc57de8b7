"""The waits in an Nsight Systems export, and the records of the events that they wait for."""

import numpy as np
import pyarrow as pa

from gpuwhy.formats.traces import trace
from gpuwhy.formats.traces.nsys_ids import process_of
from gpuwhy.formats.traces.sqlite import Database
from gpuwhy.formats.traces.trace import UNKNOWN, Ints, Wait

_NO_ID = 0xFFFFFFFF


def read(database: Database, waits_table: str, events_table: str) -> tuple[pa.Table, pa.Table]:
    """Each wait, joined to the record of its event; and those records."""

    def rows(table: str, **extra: str) -> dict[str, Ints]:
        read = database.integers(
            table,
            process="globalPid",
            correlation="correlationId",
            device="deviceId",
            stream="streamId",
            event=database.optional(table, "eventId", _NO_ID),
            sync=database.optional(table, "eventSyncId", 0),
            **extra,
        )
        stream = np.where(read["stream"] == _NO_ID, UNKNOWN, read["stream"])
        return read | {"process": process_of(read["process"]), "stream": stream}

    waits, records = rows(waits_table, kind="syncType"), rows(events_table)
    return trace.table(trace.WAITS, waits | {"record": _join(waits, records)}), trace.table(trace.RECORDS, records)


def _join(waits: dict[str, Ints], records: dict[str, Ints]) -> Ints:
    """For each wait on an event, the correlation id of that event's last record before it.

    New exports number each record (`sync`), and old ones leave it 0, so one key serves both.
    """
    on_event = np.flatnonzero(np.isin(waits["kind"], (Wait.EVENT, Wait.STREAM_ON_EVENT)))
    joined = np.full(len(waits["kind"]), UNKNOWN, np.int64)
    if not len(on_event) or not len(records["sync"]):
        return joined
    both = {name: np.concatenate([records[name], waits[name][on_event]]) for name in records}
    order = np.lexsort((both["correlation"], both["sync"], both["event"], both["process"]))
    is_record = order < len(records["sync"])
    latest = np.maximum.accumulate(np.where(is_record, np.arange(len(order)), -1))
    found = ~is_record & (latest >= 0)
    for name in ("process", "event", "sync"):
        found &= both[name][order] == both[name][order[latest]]
    joined[on_event[order[found] - len(records["sync"])]] = both["correlation"][order[latest[found]]]
    return joined
