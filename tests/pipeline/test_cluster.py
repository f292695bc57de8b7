"""What is decided for a cluster with no Slurm at hand. tests/slurm has the runs through a real one."""

import pytest
from gpuwhy.errors import GpuwhyError
from gpuwhy.pipeline import cluster, lanes
from gpuwhy.toolchain import gpu, tools
from in_process import plan_study, run_job, run_through

STUDY = """\
name: demo
timing: {processes: 2}
cases: {n: [1, 2], m: [1, 2]}
variants:
  only: {command: [echo, "{n}", "{m}"]}
"""


@pytest.fixture
def planned(tmp_path):
    def plan(more="", measuring=None):
        (tmp_path / "Makefile").touch()
        (tmp_path / "study.yaml").write_text(STUDY + more)
        config = {"study": tmp_path / "study.yaml", "results": tmp_path / "results", "evidence": "auto"}
        return plan_study(config | {"measuring": measuring}, on_cluster=True)

    return plan


@pytest.fixture
def node_with(monkeypatch):
    monkeypatch.setattr(tools, "versions", dict)
    return lambda name: monkeypatch.setattr(gpu, "find", lambda: name and gpu.Gpu(name, "1.0", "13.0", "sm_90"))


def test_a_record_has_the_gpu_of_its_own_node_and_one_case_is_never_split_over_two_models(planned, node_with):
    node_with(None)
    plan = planned()
    with pytest.raises(GpuwhyError, match="the gate stage got a node with no GPU"):
        run_through(plan, "gate")
    node_with("Old GPU")
    run_through(plan, "gate")
    assert all('"Old GPU"' in path.read_text() for path in plan.results.glob("live/gate/*/*/job.json"))
    node_with("New GPU")
    with pytest.raises(GpuwhyError, match="the timing stage got New GPU, and its gate ran on Old GPU"):
        run_job(plan, plan.at("timing")[0])


def test_another_kind_of_node_measures_again_and_a_longer_time_limit_does_not(planned):
    def fingerprints(**measuring):
        return {each.fingerprint for each in planned(measuring=measuring).at("timing")}

    assert fingerprints(gres="gpu:a:1") == fingerprints(gres="gpu:a:1", runtime="90")
    assert not fingerprints(gres="gpu:a:1") & fingerprints(gres="gpu:b:1")


@pytest.mark.parametrize(
    ("more", "count"),
    [
        ("", 4),
        ("gate: {compare: file, file: out.txt}", 1),
        ("gate: {compare: file, file: 'out-{n}.txt'}", 2),
        ("outputs: ['out-{n}-{m}.txt']", 4),
        ("outputs: ['n-{n}.txt', 'm-{m}.txt']", 1),
        ("sources: [Makefile]\nbuild: {command: [make], outputs: [lib.so]}", 1),
        ("sources: [Makefile]\nbuild: {command: [make], outputs: [echo]}", 4),
    ],
)
def test_only_cases_that_write_the_same_file_take_turns(planned, more, count):
    assert len(set(lanes.assign(planned(more).study).of_case.values())) == count


def test_a_users_own_request_is_added_to_the_whole_node():
    asked = cluster.request("cuda", cluster.measuring({"gpu": "1", "slurm_extra": "--hint=nomultithread"}))
    assert (asked["gpu"], asked["slurm_extra"]) == (1, "--exclusive --hint=nomultithread")
    assert "gres" not in asked
    with pytest.raises(GpuwhyError, match="`measuring` must map"):
        cluster.measuring("gpu")
