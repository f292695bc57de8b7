"""ncu's scaled units. Its prefixes are decimal: a Kbyte is 1,000 bytes."""

import re
from functools import cache

_PREFIXES = {"k": 3, "m": 6, "g": 9, "t": 12, "p": 15}
_PREFIXED = re.compile(r"([kmgtp])(?:b|bytes?|hz|cycles?|inst|sectors?|requests?|threads?|warps?)", re.IGNORECASE)
_TIME = re.compile(r"([num\u00b5\u03bc]?)s(?:ec(?:onds?)?)?")
_NANOSECONDS = {"n": 0, "u": 3, "\u00b5": 3, "\u03bc": 3, "m": 6, "": 9}


def is_time(unit: str) -> bool:
    return _TIME.fullmatch(unit.lower()) is not None


@cache
def exponent(unit: str) -> int:
    """The power of ten that takes a value to base units: ns for a time, and a second for a rate."""
    above, _, below = unit.lower().partition("/")
    power = _NANOSECONDS[time[1]] if (time := _TIME.fullmatch(above)) else 0
    if time := _TIME.fullmatch(below):
        power += _NANOSECONDS[""] - _NANOSECONDS[time[1]]
    # ncu divides a value by its prefix even below the line: 7190 %/byte is printed as 7.19 %/Kbyte.
    return power + sum(_PREFIXES[prefixed[1]] for part in (above, below) if (prefixed := _PREFIXED.fullmatch(part)))
