"""Public traces of real jobs, against Holistic Trace Analysis (HTA) and against sums of their raw events."""

import gzip
import json
from functools import cache

import gpuwhy
import pytest

# From HTA 0.5.0, by benchmarks/ranks_agreement.py: each rank's compute, communication and exposed µs in a step.
HTA = {
    "two-of-128": [(105_160, 198_100, 168_484), (135_986, 189_526, 151_754)],
    "v100-dlrm-8": [
        (1034, 5798, 5537),
        (1246, 11_336, 11_056),
        (1068, 3492, 3217),
        (1240, 9774, 9450),
        (1126, 6587, 6550),
        (1041, 6251, 6211),
        (1051, 3558, 3289),
        (1059, 1746, 1580),
    ],
}


@pytest.fixture(scope="module")
def diagnosed(real_trace):
    return cache(lambda name: gpuwhy.diagnose(real_trace(f"ranks/{name}")).data)


@pytest.fixture(scope="module")
def events(real_trace):
    """Of each rank in turn."""

    def read(name):
        traces = [json.loads(gzip.decompress(path.read_bytes())) for path in real_trace(f"ranks/{name}").iterdir()]
        return [trace["traceEvents"] for trace in sorted(traces, key=lambda trace: trace["distributedInfo"]["rank"])]

    return cache(read)


def named(events, start):
    return sorted((event for event in events if event.get("name", "").startswith(start)), key=lambda event: event["ts"])


@pytest.mark.parametrize("name", HTA)
def test_each_rank_s_times_are_those_of_hta(diagnosed, name):
    for rank, expected in zip(diagnosed(name)["ranks"], HTA[name], strict=True):
        found = [rank[key] / 1000 for key in ("compute_ns", "communication_ns", "exposed_ns")]
        assert found == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize("name", HTA)
def test_each_rank_s_step_is_as_long_as_the_profiler_marked_it(diagnosed, events, name):
    for rank, own in zip(diagnosed(name)["ranks"], events(name), strict=True):
        steps = [event["dur"] for event in named(own, "ProfilerStep")]
        assert rank["step_ns"] / 1000 == pytest.approx(sum(steps) / len(steps), rel=0.002)


def test_ranks_wait_until_the_last_one_s_kernel_starts(diagnosed, events):
    """These ranks share a host, so a clock, and each has the same eight collectives in the same order."""
    starts = [[event["ts"] for event in named(own, "ncclKernel")] for own in events("v100-dlrm-8")]
    lasts = [max(each) for each in zip(*starts, strict=True)]
    ranks = diagnosed("v100-dlrm-8")["ranks"]
    assert [rank["waiting_ns"] / 1000 for rank in ranks] == pytest.approx(
        [sum(lasts) - sum(own) for own in starts], abs=30
    )
    assert max(abs(rank["clock_offset_ns"]) for rank in ranks) < 10_000


def test_one_step_makes_no_rank_a_straggler(diagnosed):
    assert (diagnosed("v100-dlrm-8")["world_size"], diagnosed("v100-dlrm-8")["stragglers"]) == (8, [])


def test_two_ranks_of_many_are_said_to_be_so(diagnosed):
    answer = diagnosed("two-of-128")
    assert (answer["world_size"], [rank["rank"] for rank in answer["ranks"]]) == (128, [0, 1])
    assert any("128" in limit for limit in answer["limits"])
    assert {row["complete"] for row in answer["collectives"]} == {False}


def test_kernels_that_only_one_trace_kept_do_not_move_the_clocks(diagnosed, events):
    """Each trace has only a sample of its rank's kernels. Those that both have end within 0.4 ms of each other."""
    first, second = ([event["ts"] + event["dur"] for event in named(own, "ncclKernel")] for own in events("two-of-128"))
    assert sum(abs(one - other) < 400 for one in first for other in second) == 5
    assert abs(diagnosed("two-of-128")["ranks"][1]["clock_offset_ns"]) < 400_000
