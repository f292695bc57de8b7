"""Which pauses make a cycle. The lengths are synthetic: a usual turn takes 10 ms."""

import pytest
from gpuwhy.harness.steps import cycle
from gpuwhy.harness.steps.cycle import Verdict

NONE, OPEN = Verdict(), Verdict(is_open=True)


@pytest.mark.parametrize(
    ("count", "pauses_s", "rollout_s", "verdict"),
    [
        pytest.param(150, {}, 0, NONE, id="even turns"),
        pytest.param(150, {5: 0.3, 45: 0.4, 85: 0.3}, 0, Verdict(40), id="even pauses"),
        pytest.param(250, dict.fromkeys(range(5, 250, 40), 0.3) | {60: 2.0}, 0, Verdict(40), id="and a longer stall"),
        pytest.param(150, {5: 0.05, 45: 0.05, 85: 0.05}, 0, NONE, id="a ninth of the time"),
        pytest.param(100, {5: 0.3, 45: 0.3}, 0, OPEN, id="two may be chance"),
        pytest.param(150, {140: 0.3}, 0, OPEN, id="one, just now"),
        pytest.param(320, {140: 0.3}, 0, NONE, id="one, and none for 1.8 s"),
        pytest.param(150, dict.fromkeys([5, 12, 40, 51, 90, 140], 0.3), 0, NONE, id="random stalls"),
        pytest.param(150, dict.fromkeys(range(50, 60), 0.05), 0, NONE, id="a slow stretch"),
        pytest.param(150, {}, 0.5, OPEN, id="a rollout, whose successor is still to come"),
        pytest.param(300, {}, 0.5, NONE, id="a rollout with no successor"),
        pytest.param(150, {10: 0.5, 42: 0.4, 82: 0.5, 130: 0.5}, 0.5, Verdict(40), id="updates that stop early"),
        pytest.param(150, {10: 0.03, 100: 0.5}, 0.5, OPEN, id="a short stall is no rollout"),
        pytest.param(150, {}, 9.0, Verdict(untimed_s=9.0), id="a rollout that is too long"),
        pytest.param(150, {5: 7.0, 45: 7.0, 85: 7.0}, 0, Verdict(untimed_s=7.0), id="a cycle that is too long"),
    ],
)
def test_a_cycle_is_a_pause_that_recurs_and_takes_much_of_the_time(count, pauses_s, rollout_s, verdict):
    turns_s = {number: 0.01 + pauses_s.get(number, 0) for number in range(count)}
    assert cycle.judge(turns_s, rollout_s) == pytest.approx(verdict)


@pytest.mark.parametrize(
    ("pauses_s", "verdict"),
    [
        pytest.param({12: 0.08}, NONE, id="a stall that is soon a small share"),
        pytest.param(dict.fromkeys(range(0, 20, 5), 0.025), NONE, id="logging, for a twentieth of the time"),
        pytest.param(dict.fromkeys(range(0, 20, 5), 0.5), Verdict(5), id="half of the time"),
        pytest.param({12: 5.5}, Verdict(untimed_s=5.5), id="too long to wait for"),
    ],
)
def test_the_wait_for_a_loader_counts_as_time(pauses_s, verdict):
    turns_s = {number: 0.005 + pauses_s.get(number, 0) for number in range(20)}
    assert cycle.judge(turns_s, 0, waits_s=0.095) == pytest.approx(verdict)


@pytest.mark.parametrize(("calls", "rollout_s"), [((21, 1), 20), ((21, 21), 0), ((2, 2), 0), ((21,), 20)])
def test_a_rollout_is_many_more_calls_before_the_first_update_than_before_the_second(monkeypatch, calls, rollout_s):
    clock, opening = iter(range(99)), cycle.Opening()
    monkeypatch.setattr(cycle, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    for count in calls:
        for _ in range(count):
            opening.call()
        opening.update()
        opening.update()
    assert opening.rollout_s == rollout_s
