"""The summary tables of `nsys stats`, under nsys's report and column names."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuwhy.analysis.enclosing import NVTX, Enclosing
from gpuwhy.formats.traces import ordering
from gpuwhy.formats.traces.trace import Style, Trace, Work, columns

RANGE_KEYS = ["domain", "name", "style"]
_SPREAD = ("Avg (ns)", "Med (ns)", "Min (ns)", "Max (ns)", "StdDev (ns)")


def cuda_api_sum(trace: Trace) -> pa.Table:
    found = _statistics(events(trace.calls).groupby("name").ns, "Num Calls")
    names = [trace.strings[name] for name in found.index]
    # nsys drops a suffix such as _v3020, and no other.
    return _report(found, Name=[name[:-6] if name[-6:-4] == "_v" else name for name in names])


def cuda_gpu_kern_sum(trace: Trace) -> pa.Table:
    return _work_sum(trace, (Work.KERNEL,), "Instances", "Name")


def cuda_gpu_mem_time_sum(trace: Trace) -> pa.Table:
    return _work_sum(trace, (Work.COPY, Work.MIGRATION, Work.MEMSET), "Count", "Operation")


def nvtx_sum(trace: Trace) -> pa.Table:
    return _range_sum(trace, NVTX)


def nvtx_pushpop_sum(trace: Trace) -> pa.Table:
    return _range_sum(trace, (Style.PUSH_POP,)).drop_columns("Style")


def nvtx_gpu_proj_sum(trace: Trace) -> pa.Table:
    """An instance's projection runs from the start of the first work that was launched in it to the end of the last.

    Instances that launched nothing are left out.
    """
    calls, work, ranges = columns(trace.calls), columns(trace.work), events(trace.ranges)
    made_by = ordering.launching_calls(calls, work)
    rows = np.flatnonzero(made_by >= 0)
    first, last = np.full(len(ranges), np.iinfo(np.int64).max), np.full(len(ranges), np.iinfo(np.int64).min)
    operations = np.zeros(len(ranges), np.int64)

    # Each launch counts for every range around it, from the innermost outwards.
    moments = (calls[name][made_by[rows]] for name in ("process", "thread", "start"))
    for launches, around in Enclosing(trace, NVTX).all_around(*moments):
        np.minimum.at(first, around, work["start"][rows[launches]])
        np.maximum.at(last, around, work["end"][rows[launches]])
        np.add.at(operations, around, 1)

    grouped = ranges.assign(projected=last - first, operations=operations)[operations > 0].groupby(RANGE_KEYS)
    found = _statistics(grouped.projected, "Range Instances")
    found["Total Range Time (ns)"], found["Total GPU Ops"] = grouped.ns.sum(), grouped.operations.sum()
    found["Avg GPU Ops"] = found["Total GPU Ops"] / found["Range Instances"]
    renamed = {"Total Time (ns)": "Total Proj Time (ns)"} | {name: f"Proj {name}" for name in _SPREAD}
    times = ["Total Time (ns)", "Total Range Time (ns)", "Range Instances", *_SPREAD]
    table = _range_report(trace, found).select(["Range", "Style", *times, "Total GPU Ops", "Avg GPU Ops"])
    return table.rename_columns([renamed.get(name, name) for name in table.column_names])


REPORTS: dict[str, Callable[[Trace], pa.Table]] = {
    report.__name__: report
    for report in (
        cuda_api_sum,
        cuda_gpu_kern_sum,
        cuda_gpu_mem_time_sum,
        nvtx_sum,
        nvtx_pushpop_sum,
        nvtx_gpu_proj_sum,
    )
}


def events(table: pa.Table) -> pd.DataFrame:
    """One of a trace's tables, with each row's duration as `ns`."""
    found = columns(table)
    return pd.DataFrame(found | {"ns": found["end"] - found["start"]}, copy=False)


def _work_sum(trace: Trace, kinds: tuple[Work, ...], count: str, label: str) -> pa.Table:
    work = events(trace.work)
    found = _statistics(work.ns[work.kind.isin(kinds)].groupby(work.name), count)
    return _report(found, **{label: [trace.strings[name] for name in found.index]})


def _range_sum(trace: Trace, styles: tuple[Style, ...]) -> pa.Table:
    ranges = events(trace.ranges)
    return _range_report(trace, _statistics(ranges[ranges["style"].isin(styles)].groupby(RANGE_KEYS).ns, "Instances"))


def _range_report(trace: Trace, found: pd.DataFrame) -> pa.Table:
    return _report(
        found,
        Style=["StartEnd" if style == Style.START_END else "PushPop" for _, _, style in found.index],
        Range=[f"{trace.strings[domain]}:{trace.strings[name]}" for domain, name, _ in found.index],
    )


def _statistics(durations: Any, count: str) -> pd.DataFrame:
    """One row for each group of durations. `Time (%)` is the row's total over the sum of all rows' totals."""
    totals, sizes = durations.sum(), durations.size()
    return pd.DataFrame(
        {
            "Time (%)": _tenths(totals * 100.0 / max(totals.sum(), 1)),
            "Total Time (ns)": totals,
            count: sizes,
            "Avg (ns)": _tenths(totals / sizes),
            "Med (ns)": durations.median(),
            "Min (ns)": durations.min(),
            "Max (ns)": durations.max(),
            "StdDev (ns)": _tenths(durations.std().fillna(0)),
        }
    )


def _report(found: pd.DataFrame, **labels: list[str]) -> pa.Table:
    """The largest total first, and then by the last label."""
    texts = {name: pa.array(values, pa.string()) for name, values in labels.items()}
    table = pa.table({name: values.to_numpy() for name, values in found.items()} | texts)
    return table.sort_by([("Total Time (ns)", "descending"), (list(labels)[-1], "ascending")])


def _tenths(values: Any) -> Any:
    """Round halves up, as SQLite does."""
    return np.floor(values * 10 + 0.5) / 10
