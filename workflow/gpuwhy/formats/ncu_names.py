"""The names that ncu gives to kernels and metrics."""

import re

from gpuwhy.formats.names import kernel_name

_ABI_TAG = re.compile(r"(?<=\w)(?:\[[^\[\]]+\])+")  # Numba and libstdc++ put these after the function's name
_MANGLED = re.compile(r"_Z(N?)L?(?=\d)")
_PART = re.compile(r"([BL]?)(\d{1,4})")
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


def is_mangled(name: str) -> bool:
    return _MANGLED.match(name) is not None


def function_name(name: str) -> str:
    """The same from a kernel's mangled, demangled or function name."""
    if mangled := _MANGLED.match(name):
        return _last_part(name, mangled.end(), nested=bool(mangled[1])) or name
    return kernel_name(_ABI_TAG.sub("", name))


def _last_part(name: str, start: int, nested: bool) -> str:
    """A mangled name lists its scopes and then the function, each after its length. B marks an ABI tag."""
    last = ""
    while part := _PART.match(name, start):
        start = part.end() + int(part[2])
        if part[1] != "B":
            last = name[part.end() : start]
        if not nested:
            break
    return last
