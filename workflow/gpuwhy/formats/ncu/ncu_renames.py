"""The counters that some chips name differently."""

import re
from collections.abc import Mapping
from functools import lru_cache

# What some chips call a counter, and its usual name. From ncu 2025.3's sections, and its lists of each chip's metrics.
_RENAMED = (
    (re.compile(r"^(dram__(?:bytes|sectors|cycles_active))_op_(read|write)\b"), r"\1_\2"),  # GB20x
    (re.compile(r"_tensor_subpipe_(?=[dhi]mma)"), "_tensor_op_"),  # Blackwell
    (re.compile(r"^syslts__(?=\w+_aperture_(?:peer|sysmem))"), "lts__"),  # Blackwell
    (re.compile(r"^(l1tex__lsu_writeback_active_mem_lg)ds\b"), r"\1"),  # Hopper and later
    (re.compile(r"(pipe_tensor\w*)_v2\b"), r"\1"),  # Ada
)


@lru_cache(maxsize=1 << 14)
def usual_name(metric: str) -> str:
    """The name that most chips give it, which is the one that rules and claims are written with."""
    for pattern, usual in _RENAMED:
        metric = pattern.sub(usual, metric)
    return metric


def with_usual_names(metrics: Mapping[str, float]) -> dict[str, float]:
    """Each metric that its chip renames is there under both names."""
    return {**{usual_name(name): value for name, value in metrics.items()}, **metrics}
