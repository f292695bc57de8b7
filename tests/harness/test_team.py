"""Ranks agree on a step, however their turns interleave. They are generators here, which a seeded draw advances."""

import random

import pytest
from gpuwhy.harness.steps import team as teams
from gpuwhy.harness.steps.team import Place, Team


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)


def rank(team, waits, agreed):
    """It is ready for each agreement so many steps after the last, and votes that number."""
    for wait in waits:
        due = team.step + wait
        votes = yield from team.agree(lambda due=due: team.step >= due, lambda wait=wait: wait)
        agreed.append((team.step, votes))


def play(path, waits, draws, ahead, world_size=None):
    """No rank gets more than `ahead` steps in front of another. Returns what each agreed."""
    members = [Team(path, Place(number, world_size or len(waits))) for number in range(len(waits))]
    agreed = [[] for _ in waits]
    running = {team: rank(team, own, found) for team, own, found in zip(members, waits, agreed, strict=True)}
    while running and (slowest := min(team.step for team in running)) < 500:
        team = draws.choice([each for each in running if each.step < slowest + ahead])
        team.step += 1
        if next(running[team], "ended"):
            del running[team]
    return agreed


@pytest.mark.parametrize("seed", range(40))
def test_all_ranks_go_on_at_one_step_and_none_before_it_is_ready(tmp_path, seed):
    draws = random.Random(seed)
    waits = [[draws.randrange(12) for _ in range(3)] for _ in range(draws.randint(2, 6))]
    first, *others = play(tmp_path / "team", waits, draws, ahead := draws.choice([1, 2, 30]))
    assert others == [first] * len(others)
    assert [votes for _, votes in first] == list(map(sum, zip(*waits, strict=True)))
    steps = [1, *(step for step, _ in first)]
    for number, longest in enumerate(map(max, zip(*waits, strict=True))):
        assert longest <= steps[number + 1] - steps[number] <= longest + ahead + 1


def test_a_rank_that_takes_no_steps_is_left_out_after_a_while(tmp_path, monkeypatch):
    assert play(tmp_path / "patient", [[1], [1]], random.Random(0), 1, world_size=3) == [[], []]
    monkeypatch.setattr(teams, "JOIN_S", 0)
    assert all(play(tmp_path / "team", [[1], [1]], random.Random(0), 1, world_size=3))
    assert Team(tmp_path / "team", Place(2, 3)).is_late


def test_a_rank_that_is_far_behind_does_not_catch_up_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(teams, "PATIENCE_S", 0)
    slow, fast = (Team(tmp_path / "team", Place(number, 2)) for number in range(2))
    slow.step, fast.step, agreed = 10, 1000, []
    next(rank(fast, [0], []))
    assert next(rank(slow, [0], agreed), "ended") == "ended"
    assert agreed == [(10, 0)]
