"""When a model counts as no longer called, by a synthetic clock."""

import threading
from types import SimpleNamespace

import pytest
from gpuwhy.harness.steps import silence


@pytest.mark.parametrize(
    ("calls_s", "noticed_s"),
    [
        ([-0.25, -0.125], 0.375),
        ([-0.125, 0, 0.125], 0.625),  # a call just after the watch began
        ([-1, 0, 1, 2], 5),  # three of its long steps
        ([-4, 0, 0.125, 0.25], 0.75),  # the long one was a warm-up
    ],
)
def test_a_silence_is_noticed_as_soon_as_it_is_long_enough(monkeypatch, calls_s, noticed_s):
    slept, noticed = [], []
    monkeypatch.setattr(silence, "time", SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append))

    def last_call():
        *_, before, last = (each for each in calls_s if each <= sum(slept))
        return None if noticed else (last, last - before)

    silence.follow(last_call, lambda: noticed.append(sum(slept)), threading.get_ident())
    assert noticed == [noticed_s]
