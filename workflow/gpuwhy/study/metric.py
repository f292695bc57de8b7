"""A figure that the program gives itself, by which a study compares its variants."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gpuwhy.study import printed_figures
from gpuwhy.study.metric_units import Unlike, convert, parse
from gpuwhy.study.printed_figures import Reading
from gpuwhy.study.values import Mistake

UNNAMED = "metric"
_OF_TQDM = re.compile(r"(?<!\w\w)(?:it\\?/s|s\\?/it)\b")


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
        name = r"[^\S\r\n]+".join(map(re.escape, self.name.split()))  # any kind of space, and any number
        named = rf"""(?i)(?<!\w){name}["']?[ \t]*[:=]?[ \t]*(?<!\d)({printed_figures.NUMBER}(?:[.:,]?\w)*)"""
        pattern = self.pattern or named
        if self.pattern and len(_OF_TQDM.findall(pattern)) == 1:  # tqdm turns its rate over below one a second
            pattern = _OF_TQDM.sub("(?:it/s|s/it)", pattern)
        return re.compile(pattern, re.MULTILINE)

    def printed(self, text: str) -> list[Reading]:
        """Raises ValueError, with the cause, where what it finds could be misread."""
        found = self.expression.finditer(text.replace("\r\n", "\n"))
        matches = [match for match in found if not printed_figures.is_placeholder(match)]
        if not self.pattern and len(labels := sorted(set(map(_label, matches)))) > 1:
            named = " and ".join(f'"{label}{self.name}"' for label in labels[:3])
            raise ValueError(f"the program printed {named}; give `metric` the fuller `name`, or a `pattern`")
        return [printed_figures.read(match) for match in matches]

    def recorded(self, found: Sequence[Reading]) -> dict[str, Any]:
        """One process's figures as its evidence keeps them: in the first unit that it printed. Raises ValueError."""
        found = [self._multiplied(each) for each in found]
        unit = _first_unit([each.unit for each in found])
        values = [self._in(unit, each.value, each.unit) for each in found]
        self._in_own(values, unit)
        return {"metric": values, "metric_unit": unit}

    def alike(self, processes: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """Timed processes, with all their figures in one unit. One whose figures can't be gets a fault."""
        first = _first_unit([timed.get("metric_unit", "") for timed in processes])
        unit = self.unit if parse(self.unit).powers else first

        def converted(timed: dict[str, Any]) -> dict[str, Any]:
            if not timed.get("metric_unit"):
                return timed
            try:
                values = [self._in(first, value, timed["metric_unit"]) for value in timed["metric"]]
                return timed | {"metric": self._in_own(values, first), "metric_unit": unit}
            except ValueError as error:
                return timed | {"fault": str(error)}

        return list(map(converted, processes))

    def _multiplied(self, reading: Reading) -> Reading:
        """A figure such as 1.2k, with no unit after it, is of what the metric's own unit counts."""
        given, own = parse(reading.unit), parse(self.unit)
        if given.powers or given.size == 1 or reading.unit == self.unit:
            return reading
        if own.time > 0 or own.powers - {("time", -1), ("flop", 1)}:
            raise ValueError(f'`metric` finds "{reading.value:g}{reading.unit}", which is not one plain {self.unit}')
        return Reading(reading.value * given.size / parse(re.split("/| per ", self.unit)[0]).size, "")

    def _in(self, unit: str, value: float, given: str) -> float:
        """Between two units that were printed. A bare number is in the metric's own."""
        if is_bare := not given or bool(parse(unit).powers and not parse(given).powers):
            given = self.unit
        if parse(given).time * parse(unit).time < 0 and not parse(self.unit).time:
            raise ValueError(f"the program printed both {unit} and {given}; give `metric` one of them as its `unit`")
        try:
            return convert(value, given, unit, renamed=is_bare) if given and unit else value
        except Unlike:
            remedy = "give `metric` a `pattern` that finds one kind of figure"
            raise ValueError(f"the {self.name} is in both {unit} and {given}, which differ in kind; {remedy}") from None

    def _in_own(self, values: Sequence[float], given: str) -> list[float]:
        try:
            own = [convert(value, given, self.unit, renamed=True) if given else value for value in values]
        except Unlike as error:
            raise ValueError(f"the program gave its {self.name} in another kind of `unit`: {error}") from None
        if not all(map(math.isfinite, own)):
            raise ValueError(f"the program gave 0 as its {self.name}, and a ratio needs a figure above 0")
        return own

    def removed_from(self, text: str) -> str:
        """What is left for a gate to compare: nothing, where that would be only this figure's label."""
        text, left, unmatched, end, matched_to = text.replace("\r\n", "\n"), [], [], 0, 0
        for match in self.expression.finditer(text):
            start, stop = printed_figures.span(match)
            left.append(text[end:start])
            unmatched.append(text[matched_to : min(start, match.start())])
            end, matched_to = max(stop, end), max(stop, match.end())
        rest = set(re.findall(r"\w+", " ".join([*unmatched, text[matched_to:]]).lower()))
        if not rest - set(re.findall(r"\w+", f"{self.name} {self.unit}".lower())):
            return ""
        return "#".join([*left, text[end:]])


def _first_unit(units: Sequence[str]) -> str:
    return next((unit for unit in units if parse(unit).powers), next(filter(None, units), ""))


def _label(match: re.Match[str]) -> str:
    """The word just before a name."""
    word = re.search(r"[^\W\d]+[ -]\Z", match.string[max(match.start() - 40, 0) : match.start()])
    return word[0].lower() if word else ""


def cost(value: float, better: str) -> float:
    return value if better == "lower" else 1 / value


def direction(unit: str) -> Literal["lower", "higher"] | None:
    """Which is better, where the unit says so."""
    if ("energy", 1) in (powers := parse(unit).powers):  # watts are a rate, but of a cost
        return None
    return "lower" if ("time", 1) in powers else "higher" if ("time", -1) in powers else None


def resolve(given: Mapping[str, Any] | None) -> Metric | None:
    if given is None:
        return None
    if "name" not in given and "pattern" not in given:
        raise Mistake(("metric",), "a metric needs the `name` that is printed before it, or a `pattern` that finds it")
    try:
        groups = re.compile(given.get("pattern", "")).groups
    except re.error as error:
        raise Mistake(("metric", "pattern"), f"the pattern is not a regular expression: {error}") from None
    if groups > 1:
        raise Mistake(
            ("metric", "pattern"), "the pattern may have one group, around the number; write the others as (?:...)"
        )
    if (better := given.get("better") or direction(given.get("unit", ""))) is None:
        raise Mistake(("metric",), "say which is better, with `better: lower` or `better: higher`")
    return Metric(given.get("name", UNNAMED), given.get("unit", ""), better, given.get("pattern"))
