"""The host's time to launch a step, with and without the profiler, on a made-up clock."""

from types import SimpleNamespace

import pytest
from gpuwhy.harness.steps import launching


def test_the_scale_is_of_the_usual_steps_and_counts_a_nested_call_once(monkeypatch):
    clock, waits, watch = SimpleNamespace(now=0.0), [], launching.Launching()
    monkeypatch.setattr(launching, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def call(seconds, *inner):
        clock.now += seconds
        if inner:
            watch.timed(call, *inner)

    for _, seconds in zip(watch.untraced([], lambda: waits.append(1)), [1, 9, 1, None], strict=False):
        watch.timed(call, seconds, 1)
        clock.now += 100  # the rest of the step
    for _, seconds in zip(watch.traced([None] * 4), [50, 5, 5, 5, None], strict=False):
        watch.timed(call, seconds)
    assert (watch.host_scale, len(waits), watch.is_timed) == (pytest.approx(2 / 5), 3, False)
