"""The pace of a core between steps, with autograd's threads on and off. The clock is made up."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from gpuwhy.harness.steps import core_pace


def busy_scale(monkeypatch, steps, step_s, slow_for_s):
    """The yardstick takes 0.15 ms, or 0.1 ms once the threads have been off for `slow_for_s`."""
    core, pace = SimpleNamespace(now=0.0, off_since=None, samples=0), core_pace.CorePace()

    def yardstick():
        seconds = 1e-4 if core.off_since and core.now - core.off_since >= slow_for_s else 1.5e-4
        core.now, core.samples = core.now + seconds, core.samples + 1
        return seconds

    @contextmanager
    def set_multithreading_enabled(is_on):
        core.off_since = None if is_on else core.now
        yield
        core.off_since = None

    monkeypatch.setattr(core_pace, "time", SimpleNamespace(perf_counter=lambda: core.now))
    monkeypatch.setattr(core_pace, "_yardstick_s", yardstick)
    for _ in range(steps):
        core.now += step_s
        pace.sample()
    assert core.samples * 1.5e-4 < 0.01 * core.now  # which the timed steps hardly feel
    autograd = SimpleNamespace(set_multithreading_enabled=set_multithreading_enabled)
    further = pace.busy_scale(SimpleNamespace(autograd=autograd))
    try:
        while True:
            next(further)
            core.now += step_s
    except StopIteration as ended:
        assert core.off_since is None
        return ended.value


@pytest.mark.parametrize("step_s", [0.001, 0.5])
def test_a_core_is_given_time_to_speed_up(monkeypatch, step_s):
    assert busy_scale(monkeypatch, 1000, step_s, 0.25) == pytest.approx(2 / 3)


def test_a_core_that_is_as_slow_on_one_thread_has_nothing_to_gain(monkeypatch):
    assert busy_scale(monkeypatch, 1000, 0.001, 99) == pytest.approx(1)


def test_two_samples_say_nothing(monkeypatch):
    assert busy_scale(monkeypatch, 2, 1.0, 0.25) is None
