"""The names of kernels and CUDA calls."""

import re
from functools import cache

_CALL_SUFFIX = re.compile(r"(_v\d+|_ptsz|_ptds)+$")
_ANONYMOUS = re.compile(r"\(anonymous namespace\)|<unnamed>")


def call_name(name: str) -> str:
    """`cudaMemcpyAsync_ptsz_v7000` is `cudaMemcpyAsync`."""
    return _CALL_SUFFIX.sub("", name)


@cache
def kernel_name(name: str) -> str:
    """A demangled kernel's function name, with no return type, namespace, template arguments or parameters."""
    if name.startswith("["):  # a copy or a memset
        return name
    depth, kept = 0, []
    for character in _ANONYMOUS.sub("_", name):
        if character == "(" and depth == 0:
            break
        depth += character == "<"
        if depth == 0:
            kept.append(character)
        depth -= character == ">" and depth > 0
    words = "".join(kept).split()
    return (words[-1].rpartition("::")[2] if words else "") or name


def is_collective(name: str) -> bool:
    """Whether a kernel belongs to a library of collectives, and so waits for its peers on other GPUs."""
    return kernel_name(name).lower().startswith(("nccl", "rccl", "nvshmem"))
