"""A real torchrun job on the CPU, over Gloo on loopback. Rank 1's loader is as slow as the rest of a step."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from gpuwhy import bundled
from gpuwhy.claims.outcome import Outcome
from gpuwhy.cli.main import main
from gpuwhy.report import wording
from gpuwhy.study import launchers
from gpuwhy.toolchain import ports
from support.project import InProcess

SCRIPT = bundled.ROOT / "benchmarks/slow-rank/train.py"
PLANTED = 0.5
VARIANTS = (
    "variants:\n  baseline: {timed: false}\n  workers: {apply: [workers], timed: false}\nrecommended: [workers]\n"
)


def study(python, script="train.py"):
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {ports.free()}"
    return f"device: cpu\nsteps: auto\ncommand: {python} {launcher} {script}\n"


def running_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            found += [link.parent.name] * (link.readlink() == folder)
    return found


@pytest.fixture(scope="module")
def job(tmp_path_factory, torch_python):
    project = InProcess(tmp_path_factory.mktemp("job"))
    shutil.copy(SCRIPT, project.folder)
    project.measure(study(torch_python) + "env: {CUDA_VISIBLE_DEVICES: ''}\n" + VARIANTS, "manifest")
    return project


def test_each_rank_is_traced_and_has_a_job_for_its_tables(job):
    traces = sorted(path.name for path in job.results.glob("live/gate/baseline-*/*/ranks/*"))
    assert traces == ["rank-0.json.gz", "rank-1.json.gz"]
    records = [job.json(path) for path in sorted(job.results.glob("derived/tables/baseline-*/*/job.json"))]
    read = [[Path(path).name for path in each["inputs"] if path.endswith(".gz")] for each in records]
    assert sorted(read) == [[name] for name in traces]


def test_the_late_rank_is_named_with_its_loader_and_the_fix_saves_what_was_planted(job):
    (path,) = job.results.glob("derived/diagnose/baseline-*/*/diagnosis.json")
    diagnosis, outcome = job.json(path), job.json("claims.json")
    assert (diagnosis["kind"], diagnosis["world_size"], diagnosis["stragglers"]) == ("ranks", 2, [1])
    assert [each["reason"] for each in diagnosis["late"]] == ["loader"]
    (tried,) = outcome["trial"]["tried"]
    assert (tried["predicted_saving"], tried["gain"]["saving"]) == pytest.approx((PLANTED, PLANTED), abs=0.2)
    for said in (wording.terminal(Outcome.from_json(outcome)), (job.results / "report.md").read_text()):
        assert "Rank 1" in said
        assert "sampler=DistributedSampler(readings), num_workers=" in said


def test_no_rank_is_left(job):
    assert running_in(job.folder) == []


def test_it_can_be_archived_and_verified_and_holds_no_path(job, tmp_path, capsys):
    assert main(["archive", str(job.results), "-o", str(tmp_path / "job.tar.xz")]) == 0
    assert main(["verify", "--strict", str(tmp_path / "job.tar.xz")]) == 0
    assert "All agree" in capsys.readouterr().out
    derived = [*job.results.glob("derived/diagnose/*/*/*.json"), job.results / "report.html"]
    assert not any(str(job.folder) in path.read_text() for path in derived)


def test_snakemake_gives_the_diagnosis_every_ranks_tables(job):
    said = job.snakemake("-n", "-p", "-R", "tables", "--until", "diagnose_capture")
    commands = [line for line in (said.stdout + said.stderr).splitlines() if " stage " in line and "/baseline-" in line]
    assert sum(" stage tables " in line for line in commands) == 2
    (diagnosing,) = (line for line in commands if " stage diagnose " in line)
    assert diagnosing.count("/collectives.parquet") == 2


# Each rank is in a session of its own, as under torchrun, and its peers would wait for it for ever.
LAUNCHER = """\
import os, subprocess, sys, time
if "RANK" not in os.environ:
    for rank in "01":
        env = {**os.environ, "RANK": rank, "WORLD_SIZE": "2"}
        subprocess.Popen([sys.executable, *sys.argv], env=env, start_new_session=True)
elif os.environ["RANK"] == sys.argv[1]:
    raise ValueError("planted")
time.sleep(600)
"""


def test_a_ranks_crash_is_named_and_stops_the_others_though_their_launcher_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuwhy.collect.unchanged.LAUNCHER_S", 0)
    (project := InProcess(tmp_path)).write("job.py", LAUNCHER)
    project.measure(f"device: cpu\nsteps: auto\ncommand: {sys.executable} job.py 1\nvariants: {{a: }}\n", "gate")
    (gate,) = project.evidence("gate/*/*/gate.json")
    assert gate["detail"] == "the program raised ValueError: planted (rank 1, at job.py:7)"
    assert not running_in(tmp_path)


@pytest.mark.parametrize(
    ("command", "ranks"),
    [
        ("torchrun --standalone --nproc_per_node=8 train.py -n 3", 8),
        ("env A=1 /opt/bin/torchrun --nproc-per-node 4 train.py", 4),
        ("sh -c python -m torch.distributed.run --nproc-per-node gpu train.py", 1),
        ("accelerate launch --num_processes 2 train.py", 2),
        ("mpirun -np 16 ./solver", 16),
        ("python train.py --nproc-per-node 4 --name not-torchrun x", None),
    ],
)
def test_a_launchers_words_give_the_number_of_ranks(command, ranks):
    assert launchers.ranks(command.split()) == ranks
