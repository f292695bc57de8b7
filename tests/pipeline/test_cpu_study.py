"""Studies that run live, on the CPU."""

import os
import shutil

import jsonschema
import pytest
from gpuwhy import bundled, files
from gpuwhy.cli.main import main
from gpuwhy.errors import GpuwhyError
from gpuwhy.pipeline import running
from support.project import PUBLISHING, SMALLEST, WORK, InProcess, Project


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("cpu") / "a folder [é]")
    project.write("work.py", WORK)
    project.write("study.yaml", SMALLEST)
    project.run()
    return project


@pytest.fixture
def project(finished, tmp_path):
    shutil.copytree(finished.folder, tmp_path / "moved")
    return Project(tmp_path / "moved")


def verdicts(project):
    return {row["variant"]: row["verdict"] for row in project.json("claims.json")["comparisons"]}


def test_a_planted_speed_up_is_faster(finished):
    assert verdicts(finished) == {"cached": "faster"}
    assert "verified" in finished.gpuwhy("verify", finished.results).stdout


@pytest.mark.parametrize("name", ["claims", "manifest"])
def test_outputs_follow_their_schemas(finished, name):
    jsonschema.validate(finished.json(f"{name}.json"), files.read_json(bundled.SCHEMAS / f"{name}.schema.json"))


def test_an_identical_twin_is_not_faster(tmp_path):
    # One run in 80 would call twins faster by chance, as designed. The wide margin keeps that out of CI.
    project = InProcess(tmp_path)
    project.write("work.py", WORK)
    project.measure(SMALLEST.replace("fast", "slow").removeprefix("name: demo") + "margin: 0.5\n")
    assert verdicts(project)["cached"] in ("same", "inconclusive")


def test_a_wrong_answer_exits_1_on_every_run_and_has_no_figure(project):
    project.edit("study.yaml", "fast", "wrong")
    assert 'line 1 of the output is "41", but the reference has "42"' in project.run("gate", status=1).stderr
    assert not (project.results / "report.html").exists()
    project.run(status=1)
    assert project.jobs_run_by(lambda: project.snakemake("--cores", "1", status=1)) == set()
    outcome = project.json("claims.json")
    assert outcome["comparisons"] == []
    assert [row["variant"] for row in outcome["timings"]] == ["baseline"]
    assert "No figure of this variant is reported" in (project.results / "report.md").read_text()


def test_a_second_run_does_nothing(project):
    os.utime(project.folder / "work.py")
    shutil.rmtree(project.folder / ".snakemake")
    before = {path: path.stat().st_mtime_ns for path in project.results.rglob("*.*") if path.name != "run.json"}
    done = project.snakemake("--cores", "1")
    assert "Nothing to be done" in done.stderr
    assert "cached: faster" in done.stdout and done.stdout.endswith("Up to date: results/demo/report.html\n")
    assert before == {path: path.stat().st_mtime_ns for path in before}


def test_a_deleted_report_is_written_again_without_measuring(project):
    (project.results / "report.html").unlink()
    assert project.jobs_run_by(project.run) == {("report", None), ("manifest", None)}


def test_a_changed_workload_source_measures_again_and_going_back_does_not(project):
    project.edit("work.py", '== "slow"', '== "fast"')
    measured = {("gate", "baseline"), ("gate", "cached"), ("timing", None), ("claims", None)}
    assert project.jobs_run_by(lambda: project.run("claims")) == measured
    assert verdicts(project) == {"cached": "slower"}

    project.write("work.py", WORK)
    shutil.rmtree(project.folder / ".snakemake")
    for path in project.results.rglob("*"):
        os.utime(path, (1e9, 1e9))
    assert project.jobs_run_by(lambda: project.run("claims")) == {("claims", None)}
    assert verdicts(project) == {"cached": "faster"}


def test_a_changed_report_template_measures_nothing(project, tmp_path):
    copy = tmp_path / "checkout"
    for name in ("workflow", "schemas", "config", "profiles"):
        shutil.copytree(bundled.ROOT / name, copy / name)
    shutil.copy(bundled.SNAKEFILE, copy)
    template = copy / "workflow/gpuwhy/report/render/templates/page.html"
    template.write_text(template.read_text().replace("</main>", "<p>A new template</p></main>"))
    project.env["PYTHONPATH"] = str(copy / "workflow")
    assert project.jobs_run_by(project.run) == {("report", None), ("manifest", None)}
    assert "A new template" in (project.results / "report.html").read_text()


def test_rerun_redoes_one_variants_stage_and_what_follows(project):
    ran = project.jobs_run_by(lambda: project.run("--rerun", "gate", "--variant", "cached"))
    assert ran == {("gate", "cached"), ("timing", None)} | PUBLISHING
    (timing,) = [job for job in project.json("manifest.json")["jobs"] if job["stage"] == "timing"]
    assert [attempt["status"] for attempt in timing["other_attempts"]] == ["done"]


@pytest.mark.parametrize(
    ("stage", "expected"),
    [("timing", {("timing", None)} | PUBLISHING), ("report", {("report", None), ("manifest", None)})],
)
def test_snakemakes_own_force_option_takes_a_stages_name(project, stage, expected):
    assert project.jobs_run_by(lambda: project.snakemake("--cores", "1", "-R", stage)) == expected


def test_no_job_overlaps_a_measurement_on_eight_cores(tmp_path):
    project = Project(tmp_path)
    project.write(
        "study.yaml",
        """\
        name: demo
        device: cpu
        command: [sh, -c, "sleep 0.1; echo {n}"]
        cases: {n: [1, 2, 3]}
        timing: {processes: 2}
        variants: {a: , b: }
        gate: {compare: stdout}
        """,
    )
    running, most, measurements = {}, 0, 0
    lines = project.snakemake("claims", "--cores", "8").stderr.splitlines()
    for position, line in enumerate(lines):
        if line.startswith("localrule "):
            number = next(later for later in lines[position:] if "jobid:" in later).split()[-1]
            running[number] = line.split()[1].rstrip(":")
            measurements += running[number] in ("gate_subject", "time_case")
            if {"gate_subject", "time_case"} & set(running.values()):
                most = max(most, len(running))
        elif line.startswith("Finished jobid:"):
            del running[line.split()[2]]
    assert (measurements, most) == (9, 1)


def test_a_failed_build_exits_2_and_leaves_the_last_result_whole(project):
    project.write("study.yaml", SMALLEST + "build: {command: [sh, make.sh], outputs: [made]}\n")
    project.write("make.sh", "echo 'error: no such flag' >&2; exit 3\n")
    assert "exited with status 3: error: no such flag" in project.run(status=2).stderr
    project.snakemake("--cores", "1", status=2)
    assert main(["verify", str(project.results)]) == 0
    assert [files.read_json(path)["status"] for path in project.results.glob("live/build/made-*/*/job.json")] == [
        "failed"
    ] * 2


def test_bad_input_exits_2_from_snakemake_too(project):
    project.edit("study.yaml", "device", "devise")
    error = project.snakemake("--cores", "1", status=2).stderr
    assert 'study.yaml:2: unknown key "devise" in the study; did you mean "device"?' in error
    assert "Traceback" not in error


def test_a_cuda_study_with_no_gpu_and_no_recording_says_so(project):
    project.edit("study.yaml", "device: cpu", "device: cuda")
    assert "a GPU is needed" in project.run(status=2).stderr


def test_a_job_that_crashes_is_told_of_in_its_own_last_words_and_not_in_snakemakes(tmp_path):
    lines = ["Traceback (most recent call last):", "ValueError: planted", "RuleException:", *["Shutting down"] * 20]
    with pytest.raises(GpuwhyError, match=r"ValueError: planted$"):
        running._failure(1, "", lines, tmp_path)
