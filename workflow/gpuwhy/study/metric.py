"""A figure that the program gives itself, by which a study compares its variants."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from gpuwhy.errors import GpuwhyError

UNNAMED = "metric"
_TIME = r"(?:[nuµμm]?s|(?:nano|micro|milli|[num])?sec(?:ond)?s?|min(?:ute)?s?|h|hours?)"
_DURATION = re.compile(rf"{_TIME}(?: ?(?:/|per ).+)?")
_RATE = re.compile(rf".*(?:/ ?| per ){_TIME}|[kmgtp]?(?:hz|flops)|[fqr]ps", re.IGNORECASE)
_NUMBER = r"[-+]?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+)?"
_ONE_NUMBER = re.compile(rf"[^\d.+-]*({_NUMBER})(?![kKMGT]\b)\D*", re.ASCII)
_SECONDS = {"n": 1e-9, "[uµμ]|micro": 1e-6, "ms|milli": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    better: Literal["lower", "higher"]
    pattern: str | None = None  # None for the harness's metric of this name, or else the number printed after it

    @property
    def words(self) -> str:
        """What a ratio or a saving is of. As with a time, less is better."""
        if self.better == "lower":
            return self.name
        return f"time (1 / {self.name})" if self.follows_time else f"inverse {self.name}"

    @property
    def follows_time(self) -> bool:
        """Whether it is a time or a rate, so that time saved on the timeline is saved in it."""
        return self.better == direction(self.unit)

    @property
    def written(self) -> dict[str, str]:
        """What a measurement depends on. The rest only says how to read the figures."""
        return {"pattern": self.pattern} if self.pattern else {"name": self.name}

    @property
    def expression(self) -> re.Pattern[str]:
        named = rf"""(?i)(?<!\w){re.escape(self.name)}["']?[ \t]*[:=]?[ \t]*({_NUMBER}(?:[:,]?\w)*)"""
        return re.compile(self.pattern or named, re.MULTILINE)

    def printed(self, text: str) -> list[float]:
        """Raises ValueError, with the cause, where what it finds could be misread."""
        matches = list(self.expression.finditer(text.replace("\r\n", "\n")))
        if not self.pattern and len(labels := sorted(set(map(_label, matches)))) > 1:
            found = " and ".join(f'"{label}{self.name}"' for label in labels[:3])
            raise ValueError(f"the program printed {found}; give `metric` the fuller `name`, or a `pattern`")
        return [self._value(match) for match in matches]

    def _value(self, match: re.Match[str]) -> float:
        word = match[_group(match)] or ""
        number = _ONE_NUMBER.fullmatch(word)
        if number is None or not math.isfinite(value := float(number[1].replace(",", ""))):
            raise ValueError(f'`metric` finds "{word[:40]}", which is not one plain, finite number')
        # A program may choose its unit by the size of the time.
        end = match.start(_group(match)) + number.end(1)
        printed, wanted = _seconds(match.string[end : end + 20]), _seconds(self.unit)
        return value * printed / wanted if printed and wanted and printed != wanted else value

    def removed_from(self, text: str) -> str:
        """What is left for a gate to compare: nothing, where that would be only this figure's label."""
        text = text.replace("\r\n", "\n")
        rest = set(re.findall(r"\w+", self.expression.sub("", text).lower()))
        if not rest - set(re.findall(r"\w+", f"{self.name} {self.unit}".lower())):
            return ""
        return self.expression.sub(lambda match: match[0].replace(match[_group(match)] or "#", "#"), text)


def _group(match: re.Match[str]) -> int:
    return min(match.re.groups, 1)


def _label(match: re.Match[str]) -> str:
    """The word just before a name."""
    word = re.search(r"[^\W\d]+[ -]\Z", match.string[max(match.start() - 40, 0) : match.start()])
    return word[0].lower() if word else ""


def _seconds(text: str) -> float | None:
    """Of the unit of time that a text starts with."""
    unit = re.match(rf"[ \t]*({_TIME})\b", text)
    return next(size for start, size in _SECONDS.items() if re.match(start, unit[1])) if unit else None


def cost(value: float, better: str) -> float:
    return value if better == "lower" else 1 / value


def direction(unit: str) -> Literal["lower", "higher"] | None:
    """Which is better, where the unit says so."""
    return "lower" if _DURATION.fullmatch(unit) else "higher" if _RATE.fullmatch(unit) else None


def resolve(given: Mapping[str, str] | None, fault: Callable[..., GpuwhyError]) -> Metric | None:
    """`fault` takes a message, and the key of `metric` that it is about, if any."""
    if given is None:
        return None
    if "name" not in given and "pattern" not in given:
        raise fault("a metric needs the `name` that is printed before it, or a `pattern` that finds it")
    try:
        groups = re.compile(given.get("pattern", "")).groups
    except re.error as error:
        raise fault(f"the pattern is not a regular expression: {error}", "pattern") from None
    if groups > 1:
        raise fault("the pattern may have one group, around the number; write the others as (?:...)", "pattern")
    if (better := given.get("better") or direction(given.get("unit", ""))) is None:
        raise fault("say which is better, with `better: lower` or `better: higher`")
    sense: Literal["lower", "higher"] = "lower" if better == "lower" else "higher"
    return Metric(given.get("name", UNNAMED), given.get("unit", ""), sense, given.get("pattern"))
