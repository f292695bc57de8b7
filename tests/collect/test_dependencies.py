"""A study is measured again when something that its program depends on has changed, and only then."""

import errno
import os
import subprocess
import sys
import time
from functools import partial

import pytest
from gpuwhy import files
from gpuwhy.collect import observing
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import checksums
from gpuwhy.pipeline.config import Config
from gpuwhy.pipeline.outdated import Outdated
from gpuwhy.scratch import scratch_folder
from gpuwhy.toolchain import inherited
from in_process import run_job
from support.project import InProcess

STUDY = "device: cpu\ncommand: [sh, run.sh]\ntiming: {processes: 2}\nvariants: {a: {}}\n"
TRAIN = """\
import glob, importlib, os, sys, time
sys.dont_write_bytecode = False
import helper
importlib.import_module("models." + "net")
try:
    import faster
except ImportError:
    pass
open("settings" + ".json").read(), open(".env").read(), open("linked/far.bin").read(), open("../beside.txt").read()
[open(name).read() for name in glob.glob("*.csv")]
open("images/" + min(os.listdir("images"))).read()
os.path.exists("override" + ".cfg"), os.path.getsize("sized.dat"), os.environ.get("BATCH_SIZE"), os.environ["HOME"]
os.makedirs("runs", exist_ok=True), os.listdir("runs")
open(f"runs/{time.time_ns()}.pt", "w").write("weights")
open("last.pt", "w").write(str(time.time_ns())), open("train.log", "a").write("step\\n")
count = int(open("count").read())
open("count", "w").write(str(count + 1))
tuned = open("tuned.json").read()
open("tuned.json", "w").write(tuned)
open("database.db", "r+").read()
"""


def why(project):
    """What a run would say of why it measures again, or None where it has nothing to measure."""
    config = {"study": project.folder / "study.yaml", "results": project.folder / "results", "evidence": "live"}
    plan, whose = Config.read(config).plan()
    with scratch_folder() as scratch:
        is_done = not any(each.is_raw for each in Outdated(plan, scratch=scratch).jobs)
    assert is_done == ("again because" not in whose)
    return None if is_done else whose.partition("again because ")[2]


def with_files(folder, **texts):
    project = InProcess(folder)
    for name, text in texts.items():
        project.write(name, text)
    return project


def by_hand(project):
    subprocess.run(["sh", "run.sh"], cwd=project.folder, check=True)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    top = tmp_path_factory.mktemp("training")
    project = InProcess(top / "study")
    names = "helper.py models/net.py unused.py settings.json .env a.csv images/1.png images/2.png sized.dat tuned.json"
    for name in [*names.split(), "database.db", "count", "README.md", "notes.txt", "../far/far.bin", "../beside.txt"]:
        project.write(name, "1\n")
    (project.folder / "linked").symlink_to(top / "far")
    project.write("train.py", TRAIN)
    project.write("run.sh", f"exec {sys.executable} -S train.py\n")
    by_hand(project)  # with cached bytecode, Python opens no module's source
    project.measure(STUDY, "timing")
    assert project.evidence("gate/*/*/gate.json")[0]["status"] == "none"
    return project


@pytest.fixture
def changing(training):
    """Writes or deletes a file, with its times kept, and puts it back afterwards."""
    before = {}

    def change(name, text):
        path = training.folder / name
        before[path], times = (path.read_bytes(), path.stat()) if path.exists() else (None, None)
        path.unlink() if text is None else training.write(name, text)
        if times and text:
            os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))

    yield change
    for path, content in before.items():
        path.unlink() if content is None else path.write_bytes(content)


READ = "train.py helper.py models/net.py settings.json .env linked/far.bin ../beside.txt a.csv images/2.png sized.dat"


@pytest.mark.parametrize("name", [*READ.split(), "database.db", "tuned.json"])
def test_an_edit_that_keeps_a_files_size_and_time_measures_again(training, changing, name):
    changing(name, "2\n")
    assert why(training) == f"{name} changed"


@pytest.mark.parametrize("name", ["override.cfg", "b.csv", "images/3.jpg", "faster.py"])
def test_a_file_that_it_looked_for_measures_again_when_it_comes(training, changing, name):
    changing(name, "1\n")
    assert why(training) == f"{name} was added"


@pytest.mark.parametrize("name", ["helper.py", "a.csv", "images/2.png"])
def test_a_deleted_file_measures_again(training, changing, name):
    changing(name, None)
    assert why(training) == f"{name} is gone"


OTHERS = "README.md notes.txt unused.py two demo.tar.xz out.txt images/README.md .git/HEAD .snakemake/log/1.log"


@pytest.mark.parametrize("name", [*OTHERS.split(), "last.pt", "train.log", "runs/7.pt", "count"])
def test_files_that_it_writes_or_never_uses_measure_nothing(training, changing, name):
    changing(name, "77\n")
    assert why(training) is None


def test_a_run_by_hand_a_touch_and_an_edit_to_the_study_files_words_measure_nothing(training, changing):
    by_hand(training)
    for name in READ.split():
        (training.folder / name).touch()
    changing("study.yaml", f"name: demo\n{STUDY}# to do: add a claim\n")
    assert why(training) is None


@pytest.mark.parametrize(
    "name",
    ["OMP_NUM_THREADS", "NCCL_ALGO", "TORCHDYNAMO_DISABLE", "NVIDIA_TF32_OVERRIDE", "PYTHONOPTIMIZE", "BATCH_SIZE"],
)
def test_a_variable_that_affects_speed_or_that_the_program_names_measures_again(training, monkeypatch, name):
    monkeypatch.setenv(name, "71")
    assert why(training) in (f"${name} was set", f"${name} changed")


def test_the_variables_of_another_shell_or_job_measure_nothing(training, monkeypatch):
    for name in ("HOME", "SLURM_JOB_ID", "SSH_TTY", "OLDPWD", "TRITON_CACHE_DIR", "TORCHELASTIC_RUN_ID", "UNNAMED"):
        monkeypatch.setenv(name, "/elsewhere")
    assert why(training) is None


def test_another_card_of_a_slurm_job_is_no_change_and_more_cards_are(monkeypatch):
    def with_cards(cards):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", cards)
        return inherited.that_count(inherited.variables(), (), ())

    assert with_cards("0") == with_cards("GPU-3f") != with_cards("0,1")


def test_what_it_read_is_neither_copied_nor_public(training):
    (record,) = training.evidence("gate/*/*/job.json")
    assert list(record["sources"]) == ["run.sh"]
    assert record["outputs"]["dependencies.json"]["private"]


def test_a_static_binary_that_its_wrapper_makes_depends_on_headers_that_make_only_looked_at(tmp_path):
    main = '#include <stdio.h>\n#include "n.h"\nint main() { return !fopen("in.dat", "r") + N; }\n'
    makefile = "app: app.c include/n.h\n\tcc -static -Iinclude app.c -o app\n"
    texts = {"app.c": main, "include/n.h": "#define N 0\n", "Makefile": makefile, "run.sh": "make -s && ./app\n"}
    project = with_files(tmp_path, **texts, **{"in.dat": "1"})
    by_hand(project)
    project.measure(STUDY, "timing")
    project.write("in.dat", "2")
    project.write("include/n.h", "#define N 1\n")
    assert sorted(why(project).split(", ")) == ["in.dat changed", "include/n.h changed"]
    project.measure(STUDY, "timing")
    assert [gate["status"] for gate in project.evidence("gate/*/*/gate.json")] == ["none", "failed"]
    assert why(project) is None


def test_a_build_depends_on_what_it_reads_and_nothing_depends_on_what_it_writes(tmp_path):
    texts = {"make.sh": "cat part > made; date +%N > stamp\n", "part": "1", "run.sh": "cat made stamp\n"}
    project = with_files(tmp_path, **texts)
    project.measure(STUDY + "build: {command: [sh, make.sh], outputs: [made]}\n", "timing")
    subprocess.run(["sh", "make.sh"], cwd=tmp_path, check=True)
    assert why(project) is None
    project.write("part", "2")
    assert why(project) == "part changed"


def test_an_output_that_the_command_names_may_be_there_already(tmp_path):
    project = with_files(tmp_path, **{"run.sh": 'date +%N > "$1"\n', "model.pt": "from a run by hand"})
    project.measure(STUDY.replace("run.sh", "run.sh, model.pt").replace("a: {}", "a: {}, b: {}"), "timing")
    assert why(project) is None


def test_an_edit_between_the_gate_and_the_timing_stops_the_run_and_the_next_starts_again(tmp_path):
    project = with_files(tmp_path, **{"run.sh": ". ./inner.sh\n", "inner.sh": "echo 1\n"})
    project.measure(STUDY, "gate")
    project.write("inner.sh", "echo 2\n")
    with pytest.raises(GpuwhyError, match=r"inner\.sh changed while the study ran"):
        run_job(project.plan, project.plan.at("timing")[0])
    assert why(project) == "inner.sh changed"


def test_an_edit_while_the_gate_runs_is_not_taken_for_the_programs_own_writing(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    project = with_files(tmp_path, **{"run.sh": "cat size.txt; echo > pipe; cat pipe\n", "size.txt": "1"})
    with subprocess.Popen(["sh", "-c", "cat pipe; echo 22 > size.txt; echo > pipe"], cwd=tmp_path):
        project.measure(STUDY, "gate")
    assert why(project) == "size.txt changed"


def test_another_program_on_the_path_measures_again(tmp_path, monkeypatch):
    project = with_files(tmp_path / "study", **{"run.sh": "env true\n"})
    project.measure(STUDY, "timing")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert why(project) is None
    (tmp_path / "true").touch(0o755)
    assert why(project) == "PATH finds another true"


def test_a_program_that_cannot_be_observed_runs_unobserved_and_depends_on_its_whole_folder(tmp_path):
    debugs_itself = "import ctypes; raise SystemExit(ctypes.CDLL(None).ptrace(0, 0, 0, 0))"
    run = f"{sys.executable} -S -c '{debugs_itself}' && date +%N > last.pt\n"
    project = with_files(tmp_path, **{"run.sh": run, "sub/any.cfg": "1", "README.md": "1", "one": "1"})
    time.sleep(0.02)
    project.measure(STUDY, "timing")
    assert [gate["status"] for gate in project.evidence("gate/*/*/gate.json")][-1] == "none"
    for name in ("README.md", "one", "two", "last.pt"):
        project.write(name, "2")
    assert why(project) is None
    project.write("sub/any.cfg", "2")
    assert why(project) == "sub/any.cfg changed"


@pytest.mark.parametrize("marks", [("jobs/run.json", ".lock"), (".situations/1.json",)])
def test_another_studys_results_are_no_part_of_a_whole_folder(tmp_path, marks):
    others = {f"results/other/{name}": "{}" for name in (*marks, "claims.json")}
    project = with_files(tmp_path, **{"run.sh": "./docker\n", "docker": "#!/bin/sh\n", "any.cfg": "1"}, **others)
    (tmp_path / "docker").chmod(0o755)  # what a program of this name starts can't be observed
    time.sleep(0.02)
    project.measure(STUDY, "timing")
    project.write("results/other/claims.json", "[]")
    assert why(project) is None
    project.write("any.cfg", "2")
    assert why(project) == "any.cfg changed"


def test_a_folder_that_cannot_be_entered_is_passed_over(tmp_path, monkeypatch):
    project = with_files(tmp_path, **{"run.sh": "./docker\n", "docker": "#!/bin/sh\n"})
    (tmp_path / "docker").chmod(0o755)
    (tmp_path / "locked").mkdir()

    def refusing(usual, path, *others, **options):  # no mode would keep root out
        if "/locked/" in str(path):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return usual(path, *others, **options)

    for name in ("stat", "lstat"):
        monkeypatch.setattr(os, name, partial(refusing, getattr(os, name)))
    time.sleep(0.02)
    project.measure(STUDY, "timing")
    assert why(project) is None


def test_a_gate_of_steps_is_looked_at_after_its_baselines_however_they_are_listed(tmp_path):
    (study := tmp_path / "study.yaml").write_text(
        "name: demo\ndevice: cpu\ncommand: [sh, -c, exit]\nsteps: auto\nvariants:\n  plain: {}\n"
        "  both: {apply: [bf16, workers], baseline: one}\n  one: {apply: [bf16]}\n"
    )
    plan, _ = Config.read({"study": study, "results": tmp_path / "results", "evidence": "live"}).plan()
    assert [job.label for job in plan.at("gate")] == ["plain", "one", "both"]


@pytest.mark.parametrize("reads", [0, 200])
def test_steps_that_the_log_of_files_would_slow_are_timed_without_it(tmp_path, reads):
    loop = f"import time\ndef turn():\n    [open('sample').close() for _ in range({reads})], time.sleep(0.01)\n"
    project = with_files(tmp_path, **{"loop.py": f"{loop}open('sample')\nwhile True:\n    turn()\n", "sample": "1"})
    project.measure(f"device: cpu\nsteps: turn\ncommand: [{sys.executable}, loop.py]\nvariants: {{a: }}\n", "gate")
    (gate,), (found,) = (project.evidence(f"gate/*/*/{name}.json") for name in ("gate", "dependencies"))
    assert (gate["steps"]["observer_share"] is None) == bool(reads)
    assert "sample" in found["files"]


def test_large_data_is_hashed_once_and_the_largest_never(tmp_path, monkeypatch):
    project = with_files(
        tmp_path, **{"run.sh": "cat big huge >/dev/null", "named": "1", "big": "1" * 99, "huge": "1" * 999}
    )
    monkeypatch.setattr(checksums, "_SETTLED_NS", 0)
    monkeypatch.setattr(checksums, "_WORTH_SAVING_BYTES", 1)
    monkeypatch.setattr(observing, "MOST_HASHED_BYTES", 500)
    hashed, sha256 = [], files.sha256
    monkeypatch.setattr(files, "sha256", lambda path: hashed.append(path) or sha256(path))
    project.measure(STUDY.replace("run.sh", "run.sh, named"), "timing")
    checksums.of.cache_clear()  # as in a new process
    assert why(project) is None
    assert [hashed.count(tmp_path / name) for name in ("named", "big", "huge")] == [1, 1, 0]
    project.write("huge", "2" * 1000)
    assert why(project) == "huge changed"


def test_results_that_do_not_say_what_they_depended_on_are_measured_again_and_kept(tmp_path):
    project = with_files(tmp_path, **{"run.sh": "true\n"})
    project.measure(STUDY, "timing")
    next(project.results.glob("live/gate/*/*/dependencies.json")).unlink()
    assert "don't say what they depended on" in why(project)
    project.measure(STUDY, "timing")
    assert [record["status"] for record in project.evidence("timing/*/*/job.json")] == ["done", "done"]
    assert why(project) is None
