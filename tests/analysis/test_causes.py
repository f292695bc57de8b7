"""Each cause, planted in a synthetic program. The true saving comes from running that program's fixed twin."""

import sqlite3
from functools import partial

import pytest
from gpuwhy.analysis.timeline.diagnosis import examine
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces import nsys_sqlite
from support.synthetic import NULL_STREAM, US, Program, write

MB = 1 << 20


@pytest.fixture
def diagnose(tmp_path):
    def run(*programs, window=None, untraced_ns=None):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.sqlite"
        return examine(nsys_sqlite.read(write(path, *programs)), window, untraced_ns).diagnosis

    return run


def host_work(p, fixed, host_us, kernel_us):
    for _ in range(40):
        p.host(0 if fixed else host_us * US)
        p.kernel("k", kernel_us * US)


def blocking_sync(p, fixed, host_us, kernel_us, wait="copy"):
    for _ in range(40):
        p.host(host_us * US)
        p.kernel("k", kernel_us * US)
        if fixed:
            continue
        if wait == "copy":
            p.copy(4, to_host=True, pageable=True)
        elif wait == "event":
            p.wait_event(p.record(NULL_STREAM))
        elif wait == "poll":
            while p.now < p.free[NULL_STREAM]:
                p.api("cudaStreamQuery_v3020", US)
            p.api("cudaStreamQuery_v3020", US)
        else:
            p.sync(NULL_STREAM if wait == "stream" else None)


def allocation(p, fixed, cost_us, kernel_us):
    for _ in range(20):
        if not fixed:
            p.api("cudaMalloc_v3020", cost_us * US)
        p.kernel("k", kernel_us * US)
        if not fixed:
            p.free_memory(cost_us * US)


def launch_overhead(p, fixed, kernel_us, last_us):
    kernels = [("k", kernel_us * US)] * 300 + [("last", last_us * US)]
    if fixed:
        p.GAP = 130
        p.graph(kernels)
    for kernel in () if fixed else kernels:
        p.host(5 * US)
        p.kernel(*kernel)


def pageable_copy(p, fixed, size, kernel_us, blocking=False):
    p.PINNED_RATE = 24  # what a trace that names no GPU is assumed to reach
    p.PAGEABLE_RATE = 5
    for _ in range(10):
        if blocking and not fixed:
            p.upload(size)
        else:
            p.copy(size, pageable=not fixed, blocking=blocking)
        p.kernel("k", kernel_us * US)


def stream_dependency(p, fixed, other_us, through, grid=1):
    p.blocking = {8, 9}
    streams = (NULL_STREAM if through == "default" and not fixed else 8, 9)
    event = None
    for _ in range(20):
        for stream, duration in zip(streams, (other_us, 300), strict=True):
            if event and not fixed:
                p.wait_event(event, stream)
            p.kernel(f"on{duration}", duration * US, stream, grid=grid, block=1024)
            event = p.record(stream) if through != "default" else None
    if through == "untraced events":
        p.rows["CUPTI_ACTIVITY_KIND_CUDA_EVENT"].clear()


def twins(pattern):
    slow, fixed = Program(), Program()
    for program, is_fixed in ((slow, False), (fixed, True)):
        with program.range("run"):
            pattern(program, is_fixed)
            program.sync()
    return slow, 1 - (fixed.now - Program().now) / (slow.now - Program().now)


def case(pattern, **settings):
    return pytest.param(partial(pattern, **settings), id=f"{pattern.__name__}-{'-'.join(map(str, settings.values()))}")


@pytest.mark.parametrize("window", ["run", None])
@pytest.mark.parametrize(
    "pattern",
    [
        case(host_work, host_us=700, kernel_us=50),
        case(host_work, host_us=300, kernel_us=200),
        *(
            case(blocking_sync, host_us=60, kernel_us=100, wait=w)
            for w in ("copy", "stream", "device", "event", "poll")
        ),
        case(blocking_sync, host_us=0, kernel_us=2),
        case(allocation, cost_us=200, kernel_us=20),
        case(allocation, cost_us=60, kernel_us=400),
        case(launch_overhead, kernel_us=1, last_us=1),
        case(launch_overhead, kernel_us=5, last_us=900),
        case(pageable_copy, size=16 * MB, kernel_us=20),
        case(pageable_copy, size=MB, kernel_us=60, blocking=True),
        case(pageable_copy, size=4 * MB, kernel_us=1500),
        *(
            case(stream_dependency, other_us=us, through=t)
            for us in (300, 100)
            for t in ("event", "untraced events", "default")
        ),
    ],
)
def test_the_planted_cause_ranks_first_with_its_true_saving(diagnose, pattern, window):
    slow, truth = twins(pattern)
    top = diagnose(slow, window=window).findings[0]
    assert top.cause == pattern.func.__name__
    assert top.saving == pytest.approx(truth, abs=0.03)


@pytest.mark.parametrize(
    "pattern",
    [
        case(host_work, host_us=100, kernel_us=400),
        case(blocking_sync, host_us=0, kernel_us=2000),
        case(allocation, cost_us=20, kernel_us=8000),
        case(launch_overhead, kernel_us=100, last_us=100),
        case(pageable_copy, size=4096, kernel_us=900),
        case(pageable_copy, size=4096, kernel_us=900, blocking=True),
        case(stream_dependency, other_us=300, through="event", grid=10_000),
    ],
)
def test_a_decoy_is_no_finding_and_leads_to_the_kernel(diagnose, pattern):
    diagnosis = diagnose(twins(pattern)[0], window="run")
    assert diagnosis.findings == []
    assert diagnosis.next_scope == "kernel"


def test_pinned_copies_that_fill_the_path_lead_to_transfer(diagnose):
    pageable_copy(program := Program(), True, 16 * MB, 20)
    diagnosis = diagnose(program)
    assert (diagnosis.findings, diagnosis.next_scope) == ([], "transfer")


def test_ranks_that_wait_for_a_straggler_gain_what_balancing_gives(diagnose):
    ranks = [Program(pid, device) for device, pid in enumerate((100, 200))]
    for _ in range(10):
        for rank, compute_us in zip(ranks, (200, 1000), strict=True):
            rank.kernel("compute", compute_us * US)
        together = max(rank.free[NULL_STREAM] for rank in ranks) + 50 * US
        for rank in ranks:
            rank.kernel("ncclDevKernel_AllReduce", together - rank.free[NULL_STREAM])
    (finding,) = diagnose(*ranks).findings
    assert (finding.cause, finding.saving) == ("collective_wait", pytest.approx(1 - 650 / 1050, abs=0.01))
    assert "other ranks of 10 collectives are not in this trace" in " ".join(diagnose(ranks[0]).limits)


def test_one_off_costs_are_listed_apart_and_the_steady_part_is_found(diagnose):
    p = Program()
    p.kernel("fill", 10 * US)
    p.host(300_000 * US)
    p.api("cuModuleLoadData", 40_000 * US)
    p.api("cudaMalloc_v3020", 5_000 * US)
    for step in range(30):
        p.kernel("a", 100 * US, call_ns=20_000 * US if step == 0 else 4 * US)
        p.kernel("b", 100 * US)
    diagnosis = diagnose(p)
    assert diagnosis.findings == []
    assert [round(cost.duration_ns / 1e6) for cost in diagnosis.one_offs] == [300, 40, 20, 5]
    assert (diagnosis.steady.operations, diagnosis.steady.repeats, diagnosis.steady.period_ns) == (2, 30, 202 * US)
    assert diagnosis.next_scope == "kernel"


def test_allocations_that_go_on_are_no_set_up_even_if_freed_at_the_end(diagnose):
    p = Program()
    for _ in range(50):
        p.api("cudaMalloc_v3020", 250 * US)
        p.kernel("k", 50 * US)
    assert diagnose(p).findings[0].cause == "allocation"


def test_gaps_are_grouped_however_short_and_whatever_their_ranges_number(diagnose):
    p = Program()
    for step in range(500):
        p.kernel("produce", US)
        p.host(10 * US, os_call="nanosleep")
        with p.range(f"step {step}"):
            p.kernel("consume", US)
    group = diagnose(p).groups[0]
    assert (group.cause, group.producer, group.consumer, group.count) == ("host_work", "produce", "consume", 500)
    assert (group.range, group.filled_by) == ("step #", "OS call nanosleep")
    assert group.added_ns == 500 * 13 * US


def test_serialisations_name_both_streams(diagnose):
    groups = diagnose(twins(partial(stream_dependency, other_us=300, through="event"))[0], window="run").groups
    assert {(g.kind, g.dependency, g.count) for g in groups} == {
        ("serialisation", "stream 9 waits for stream 8, through an event", 20),
        ("serialisation", "stream 8 waits for stream 9, through an event", 19),
    }


def test_untraced_timing_corrects_what_tracing_adds_to_launches(diagnose):
    pattern = partial(launch_overhead, kernel_us=3, last_us=3)
    untraced, truth = twins(pattern)
    traced = Program()
    with traced.range("run"):
        for _ in range(301):
            traced.host(10 * US)
            traced.kernel("k", 3 * US, call_ns=8 * US)
        traced.sync()
    alone, corrected = diagnose(traced, window="run"), diagnose(traced, window="run", untraced_ns=untraced.span)
    assert alone.findings[0].saving > truth + 0.15
    assert "Tracing slows" in alone.limits[0]
    assert corrected.findings[0].saving == pytest.approx(truth, abs=0.05)


def test_untraced_timing_corrects_pageable_copies_that_were_slower_when_traced(diagnose):
    def run(pageable, rate=10):
        p = Program()
        p.PAGEABLE_RATE, p.PINNED_RATE = rate, 24
        with p.range("run"):
            for _ in range(10):
                p.copy(64 * MB, to_host=True, pageable=pageable)
                p.kernel("k", 3000 * US)
            p.sync()
        return p

    untraced, traced = run(True), run(True, rate=5)
    truth = 1 - run(False).span / untraced.span
    alone, corrected = diagnose(traced, window="run"), diagnose(traced, window="run", untraced_ns=untraced.span)
    assert alone.findings[0].saving > truth + 0.15
    assert corrected.findings[0].saving == pytest.approx(truth, abs=0.05)
    assert any("slower than tracing explains" in limit for limit in corrected.limits)


def test_a_range_that_is_one_step_can_lose_its_readback(diagnose):
    p = Program()
    for _ in range(40):
        with p.range("step", start_end=True):
            p.host(60 * US)
            p.kernel("k", 100 * US)
            p.copy(4, to_host=True, pageable=True)
    diagnosis = diagnose(p, window="step")
    assert (diagnosis.instances, diagnosis.findings[0].cause) == (40, "blocking_sync")
    assert diagnosis.findings[0].saving == pytest.approx(1 - 101 / 172, abs=0.03)


def test_only_a_ranges_instances_count(diagnose):
    p = Program()
    for _ in range(5):
        host_work(p, False, 900, 10)
        p.sync()
        with p.range("healthy"):
            p.kernel("k", 2000 * US)
            p.sync()
    diagnosis = diagnose(p, window="healthy")
    assert (diagnosis.window_ns, diagnosis.gpu_busy_ns, diagnosis.kernel_count) == (5 * 2009 * US, 10_000 * US, 5)
    assert diagnosis.findings == []


def test_processes_with_the_same_correlation_ids_stay_apart_and_busy_time_is_a_union(diagnose):
    slow, other = Program(100), Program(200)
    host_work(slow, False, 700, 50)
    for _ in range(4):
        other.kernel("short", 200 * US, stream=9)
    diagnosis = diagnose(slow, other)
    assert diagnosis.findings[0].cause == "host_work"
    assert diagnosis.gpu_busy_ns == (40 * 50 + 4 * 200 - 50) * US


def test_a_thread_that_waits_for_another_is_not_doing_host_work(diagnose):
    p = Program()
    for _ in range(10):
        for p.thread in (1, 2):
            for _ in range(100):
                p.kernel("k", US)
    assert [finding.cause for finding in diagnose(p).findings] == ["launch_overhead"]


def test_a_helper_thread_hides_no_finding(diagnose):
    slow, truth = twins(partial(launch_overhead, kernel_us=1, last_us=1))
    slow.thread, slow.now = 2, slow.now - 12 * US
    slow.copy(4096, stream=9)
    assert diagnose(slow).findings[0].saving == pytest.approx(truth, abs=0.03)


def test_two_nested_rows_are_one_call(diagnose):
    slow, _ = twins(partial(launch_overhead, kernel_us=1, last_us=1))
    before = diagnose(slow)
    calls = slow.rows["CUPTI_ACTIVITY_KIND_RUNTIME"]
    calls += [(start - 1, end, thread, 0, "cudaLaunchKernel_v7000") for start, end, thread, *_ in calls[:-1]]
    assert diagnose(slow).findings[0].saving == pytest.approx(before.findings[0].saving, abs=0.001)


@pytest.mark.parametrize("whole", [False, True])
def test_a_graph_is_one_launch(diagnose, whole):
    p = Program()
    p.GAP = 130
    for _ in range(10):
        p.graph([("k", 2 * US)] * 200, whole=whole)
    diagnosis = diagnose(p)
    assert (diagnosis.findings, diagnosis.next_scope, diagnosis.kernel_count) == ([], "kernel", 0 if whole else 2000)
    assert ("traced whole" in " ".join(diagnosis.limits)) == whole


def test_work_that_overlaps_on_one_stream_still_fills_the_window(diagnose):
    p = Program()
    p.kernel("long", 900 * US)
    p.free.clear()
    p.kernel("short", 10 * US)
    assert diagnose(p).critical_path["kernel"] == 900 * US


def test_an_unclosed_range_runs_to_the_end_of_the_trace(diagnose):
    p = Program()
    p.rows["NVTX_EVENTS"].append((p.now, None, 59, "open", 100 << 24 | 1, None, 0))
    host_work(p, True, 0, 100)
    diagnosis = diagnose(p, window="open")
    assert diagnosis.kernel_count == 40
    assert "never closed" in " ".join(diagnosis.limits)


def test_cpu_samples_name_what_fills_a_gap(tmp_path):
    p = Program()
    for _ in range(5):
        p.host(500 * US)
        p.kernel("k", 10 * US)
    database = sqlite3.connect(path := write(tmp_path / "t", p))
    database.executescript(
        "INSERT INTO StringIds VALUES (90, 'tokenize'), (91, 'main');"
        "CREATE TABLE COMPOSITE_EVENTS AS SELECT rowid AS id, start - 250000 AS start, globalTid "
        "FROM CUPTI_ACTIVITY_KIND_RUNTIME;"
        "CREATE TABLE SAMPLING_CALLCHAINS AS SELECT id, 90 + column1 AS symbol, column1 AS stackDepth "
        "FROM COMPOSITE_EVENTS, (VALUES (0), (1));"
    )
    database.close()
    assert examine(nsys_sqlite.read(path)).diagnosis.groups[0].filled_by == "CPU samples in tokenize"


def test_times_that_cannot_be_real_are_refused(diagnose):
    p = Program()
    p.kernel("k", US)
    p.rows["NVTX_EVENTS"].append((1, 2**62, 59, "endless", 100 << 24 | 1, None, 0))
    with pytest.raises(GpuwhyError, match="100 days"):
        diagnose(p, window="endless")
