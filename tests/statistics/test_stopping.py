"""The stopping rule and the allowance for many variants, on simulated or made-up times."""

import math
import random

import pytest
from false_alarms import NOISES, simulate
from gpuwhy.statistics.design import Design, distance_to_verdict
from gpuwhy.statistics.intervals import paired_ratio, verdict
from support.project import InProcess

TEN_PERCENT = NOISES["log-normal, 10%"]
# It reports the next of the times that its arguments list.
WORK = """\
echo >>"count-$1"
shift $(( $(wc -l <"count-$1") % ($# - 1) + 1 ))
echo "{\\"protocol\\": 1, \\"repetitions\\": [{\\"wall_ns\\": $1}]}" >"$GPUWHY_REPORT"
"""


def test_in_1000_simulations_identical_variants_are_called_different_at_most_5_percent_of_the_time():
    simulated = simulate(0, TEN_PERCENT)
    assert simulated.pairs > 50  # so the rule looked at every chance that it had
    assert 0 < simulated.different <= 0.05


def test_in_1000_simulations_a_30_percent_slowdown_is_caught_within_ten_pairs_80_percent_of_the_time():
    assert simulate(0.3, TEN_PERCENT, pairs=16).within_ten >= 0.8


def test_the_earlier_look_at_slow_processes_raises_no_more_alarms():
    assert 0 < simulate(0, TEN_PERCENT, pairs=3).different <= 0.03
    assert simulate(3, TEN_PERCENT, pairs=3, runs=100).pairs < 4.5


def test_ten_identical_variants_raise_no_more_alarms_than_one():
    # With no allowance, about 11% of these would have one.
    assert simulate(0, TEN_PERCENT, variants=10, pairs=8, runs=300).different <= 0.04


def test_the_looks_come_at_each_doubling_and_together_spend_no_more_than_one_test_would():
    design = Design(comparisons=3, first_look=5)
    looks = [blocks for blocks in range(5, 10_000) if design.looks_at(blocks)]
    assert looks[:4] == [5, 10, 20, 40]
    assert 0.0249 < sum(3 * (1 - design.confidence(blocks)) for blocks in looks) < 0.025
    assert design.confidence(11) == design.confidence(20)


def test_the_count_that_is_suggested_decides_about_four_times_in_five():
    def decides(count, chance):
        return verdict(paired_ratio([chance.lognormvariate(0.05, 0.1) for _ in range(count)], [1] * count), 0.02)

    # Eight ratios whose logarithms have just that mean and deviation.
    seen = paired_ratio([math.exp(0.05 + sign * 0.1 * math.sqrt(7 / 8)) for sign in (-1, 1) * 4], [1] * 8)
    count, chance = 8 + Design().more_needed(seen, 8, distance_to_verdict(seen, 0.02)), random.Random(0)
    assert sum(decides(count, chance) == "slower" for _ in range(500)) / 500 == pytest.approx(0.8, abs=0.06)
    assert Design().more_to_exclude(seen, 8, seen.value) is None


@pytest.mark.parametrize(
    ("timing", "times", "processes", "expected"),
    [
        ("{}", "2000 2010", 8, "slower"),
        ("{budget_s: 0.001}", "2000 2010", 4, "slower"),
        ("{budget_s: 0.001}", "900 1200", 8, "inconclusive"),
        ("{processes: 8, budget_s: 0.001}", "2000 2010", 8, "slower"),
        ("{processes: 2, budget_s: 1000}", "1000 1200", 32, "slower"),
        ("{processes: 2, precision: 0.005}", "2000 2010", 8, "slower"),
        ("{processes: 3, budget_s: 0.001}", "1000 1200", 3, "inconclusive"),
        ("{processes: 3}", "1000 1200", 3, "inconclusive"),
    ],
)
def test_a_live_study_goes_on_until_it_is_narrow_enough_or_out_of_time(tmp_path, timing, times, processes, expected):
    project = InProcess(tmp_path)
    project.write("w.sh", WORK)
    variants = f"{{a: {{command: sh w.sh a 1020}}, b: {{command: sh w.sh b {times}}}}}"
    project.measure(f"device: cpu\ntiming: {timing}\nvariants: {variants}")
    (comparison,) = project.json("claims.json")["comparisons"]
    assert (comparison["processes"], comparison["verdict"]) == (processes, expected)
    if processes == 4:
        assert comparison["confidence"] == pytest.approx(1 - 0.025 / 2)
    if timing == "{budget_s: 0.001}" and processes == 8:
        assert comparison["confidence"] == pytest.approx(1 - 0.025 / 4)
    if expected == "inconclusive":
        assert f"set `timing.processes` to {processes + comparison['more_processes']}" in project.limits


@pytest.mark.parametrize(("control", "processes"), [("1050", 4), ("1070 1130", 8)])
def test_timing_goes_on_while_a_rivals_control_may_matter(tmp_path, control, processes):
    """The second control is surely slower after four blocks, and not surely by less than the claim's saving."""
    project = InProcess(tmp_path)
    project.write("w.sh", WORK)
    project.measure(f"""device: cpu
timing: {{budget_s: 0.001}}
variants: {{a: {{command: sh w.sh a 900}}, b: {{command: sh w.sh b 500}}, c: {{command: sh w.sh c {control}}}}}
claims:
  - id: work
    mechanism: It does less.
    treatment: b
    least_saving: 0.2
    predict: [{{measure: process.cpu_ns, change: down}}]
    rivals: [{{id: other, control: c, moves: {{measure: process.cpu_ns, change: up}}}}]
""")
    assert [each["processes"] for each in project.json("claims.json")["comparisons"]] == [processes] * 2
