"""Cut a trace of several processes, such as a node's, into a trace for each."""

import numpy as np
import pyarrow as pa

from gpuwhy.formats.traces import parquet
from gpuwhy.formats.traces.ordering import pick
from gpuwhy.formats.traces.trace import UNKNOWN, Tables, Trace, Work, column, integers

# The columns that hold another row's id, and that row's table. `parent` and `id` are of their own table.
_POINTERS = {
    "call": "calls",
    "work": "work",
    "range": "ranges",
    "operator": "operators",
    "forward": "operators",
    "frame": "frames",
}


def working(trace: Trace) -> dict[int, int | None]:
    """The processes that run kernels or collectives, by GPU and then by id, each with its rank if that is known.

    A launcher and a loader's workers are not among them.
    """
    tables, found = trace.tables(), dict[int, int | None]()
    computes = np.isin(column(trace.work, "kind"), (Work.KERNEL, Work.GRAPH))
    for table, rows in ((tables.work, computes), (tables.collectives, slice(None))):
        process, rank = column(table, "process")[rows], integers(table["rank"], UNKNOWN)[rows]
        device = column(table, "device")[rows] if table is tables.work else process
        for row in sorted(np.unique(process, return_index=True)[1], key=device.__getitem__):
            found.setdefault(int(process[row]), None if rank[row] == UNKNOWN else int(rank[row]))
    return found


def of_process(trace: Trace, process: int) -> Trace:
    """Its tables are whole in themselves, so `parquet.write` can store it."""
    tables = trace.tables()._asdict()
    kept = {name: column(table, "process") == process for name, table in tables.items() if name != "about"}
    if all(rows.all() for rows in kept.values()):
        return trace
    ids = {name: np.where(rows, np.cumsum(rows) - 1, UNKNOWN) for name, rows in kept.items()}
    for name, rows in kept.items():
        table = tables[name].filter(rows)
        for key, target in (_POINTERS | {"id": name, "parent": name}).items():
            if key in table.column_names:
                new = pick(ids[target], integers(table[key], UNKNOWN), UNKNOWN)
                table = table.set_column(table.column_names.index(key), key, pa.array(new, mask=new == UNKNOWN))
        tables[name] = table
    return parquet.of_tables(Tables(**tables))
