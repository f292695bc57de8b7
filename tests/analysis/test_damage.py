"""Synthetic traces with wrong times or lost records, against the same programs traced whole."""

import pytest
from gpuwhy.report.timeline import diagnosis_text
from support.synthetic import US, Program

KERNELS, CALLS = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME"


def saved(diagnosis):
    return {finding.cause: finding.saving for finding in diagnosis.findings}


def loop(host_us=300, kernel_us=200, waits=True, graph=False):
    p = Program()
    for _ in range(20):
        with p.range("step"):
            p.host(host_us * US)
            if graph:
                p.graph([("a", kernel_us * US), ("b", kernel_us * US)])
            for name in () if graph else "ab":
                p.kernel(name, kernel_us * US)
            if waits:
                p.sync()
    return p


@pytest.mark.parametrize("window", [None, "step"])
@pytest.mark.parametrize("skew_us", [-900, -30, 30, 5000])
def test_a_gpu_clock_that_is_off_is_corrected_and_told_of(as_a_user, window, skew_us):
    true, skewed = as_a_user(loop(), window=window), as_a_user(loop(), window=window, skew=skew_us * US)
    assert saved(skewed) == pytest.approx(saved(true), abs=0.01)
    assert "clock" in skewed.limits[0]
    assert true.damage == []


def test_a_clock_that_drifts_is_followed(as_a_user):
    p = loop()
    p.rows[KERNELS] = [(a - i // 2 * 20 * US, b - i // 2 * 20 * US, *r) for i, (a, b, *r) in enumerate(p.rows[KERNELS])]
    assert saved(as_a_user(p)) == pytest.approx(saved(as_a_user(loop())), abs=0.015)


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("lost", [slice(4, 36), slice(0, 30), slice(10, 40)], ids=["middle", "start", "end"])
def test_lost_kernels_are_counted_first_and_give_no_saving(as_a_user, lost, waits, graph):
    p = loop(host_us=0 if waits else 1000, kernel_us=500, waits=waits, graph=graph)
    del p.rows[KERNELS][lost]
    diagnosis = as_a_user(p, window="step")
    assert max(saved(diagnosis).values(), default=0) < 0.07
    assert "missing the GPU's work for" in diagnosis.limits[0]
    assert diagnosis_text.terminal("t", diagnosis).splitlines()[1].startswith("Damaged trace")


def test_records_that_stop_half_way_are_told_of_though_the_window_ends_there(as_a_user):
    p = loop()
    del p.rows[KERNELS][20:]
    diagnosis = as_a_user(p)
    assert "20 of 40 launches" in diagnosis.limits[0]
    assert saved(diagnosis) == pytest.approx(saved(as_a_user(loop())), abs=0.03)


def test_a_wait_for_the_lost_part_of_a_graph_gives_no_saving(as_a_user):
    p = loop(host_us=0, kernel_us=500, graph=True)
    del p.rows[KERNELS][1::2]
    diagnosis = as_a_user(p, window="step")
    assert saved(diagnosis) == {}
    assert "in cudaDeviceSynchronize" in " ".join(diagnosis.limits)


def test_lost_calls_are_not_host_work(as_a_user):
    p = Program()
    for _ in range(500):
        p.kernel("k", US)
    del p.rows[CALLS][100:400]
    diagnosis = as_a_user(p)
    assert "the launch of 300 GPU operations" in diagnosis.limits[0]
    assert "host_work" not in saved(diagnosis)
    assert saved(diagnosis)["launch_overhead"] <= 200 / 500


@pytest.mark.parametrize("row", [0, 15, 39])
@pytest.mark.parametrize(
    "spoil",
    [lambda a, b: (0, 0), lambda a, b: (a, a), lambda a, b: (a, 0), lambda a, b: (0, b), lambda a, b: (a, b + 10**8)],
    ids=["no times", "no length", "no end", "no start", "overruns"],
)
def test_one_kernel_with_impossible_times_changes_little(as_a_user, spoil, row):
    p, true = loop(), as_a_user(loop())
    start, end, *rest = p.rows[KERNELS][row]
    p.rows[KERNELS][row] = (*spoil(start, end), *rest)
    diagnosis = as_a_user(p)
    assert diagnosis.limits[0].startswith("The trace is missing")
    assert diagnosis.window_ns == pytest.approx(true.window_ns, rel=0.02)
    assert diagnosis.gpu_busy_ns == true.gpu_busy_ns - 200 * US
    assert saved(diagnosis) == pytest.approx(saved(true), abs=0.02)


@pytest.mark.parametrize("spoil", [lambda a, b: (a, b + 10**8), lambda a, b: (0, b)], ids=["overruns", "no start"])
def test_one_call_with_impossible_times_changes_little(as_a_user, spoil):
    p = loop()
    p.rows[CALLS][9] = (*spoil(*p.rows[CALLS][9][:2]), *p.rows[CALLS][9][2:])
    assert saved(as_a_user(p)) == pytest.approx(saved(as_a_user(loop())), abs=0.02)


def test_launches_that_are_captured_or_cut_off_by_the_traces_end_are_no_damage(as_a_user):
    p = Program()
    for name in ("cudaStreamBeginCapture_v10000", "cudaLaunchKernel_v7000", "cudaStreamEndCapture_v10000"):
        p.api(name)
    for _ in range(10):
        p.graph([("k", 900 * US)])
    del p.rows[KERNELS][8:]
    assert as_a_user(p).damage == []
