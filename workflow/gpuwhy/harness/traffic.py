"""The requests that a workload serves in one repetition."""

from __future__ import annotations

import time
from typing import Any

from gpuwhy.harness import protocol
from gpuwhy.harness.ranges import begin


class Request:
    """Making one starts its service. Requests may overlap, and may end on another thread."""

    def __init__(self, arrival_ns: int | None, input_tokens: int | None) -> None:
        self._end_whole, self._end_phase = begin(protocol.REQUEST_RANGE), begin(protocol.FIRST_PHASE_RANGE)
        start_ns = time.perf_counter_ns()
        self.events: dict[str, Any] = {
            "arrival_ns": start_ns if arrival_ns is None else arrival_ns,
            "start_ns": start_ns,
            "input_tokens": input_tokens,
        }

    def token(self, count: int = 1) -> None:
        """Call it once the tokens have reached the host. It does not wait for the GPU."""
        if "first_token_ns" not in self.events:
            self.events["first_token_ns"] = time.perf_counter_ns()
            self._end_phase()
            self._end_phase = begin(protocol.LATER_PHASE_RANGE)
        self.events["output_tokens"] = self.events.get("output_tokens", 0) + count

    def end(self, failed: bool = False) -> None:
        if "end_ns" not in self.events:
            self.events |= {"end_ns": time.perf_counter_ns(), "failed": failed}
            self._end_phase()
            self._end_whole()

    def __enter__(self) -> Request:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self.end(failed=kind is not None)


class Traffic:
    """What the harness asks of one repetition, and the requests that it served."""

    def __init__(self, scored: bool = False, load: float | None = None) -> None:
        self.scored = scored  # false where the repetition is gated, traced or a warm-up, and so may serve fewer
        self.load = load  # requests a second in a sweep; otherwise None, for the workload's own
        self._requests: list[Request] = []

    def request(self, arrival_ns: int | None = None, input_tokens: int | None = None) -> Request:
        """Start to serve a request that was scheduled to arrive then, by `time.perf_counter_ns`. The default is now."""
        self._requests.append(request := Request(arrival_ns, input_tokens))
        return request

    def events(self) -> list[dict[str, Any]]:
        """A request that never ended has failed."""
        for request in self._requests:
            request.end(failed=True)
        return [request.events for request in self._requests]
