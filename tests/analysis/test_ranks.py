"""Synthetic jobs whose traces say less than PyTorch's newest do: nsys's, with no groups, and Gloo's, with no GPU."""

import json
import random
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from gpuwhy.analysis.ranks import clocks, matching, reading, roster, summary
from gpuwhy.analysis.ranks.diagnosis import examine_files, examine_tables
from gpuwhy.analysis.ranks.job import Job
from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.result import Diagnosis
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.formats.traces import any_trace, parquet, processes
from support import simulated_job
from support.simulated_job import MS, Fault
from support.synthetic import NULL_STREAM, US, Program, write

TRANSFER = 200 * US
EPOCH_NS = 1_700_000_000 * 10**9


def played(compute_us, groups, steps=8, marked=True):
    """In each step every rank computes, and then each group all-reduces. `compute_us` has a time for each rank."""
    ranks, chance = [Program(100 + rank, rank) for rank in range(len(compute_us))], random.Random(0)
    for _ in range(steps):
        begun = [rank.now for rank in ranks]
        for rank, us in zip(ranks, compute_us, strict=True):
            rank.kernel("forward", us * US + chance.randrange(10 * US))
        for group in groups:
            last = max(ranks[member].free[NULL_STREAM] for member in group)
            for member in group:
                ranks[member].kernel("ncclDevKernel_AllReduce", last + TRANSFER - ranks[member].free[NULL_STREAM])
        for rank, start in zip(ranks, begun, strict=True):
            rank.sync()
            if marked:
                with rank.range("step"):
                    pass
                rank.rows["NVTX_EVENTS"][-1] = (start, *rank.rows["NVTX_EVENTS"][-1][1:])
    return ranks


def with_ranks(path, numbers):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE MPI_RANKS (globalTid, rank)")
        database.executemany("INSERT INTO MPI_RANKS VALUES (?, ?)", [((100 + n) << 24, n) for n in numbers])
        database.commit()


def finding(diagnosis, cause):
    return next(each for each in diagnosis.findings if each.cause == cause)


@pytest.mark.parametrize("marked", [True, False], ids=["steps marked", "steps found"])
def test_nsys_reports_of_two_nodes_with_clocks_of_their_own_show_the_slow_rank(tmp_path, marked):
    ranks = played([1000, 1000, 3000, 1000], [range(4)], marked=marked)
    with_ranks(write(tmp_path / "b.sqlite", *ranks[:2]), [0, 1])
    with_ranks(write(tmp_path / "a.sqlite", *ranks[2:], shift=7_000 * MS), [2, 3])
    found = examine_files([tmp_path]).diagnosis
    assert [(each.rank, each.reason) for each in found.late] == [(2, "slower_kernels")]
    assert [each.clock_offset_ns for each in found.ranks] == pytest.approx([0, 0, 7_000 * MS, 7_000 * MS], abs=US)
    assert [each.waiting_ns for each in found.ranks] == pytest.approx([2 * MS, 2 * MS, 0, 2 * MS], abs=20 * US)
    assert finding(found, "straggler").saving == pytest.approx(2000 / 3200, abs=0.01)


def test_processes_with_no_rank_are_numbered_by_gpu_and_that_is_said(tmp_path):
    write(tmp_path / "node.sqlite", *reversed(played([1000, 3000], [range(2)])))
    found = examine_files([tmp_path]).diagnosis
    assert (found.stragglers, [each.process for each in found.ranks], found.world_size) == ([1], [100, 101], None)
    assert any("name no ranks" in limit for limit in found.limits)


def test_one_report_of_several_ranks_is_still_a_timeline_and_says_how_to_compare_them(tmp_path):
    found = examine_steps(any_trace.read(write(tmp_path / "a", *played([1000, 3000], [range(2)])))).diagnosis
    assert found.findings[0].cause == "collective_wait"
    assert any("give that folder" in limit for limit in found.limits)


def test_groups_that_no_trace_names_are_told_apart_by_their_times(tmp_path):
    write(tmp_path / "node.sqlite", *played([1000, 1200, 2000, 2600], [(0, 1), (2, 3), range(4)]))
    found = examine_files([tmp_path]).diagnosis
    assert {tuple(each.members): each.count for each in found.collectives} == {(0, 1): 8, (2, 3): 8, (0, 1, 2, 3): 8}
    assert [each.transfer_ns for each in found.collectives] == pytest.approx([TRANSFER] * 3, abs=2 * US)


def test_captures_that_begin_in_different_steps_are_matched_by_their_rhythm(tmp_path):
    ranks, chance = [Program(100 + rank, rank) for rank in range(2)], random.Random(1)
    for _ in range(14):
        usual = chance.randrange(1000, 1600) * US
        for rank, extra in zip(ranks, (0, 2 * MS), strict=True):
            rank.kernel("forward", usual + extra)
        last = ranks[1].free[NULL_STREAM]
        for rank in ranks:
            rank.kernel("ncclDevKernel_AllReduce", last + TRANSFER - rank.free[NULL_STREAM])
            rank.sync()
    for table, rows in ranks[0].rows.items():
        if table.startswith("CUPTI"):
            del rows[: 3 * len(rows) // 14]
    for number, rank in enumerate(ranks):
        write(tmp_path / f"{number}.sqlite", rank, shift=number * 50 * MS)
    found = examine_files([tmp_path]).diagnosis
    assert (found.stragglers, found.ranks[1].clock_offset_ns) == ([1], pytest.approx(50 * MS, abs=US))


def test_a_clock_that_runs_fast_is_followed():
    ends = np.arange(1, 101) * 100 * MS
    own = np.r_[ends, ends + 3 * MS + ends // 10_000]  # by 100 ppm, which is 1 ms in all
    rank, match = np.repeat([0, 1], 100), np.tile(np.arange(100), 2)
    found = clocks.align(np.zeros(2, int), np.ones(2, bool), rank, own - TRANSFER, own, match, np.ones(200, bool))
    assert found.common(rank, own)[100:] == pytest.approx(ends, abs=10 * US)


def test_a_rank_that_always_leaves_first_does_not_pass_for_a_wrong_clock():
    """As where ranks take turns on one GPU."""
    chance, rank, match = np.random.default_rng(0), np.repeat([0, 1], 10), np.tile(np.arange(10), 2)
    start = match * 60 * MS
    end = start + np.where(rank, 16 * MS, 22 * MS) + chance.integers(0, MS, 20)
    found = clocks.align(np.full(2, EPOCH_NS), np.ones(2, bool), rank, start, end, match, np.ones(20, bool))
    assert (found.shift.tolist(), found.error_ns[1]) == ([0, 0], pytest.approx(6 * MS, abs=MS))


def gloo(folder, delay, name, record_lag_ns=0, steps=4):
    """Two ranks compute for 20 ms, and all-reduce for 1 ms. Rank 1 is first held up by `delay` in a range."""
    for rank in range(2):
        events = []
        for step in range(steps):
            at, held = step * (22 * MS + delay), delay * rank
            met = at + delay + 20 * MS
            spans = [
                ("user_annotation", f"ProfilerStep#{step + 1}", 1, at, met + 2 * MS),
                ("user_annotation", name, 1, at + US, at + held + 2 * US),
                ("cpu_op", "aten::mm", 1, at + held + 3 * US, at + held + 20 * MS - 50 * US),
                ("cpu_op", "c10d::allreduce_", 1, at + held + 20 * MS - 40 * US, at + held + 20 * MS - 20 * US),
                ("user_annotation", "gloo:all_reduce", 2, at + held + 20 * MS, met + MS + record_lag_ns * (1 - rank)),
                ("cpu_op", "aten::add_", 1, met + MS + 10 * US, met + 2 * MS - US),
            ]
            events += [
                {"ph": "X", "cat": cat, "name": text, "pid": 9, "tid": tid, "dur": (end - start) / US}
                | {"ts": (EPOCH_NS + start) // US}
                for cat, text, tid, start, end in spans
            ]
        content = {"distributedInfo": {"rank": rank, "world_size": 2}, "traceEvents": events}
        (folder / f"{rank}.json").write_text(json.dumps(content))
    return examine_files([folder]).diagnosis


@pytest.mark.parametrize("record_lag_ns", [0, 3 * MS], ids=["prompt", "a record that is closed late"])
@pytest.mark.parametrize(
    ("name", "reason"),
    [("enumerate(DataLoader)#", "loader"), ("gc.collect", "garbage_collection"), ("log", "host_work")],
)
def test_a_job_with_no_gpu_shows_its_late_rank(tmp_path, name, reason, record_lag_ns):
    found = gloo(tmp_path, 30 * MS, name, record_lag_ns)
    assert ([(each.rank, each.reason) for each in found.late], found.stragglers) == ([(1, reason)], [1])
    assert finding(found, "straggler").saving == pytest.approx(30 / 52, abs=0.01)
    assert [each.waiting_ns for each in found.ranks] == pytest.approx([30 * MS, 0], abs=50 * US)


def test_a_job_with_no_gpu_and_no_late_rank_has_no_findings(tmp_path):
    found = gloo(tmp_path, 0, "enumerate(DataLoader)#")
    assert (found.findings, found.late) == ([], [])
    assert [each.compute_ns for each in found.ranks] == pytest.approx([21 * MS] * 2, abs=100 * US)


THREE_WAYS = simulated_job.Job(
    2, 2, 2, steps=3, layers=2, jitter=0.03, skew_ns=9 * MS, faults=(Fault("host", 9 * MS, 1),)
)


@pytest.fixture(scope="module")
def three_ways(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    THREE_WAYS.run.write(folder)
    sources = roster.sources([folder])[0]
    return roster.of([folder], sources, reading.read_all(sources, summary.Settings(strength=0))).ranks


def test_the_joined_graph_with_nothing_changed_takes_the_traced_time(three_ways):
    job = Job(three_ways, matching.match(three_ways))
    assert job.time_ns == pytest.approx(THREE_WAYS.run.step_ns * THREE_WAYS.steps, rel=0.005)
    assert job.time_ns == pytest.approx(job.traced_ns, abs=10)


@pytest.mark.parametrize("shape", [(2, 2, 2), (1, 2, 4)], ids=["three ways", "a deep pipeline"])
def test_traces_that_name_no_groups_or_peers_give_what_those_that_do(tmp_path, shape):
    job = simulated_job.Job(*shape, steps=3, layers=2, microbatches=2, jitter=0.02, skew_ns=20 * MS)
    job = replace(job, faults=(Fault("slower", 1.5, 5),))
    for path in job.run.write(tmp_path):
        path.write_text(path.read_text().replace("Collective name", "unknown"))
    found = examine_files([tmp_path]).diagnosis
    assert {each.group for each in found.collectives} == {None}
    assert found.stragglers == [5]
    assert finding(found, "straggler").saving == pytest.approx(job.saving(faults=()), abs=0.02)
    offsets = [ns - job.run.clock_ns[0] for ns in job.run.clock_ns]
    assert [each.clock_offset_ns for each in found.ranks] == pytest.approx(offsets, abs=20 * US)


def test_collectives_that_are_matched_in_a_circle_do_not_hang_the_replay(three_ways):
    matched = matching.match(three_ways)
    ours = np.flatnonzero((matched.rank == 0) & matched.of_kind("all_reduce"))
    crossed = matched.match.copy()
    crossed[ours] = crossed[ours[::-1]]
    job = Job(three_ways, replace(matched, match=crossed))
    assert 0.5 * job.traced_ns < job.time_ns < 4 * job.traced_ns


def test_a_fix_of_the_kernels_on_every_rank_leaves_the_transfers(tmp_path):
    job = simulated_job.Job(data=2, steps=3, overlap=False, data_link=10)
    for path in job.run.write(tmp_path):
        text = path.read_text().replace(simulated_job.PRODUCT, "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_ffma")
        path.write_text(text.replace('c10::BFloat16"', 'float"').replace("[16384, 4096]", "[1024, 4096]"))
    alone = examine_steps(any_trace.read(tmp_path / "rank-0.json")).diagnosis.finding("full_precision")
    found = finding(examine_files([tmp_path]).diagnosis, "full_precision")
    assert (found.ranks, found.apply) == ([0, 1], alone.apply)
    times = job.run.times(0)
    assert 0.2 < found.saving < times["compute_ns"] / times["step_ns"] < 0.5
    assert found.saving == pytest.approx(alone.saving, abs=0.02)  # the ranks are alike, so neither waits


def test_every_fix_of_a_trace_can_be_replayed_with_other_ranks(real_trace, monkeypatch):
    """A cause that works on a replay's saving must hand it to `Graph.saved`, or a job would lose its finding."""
    seen = []

    def recorded(cause):
        def predict(graph, costs):
            seen.extend(found := list(cause.predict(graph, costs)))
            return found

        return replace(cause, predict=predict)

    listening = {key: recorded(cause) for key, cause in causes.load().items()}
    monkeypatch.setattr(causes, "load", lambda: listening)
    trace = any_trace.read(real_trace("kineto/h200-7b-generate.json.gz"))
    rank = summary.summarise(trace, "", 0, 0, summary.Settings())
    assert len(seen) > 3
    assert [len(each.fixes) for each in rank.found] == [1 + len(each.options) for each in seen]


def test_a_nodes_report_cut_into_stored_tables_gives_the_same_diagnosis(tmp_path):
    path = write(tmp_path / "node.sqlite", *played([1000, 3000], [range(2)]))
    with_ranks(path, [0, 1])
    trace = any_trace.read(path)
    assert processes.working(trace) == {100: 0, 101: 1}
    for process in (100, 101):
        parquet.write(processes.of_process(trace, process), tmp_path / str(process))
    stored = parquet.read(tmp_path / "101").tables()
    assert stored.work.take(stored.collectives["work"])["name"].to_pylist() == ["ncclDevKernel_AllReduce"] * 8
    found = examine_tables([tmp_path / "101", tmp_path / "100"], one_clock=True).diagnosis
    assert found.findings == examine_files([path]).diagnosis.findings != []
    assert Diagnosis.from_json(json.loads(json.dumps(found.to_json()))) == found
