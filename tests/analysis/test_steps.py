"""With no range named, synthetic programs' start-up is kept apart from their steps."""

from contextlib import nullcontext

import pytest
from support.synthetic import US, Program

MB = 1 << 20


def load(p, shards):
    for _ in range(shards):
        p.copy(MB, pageable=True)
        p.host(5000 * US)


def train(p, marked=False, steps=20, waits=True, logs_every=None, first=None, host_us=0):
    for step in range(steps):
        with p.range(f"ProfilerStep#{step}") if marked else nullcontext():
            if first and not step:
                first(p)
            for layer in range(6):
                p.host(host_us * US)
                p.kernel(f"layer{layer}", 500 * US)
            if logs_every and step % logs_every == 1:
                p.kernel("norm", 10 * US)
            if waits:
                p.sync()
    p.sync()


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("settings", [{}, {"waits": False}, {"logs_every": 3}, {"steps": 4}], ids=str)
@pytest.mark.parametrize("shards", [2, 400])
def test_loading_is_listed_apart_and_not_blamed_on_the_steps(as_a_user, marked, settings, shards):
    load(p := Program(), shards)
    loading_ns = p.now - Program().now
    train(p, marked, **settings)
    diagnosis = as_a_user(p)
    assert (diagnosis.findings, diagnosis.next_scope) == ([], "kernel")
    assert -10 * US < diagnosis.start_up.duration_ns - loading_ns < 20_000 * US  # and the first period or two
    assert "Only the steps are diagnosed" in diagnosis.limits[0]


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("steps", [4, 20])
def test_a_first_step_that_sets_things_up_is_start_up(as_a_user, marked, steps):
    train(p := Program(), marked, steps, first=lambda p: load(p, 30))
    assert as_a_user(p).findings == []


@pytest.mark.parametrize("marked", [False, True])
def test_what_follows_the_steps_is_left_out_too(as_a_user, marked):
    train(p := Program(), marked)
    load(p, 30)
    diagnosis = as_a_user(p)
    assert diagnosis.findings == []
    assert "after them" in diagnosis.limits[0]


@pytest.mark.parametrize("marked", [False, True])
def test_a_cost_in_each_step_is_still_found(as_a_user, marked):
    load(p := Program(), 100)
    for step in range(20):
        with p.range(f"ProfilerStep#{step}") if marked else nullcontext():
            p.host(3000 * US)
            p.kernel("k", 1000 * US)
            p.sync()
    assert as_a_user(p).findings[0].saving == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("marked", [False, True])
def test_a_trace_of_nothing_but_steps_is_diagnosed_whole(as_a_user, marked):
    train(p := Program(), marked)
    diagnosis = as_a_user(p)
    assert (diagnosis.range, diagnosis.start_up, diagnosis.window_ns) == (None, None, p.span)


def test_the_layers_of_one_step_are_not_its_steps(as_a_user):
    load(p := Program(), 3)
    for name, length_us in (("forward", 100), ("backward", 200)):
        for _ in range(12):
            p.kernel(f"{name}_product", length_us * US)
            p.kernel(f"{name}_norm", 10 * US)
    assert as_a_user(p).window_ns == p.span


def test_the_steps_are_counted_where_the_gpu_still_runs_earlier_ones(as_a_user):
    p = Program()
    for _ in range(18):
        p.kernel("earlier", 500 * US)
    p.rows["CUPTI_ACTIVITY_KIND_RUNTIME"].clear()
    train(p, marked=True, steps=4, waits=False, host_us=490)
    assert as_a_user(p).step.traced_ns == pytest.approx(6 * 500 * US, rel=0.03)


def test_the_steps_are_counted_where_the_host_launched_them_during_the_warm_up(as_a_user):
    load(p := Program(), 20)
    train(p, marked=True, steps=6, waits=False, first=lambda p: p.kernel("tuning", 20_000 * US))
    assert as_a_user(p).step.traced_ns == pytest.approx(6 * 500 * US, rel=0.03)
