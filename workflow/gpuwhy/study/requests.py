"""What a study says of requests. `docs/requests.md` says what each setting means."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# The times of a request, in words. Each is a measure, under the name `request.<time>_ns`.
TIMES = {
    "queue": "queue time",
    "ttft": "time to first token",
    "tpot": "time per output token",
    "service": "service time",
    "latency": "latency",
}
STATISTICS = {"p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99, "p99.9": 0.999, "mean": None}
MEDIAN = "p50"


@dataclass(frozen=True)
class Time:
    """A statistic of one of the requests' times."""

    of: str
    statistic: str = MEDIAN

    @property
    def words(self) -> str:
        return f"{'median' if self.statistic == MEDIAN else self.statistic} {TIMES[self.of]}"


def measure(time: str) -> str:
    return f"request.{time}_ns"


def time(given: Mapping[str, str] | None) -> Time | None:
    """None stands for a repetition's wall time."""
    of = next((name for name in TIMES if given and measure(name) == given["measure"]), None)
    return Time(of, given.get("name", MEDIAN)) if of and given else None


@dataclass(frozen=True)
class Sweep:
    loads: tuple[float, ...] = ()  # requests a second, rising
    variants: tuple[str, ...] | None = None  # None for all

    def loads_of(self, variant: str) -> tuple[float, ...]:
        return self.loads if self.variants is None or variant in self.variants else ()


@dataclass(frozen=True)
class Objective:
    """A load is within the objective when `share` of its requests keep every limit."""

    limits_ns: Mapping[str, float]  # by time
    share: float

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Objective":
        return cls({name: given[f"{name}_ms"] * 1e6 for name in TIMES if f"{name}_ms" in given}, given["share"])


@dataclass(frozen=True)
class Capacity:
    """A claim that a variant completes at least so many requests a second within an objective."""

    id: str
    variant: str
    case: str
    objective: Objective
    at_least: float
