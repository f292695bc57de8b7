import numpy as np
import pytest
from gpuwhy.collect.timing import block_order
from gpuwhy.statistics.intervals import Ratio, outliers, paired_ratio, unpaired_ratio, verdict
from scipy import stats

NEW, OLD = [5.0, 6.1, 5.4, 4.9], [10.2, 11.0, 9.7, 10.5]


def test_intervals_are_those_of_the_t_tests_on_logarithms():
    for ours, theirs in (
        (paired_ratio(NEW, OLD), stats.ttest_rel(np.log(NEW), np.log(OLD))),
        (unpaired_ratio(NEW, OLD), stats.ttest_ind(np.log(NEW), np.log(OLD), equal_var=False)),
    ):
        assert (ours.low, ours.high) == pytest.approx(np.exp(theirs.confidence_interval(0.975)))


def test_identical_variants_are_called_different_about_one_time_in_forty():
    times = np.random.default_rng(1).lognormal(0, 0.13, (4000, 2, 5))
    alarms = sum(verdict(paired_ratio(*pair), 0.02) in ("faster", "slower") for pair in times)
    assert 0.015 < alarms / len(times) < 0.035


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(0.5, 0.99, "faster"), (1.01, 2, "slower"), (0.985, 0.995, "same"), (0.97, 1.01, "inconclusive")],
)
def test_the_verdict_follows_the_interval(low, high, expected):
    assert verdict(Ratio((low + high) / 2, low, high), 0.02) == expected


def test_only_far_outliers_are_flagged():
    assert outliers([100, 100.1, 99.9, 100, 101, 150]) == [5]


def test_blocks_are_seeded_shuffles():
    orders = [tuple(block_order("abc", 7, block)) for block in range(60)]
    assert len(set(orders)) == 6
    assert orders == [tuple(block_order("cba", 7, block)) for block in range(60)]
    assert orders != [tuple(block_order("abc", 8, block)) for block in range(60)]
