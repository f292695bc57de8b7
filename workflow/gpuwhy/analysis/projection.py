"""NVTX ranges, projected onto the GPU work that they launched."""

import numpy as np
import pyarrow as pa

from gpuwhy.analysis import summaries
from gpuwhy.analysis.enclosing import NVTX, Enclosing
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.trace import Trace, column


def nvtx_gpu_proj_sum(trace: Trace) -> pa.Table:
    """An instance's projection runs from the start of the first work that was launched in it to the end of the last.

    Instances that launched nothing are left out.
    """
    calls, work, ranges = trace.calls, trace.work, trace.ranges
    made_by = ordering.matching(
        (column(calls, "process"),),
        column(calls, "correlation"),
        (column(work, "process"),),
        column(work, "correlation"),
    )
    rows = np.flatnonzero(made_by >= 0)
    process, thread, at = (column(calls, name)[made_by[rows]] for name in ("process", "thread", "start"))
    start, end = column(work, "start")[rows], column(work, "end")[rows]
    first, last = np.full(ranges.num_rows, np.iinfo(np.int64).max), np.full(ranges.num_rows, np.iinfo(np.int64).min)
    operations = np.zeros(ranges.num_rows, np.int64)

    # Each launch counts for every range around it, from the innermost outwards.
    enclosing = Enclosing(trace, NVTX)
    for launches, around in enclosing.all_around(process, thread, at):
        np.minimum.at(first, around, start[launches])
        np.maximum.at(last, around, end[launches])
        np.add.at(operations, around, 1)

    used = operations > 0
    keys, label = summaries.range_keys(trace)
    keys = keys[used]
    table = summaries.summarise(last[used] - first[used], keys, label, "Range Instances", "Style", "Range")
    distinct, which = np.unique(keys, return_inverse=True)
    position = {label(key): i for i, key in enumerate(distinct.tolist())}
    order = [position[row] for row in zip(table["Style"].to_pylist(), table["Range"].to_pylist(), strict=True)]
    range_ns, count = (
        np.bincount(which, values[used], len(distinct)).astype(np.int64)[order]
        for values in (column(ranges, "end") - column(ranges, "start"), operations)
    )
    return pa.table(
        {
            "Range": table["Range"],
            "Style": table["Style"],
            "Total Proj Time (ns)": table["Total Time (ns)"],
            "Total Range Time (ns)": range_ns,
            "Range Instances": table["Range Instances"],
            **{f"Proj {name} (ns)": table[f"{name} (ns)"] for name in ("Avg", "Med", "Min", "Max", "StdDev")},
            "Total GPU Ops": count,
            "Avg GPU Ops": count / table["Range Instances"].to_numpy(),
        }
    )
