"""Measure small jobs of two ranks together. All run on the CPU, in forks of one process."""

import json
import statistics

import pytest
from gpuwhy.collect import ranks
from gpuwhy.harness import protocol
from support.job_programs import JOBS, JOIN

PROGRAMS = {name: (JOIN + text, {"ranks": 2, **told}) for name, (text, told) in JOBS.items()}


def traced(folder, rank, start=protocol.STEP_RANGE):
    events = json.loads((ranks.folder_of(folder, rank) / protocol.OPERATORS).read_text())["traceEvents"]
    return sorted(each["name"] for each in events if each.get("name", "").startswith(start))


@pytest.mark.parametrize("name", ["ddp", "ddp, timed", "ddp, short again", "fsdp", "summing", "pipeline"])
def test_all_ranks_time_the_same_steps_and_the_job_is_as_slow_as_the_slowest(ran, name):
    first, second = (job := ran(name)).ranks
    assert (job.folder / protocol.FINISHED).exists()
    assert (job.world_size, second.rank, second.first_step, second.steps) == (2, 1, first.first_step, first.steps)
    times = [each["wall_ns"] for each in json.loads((job.folder / "report.json").read_text())["repetitions"]]
    assert job.step_ns == max(first.step_ns, second.step_ns) == statistics.median(times)


def test_all_ranks_wait_out_the_longest_warm_up_and_trace_the_same_steps(ran):
    job = ran("ddp")
    assert job.ranks[0].first_step > 4 + 3 + 9  # finding the steps, the least warm-up, and rank 1's batches
    assert traced(job.folder, 0) == traced(job.folder, 1)
    assert len(traced(job.folder, 0)) == 4


def test_with_no_gpu_a_ranks_trace_has_no_frames_and_still_shows_each_collection(ran):
    folder = ran("ddp, collecting").folder
    assert [len(traced(folder, rank, "Python GC")) for rank in (0, 1)] == [0, 4]
    assert not traced(folder, 1, "train.py")


def test_a_job_that_ends_too_soon_says_how_many_steps_it_had(ran):
    assert ran("ddp, short").ended_after == 18 - 4


def test_the_lines_for_a_ddp_script_name_the_inner_model_and_join_what_each_rank_saw(ran):
    job = ran("ddp")
    assert job.fault is None
    assert '+model_without_wrapper = getattr(model, "module", model)' in job.changed
    assert sum(".forward = torch.autocast" in line for line in job.changed) == 1
    assert [line.lstrip("- ") for line in job.changed if line[0] == "-"] == ["gc.collect(0)", "gc.collect(1)"]


def test_a_fix_is_rejected_for_no_effect_only_if_it_has_none_on_any_rank(ran):
    assert ran("ddp, no effect").fault.startswith("channels_last had no effect")
    assert ran("ddp, own profiler").fault is None


def test_a_rank_that_runs_its_own_profiler_holds_up_no_other(ran):
    job = ran("ddp, own profiler")
    assert [(ranks.folder_of(job.folder, each.rank) / protocol.OPERATORS).exists() for each in job.ranks] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("name", "harm"), [("ddp, cancellation", "the outputs of Net change"), ("ddp, repeats", "workers would repeat")]
)
def test_a_fix_that_fails_on_one_rank_is_rejected_with_that_rank(ran, name, harm):
    assert harm in ran(name).fault
    assert ran(name).fault.endswith("(rank 1)")


def test_a_model_that_holds_collectives_is_called_equally_often_on_ranks_that_find_different_things(ran):
    found = [json.loads((ranks.folder_of(ran("summing").folder, rank) / protocol.FOUND).read_text()) for rank in (0, 1)]
    assert found[0]["differences"]["gradients"] < 0.1 < found[1]["differences"]["gradients"]


def test_a_sharded_model_is_checked_against_itself_without_the_fixes(ran):
    assert ran("fsdp").fault is None
    assert all(
        2**-12 < ran("fsdp").differences[what] < 2**-5 for what in ("outputs", "gradients")
    )  # bfloat16 has 8 bits
    assert "the outputs of FSDPNet change" in ran("fsdp, cancellation").fault


def test_all_ranks_take_the_whole_cycle_for_the_step(ran):
    job = ran("ddp, pauses")
    assert (job.cycle, job.rare_ns, job.fault) == (10, 0, None)
    assert job.step_ns >= 200e6
