"""The child process that runs NVIDIA's `ncu_report`: REPORT OUTPUT [the folder that holds that module].

It imports nothing heavy, because NVIDIA's reader crashes in a process that has loaded Arrow.
"""

import importlib
import json
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from gpuwhy.formats.ncu.metric_names import is_private, is_time_series

_KINDS = {0: "kernel", 3: "graph"}  # by workload type; the others are ranges and command lists
_LOWEST_ADDRESS = 1 << 20  # launch numbers, block sizes and shared-memory sizes are smaller
_LABEL = re.compile(r"`\(.*\) (?=0x)")  # only newer readers put a label before a branch's target
# An instruction's text takes 0.1 ms to get, so launches share a listing if their kernels agree in name, in every
# address, and in this many instructions.
_COMPARED_INSTRUCTIONS = 16
_Listings = dict[tuple[object, ...], list[dict[str, Any]]]


def main(report_path: str, output: str, folder: str | None = None) -> None:
    if folder:
        sys.path.insert(0, folder)
    report = importlib.import_module("ncu_report").load_report(report_path)
    spans = [report.range_by_idx(i) for i in range(report.num_ranges())]
    listings: _Listings = {}
    with Path(output).open("w") as stream:
        for span in spans:
            for i in range(span.num_actions()):
                print(json.dumps(_launch(span.action_by_idx(i), listings), default=str), file=stream)


def _launch(action: Any, listings: _Listings) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    by_instruction: dict[str, Any] = {}
    is_address = cache(partial(_is_address, action))
    for name in action.metric_names():
        if is_private(name):
            continue
        metric = action.metric_by_name(name)
        metrics[name] = {"value": metric.value(), "unit": metric.unit()}
        if is_time_series(name) or not metric.has_correlation_ids() or not (count := metric.num_instances()):
            continue
        key = _getter(metric.correlation_ids())
        if is_address(key(0)) or is_address(key(count - 1)):
            by_instruction[name] = metric
        else:
            value = _getter(metric)
            metrics[name]["instances"] = {str(key(i)): value(i) for i in range(count)}
    # Older readers have none of these three.
    workload = action.workload_type() if hasattr(action, "workload_type") else 0
    rules = action.rule_results_as_dicts() if hasattr(action, "rule_results_as_dicts") else []
    sources = action.source_files() if hasattr(action, "source_files") else {}
    return {
        "name": action.name(action.NameBase_FUNCTION),
        "demangled": action.name(action.NameBase_DEMANGLED),
        "mangled": action.name(action.NameBase_MANGLED),
        "kind": _KINDS.get(workload, "range"),
        "metrics": metrics,
        "rules": list(rules),
        "instructions": _instructions(action, by_instruction, listings),
        "sources": {name: text for name, text in sources.items() if text},
    }


def _getter(metric: Any) -> Callable[[int], Any]:
    """Reads an instance several times faster than `value`, which works out its type on each call."""
    getters = {int: metric.as_uint64, float: metric.as_double, str: metric.as_string}
    first, last = (type(metric.value(i)) for i in (0, metric.num_instances() - 1))
    getter: Callable[[int], Any] = getters.get(first, metric.value) if first is last else metric.value
    return getter


def _is_address(action: Any, key: object) -> bool:
    return isinstance(key, int) and key >= _LOWEST_ADDRESS and action.sass_by_pc(key).strip() not in ("", "N/A")


def _instructions(action: Any, metrics: dict[str, Any], listings: _Listings) -> list[dict[str, Any]]:
    if not metrics:
        return []
    fullest = max(metrics.values(), key=lambda metric: metric.num_instances())
    every = map(_getter(fullest.correlation_ids()), range(fullest.num_instances()))
    counters: dict[int, dict[str, Any]] = {address: {} for address in every}
    for name, metric in metrics.items():
        address_of = _getter(metric.correlation_ids())
        for i, value in enumerate(map(_getter(metric), range(metric.num_instances()))):
            if value:
                counters.setdefault(address_of(i), {})[name] = value
    addresses = tuple(sorted(counters))
    spread = addresses[:: len(addresses) // _COMPARED_INSTRUCTIONS + 1]
    kernel = (action.name(action.NameBase_MANGLED), addresses, *map(action.sass_by_pc, spread))
    if kernel not in listings:
        listings[kernel] = [_instruction(action, address, addresses[0]) for address in addresses]
    return [{**item, "counters": counters[address]} for address, item in zip(addresses, listings[kernel], strict=True)]


def _instruction(action: Any, address: int, first: int) -> dict[str, Any]:
    source = action.source_info(address)
    return {
        "offset": address - first,
        "sass": _LABEL.sub("", action.sass_by_pc(address).strip()),
        "file": source and source.file_name(),
        "line": source and source.line(),
    }


if __name__ == "__main__":
    main(*sys.argv[1:])
