"""The names that ncu gives to metrics."""

import re
from functools import lru_cache

_METRIC = re.compile(r"[\w.:]*[a-z0-9]__[\w.]+|(?:thread_)?inst_executed\w*|(?:memory|derived)_\w+")
_PRIVATE = ("numa__", "nvlink__", "c2clink__", "device__attribute_pci_", "device__attribute_gpu_pci_")
_TIME_SERIES = ("pmsampling:", "profiler__pmsampler", "warpsampling:")
# What some chips call a counter, and its usual name. From ncu 2025.3's sections, and its lists of each chip's metrics.
_RENAMED = (
    (re.compile(r"^(dram__(?:bytes|sectors|cycles_active))_op_(read|write)\b"), r"\1_\2"),  # GB20x
    (re.compile(r"_tensor_subpipe_(?=[dhi]mma)"), "_tensor_op_"),  # Blackwell
    (re.compile(r"^syslts__(?=\w+_aperture_(?:peer|sysmem))"), "lts__"),  # Blackwell
    (re.compile(r"^(l1tex__lsu_writeback_active_mem_lg)ds\b"), r"\1"),  # Hopper and later
    (re.compile(r"(pipe_tensor\w*)_v2\b"), r"\1"),  # Ada
)


def is_metric(name: str) -> bool:
    """Whether this is a raw name, as opposed to a label."""
    return len(name) < 256 and _METRIC.fullmatch(name) is not None


def is_private(metric: str) -> bool:
    """Whether it describes the machine and its wiring, not the kernel."""
    return metric.startswith(_PRIVATE)


def is_time_series(metric: str) -> bool:
    return metric.startswith(_TIME_SERIES) or "Triage" in metric


@lru_cache(maxsize=1 << 14)
def usual_name(metric: str) -> str:
    """The name that most chips give it, which is the one that rules and claims are written with."""
    for pattern, usual in _RENAMED:
        metric = pattern.sub(usual, metric)
    return metric
