"""The names that ncu gives to metrics."""

import re

_METRIC = re.compile(r"[\w.:]*[a-z0-9]__[\w.]+|(?:thread_)?inst_executed\w*|(?:memory|derived)_\w+")
_PRIVATE = ("numa__", "nvlink__", "c2clink__", "device__attribute_pci_", "device__attribute_gpu_pci_")
_TIME_SERIES = ("pmsampling:", "profiler__pmsampler", "warpsampling:")


def is_metric(name: str) -> bool:
    """Whether this is a raw name, as opposed to a label."""
    return len(name) < 256 and _METRIC.fullmatch(name) is not None


def is_private(metric: str) -> bool:
    """Whether it describes the machine and its wiring, not the kernel."""
    return metric.startswith(_PRIVATE)


def is_time_series(metric: str) -> bool:
    return metric.startswith(_TIME_SERIES) or "Triage" in metric
