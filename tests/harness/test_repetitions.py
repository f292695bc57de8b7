"""A process's figure, from synthetic steps whose true mean is known."""

from statistics import median

import pytest
from gpuwhy.harness.steps.repetitions import Epochs, evened, means, without_epoch_starts

WORKERS = 14


def figure(first, count, epoch, length_of, loaders=None):
    loaders = loaders or [Epochs(list(range(epoch, first + count, epoch)), epoch)]
    steps, owed = without_epoch_starts({n: length_of(n % epoch) for n in range(first, first + count)}, loaders, WORKERS)
    return median(means(steps, 5, WORKERS)) + owed


@pytest.mark.parametrize("count", [100, 200, 290])
@pytest.mark.parametrize("first", [35, 60, 100])
def test_the_wait_at_an_epochs_start_counts_the_same_wherever_the_timing_falls(first, count):
    assert figure(first, count, 108, lambda at: 7 + 135 * (at == 0)) == pytest.approx(7 + 135 / 108)


def test_a_long_epochs_wait_counts_for_little():
    assert figure(950, 200, 1000, lambda at: 7 + 500 * (at == 0)) == pytest.approx(7.5)


def test_the_usual_waits_for_a_slow_loader_are_not_taken_for_an_epochs():
    assert figure(30, 280, 140, lambda at: 5 + 70 * (at % WORKERS == 0)) == pytest.approx(10)


def test_very_short_epochs_are_timed_as_they_come():
    assert figure(30, 350, 10, lambda at: 7 + 50 * (at == 0)) == pytest.approx(12)


@pytest.mark.parametrize(("batches", "step"), [(400, 8), (0, 7)])
def test_a_resumed_epoch_is_not_taken_for_a_short_one(batches, step):
    assert figure(10, 200, 999, lambda at: 7 + 400 * (at == 25), [Epochs([25], batches)]) == pytest.approx(step)


def test_an_epoch_that_the_program_cuts_short_has_the_length_that_was_seen():
    assert figure(150, 290, 100, lambda at: 7 + 100 * (at == 0), [Epochs([100, 200, 300, 400], 9999)]) == pytest.approx(
        8
    )


def test_another_loaders_passes_do_not_shorten_the_epoch():
    loaders = [Epochs([100, 200], 100), Epochs([90, 180], 4)]
    assert figure(10, 280, 100, lambda at: 7 + 100 * (at == 0), loaders) == pytest.approx(8)


def test_two_passes_that_begin_in_one_step_are_one_start():
    assert figure(30, 150, 100, lambda at: 7 + 100 * (at == 0), [Epochs([100, 100], 100)]) == pytest.approx(8)


@pytest.mark.parametrize(
    ("means_ns", "figure_ns"),
    [([3, 6, 6, 3, 6], 5), ([3, 3, 6, 3, 6], 4), ([3, 3, 90, 3, 3], 3), ([3, 90, 3], 3), ([4], 4)],
)
def test_a_cost_that_only_some_repetitions_hold_is_shared_out_but_one_stall_is_not(means_ns, figure_ns):
    assert median(evened(means_ns)) == pytest.approx(figure_ns)
