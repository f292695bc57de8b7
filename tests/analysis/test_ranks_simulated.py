"""The traces are synthetic. Each expected value is the simulator's, and a true saving comes from playing the fix."""

import random
from dataclasses import replace

import gpuwhy
import pytest
from gpuwhy.analysis.ranks.diagnosis import examine_tables
from gpuwhy.analysis.timeline import loader_pace
from gpuwhy.analysis.timeline.loader_pace import Pace
from gpuwhy.formats.steps_json import Found, Rank
from gpuwhy.formats.traces import any_trace, parquet
from support.simulated_job import MB, MS, US, Fault, Job

TIMES = ("step_ns", "compute_ns", "communication_ns", "exposed_ns", "waiting_ns")
POINTS = 0.02  # how far a saving may be from the true one
DATA = Job(steps=4, jitter=0.01, skew_ns=40 * MS)
THREE_WAYS = replace(DATA, tensor=2, data=2, pipeline=2, microbatches=2, layers=2)
ACCUMULATING = replace(DATA, microbatches=3, data_link=15, layers=3)
FULL_BUCKETS = replace(DATA, gradient_bytes=25 * MB)  # the size that the fix names


@pytest.fixture(scope="module")
def diagnosed(tmp_path_factory):
    known = {}

    def answer(job, **options):
        if (key := (job, *options.items())) not in known:
            job.run.write(folder := tmp_path_factory.mktemp("ranks"), **options)
            known[key] = gpuwhy.diagnose(folder).data
        return known[key]

    return answer


def having(job, *faults):
    return replace(job, faults=faults)


def saving(answer, cause):
    return max((each["saving"] for each in answer["findings"] if each["cause"] == cause), default=0)


def reasons(answer):
    return {each["rank"]: each["reason"] for each in answer["late"]}


SLOW_IN_THREE_WAYS = having(THREE_WAYS, Fault("slower", 1.5, 5))
SLOW_LINK = replace(THREE_WAYS, activation_bytes=32 * MB, slow_links=((1, 3),))
SLOW_LOADER = having(DATA, Fault("loader", 10 * MS, 2))


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (SLOW_LOADER, {}),
        (SLOW_IN_THREE_WAYS, {}),
        (SLOW_IN_THREE_WAYS, {"sequences": True, "sync_events": True, "stacks": False}),
        (replace(DATA, overlap=False, reads_loss=False), {}),
    ],
    ids=["data parallel", "three ways", "other options of the profiler", "a host that runs ahead"],
)
def test_each_rank_s_times_are_the_true_ones(diagnosed, job, options):
    answer = diagnosed(job, **options)
    assert (answer["kind"], answer["world_size"]) == ("ranks", job.world_size)
    assert [rank["rank"] for rank in answer["ranks"]] == list(range(job.world_size))
    for rank in answer["ranks"]:
        true = job.run.times(rank["rank"])
        assert {name: rank[name] for name in TIMES} == pytest.approx(true, abs=0.003 * job.run.step_ns)


def test_clocks_are_aligned_within_the_error_that_is_stated(diagnosed):
    answer, clocks = diagnosed(SLOW_IN_THREE_WAYS), SLOW_IN_THREE_WAYS.run.clock_ns
    assert max(clocks) - min(clocks) > 20 * MS
    for rank in answer["ranks"]:
        assert abs(rank["clock_offset_ns"] - (clocks[rank["rank"]] - clocks[0])) <= answer["clock_error_ns"] < 20 * US


def test_each_group_has_its_own_bandwidth_where_kinds_and_sizes_are_alike(diagnosed):
    rows, true = diagnosed(SLOW_LINK)["collectives"], SLOW_LINK.run.bandwidths()
    assert true[(1, 3), "all_reduce", 32 * MB] < true[(0, 2), "all_reduce", 32 * MB] / 3
    found = {(tuple(row["members"]), row["kind"], row["bytes"]): row["bus_bytes_s"] / 1e9 for row in rows}
    assert len(rows) == len(true)
    assert found == pytest.approx(true, rel=0.02)


def test_bus_bandwidth_allows_for_the_kind_and_for_the_size_of_the_group(diagnosed):
    job = replace(DATA, tensor=4, data=3, scatters=True, steps=3, layers=2)
    true = {key[:2]: value for key, value in job.run.bandwidths().items()}
    assert {kind for _, kind in true} == {"all_reduce", "all_gather", "reduce_scatter"}
    found = {(tuple(row["members"]), row["kind"]): row["bus_bytes_s"] / 1e9 for row in diagnosed(job)["collectives"]}
    assert found == pytest.approx(true, rel=0.02)


@pytest.mark.parametrize(
    ("job", "fault", "reason"),
    [
        (DATA, Fault("loader", 10 * MS, 2), "loader"),
        (DATA, Fault("collection", 15 * MS, 0), "garbage_collection"),
        (DATA, Fault("host", 8 * MS, 1), "host_work"),
        (DATA, Fault("shapes", 1.5, 3), "larger_shapes"),
        (DATA, Fault("slower", 1.15, 1), "slower_kernels"),
        (THREE_WAYS, Fault("loader", 10 * MS, 2), "loader"),
        (THREE_WAYS, Fault("shapes", 1.5, 3), "larger_shapes"),
    ],
)
def test_a_late_rank_is_named_with_its_reason_and_its_saving(diagnosed, job, fault, reason):
    answer = diagnosed(job := having(job, fault))
    assert (answer["stragglers"], reasons(answer)) == ([fault.rank], {fault.rank: reason})
    assert saving(answer, "straggler") == pytest.approx(job.saving(faults=()), abs=POINTS)


def test_a_slow_rank_in_the_last_stage_is_named_and_not_those_that_it_holds_up(diagnosed):
    answer = diagnosed(SLOW_IN_THREE_WAYS)
    assert (answer["stragglers"], reasons(answer)) == ([5], {5: "slower_kernels"})
    assert saving(answer, "straggler") == pytest.approx(SLOW_IN_THREE_WAYS.saving(faults=()), abs=POINTS)


def test_a_rank_with_two_faults_saves_what_mending_both_does(diagnosed):
    answer = diagnosed(job := having(DATA, Fault("loader", 4 * MS, 1), Fault("slower", 1.5, 1)))
    assert (answer["stragglers"], reasons(answer)) == ([1], {1: "slower_kernels"})
    assert saving(answer, "straggler") == pytest.approx(job.saving(faults=()), abs=POINTS)


def test_a_slow_link_makes_no_straggler(diagnosed):
    assert diagnosed(SLOW_LINK)["late"] == []


def test_lateness_that_moves_about_costs_time_but_makes_no_straggler(diagnosed):
    answer = diagnosed(job := having(replace(DATA, steps=8), Fault("collection", 10 * MS, (2, 0, 3, 1))))
    assert answer["stragglers"] == []
    assert reasons(answer) == dict.fromkeys(range(4), "garbage_collection")
    assert saving(answer, "straggler") == pytest.approx(job.saving(faults=()), abs=POINTS)


@pytest.mark.parametrize(("job", "seed"), [(DATA, 1), (DATA, 2), (DATA, 3), (THREE_WAYS, 4), (THREE_WAYS, 5)])
def test_jitter_names_no_one(diagnosed, job, seed):
    answer = diagnosed(replace(job, jitter=0.03, seed=seed))
    assert (answer["stragglers"], answer["late"], saving(answer, "straggler")) == ([], [], 0)


def test_a_fix_on_one_rank_saves_only_what_the_others_allow(diagnosed):
    loader, collection = Fault("loader", 12 * MS, 1), Fault("collection", 8 * MS, 3)
    answer = diagnosed(job := having(DATA, loader, collection))
    assert job.saving(faults=(collection,)) < having(DATA, loader).saving(faults=()) / 2
    assert saving(answer, "data_loading") == pytest.approx(job.saving(faults=(collection,)), abs=POINTS)
    assert saving(answer, "garbage_collection") == pytest.approx(job.saving(faults=(loader,)), abs=POINTS)
    assert saving(answer, "straggler") == pytest.approx(job.saving(faults=()), abs=POINTS)


def test_a_loader_that_is_slow_on_every_rank_makes_no_straggler(diagnosed):
    answer = diagnosed(job := having(DATA, *(Fault("loader", 10 * MS, rank) for rank in range(4))))
    assert (answer["stragglers"], saving(answer, "straggler")) == ([], 0)
    assert saving(answer, "data_loading") == pytest.approx(job.saving(faults=()), abs=POINTS)


def tables_of(job, tmp_path, loader="SingleProcess"):
    job.run.write(tmp_path)
    folders = [tmp_path / f"tables-{number}" for number in range(4)]
    for folder, file in zip(folders, sorted(tmp_path.glob("*.json")), strict=True):
        file.write_text(file.read_text().replace("SingleProcess", loader))
        parquet.write(any_trace.read(file), folder)
    return folders


@pytest.mark.parametrize("waits_ms", [(0, 30, 0, 0), (80, 80, 80, 80)])
def test_workers_that_kept_up_only_with_the_traced_steps_are_too_few(tmp_path, waits_ms):
    behind = having(DATA, *(Fault("loader", ms * MS, rank) for rank, ms in enumerate(waits_ms)))
    step_ns = round(behind.run.step_ns)
    ranks = [Rank(rank, 0, 20, step_ns, 0, {"data_loading": ms * MS / step_ns}, []) for rank, ms in enumerate(waits_ms)]
    pace = loader_pace.of(Found(step_ns=step_ns, workers=1, most_workers=8, loader_share=1, ranks=ranks), on_gpu=True)
    diagnosis = examine_tables(tables_of(DATA, tmp_path, "MultiProcessing"), step_ns=step_ns, pace=pace).diagnosis
    # The prediction counts on four times as many workers, each as quick as the one that sets the pace now.
    assert diagnosis.saving_of("workers") == pytest.approx(min(behind.saving(faults=()), 0.75), abs=POINTS)


def test_workers_save_no_more_than_each_rank_has_cores_for(tmp_path):
    folders = tables_of(SLOW_LOADER, tmp_path)
    assert examine_tables(folders).diagnosis.saving_of("workers") > 0.2
    finding = examine_tables(folders, pace=Pace(of_workers=0.1)).diagnosis.finding("data_loading")
    assert (finding.saving, "more CPU cores" in finding.summary) == (pytest.approx(0.1), True)
    with_epoch_starts = examine_tables(folders, pace=Pace(of_workers=0.1, beside=1.0)).diagnosis
    assert with_epoch_starts.saving_of("workers") == pytest.approx(0.05)


def test_a_delay_that_the_pipeline_hides_saves_nothing(diagnosed):
    job = having(THREE_WAYS, Fault("loader", 2 * MS, 6))
    assert job.saving(faults=()) < 0.001
    assert saving(diagnosed(job), "straggler") == saving(diagnosed(job), "data_loading") == 0


@pytest.mark.parametrize("link", [50, 12], ids=["all but the last bucket fit", "the link is the limit"])
def test_overlap_saves_what_the_backward_pass_can_hide(diagnosed, link):
    job = replace(FULL_BUCKETS, overlap=False, data_link=link)
    assert saving(diagnosed(job), "exposed_communication") == pytest.approx(job.saving(overlap=True), abs=POINTS)


def test_transfers_that_overlap_already_are_not_told_to(diagnosed):
    assert saving(diagnosed(replace(FULL_BUCKETS, data_link=10)), "exposed_communication") == 0


def test_larger_buckets_save_the_latency_of_the_small_ones(diagnosed):
    """The last bucket is half as large, without which no trace could tell a transfer's latency from its rate."""
    job = replace(DATA, layers=23, tokens=2048, latency_ns=400 * US, overlap=False)
    job = replace(job, gradient_bytes=MB, bucket_bytes=2 * MB)
    assert saving(diagnosed(job), "small_collectives") == pytest.approx(job.saving(bucket_bytes=25 * MB), abs=POINTS)


def test_reductions_that_the_next_layer_needs_are_not_put_in_buckets(diagnosed):
    """As in decoding with tensor parallelism: each transfer is small, and takes longer than the layer does."""
    job = replace(DATA, tensor=2, data=1, layers=8, tokens=512, activation_bytes=MB, latency_ns=300 * US)
    assert saving(diagnosed(job), "small_collectives") == 0


@pytest.mark.parametrize("overlap", [True, False], ids=["reduced in the backward pass", "reduced after it"])
def test_no_sync_saves_the_reductions_of_all_but_the_last_microbatch(diagnosed, overlap):
    job = replace(ACCUMULATING, no_sync=False, overlap=overlap)
    found = [(each["cause"], each["saving"]) for each in diagnosed(job)["findings"] if "no_sync" in str(each["code"])]
    assert found == [("small_collectives", pytest.approx(job.saving(no_sync=True), abs=POINTS))]


def test_accumulation_under_no_sync_has_no_collectives_to_spare(diagnosed):
    assert saving(diagnosed(ACCUMULATING), "small_collectives") == 0


def test_the_names_and_the_order_of_the_files_do_not_matter(diagnosed, tmp_path):
    files, chance = SLOW_IN_THREE_WAYS.run.write(tmp_path / "written"), random.Random(1)
    chance.shuffle(files)
    files = [path.rename(tmp_path / f"rank-{number}.json") for number, path in enumerate(files)]
    chance.shuffle(files)
    shuffled, plain = gpuwhy.diagnose(files).data, diagnosed(SLOW_IN_THREE_WAYS)
    for key in ("stragglers", "late", "findings", "collectives"):
        assert shuffled[key] == plain[key]
    assert [rank | {"file": ""} for rank in shuffled["ranks"]] == [rank | {"file": ""} for rank in plain["ranks"]]


def test_with_some_ranks_missing_their_groups_are_marked_incomplete(tmp_path):
    answer = gpuwhy.diagnose(SLOW_IN_THREE_WAYS.run.write(tmp_path)[4:6]).data
    assert (answer["world_size"], [rank["rank"] for rank in answer["ranks"]], answer["stragglers"]) == (8, [4, 5], [5])
    assert {tuple(row["members"]) for row in answer["collectives"] if row["complete"]} == {(4, 5)}
