"""Nsight Systems' global ids, which hold a thread in their low 24 bits, and its process in the next 24."""

from gpuwhy.formats.traces.trace import Ints

_BITS = 24
_MASK = (1 << _BITS) - 1


def process_of(global_ids: Ints) -> Ints:
    return (global_ids >> _BITS) & _MASK


def host_ids(global_ids: Ints) -> dict[str, Ints]:
    return {"process": process_of(global_ids), "thread": global_ids & _MASK}
