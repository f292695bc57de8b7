"""Synthetic programs that do what CUDA does, where a plain reading of the calls' names would mislead."""

import pytest
from support.synthetic import NULL_STREAM, US, Program

MB = 1 << 20


def saved(diagnosis):
    return {finding.cause: finding.saving for finding in diagnosis.findings}


@pytest.mark.parametrize("ids", ["earlier", "none"])
@pytest.mark.parametrize("window", [None, "step"])
def test_a_wait_for_work_launched_before_the_trace_is_kernel_time(as_a_user, ids, window):
    p = Program()
    for _ in range(50):
        p.kernel("k", 200 * US)
    p.rows["CUPTI_ACTIVITY_KIND_RUNTIME"].clear()
    if ids == "none":
        p.rows["CUPTI_ACTIVITY_KIND_KERNEL"] = [(*r[:5], 0, *r[6:]) for r in p.rows["CUPTI_ACTIVITY_KIND_KERNEL"]]
    with p.range("step"):
        p.sync(NULL_STREAM)
        p.kernel("k", 200 * US)
        p.sync()
    diagnosis = as_a_user(p, window=window)
    assert diagnosis.critical_path["kernel"] > 0.98 * diagnosis.window_ns
    assert (diagnosis.findings, diagnosis.one_offs, diagnosis.damage) == ([], [], [])


@pytest.mark.parametrize("gaps_us", [[0, 900, 0], [0, 0, 900, 0, 0], [300, 300, 300], [0, 900], [150] * 6])
def test_queries_around_host_work_are_no_wait(as_a_user, gaps_us):
    p = Program()
    for _ in range(20):
        p.kernel("k", 100 * US)
        for gap_us in [0, *gaps_us]:
            p.host(gap_us * US)
            p.api("cudaEventQuery_v3020", US)
    assert saved(as_a_user(p)) == {"host_work": pytest.approx(0.885, abs=0.01)}


def test_a_loop_that_sleeps_between_queries_is_a_wait(as_a_user):
    p = Program()
    for _ in range(20):
        p.host(1000 * US)
        p.kernel("k", 1000 * US)
        while p.now < p.free[NULL_STREAM]:
            p.api("cudaEventQuery_v3020", US)
            p.host(100 * US)
        p.api("cudaEventQuery_v3020", US)
    assert saved(as_a_user(p))["blocking_sync"] == pytest.approx(0.49, abs=0.02)


def test_a_copy_within_the_gpu_does_not_block(as_a_user):
    p = Program()
    for _ in range(50):
        p.host(40 * US)
        p.kernel("k", 2 * US)
        p.copy_on_device(4096)
    diagnosis = as_a_user(p)
    assert "blocking_sync" not in [finding.cause for finding in (*diagnosis.findings, *diagnosis.negligible)]


@pytest.mark.parametrize("slow", [1, 2])
def test_slow_first_launches_leave_the_kernels_on_the_path(as_a_user, slow):
    p = Program()
    for position, name in enumerate("ab"):
        p.copy(16 * MB, pageable=True, blocking=True)
        p.kernel(name, 3000 * US, call_ns=20_000 * US if position < slow else p.CALL)
    p.copy(16 * MB, to_host=True, pageable=True, blocking=True)
    diagnosis = as_a_user(p)
    assert diagnosis.critical_path["kernel"] == 6000 * US
    assert diagnosis.critical_path["one_off"] == pytest.approx(slow * 20_000 * US, rel=0.001)


@pytest.mark.parametrize(
    ("overhead", "name", "is_the_programs"),
    [
        ("Driver Compiler", "CUDA's JIT compiler", True),
        ("Lazy Function Loading", "CUDA's lazy loading of modules and kernels", True),
        ("Runtime Triggered Module Loading", "CUDA's lazy loading of modules and kernels", True),
        ("CUPTI Buffer flush", "the profiler's own work", False),
    ],
)
def test_cudas_own_overheads_are_not_the_profilers(as_a_user, overhead, name, is_the_programs):
    p = Program()
    with p.range("run"):
        p.kernel("k", 10 * US)
        with p.overhead(overhead):
            p.kernel("k", 10 * US, call_ns=5000 * US)
        p.kernel("k", 5000 * US)
        p.sync()
    diagnosis = as_a_user(p, window="run")
    assert [cost.name for cost in diagnosis.one_offs] == [name]
    assert diagnosis.saving_base_ns == pytest.approx(10_000 * US if is_the_programs else 5000 * US, rel=0.01)


def test_a_full_command_buffer_is_a_wait_for_kernels(as_a_user):
    p = Program()
    for step in range(40):
        ahead = p.rows["CUPTI_ACTIVITY_KIND_KERNEL"][step - 8][1] - p.now if step >= 8 else 0
        with p.overhead("Command Buffer Full" if ahead > 0 else "Unknown"):
            p.kernel("k", 500 * US, call_ns=p.CALL + max(ahead, 0))
    p.sync()
    diagnosis = as_a_user(p)
    assert (diagnosis.findings, diagnosis.saving_base_ns) == ([], diagnosis.window_ns)
    assert diagnosis.critical_path["kernel"] == 40 * 500 * US


def test_a_range_that_waits_for_one_stream_saves_no_more_than_another_streams_work(as_a_user):
    p = Program()
    for _ in range(4):
        with p.range("step"):
            p.kernel("compute", 400 * US, stream=8)
            p.host(1000 * US)
            p.kernel("log", US, stream=9)
            p.sync(9)
    assert saved(as_a_user(p, window="step"))["host_work"] == pytest.approx(0.6, abs=0.02)


def test_a_long_stall_is_named_by_what_the_host_was_in(as_a_user):
    p = Program()
    for step in range(30):
        with p.range("save" if step == 15 else "step"):
            p.host(50_000 * US * (step == 15), os_call="fsync" if step == 15 else None)
            p.kernel("k", 100 * US)
    (stall,) = as_a_user(p).stalls
    assert stall.in_words() == "50 ms with the host in fsync, in save, before cudaLaunchKernel"


@pytest.mark.parametrize(("late_us", "part"), [(150, "one_off"), (900, "unexplained")])
def test_one_late_wake_up_is_a_rare_stall_unless_it_is_long_enough_to_be_other_work(as_a_user, late_us, part):
    p = Program()
    for step in range(5):
        with p.range("step"):
            p.kernel("k", 400 * US)
            p.WAKE = late_us * US if step == 3 else Program.WAKE
            p.sync()
    diagnosis = as_a_user(p, window="step")
    assert diagnosis.critical_path[part] == pytest.approx(late_us * US, abs=5 * US)
    assert diagnosis.window_ns - diagnosis.saving_base_ns == diagnosis.critical_path["one_off"]


def managed(faults, compute_us, to_host):
    """24 MB go up at each step, and perhaps down: 4 ms by faults, and 1 ms at the rate assumed for no named GPU."""
    p = Program()
    p.PINNED_RATE = 24
    with p.range("run"):
        for _ in range(4):
            if not faults:
                p.copy(24_000_000)
            p.kernel("k", (compute_us + 4000 * faults) * US)
            if faults:
                p.migrate(p.now + 100 * US, p.now + 4040 * US, 24_000_000)
            p.sync()
            if to_host and faults:
                p.migrate(p.now, p.now + 4000 * US, 24_000_000, to_host=True)
                p.host(4000 * US)
            elif to_host:
                p.copy(24_000_000, to_host=True, blocking=True)
    return p


@pytest.mark.parametrize("to_host", [False, True])
@pytest.mark.parametrize("compute_us", [50, 6000])
def test_page_faults_rank_first_with_the_saving_of_copying(as_a_user, compute_us, to_host):
    slow, fixed = (managed(faults, compute_us, to_host) for faults in (True, False))
    diagnosis = as_a_user(slow, window="run")
    truth = 1 - (fixed.now - Program().now) / (slow.now - Program().now)
    assert saved(diagnosis) == {"page_faults": pytest.approx(truth, abs=0.02)}
    assert diagnosis.next_scope == "transfer"


def test_a_prefetch_is_no_page_fault(as_a_user):
    p = Program()
    for _ in range(4):
        p.api("cudaMemPrefetchAsync_v8000")
        p.migrate(p.now, p.now + 1000 * US, 24_000_000, cause=1)
        p.free[NULL_STREAM] = p.now + 960 * US
        p.kernel("k", 2000 * US)
        p.sync()
    diagnosis = as_a_user(p)
    assert diagnosis.critical_path["page_faults"] == 0
    assert "no call" not in " ".join(diagnosis.limits)
