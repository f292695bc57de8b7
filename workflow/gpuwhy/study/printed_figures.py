"""A number and its unit, from the place in a program's output that a pattern has found."""

import math
import re
from typing import NamedTuple

from gpuwhy.study.metric_units import UNIT, parse

_GROUPING = ",_'\u2019\u00a0\u202f"  # what programs put between thousands
NUMBER = (
    rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{_GROUPING}]\d{{3}})+(?!\d)|\d+|(?=\.\d))(?:\.\d+|\.(?=[eE][-+]?\d))?(?:[eE][-+]?\d+)?"
)
_ONE_NUMBER = re.compile(rf"[^\d.+-]*({NUMBER})\D*", re.ASCII)
# Between a figure and its unit: colours, a spread as in "12.5 ± 0.3 ms", and a bracket.
_GAP = re.compile(r"(?:\x1b\[[\d;]*m|[ \t\xa0\u202f]|(?:±|\+/?-) ?[\d.]+)*[(\[]?")
_UNIT_BEFORE = re.compile(r"[(\[]([^()\[\]\n]+)[)\]][ \t]*[:=]?[ \t]*\Z")
# A figure that goes on after a space, as in "1 234 MB/s" and "1 min 30 s".
_GOES_ON = re.compile(
    r"(?: \d{3})+(?:\.\d+)? ?(?=\w+/\w|[nuµm]?s\b)"
    r"| ?(?:m|min|h|hr|minutes?|hours?) ?\d[\d.]* ?(?:s|secs?|seconds?|m|mins?|minutes?)\b"
)
_REACH = 40  # characters around a figure that can belong to it


class Reading(NamedTuple):
    value: float
    unit: str  # as it was printed; empty for a bare number


def span(match: re.Match[str]) -> tuple[int, int]:
    """Where a match's figure is, with its unit."""
    start, end = _whole(match)
    if number := _ONE_NUMBER.fullmatch(match.string, start, end):
        unit = _unit_after(match.string, number.end(1))
        end = max(end, unit.end()) if _is_sized(unit[0]) else end
    return start, end


def is_placeholder(match: re.Match[str]) -> bool:
    """tqdm prints `?it/s` until a step is done."""
    return (match[_group(match)] or "").strip() == "?"


def _is_sized(unit: str) -> bool:
    return bool(parse(unit).powers) or parse(unit).size != 1


def _whole(match: re.Match[str]) -> tuple[int, int]:
    """Where the figure is. A pattern such as `([\\d.]+) ms` finds only the end of 1,234.5."""
    text, (start, end) = match.string, match.span(_group(match))
    if start < 0:
        return match.start(), match.start()
    word, before = text[start:end], text[max(start - _REACH, 0) : start]
    if re.match(r"\.?\d", word):
        # After a comma, 3.5 is a field of its own, and 234.5 is not.
        is_open = start == match.start() and not (before.endswith(",") and re.match(r"(?!\d{3}\.)\d+\.", word))
        groups = rf"(?:(?<![^\W\d])\d[\d.]*(?:[{_GROUPING}]|[eE][-+]?))*" * is_open
        start -= len(re.findall(rf"{groups}(?:\d+\.?\d*)?\Z", before)[0])
    if word[-1:].isdigit():
        is_cut = end == match.end() and not before.endswith(",") and re.fullmatch(r"\d+|[1-9]\d?\d?(\.\d{3})+", word)
        groups = rf"(?:[{_GROUPING}:]\d+)*" * bool(is_cut)
        end += len(re.findall(rf"\A\d*{groups}(?:\.\d+)?(?:[eE][-+]?\d+)?", text[end : end + _REACH])[0])
    return start, end


def _unit_after(text: str, end: int) -> re.Match[str]:
    gap = _GAP.match(text, end)
    unit = gap and UNIT.match(text, gap.end())
    assert unit  # both match nothing too
    return unit


def read(match: re.Match[str]) -> Reading:
    """Raises ValueError, with the cause, where it could be misread."""
    text, (start, end) = match.string, _whole(match)
    number = _ONE_NUMBER.fullmatch(text, start, end)
    more = number and _GOES_ON.match(text, number.end(1))
    if not number or more or not math.isfinite(value := float(re.sub(f"[{_GROUPING}]", "", number[1]))):
        word = text[start : max(end, more.end() if more else 0)].strip()
        raise ValueError(f'`metric` finds "{word[:_REACH]}", which is not one plain, finite number')
    after = _unit_after(text, number.end(1))
    unit = after[0].strip() if after["top"] or after["times"] or parse(after[0]).time else ""
    if unit == "m":  # minutes, metres or millions
        raise ValueError(f'`metric` finds "{number[1]}m", which is not one plain unit')
    if unit == "min" and re.match(r" [\d.]", text[after.end() : after.end() + 2]):  # "mean 5 min 3 max 9"
        unit = ""
    labelled = _UNIT_BEFORE.search(text[max(number.start(1) - _REACH, 0) : number.start(1)])
    if labelled and not _is_sized(unit) and UNIT.fullmatch(labelled[1]) and parse(labelled[1]).powers:
        unit = labelled[1]
    return Reading(value, unit)


def _group(match: re.Match[str]) -> int:
    return min(match.re.groups, 1)
