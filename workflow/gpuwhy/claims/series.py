"""The figure that variants are compared by, in each timed process, with the words to show it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gpuwhy.claims import requests, timings
from gpuwhy.claims.facts import Facts, Missing
from gpuwhy.study.metric import Metric
from gpuwhy.study.model import Basis
from gpuwhy.units import amount, duration


@dataclass(frozen=True)
class Series:
    values: list[float]  # one a block; a metric's are as the program gives them
    name: str | None = None  # None for the wall time
    shown: Callable[[float], str] = duration


def of(facts: Facts, time: Basis) -> Series:
    """Empty where a process lacks the figure."""
    if isinstance(time, Metric):
        return Series(requests.metric_medians(facts), time.name, partial(amount, unit=time.unit))
    try:
        return Series(timings.process_times_ns(facts, time), time.words if time else None)
    except Missing:
        return Series([])
