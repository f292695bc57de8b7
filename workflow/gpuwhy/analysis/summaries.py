"""The summary tables of `nsys stats`, under nsys's report and column names."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from gpuwhy.formats.traces.trace import Ints, Style, Trace, Work, column


def cuda_api_sum(trace: Trace) -> pa.Table:
    def label(key: int) -> tuple[str]:
        name = trace.strings[key]
        return (name[:-6] if name[-6:-4] == "_v" else name,)  # nsys drops a suffix such as _v3020, and no other

    return summarise(_durations(trace.calls), column(trace.calls, "name"), label, "Num Calls", "Name")


def cuda_gpu_kern_sum(trace: Trace) -> pa.Table:
    return _work_sum(trace, (Work.KERNEL,), "Instances", "Name")


def cuda_gpu_mem_time_sum(trace: Trace) -> pa.Table:
    return _work_sum(trace, (Work.COPY, Work.MIGRATION, Work.MEMSET), "Count", "Operation")


def nvtx_sum(trace: Trace) -> pa.Table:
    return _range_sum(trace, (Style.PUSH_POP, Style.START_END))


def nvtx_pushpop_sum(trace: Trace) -> pa.Table:
    return _range_sum(trace, (Style.PUSH_POP,)).drop_columns("Style")


def _durations(table: pa.Table) -> Ints:
    return column(table, "end") - column(table, "start")


def _work_sum(trace: Trace, kinds: tuple[Work, ...], count: str, name: str) -> pa.Table:
    rows = np.isin(column(trace.work, "kind"), kinds)
    names = column(trace.work, "name")[rows]
    return summarise(_durations(trace.work)[rows], names, lambda key: (trace.strings[key],), count, name)


def range_keys(trace: Trace) -> tuple[Ints, Callable[[int], tuple[str, str]]]:
    """A key for each range's style, domain and name, and a function that gives a key's style and label."""
    size = len(trace.strings)
    style, domain, name = (column(trace.ranges, part) for part in ("style", "domain", "name"))

    def label(key: int) -> tuple[str, str]:
        tag, start_end = divmod(key, 2)
        return "StartEnd" if start_end else "PushPop", f"{trace.strings[tag // size]}:{trace.strings[tag % size]}"

    return (domain * size + name) * 2 + (style == Style.START_END), label


def _range_sum(trace: Trace, styles: tuple[Style, ...]) -> pa.Table:
    rows = np.isin(column(trace.ranges, "style"), styles)
    keys, label = range_keys(trace)
    return summarise(_durations(trace.ranges)[rows], keys[rows], label, "Instances", "Style", "Range")


def summarise(
    durations: Ints, keys: Ints, label: Callable[[int], tuple[str, ...]], count: str, *names: str
) -> pa.Table:
    """One row a key, the largest total first. `Time (%)` is the row's total over the sum of all rows' totals."""
    order = np.lexsort((durations, keys))
    values = durations[order]
    groups, first, sizes = np.unique(keys[order], return_index=True, return_counts=True)
    totals = np.add.reduceat(values, first)
    means = totals / sizes
    squares = np.add.reduceat((values - np.repeat(means, sizes)) ** 2, first)
    labels = [label(key) for key in groups.tolist()]
    table = pa.table(
        {
            "Time (%)": _tenths(totals * 100.0 / max(int(totals.sum()), 1)),
            "Total Time (ns)": totals,
            count: sizes,
            "Avg (ns)": _tenths(means),
            "Med (ns)": (values[first + (sizes - 1) // 2] + values[first + sizes // 2]) / 2,
            "Min (ns)": values[first],
            "Max (ns)": values[first + sizes - 1],
            "StdDev (ns)": _tenths(np.sqrt(squares / np.maximum(sizes - 1, 1))),
            **{name: pa.array([row[i] for row in labels], pa.string()) for i, name in enumerate(names)},
        }
    )
    return table.sort_by([("Total Time (ns)", "descending"), (names[-1], "ascending")])


def _tenths(values: np.typing.NDArray[np.floating]) -> np.typing.NDArray[np.floating]:
    """Round halves up, as SQLite does."""
    return np.floor(values * 10 + 0.5) / 10
