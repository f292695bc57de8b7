"""A run's progress, at made-up times, so that each estimate has a closed form."""

import pytest
from gpuwhy.pipeline.progress import Progress, Step, span


def gates(count, **more):
    return [Step(f"g{i}", "gate", f"v{i}", True, **more) for i in range(count)]


def expecting(steps, more=False):
    (progress := Progress(0)).expect(steps, more=more)
    return progress


def test_the_first_job_of_a_stage_gives_the_pace_of_the_rest():
    first, second, *_ = steps = gates(5)
    (progress := expecting(steps)).start(first, 0)
    assert progress.line(0) == "[0/5] checking v0"
    progress.finish(first.key, 10)
    progress.start(second, 10)
    assert progress.line(15) == "[1/5] checking v1, 5 s so far; about 35 s left"
    assert progress.line(60) == "[1/5] checking v1, 50 s so far; at least 30 s left"  # it has outrun its estimate


def test_a_slow_stage_does_not_inflate_the_bound_for_the_others():
    (gate,) = gates(1)
    progress = expecting([gate, *(Step(f"s{i}", f"stage{i}", "", measures=bool(i % 2)) for i in range(10))])
    progress.start(gate, 0)
    progress.finish(gate.key, 20)
    assert progress.left(20) == "at least 10 s"


@pytest.mark.parametrize(
    ("others", "more", "left"),
    [
        ([], False, "about 40 s"),
        ([], True, "at least 40 s"),
        ([Step("t", "timing", "", True)], False, "at least 40 s"),
        ([Step("t", "timing", "", True, earlier_s=20, budget_s=60)], False, "at least 60 s"),
    ],
)
def test_an_estimate_is_only_a_bound_while_something_is_unknown(others, more, left):
    assert expecting([*gates(2, earlier_s=20), *others], more).left(0) == left


@pytest.mark.parametrize(
    ("counts", "line"),
    [
        ([(1, 60)], "block 2 of 10, 60 s so far; about 9 min left"),
        ([(6, 1)], "block 7 of 10"),  # a resumed job's blocks say nothing of its pace
        ([(6, 1), (7, 61)], "block 8 of 10, 61 s so far; about 3 min left"),
    ],
)
def test_a_timing_is_estimated_from_its_blocks(counts, line):
    (progress := expecting([step := Step("t", "timing", "2 variants", True, blocks=10)])).start(step, 0)
    for blocks, now in counts:
        progress.count_blocks(step.key, blocks, now)
    assert progress.line(now) == f"[0/1] timing 2 variants, {line}"


@pytest.mark.parametrize(
    ("blocks", "block_s", "line"),
    [
        (1, 5, "block 2 of 8+, 5 s so far; at least 35 s left"),
        (1, 15, "block 2 of 4+, 15 s so far; at least 45 s left"),
        (5, 15, "block 6 of 8+, 75 s so far; at least 45 s left"),
    ],
)
def test_slow_blocks_count_toward_the_fewest_that_may_do(blocks, block_s, line):
    step = Step("t", "timing", "2 variants", True, blocks=8, budget_s=60, least_blocks=4)
    (progress := expecting([step])).start(step, 0)
    for count in range(1, blocks + 1):
        progress.count_blocks(step.key, count, count * block_s)
    assert progress.line(blocks * block_s) == f"[0/1] timing 2 variants, {line}"


def test_jobs_on_several_nodes_share_the_time_left():
    progress = expecting(steps := gates(8, earlier_s=20))
    for step in steps[:4]:
        progress.start(step, 0)
    assert progress.line(0) == "[0/8] checking v3; checking v2; and 2 more; about 40 s left"
    progress.fail(steps[0].key)
    assert progress.line(0).startswith("[0/8] checking v3; checking v2; and 1 more")


def test_spans_read_as_people_say_them():
    assert [span(s) for s in (0.2, 89, 125, 3600, 7990)] == ["0 s", "89 s", "2 min 5 s", "1 h", "2 h 13 min"]


def test_a_long_name_is_cut_short():
    (progress := expecting([step := Step("p", "profile", f"a: {'kernel' * 30}", True)])).start(step, 0)
    assert progress.line(0) == "[0/1] profiling a: kernelkernelkernelkernelkernelkernel…"
