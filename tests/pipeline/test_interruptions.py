"""Live studies that are killed, run out of disk, hang, or meet each other. The GPU is a synthetic stand-in."""

import errno
import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from gpuwhy import bundled, files
from gpuwhy.cli.main import main
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import record
from gpuwhy.pipeline.outdated import Outdated
from gpuwhy.stages import COLLECTING, STAGES, last_good, slots
from gpuwhy.toolchain import keeper, locks
from in_process import run_job
from support import synthetic, warm
from support.project import InProcess, Project
from support.synthetic import US, Program

# Every Python that the study starts loads this. The job of the stage that `trap` names stops itself just before it
# writes its record, when all of its other files are there. No signal is meant for another job, so that is a fork.
TRAP = """\
import os, sys, time
if sys.orig_argv[3:5] == ["gpuwhy", "stage"] and sys.orig_argv[5] == open("trap").read():
    from gpuwhy.evidence.attempt import Attempt
    leave = Attempt.__exit__
    def trapped(attempt, *outcome):
        try:
            open("trapped", "w").close()
            time.sleep(100)
        except KeyboardInterrupt as error:
            leave(attempt, KeyboardInterrupt, error, None)
            raise
    Attempt.__exit__ = trapped
elif sys.orig_argv[3:5] == ["gpuwhy", "stage"]:
    os.execv(sys.executable, [*open("client").read().splitlines(), *sys.orig_argv[1:]])
"""
# Logs each run, and hangs with a daemon of its own in the run that `hang` names.
WORK = """\
echo "$GPUWHY_MODE" >>runs
if [ "$(cat hang)" = "$(grep -c "$GPUWHY_MODE" runs) $GPUWHY_MODE" ]; then
    setsid sh -c 'echo $$ >daemon; touch trapped; exec sleep 100' &
    sleep 100
fi
echo 42
"""
CPU = "device: cpu\ntiming: {processes: 4}\ngate: {compare: stdout}\ncommand: [sh, work.sh]\nvariants: {a: }\n"
GPU = CPU.replace("device: cpu", "build: {cuda: [k.cu]}\nprofile: {kernels: [heavy]}\nsample: true").replace("4", "2")
TORCH = """\
import sys
from gpuwhy.harness import Workload

class Work(Workload):
    def run(self):
        if "torch" in sys.modules:  # only its profiler's process waits for it to load
            sys.modules["torch"].ones(8) + 1
"""
# What is signalled, with what, and whether its whole process group is, as by a terminal.
KILLS = [
    ("gpuwhy", signal.SIGKILL, True),
    ("snakemake", signal.SIGTERM, False),
    ("gpuwhy", signal.SIGINT, True),
    ("snakemake", signal.SIGKILL, False),
    ("gpuwhy", signal.SIGTERM, False),
    ("snakemake", signal.SIGINT, True),
    ("gpuwhy", signal.SIGKILL, False),
]
PUBLISHING = ("claims/study", "report/study", "manifest/study")
OF_PYTORCH = ("operators", "attribute")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def start(project, front, stage):
    options = ["--snakefile", bundled.SNAKEFILE, "--cores", "1", "--config", "study=study.yaml"]
    command = [sys.executable, "-m", front, *(["run", "study.yaml", stage] if front == "gpuwhy" else [stage, *options])]
    with (project.folder / "said").open("w") as said:
        return subprocess.Popen(command, cwd=project.folder, env=project.env, stderr=said, start_new_session=True)


def kill_when_trapped(project, stage, front, number, whole_group):
    run = start(project, front, stage)
    wait_for(lambda: (project.folder / "trapped").exists() or run.poll() is not None)
    assert run.poll() is None, (project.folder / "said").read_text()
    started = [process.pid for process in keeper.descendants(run.pid)]
    (os.killpg if whole_group else os.kill)(run.pid, number)
    assert run.wait(20) == (-number if number == signal.SIGKILL else 128 + number)
    wait_for(lambda: not any(map(is_running, started)))
    (project.folder / "trapped").unlink()


def runs(project):
    return Counter((project.folder / "runs").read_text().split())


@pytest.fixture
def project(tmp_path):
    project = InProcess(tmp_path / "study")
    for name, text in (("work.sh", WORK), ("hang", ""), ("study.yaml", "name: demo\n" + CPU)):
        project.write(name, text)
    return project


def set_trap(project):
    project.write("../site/sitecustomize.py", TRAP)
    site = str(project.folder.parent / "site")
    project.env["PYTHONPATH"] = os.pathsep.join(filter(None, [site, project.env.get("PYTHONPATH")]))
    project.write("client", "\n".join(warm.python(project.env)))


def kill_in_each(project, stages, finish):
    """Each run resumes the one before it, and is killed one stage later."""
    for stage, how in zip(stages, itertools.cycle(KILLS)):
        project.write("trap", stage)
        kill_when_trapped(project, stage, *how)
        assert not list(project.results.glob(f"jobs/{stage}/*/done.json"))
    project.write("trap", "nothing")
    finish()
    assert main(["verify", str(project.results), "--strict"]) == 0
    measured = [job for job in project.json("manifest.json")["jobs"] if job["stage"] in COLLECTING]
    assert {job["stage"] for job in measured} >= set(stages) & set(COLLECTING)
    for each in measured:  # so no finished measurement was repeated
        assert [other["status"] for other in each["other_attempts"]] == ["interrupted"] * (each["stage"] in stages)


def test_a_study_that_is_killed_in_each_stage_resumes_and_verifies(project, ncu_sample):
    program = Program()
    program.kernel("heavy", 900 * US, grid=12288, block=256)
    project.use_synthetic_gpu(synthetic.write(project.folder.parent / "trace.sqlite", program))
    project.env["SYNTHETIC_PROFILE"] = str(ncu_sample)
    project.write("k.cu", 'extern "C" __global__ void heavy(float* x) { x[threadIdx.x] += 1; }')
    project.write("study.yaml", "name: demo\n" + GPU)
    set_trap(project)
    kill_in_each(project, [stage for stage in STAGES if stage not in OF_PYTORCH], project.run)
    assert runs(project)["timing"] == 2


def test_so_does_one_that_is_killed_in_pytorch_s_stages(project, torch_python, monkeypatch):
    set_trap(project)
    monkeypatch.setenv("PYTHONPATH", project.env["PYTHONPATH"])  # with other modules, it would be measured again
    project.write("work.py", TORCH)
    study = (
        f"device: cpu\nworkload: work.py:Work\ninterpreter: {torch_python}\noperators: true\n"
        "timing: {processes: 2, warmups: 0, repetitions: 1}\nvariants: {a: }\n"
    )
    project.measure(study, "timing")
    kill_in_each(project, OF_PYTORCH, lambda: project.measure(study, "manifest"))


@pytest.mark.parametrize("how", [KILLS[0], KILLS[3]], ids=["the group", "snakemake alone"])
def test_a_killed_timing_leaves_no_process_and_keeps_its_whole_blocks(project, how):
    project.write("hang", "3 timing")
    kill_when_trapped(project, "timing", *how)
    assert not is_running((project.folder / "daemon").read_text().strip())
    (attempt,) = project.results.glob("live/timing/*/attempt-1")
    (attempt / "block-00003.json").write_text('{"block": 3, "proce')  # as a power cut may leave it
    project.measure(CPU)
    assert runs(project) == {"gate": 2, "timing": 2 + 1 + 2}
    assert len(project.json("claims.json")["timings"][0]["process_medians_ns"]) == 4


def interrupt_timing(project, monkeypatch, error, after, study=CPU):
    """Stop the timing stage once it has written that many blocks."""
    write = files.write_json

    def stopping(path, value):
        if path.name == f"block-{after + 1:05}.json":
            raise error
        write(path, value)

    with monkeypatch.context() as patch, pytest.raises(type(error)):
        patch.setattr(files, "write_json", stopping)
        project.measure(study, "timing")


def test_blocks_from_another_boot_are_not_pooled(project, monkeypatch):
    interrupt_timing(project, monkeypatch, KeyboardInterrupt(), after=2)
    monkeypatch.setattr("gpuwhy.toolchain.machine.sitting", lambda device: "another boot")
    project.measure(CPU)
    assert runs(project)["timing"] == 3 + 4


def test_blocks_outlast_a_full_disk_even_one_that_stops_their_copying(project, monkeypatch):
    for after in (3, 1):
        interrupt_timing(project, monkeypatch, OSError(errno.ENOSPC, "No space left on device"), after)
    project.measure(CPU, "manifest")
    assert runs(project)["timing"] == 4 + 1
    assert "No space left" in (project.results / "report.md").read_text()


def test_a_program_that_meets_a_full_disk_has_not_failed_its_gate(project):
    (project.folder / "output").symlink_to("/dev/full")
    project.write("work.sh", "echo 42 | tee output\n")
    with pytest.raises(GpuwhyError, match=r"(?s)disk is full.*Free some space"):
        project.measure(CPU)
    (project.folder / "output").unlink()
    project.measure(CPU)
    assert project.json("claims.json")["gates"][0]["status"] == "passed"


def test_a_workload_that_hangs_is_stopped_with_its_daemon(project):
    project.write("hang", "2 timing")
    project.measure(CPU + "timeout_s: 2\n")
    assert "stopped at its time limit of 2 s" in project.json("claims.json")["gates"][0]["detail"]
    assert not is_running((project.folder / "daemon").read_text().strip())


def test_a_forced_rerun_that_is_given_again_goes_on_and_a_failed_one_loses_nothing(project):
    project.measure(CPU + "cases: {n: [1, 2]}\n", "manifest")
    plan, before = project.plan, runs(project)["timing"]
    first, second = plan.at("timing")
    for left in ([first, second], [second]):
        assert Outdated(plan, ["timing"]).jobs == {*left, *map(plan.jobs.get, PUBLISHING)}
        run_job(plan, left[0])
    assert runs(project)["timing"] == before + 2 * 4

    Outdated(plan)  # a plain run, which ends that rerun
    assert first in Outdated(plan, ["timing"]).jobs
    (first.folder(plan.run) / "attempt-3").mkdir()  # a rerun that died
    Outdated(plan)
    run_job(plan, first)
    assert record.number(slots.finished(plan.results, plan.slot(first)).folder) == 2
    assert runs(project)["timing"] == before + 2 * 4


def test_a_copy_with_its_file_times_reversed_and_a_torn_receipt_measures_nothing(project, tmp_path):
    project.measure(CPU, "manifest")
    moved = Project(shutil.copytree(project.folder, tmp_path / "moved"))
    for path in moved.results.glob("jobs/*/*/*"):
        os.utime(path, (2e9 - path.stat().st_mtime,) * 2)
    next(moved.results.glob("jobs/gate/*/done.json")).write_text("")
    assert "timing a (measured earlier)" in moved.run("timing").stderr
    assert runs(moved) == runs(project)


def test_a_report_of_replaced_timing_is_not_taken_as_current_whatever_the_file_times(project):
    project.measure(CPU, "manifest")
    assert "is of an earlier run" in project.run("timing", "--rerun", "timing").stderr
    for path in project.results.rglob("*"):
        os.utime(path, (1e9, 1e9))
    project.run("claims")
    (judged,) = project.results.glob("derived/claims/*/attempt-2/job.json")
    assert any(re.fullmatch(r"live/timing/.*/attempt-2/job.json", path) for path in files.read_json(judged)["inputs"])


def test_a_second_study_waits_for_its_turn_and_says_so(project):
    with locks.turn(locks.of_device("cpu"), on_wait=pytest.fail):
        run = start(project, "gpuwhy", "gate")
        wait_for(lambda: "waiting: another study is measuring" in (project.folder / "said").read_text())
        time.sleep(0.3)
        assert not (project.folder / "runs").exists()
    assert run.wait(60) == 0


def test_a_claim_that_changes_between_a_kill_and_its_resumption_is_marked(project, monkeypatch):
    study = CPU.replace("{a: }", "{a: , b: }") + "claims: [{id: c, mechanism: m, treatment: b, least_saving: 0.1}]"
    interrupt_timing(project, monkeypatch, KeyboardInterrupt(), after=3, study=study)
    project.measure(study.replace("0.1", "0.2"))
    assert project.json("claims.json")["claims"][0]["declared"] == "after"


def test_a_new_rerun_keeps_no_block_of_an_abandoned_run(project, monkeypatch):
    interrupt_timing(project, monkeypatch, KeyboardInterrupt(), after=3)
    project.measure(CPU, "timing", again=["timing"])
    assert runs(project)["timing"] == 4 + 4


def test_a_crash_in_a_rerun_leaves_the_last_good_result_whole_until_there_is_a_new_one(project):
    project.write("work.sh", "[ -e crash ] && exit 7; echo 42")
    project.measure(CPU, "manifest")
    good = (project.results / "manifest.json").read_bytes()
    project.write("crash", "")
    assert "last good result is whole in" in project.run("--rerun", "timing", status=1).stderr
    last_good.keep(project.results)  # as the next run does, with a failed result at the top
    assert (project.results / "last-good/manifest.json").read_bytes() == good
    assert main(["verify", str(project.results / "last-good"), "--strict"]) == 0
    (project.folder / "crash").unlink()
    project.measure(CPU, "manifest", again=["timing"])
    assert not (project.results / "last-good").exists()


@pytest.mark.parametrize(
    ("pattern", "stage"), [("report.html", "report"), ("claims.json", "claims"), ("live/timing/*/*/block-*", "timing")]
)
def test_a_file_that_a_copy_cut_short_or_lost_is_not_taken_as_done(project, pattern, stage):
    project.measure(CPU, "manifest")
    assert not Outdated(project.plan).jobs
    path = next(project.results.glob(pattern))
    path.unlink() if stage == "timing" else path.write_bytes(path.read_bytes()[:300])
    later = {each for each in ("timing", "claims", "report", "manifest") if STAGES.index(each) >= STAGES.index(stage)}
    assert {each.stage for each in Outdated(project.plan).jobs} == later


def test_an_unpacked_archive_is_not_written_over(project):
    project.write("results/demo/ro-crate-metadata.json", "{}")
    with pytest.raises(GpuwhyError, match="is an unpacked archive"):
        project.measure(CPU)


def test_ctrl_c_ends_the_wait_for_another_run(project):
    with locks.turn(project.results / ".lock", on_wait=pytest.fail):
        run = start(project, "snakemake", "gate")
        wait_for(lambda: "waiting: another run" in (project.folder / "said").read_text())
        run.send_signal(signal.SIGINT)
        assert run.wait(20) == -signal.SIGINT
