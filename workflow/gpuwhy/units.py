"""Quantities as people read them."""

import re
from collections.abc import Iterable

from gpuwhy.errors import GpuwhyError

_NS = {"ns": 1, "us": 1e3, "µs": 1e3, "μs": 1e3, "ms": 1e6, "s": 1e9}
_PREFIXES = (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3))


def number(value: float) -> str:
    """Three significant digits, and whole numbers in full."""
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def duration(ns: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if abs(ns) >= size:
            return f"{number(ns / size)} {unit}"
    return f"{number(ns)} ns"


def parse_duration(text: object) -> int:
    """The nanoseconds of a time that a user wrote, such as 12.5ms."""
    found = re.fullmatch(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(\w+)\s*", str(text))
    if not found or found[2] not in _NS or not 1 <= float(found[1]) * _NS[found[2]] < 2**53:
        raise GpuwhyError(f'"{shortened(str(text))}" is no time: give a positive number with s, ms or us, as in 12.5ms')
    return round(float(found[1]) * _NS[found[2]])


def size(count: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(count) >= scale:
            return f"{number(count / scale)} {unit}"
    return f"{number(count)} B"


def scaled(value: float, unit: str = "") -> str:
    """In powers of 1,000: 3.35 TB/s, or with no unit, 16.8 M."""
    prefix, scale = next((pair for pair in _PREFIXES if abs(value) >= pair[1]), ("", 1))
    return f"{number(value / scale)} {prefix}{unit}".rstrip()


def amount(value: float, unit: str) -> str:
    """In a unit of the user's own."""
    return f"{number(value)} {unit}".rstrip()


def percent(share: float) -> str:
    return f"{round(share * 100, 1) + 0.0:.1f}%".replace("-", "−")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def runs(numbers: Iterable[int], most: int = 6) -> str:
    """Such as "0–3, 8". Beyond so many runs, the rest are counted."""
    found: list[list[int]] = []
    for each in numbers:
        if found and found[-1][-1] == each - 1:
            found[-1].append(each)
        else:
            found.append([each])
    shown = ", ".join(f"{run[0]}–{run[-1]}" if run[2:] else ", ".join(map(str, run)) for run in found[:most])
    return shown + f" and {sum(map(len, found[most:])):,} more" * (len(found) > most)


def printable(text: str) -> str:
    """A name from a trace may hold control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def shortened(name: str, width: int = 60) -> str:
    name = printable(name)
    return name if len(name) <= width else name[: width - 1] + "…"
