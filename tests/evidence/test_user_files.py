"""gpuwhy never overwrites or deletes a file that it did not make."""

import os
import stat

import pytest
from gpuwhy.cli.main import main
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import user_files
from gpuwhy.stages import last_good, publishing
from support import synthetic
from support.project import InProcess

ECHO = "device: cpu\nvariants: {a: {command: [echo, 1]}}\ntiming: {processes: 2}\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = InProcess(tmp_path / "study")
    monkeypatch.chdir(project.folder)
    return project


def moved(folder):
    found = (path for path in folder.glob("replaced-*/**/*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in found}


def test_gated_files_are_kept_under_their_whole_paths_in_any_stage(project, tmp_path, capsys):
    study = """\
device: cpu
variants: {a: {command: [sh, -c, 'echo $$ | tee a/out b/out ../far']}}
outputs: [a/out, b/out, ../far]
gate: {checker: [sh, -c, 'echo checked >> a/out']}
timing: {processes: 2}
"""
    for name in ("a/out", "b/out", "../far"):
        project.write(name, f"my {name}")
    project.measure(study, "gate")
    project.write("b/out", "my second")
    project.measure(study, "timing")
    assert moved(project.results) == {
        "replaced-1/a/out": "my a/out",
        "replaced-1/b/out": "my b/out",
        f"replaced-1{tmp_path}/far": "my ../far",
        "replaced-2/b/out": "my second",
    }
    assert f"It is now {project.results}/replaced-2/b/out\n" in capsys.readouterr().err


@pytest.mark.parametrize("target", ["mine", "missing"])
def test_a_gated_link_is_moved_and_never_written_through(project, target):
    project.write("mine", "precious")
    (project.folder / "out").symlink_to(project.folder / target)
    project.measure("device: cpu\nvariants: {a: {command: [sh, -c, 'echo 1 >out']}}\ngate: {file: out}", "gate")
    assert (project.results / "replaced-1/out").readlink().name == target
    assert (project.folder / "mine").read_text() == "precious" and not (project.folder / "missing").exists()


def test_only_the_users_files_among_the_results_are_moved(project):
    names = ["claims.json", "report.html/index.html", "report.md", "manifest.json"]
    stay = ["last-good/notes", "derived/report/mine/attempt-1/notes", "live/notes"]
    for name in (*names, *stay):
        project.write(f"results/demo/{name}", name)
    project.measure(ECHO, "manifest")
    last_good.drop(project.results)
    assert moved(project.results) == {f"replaced-1/results/demo/{name}": name for name in names}
    assert all((project.results / name).exists() for name in stay)

    last_good.keep(project.results)
    (attempt,) = project.results.glob("derived/claims/*/attempt-1")
    for path in (attempt / "notes", project.results / "last-good/more"):
        path.write_text(path.name)
    with (project.results / "report.md").open("a") as report:
        report.write("my remark")
    edited = (project.results / "report.md").read_text()
    project.measure(f"{ECHO}question: Why?\n", "manifest")
    last_good.drop(project.results)
    assert sorted(moved(project.results).values()) == sorted([*names, "last-good/notes", "notes", "more", edited])
    assert not attempt.parent.exists() and not (project.results / "last-good").exists()


def test_a_report_is_known_by_its_job_or_by_the_manifest(project):
    project.measure(ECHO, "report")
    publishing.withdraw(project.results, "report")
    project.measure(ECHO, "manifest")
    (project.results / "derived").rename(project.folder / "gone")
    publishing.withdraw(project.results, "claims")
    assert not (project.results / "report.md").exists()
    assert not moved(project.results)


def test_a_run_moves_a_file_before_snakemake_deletes_it_and_leaves_the_temporary_folder_alone(project, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    project.env["TMPDIR"] = str(temporary)
    project.write("study.yaml", "name: demo\n" + ECHO.replace("echo, 1", f"sh, -c, 'test $TMPDIR = {temporary}'"))
    for name in ("claims.json", "report.md", ".jit/left/by-a-kill", ".report.md.0123abcd.partial"):
        project.write(f"results/demo/{name}", "mine")
    said = project.run("claims").stderr
    assert "moved: results/demo/claims.json" in said
    assert sorted(moved(project.results)) == [f"replaced-1/results/demo/{n}" for n in ("claims.json", "report.md")]
    assert not [*project.results.glob(".jit"), *project.results.glob("*.partial"), *temporary.iterdir()]


@pytest.mark.parametrize("option", ["--html", "--perfetto"])
def test_an_output_replaces_only_what_gpuwhy_left_there(tmp_path, option):
    def diagnose(microseconds):
        (program := synthetic.Program()).kernel("heavy", microseconds * synthetic.US)
        trace = synthetic.write(tmp_path / f"{microseconds}.sqlite", program)
        assert main(["diagnose", str(trace), option, str(output)]) == 0

    (output := tmp_path / "train.py").write_text("precious")
    diagnose(100)
    diagnose(200)
    assert moved(tmp_path) == {"replaced-1/train.py": "precious"}
    output.write_text(edited := f"{output.read_text()}my remark")
    diagnose(300)
    assert moved(tmp_path)["replaced-2/train.py"] == edited


def test_an_output_that_fails_moves_nothing_and_a_pipe_or_a_folder_stays_one(tmp_path):
    (mine := tmp_path / "mine").write_text("precious")
    with pytest.raises(KeyboardInterrupt), user_files.output(mine) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "precious"
    with pytest.raises(GpuwhyError, match="this is a folder"):
        user_files.write_output(tmp_path, "page")
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        user_files.write_output(pipe, "page")
        assert reader.read() == "page" and stat.S_ISFIFO(pipe.stat().st_mode)


def test_samples_never_go_into_a_folder_of_the_users_own_slices(project):
    project.write("scans/slices/0001.json", "precious")
    project.write("scans/cubins/mine.cubin", "precious")
    assert "holds other things" in project.gpuwhy("sample", "-o", "scans", "--", "true", status=2).stderr


def test_each_variant_runs_all_of_its_own_build_and_the_users_build_is_kept(project):
    # Like most build tools, it makes nothing again that is there.
    project.write("build.sh", "[ -e k.o ] || echo $1 >k.o; cat k.o >lib/libk.so.1; echo built $1 >app")
    project.write("run.sh", 'grep -x "built $1" app && grep -x $1 lib/libk.so.1')
    for name in ("app", "lib/vendor.so", "vendor.o"):
        project.write(name, f"my {name}")
    study = """\
device: cpu
build: {command: [sh, build.sh, "{n}"], outputs: [app]}
command: [sh, run.sh, "{n}"]
variants: {a: {params: {n: 1}}, b: {params: {n: 2}}}
timing: {processes: 2}
"""
    project.measure(study, "build")
    project.write("app", "my second build")
    project.measure(study, "timing")
    blocks = project.evidence("timing/*/*/block-*.json")
    assert [timed["fault"] for block in blocks for timed in block["processes"]] == [None] * 4
    assert moved(project.results) == {"replaced-1/app": "my app", "replaced-2/app": "my second build"}
    assert (project.folder / "vendor.o").exists()
    attempts = project.attempts()
    project.measure(study, "timing")
    assert project.attempts() == attempts
