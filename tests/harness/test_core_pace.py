"""The pace of a core between steps and when it is busy, on a made-up clock."""

from types import SimpleNamespace

import pytest
from gpuwhy.harness.steps import core_pace


def busy_scale(monkeypatch, steps, step_s, slow_for_s):
    """The yardstick takes 0.15 ms, or 0.1 ms once the core has been busy for `slow_for_s`."""
    core, pace = SimpleNamespace(now=0.0, busy=0.0, samples=0), core_pace.CorePace()

    def yardstick():
        seconds = 1e-4 if core.busy >= slow_for_s else 1.5e-4
        core.now, core.busy, core.samples = core.now + seconds, core.busy + seconds, core.samples + 1
        return seconds

    monkeypatch.setattr(core_pace, "time", SimpleNamespace(perf_counter=lambda: core.now))
    monkeypatch.setattr(core_pace, "_yardstick_s", yardstick)
    for _ in range(steps):
        core.now, core.busy = core.now + step_s, 0.0
        pace.sample()
    assert core.samples * 1.5e-4 < 0.01 * core.now  # which the timed steps hardly feel
    return pace.busy_scale()


@pytest.mark.parametrize(("slow_for_s", "expected"), [(0.25, 2 / 3), (0, 1)])
def test_a_core_is_given_time_to_speed_up(monkeypatch, slow_for_s, expected):
    assert busy_scale(monkeypatch, 1000, 0.001, slow_for_s) == pytest.approx(expected)


def test_two_samples_say_nothing(monkeypatch):
    assert busy_scale(monkeypatch, 2, 1.0, 0.25) is None
