"""When a server was busy in one repetition, and what its requests would have met had it been quicker."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from gpuwhy.analysis.spans import Spans
from gpuwhy.formats.request_events import Request


@dataclass(frozen=True)
class Fix:
    """The share that is saved of each phase of service."""

    first: float = 0.0  # up to the first token; all of the service, for a request that has none
    later: float = 0.0
    no_queue: bool = False


@dataclass(frozen=True)
class Service:
    """One repetition's requests in order of their starts, with each one's moments as arrays."""

    requests: Sequence[Request]
    arrival: np.ndarray
    start: np.ndarray
    first: np.ndarray
    end: np.ndarray

    @classmethod
    def of(cls, requests: Sequence[Request], most: int | None = None) -> "Service | None":
        """None unless every request says when it started. `most` keeps only the earliest ones."""
        if not requests or any(request.start_ns is None for request in requests):
            return None
        ordered = sorted(requests, key=lambda request: (request.start_ns, request.end_ns))[:most]
        moments = [
            (r.arrival_ns, r.start_ns, r.end_ns if r.first_token_ns is None else r.first_token_ns, r.end_ns)
            for r in ordered
        ]
        return cls(ordered, *np.array(moments, float).round().astype(np.int64).T)

    @property
    def busy(self) -> Spans:
        return Spans.union(self.start, self.end)

    @property
    def phases_ns(self) -> tuple[int, int]:
        """For how long some request was before its first token, and for how long some request was after it."""
        return Spans.union(self.start, self.first).total, Spans.union(self.first, self.end).total

    @property
    def is_serial(self) -> bool:
        return all(later[0] >= earlier[1] for earlier, later in pairwise(zip(self.start, self.end, strict=True)))

    def idle_wait_ns(self) -> int:
        """The queue time that passed while no request was being served."""
        return int((self.start - self.arrival - self.busy.overlap(self.arrival, self.start)).sum())

    def replay(self, fix: Fix) -> list[Request]:
        """Where requests are served one at a time, a shorter one shortens the waits behind it.

        A request that arrived as it started had no schedule, so it follows the one before it as closely as it did.
        Where requests overlap, the server's scheduler is unknown, and each wait is kept.
        """
        replayed: list[Request] = []
        serial, old_free, new_free = self.is_serial, float(self.arrival[0]), float(self.arrival[0])
        moments = np.stack([self.arrival, self.start, self.first, self.end], 1).tolist()
        for request, (arrival, start, first, end) in zip(self.requests, moments, strict=True):
            if serial and arrival == start:
                arrival = new_start = new_free + start - old_free
            elif fix.no_queue:
                new_start = arrival
            else:
                new_start = max(arrival, new_free) + start - max(arrival, old_free) if serial else start
            new_first = new_start + (first - start) * (1 - fix.first)
            old_free, new_free = end, new_first + (end - first) * (1 - fix.later)
            token = None if request.first_token_ns is None else new_first
            replayed.append(
                replace(request, arrival_ns=arrival, start_ns=new_start, first_token_ns=token, end_ns=new_free)
            )
        return replayed
