"""What a CUDA (or HIP) call does, by its name."""

import re
from enum import IntEnum

from gpuwhy.formats.names import call_name


class Role(IntEnum):
    OTHER = 0
    DEVICE_SYNC = 1
    STREAM_SYNC = 2
    EVENT_SYNC = 3
    QUERY = 4
    BLOCKING_COPY = 5
    ALLOCATE = 6
    FREE = 7  # it also waits for the GPU
    POOLED = 8  # a stream-ordered allocation or free
    STREAM_WAIT = 9
    SET_UP = 10  # done once in a healthy program
    GRAPH_LAUNCH = 11
    MARK = 12  # no call: the edge of an instance of the window's range


SYNCS = (Role.DEVICE_SYNC, Role.STREAM_SYNC, Role.EVENT_SYNC)
ALLOCATIONS = (Role.ALLOCATE, Role.FREE, Role.POOLED)

_PATTERNS = {
    Role.DEVICE_SYNC: r"(Device|Ctx|Thread)Synchronize",
    Role.STREAM_SYNC: r"StreamSynchronize",
    Role.EVENT_SYNC: r"EventSynchronize",
    Role.QUERY: r"(Stream|Event)Query",
    Role.BLOCKING_COPY: r"Memcpy(?!.*Async).*",
    Role.POOLED: r"(Malloc|MemAlloc|Free|MemFree).*Async",
    Role.ALLOCATE: r"Malloc.*|MemAlloc.*|(Mem)?Host(Alloc|Malloc|Register)|Mem(Create|Map|SetAccess|AddressReserve)",
    Role.FREE: r"(Mem)?Free.*|(Mem)?Host(Free|Unregister)|Mem(Release|Unmap|AddressFree)",
    Role.STREAM_WAIT: r"StreamWaitEvent",
    Role.SET_UP: r"Init|(Module|Library)(Load|Unload).*|Link.*|(DevicePrimary)?Ctx(Create|Retain|Destroy|Release)|"
    r"GraphInstantiate.*|Profiler(Start|Stop)|GetProcAddress|GetDriverEntryPoint.*",
    Role.GRAPH_LAUNCH: r"GraphLaunch",
}


def role(name: str) -> Role:
    action = re.sub(r"^(cuda|cu|hip)", "", call_name(name))
    return next((found for found, pattern in _PATTERNS.items() if re.fullmatch(pattern, action)), Role.OTHER)
