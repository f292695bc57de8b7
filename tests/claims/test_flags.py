"""Each disturbance, planted in synthetic times."""

import random

import pytest
from gpuwhy.claims import flags
from gpuwhy.formats.harness_json import Repetition
from gpuwhy.toolchain import gpu, keeper, tenants
from support.served import of_processes, process


def facts(time, seed=0, noise=0.005, **timed):
    """`time` gives the true time of a block's repetition."""
    chance = random.Random(seed)
    processes = []
    for block in range(10):
        own = chance.lognormvariate(0, noise)
        times = [1e6 * time(block, i) * own * chance.lognormvariate(0, noise) for i in range(20)]
        repetitions = [Repetition(each, None, {}) for each in times]
        processes.append(process(*repetitions, warmups=repetitions[:3], **(timed if block < 4 else {})))
    return of_processes("v", processes)


@pytest.mark.parametrize(
    ("time", "kind", "value", "words"),
    [
        (lambda block, i: 1.1 ** (block / 9), "drift", 0.1, "first block to the last"),
        (lambda block, i: 1.1 ** (i / 19), "drift", 0.1, "undo it in reset()"),
        (lambda block, i: 1.4 if i < 3 else 1, "warm_up", 0.4, "Set `timing.warmups` to 9"),
        (lambda block, i: 1.3 if i % 3 == 1 else 1, "two_humps", 0.3, "35.0% of repetitions take about 1.3 ms"),
        (lambda block, i: 1.2 if block % 3 == 1 else 1, "two_humps", 0.2, "30.0% of processes take about 1.2 ms"),
    ],
)
def test_a_planted_pattern_is_flagged_alone_with_its_size_and_remedy(time, kind, value, words):
    (flag,) = flags.of_subject(facts(time))
    assert (flag.kind, flag.value) == (kind, pytest.approx(value, abs=0.02))
    assert words in flag.text


def test_plain_noise_is_seldom_flagged():
    assert sum(bool(list(flags.of_subject(facts(lambda *_: 1, seed, noise=0.1)))) for seed in range(200)) <= 10


@pytest.mark.parametrize(
    ("timed", "words"),
    [
        ({"throttled_ns": {"thermal": 3e8}}, "(thermal) in 4 of 10 timed processes, for up to 30.0% of one's life"),
        ({"other_processes": 2}, "during 4 of 10 timed processes (2 at most)"),
    ],
)
def test_a_throttled_or_shared_gpu_is_flagged_with_its_numbers(timed, words):
    (flag,) = flags.of_gpu([facts(lambda *_: 1, **timed)])
    assert words in flag.text
    assert not list(flags.of_gpu([facts(lambda *_: 1, throttled_ns={"thermal": 1e6})]))


@pytest.mark.parametrize(
    ("listed", "others"),
    [([11], 0), ([11, 99], 1), ([5001], 0), ([5001, 5002, 5003], 1)],
    ids=["ours", "another", "ours by the host's number", "more than could be ours"],
)
def test_a_tenant_that_comes_and_goes_during_a_process_is_told_from_our_own(monkeypatch, listed, others):
    watch, answers = tenants.Watch(), iter([[], listed, listed])

    def processes():
        if (answer := next(answers, None)) is None:
            watch._ended.set()
        return answer or []

    monkeypatch.setattr(gpu, "processes", processes)
    monkeypatch.setattr(keeper, "descendants", lambda _: [keeper.Process(pid, 0, 0) for pid in (10, 11)])
    with watch:
        watch._ended.wait(10)
    assert watch.most == others


@pytest.mark.parametrize(("use", "others"), [([100, 40, 0], 0), ([100] * 1000, 1)])
def test_a_tenant_that_is_not_listed_shows_as_use_that_does_not_fade(monkeypatch, use, others):
    monkeypatch.setattr(gpu, "processes", list)
    monkeypatch.setattr(gpu, "busy_percent", iter(use).__next__)
    assert tenants.count() == others
