"""A request's times, and their statistics."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

from gpuwhy.formats.request_events import Request
from gpuwhy.study.requests import STATISTICS, Time

LEAST_BEYOND = 5  # requests beyond a percentile: with fewer, one stray request moves it


def time_ns(request: Request, of: str) -> float | None:
    """None where the request lacks an event that this time needs."""
    start, first, tokens = request.start_ns, request.first_token_ns, request.output_tokens or 0
    match of:
        case "queue":
            return None if start is None else start - request.arrival_ns
        case "ttft":
            return None if first is None else first - request.arrival_ns
        case "tpot":
            return None if first is None or tokens < 2 else (request.end_ns - first) / (tokens - 1)
        case "service":
            return None if start is None else request.end_ns - start
    return request.end_ns - request.arrival_ns


def times_ns(requests: Iterable[Request], of: str) -> list[float]:
    """Of the completed requests that have this time."""
    found = (time_ns(request, of) for request in requests if not request.failed)
    return [value for value in found if value is not None]


def statistic(values: Sequence[float], name: str) -> float:
    share = STATISTICS[name]
    return fmean(values) if share is None else percentile(values, share)


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank, so it is a time that some request had."""
    return sorted(values)[max(math.ceil(round(share * len(values), 6)), 1) - 1]


def of_requests(requests: Iterable[Request], time: Time) -> float | None:
    values = times_ns(requests, time.of)
    return statistic(values, time.statistic) if values else None


def least_count(share: float | None) -> int:
    """How many requests a percentile needs. A mean, or a demand on every request, needs what a median does."""
    return math.ceil(round(LEAST_BEYOND / (1 - share if share and share < 1 else 0.5), 6))


def elapsed_ns(requests: Sequence[Request]) -> float:
    """From one repetition's first arrival to its last end."""
    return max((r.end_ns for r in requests), default=0) - min((r.arrival_ns for r in requests), default=0)
