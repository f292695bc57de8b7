"""A kernel's function name, from whichever of its names ncu printed."""

import re

from gpuwhy.formats.names import kernel_name

_ABI_TAG = re.compile(r"(?<=\w)(?:\[[^\[\]]+\])+")  # Numba and libstdc++ put these after the function's name
_MANGLED = re.compile(r"_Z(N?)L?(?=\d)")
_PART = re.compile(r"([BL]?)(\d{1,4})")


def is_mangled(name: str) -> bool:
    return _MANGLED.match(name) is not None


def function_name(name: str) -> str:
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
