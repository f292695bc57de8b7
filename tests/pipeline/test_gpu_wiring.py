"""The GPU stages' place in the workflow. The GPU and its profilers are synthetic stand-ins; the compiler is real."""

import shutil

import pytest
from gpuwhy.cli.main import main
from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import gpu, tools
from in_process import plan_study, run_through
from support import synthetic
from support.project import Project
from support.synthetic import US, Program

STUDY = """\
name: demo
build: {cuda: [k.cu]}
timing: {processes: 2}
variants:
  baseline: {command: [sh, work.sh, a]}
  other:    {command: [sh, work.sh, b]}
gate: {compare: stdout}
claims:
  - {id: first, mechanism: Words., treatment: other, least_saving: 0.5, predict: [{measure: copy.count, change: same}]}
"""
KERNEL = 'extern "C" __global__ void heavy(float* x) { x[threadIdx.x] += 1; }\n'
VARIANTS = ("baseline", "other")
CLAIMS = {("claims", None)}  # most runs here stop there, since a report takes longest


def each(*stages):
    return {(stage, variant) for stage in stages for variant in VARIANTS}


def make(folder, kernels=True):
    program = Program()
    program.api("cudaGetDevice_v3020")
    for _ in range(4 * kernels):
        program.kernel("heavy", 900 * US, grid=12288, block=256)
        program.kernel("light", 10 * US)
    project = Project(folder)
    project.use_synthetic_gpu(synthetic.write(folder.parent / f"{folder.name}.sqlite", program))
    project.write("study.yaml", STUDY)
    project.write("k.cu", KERNEL)
    project.write("work.sh", "echo 42\n")
    return project


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = make(tmp_path_factory.mktemp("gpu") / "study")
    project.run()
    return project


@pytest.fixture
def project(finished, tmp_path):
    shutil.copytree(finished.folder, tmp_path / "moved")
    moved = Project(tmp_path / "moved")
    moved.env = dict(finished.env)
    return moved


@pytest.fixture
def in_process(project, monkeypatch):
    """For what the plan and the jobs decide, and Snakemake does not."""
    for name in ("PATH", "SYNTHETIC_TRACE"):
        monkeypatch.setenv(name, project.env[name])
    monkeypatch.setattr(gpu, "find", lambda: gpu.Gpu("Synthetic GPU", "1.0", "13.0", "sm_90"))
    tools.find.cache_clear()
    yield project
    tools.find.cache_clear()


def run_here(project, stage, evidence="live", again=()):
    config = {"study": project.folder / "study.yaml", "results": project.folder / "results", "evidence": evidence}
    run_through(plan_study(config), stage, again)


def test_refused_counters_are_a_stated_limit_with_a_remedy(finished):
    limits = " ".join(finished.json("claims.json")["limits"])
    assert "no counters for heavy" in limits
    assert "run as root" in limits
    assert "NVreg_RestrictProfilingToAdminUsers=0" in limits
    assert main(["verify", str(finished.results)]) == 0


def test_ncu_is_never_allowed_to_lock_the_clocks(finished):
    commands = [
        " ".join(job["commands"][0]) for job in finished.json("manifest.json")["jobs"] if job["stage"] == "profile"
    ]
    assert len(commands) == 2
    assert all("--clock-control none" in command and "--kernel-name heavy" in command for command in commands)


def test_a_real_ncu_report_is_extracted_and_shown(project, in_process, ncu_sample, monkeypatch):
    monkeypatch.setenv("SYNTHETIC_PROFILE", str(ncu_sample))
    run_here(in_process, "manifest", again=["profile"])
    assert "no counters" not in str(project.json("claims.json")["limits"])
    assert "| [heavy](derived/explain/" in (project.results / "report.md").read_text()
    private = [a["path"] for a in project.json("manifest.json")["artifacts"] if a["private"]]
    assert sum(path.endswith("profile.ncu-rep") for path in private) == 2


def test_a_second_run_does_nothing_even_in_another_folder(project):
    assert project.jobs_run_by(project.run) == set()


def test_a_changed_claim_measures_only_the_evidence_that_it_newly_needs(project):
    project.edit("study.yaml", "least_saving: 0.5", "least_saving: 0.4")
    assert project.jobs_run_by(lambda: project.run("claims")) == CLAIMS

    project.edit("study.yaml", "measure: copy.count", "measure: kernel.mean_ns, name: light")
    assert (
        project.jobs_run_by(lambda: project.run("claims")) == {("select", None)} | each("profile", "explain") | CLAIMS
    )
    assert len(list(project.results.glob("live/profile/*-heavy-*/attempt-*"))) == 2
    assert len(list(project.results.glob("live/profile/*-light-*/attempt-*"))) == 2


def test_a_changed_kernel_source_measures_everything_again(in_process):
    in_process.edit("k.cu", "+= 1", "+= 2")
    once = {(stage, None) for stage in ("sass", "timing", "select", "claims")}
    assert in_process.jobs_run_by(lambda: run_here(in_process, "gate")) == {("build", None)} | each("gate")
    assert in_process.jobs_run_by(lambda: run_here(in_process, "claims")) >= once | each("capture", "stats", "profile")


def test_a_changed_driver_measures_again(project):
    project.env["SYNTHETIC_DRIVER"] = "2.0"
    assert project.jobs_run_by(lambda: project.run("gate")) == {("build", None)} | each("gate")


def test_rerunning_one_variants_capture_redoes_what_follows_from_it(project):
    ran = project.jobs_run_by(lambda: project.run("claims", "--rerun", "capture", "--variant", "other"))
    shared = {("select", None), ("sass", None)} | each("explain")  # both profiles are explained from one listing
    assert (
        ran == {(stage, "other") for stage in ("capture", "tables", "stats", "diagnose", "profile")} | shared | CLAIMS
    )


def test_rerunning_the_timing_diagnoses_again_and_profiles_nothing(project):
    ran = project.jobs_run_by(lambda: project.run("claims", "--rerun", "timing"))
    assert ran == {("timing", None), ("select", None)} | each("diagnose", "explain") | CLAIMS


def test_rerunning_the_profile_stage_leaves_the_captures(project):
    ran = project.jobs_run_by(lambda: project.snakemake("claims", "--cores", "1", "-R", "profile"))
    assert ran == each("profile", "explain") | CLAIMS
    ran = project.jobs_run_by(lambda: project.run("claims", "--rerun", "profile", "--variant", "other"))
    assert ran == {("profile", "other"), ("explain", "other")} | CLAIMS


def test_with_no_gpu_earlier_evidence_is_used_and_never_measured_again(project):
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    assert project.jobs_run_by(lambda: project.run("claims")) <= {("select", None)} | CLAIMS
    assert "measured live on Synthetic GPU" in project.json("claims.json")["evidence"]["statement"]
    assert "a GPU is needed" in project.run("--rerun", "timing", status=2).stderr


def test_an_archive_is_a_recording_while_its_keys_match(project):
    assert main(["archive", str(project.results), "-o", str(project.folder / "results/recorded/demo.tar.xz")]) == 0
    shutil.rmtree(project.results)
    project.edit("study.yaml", "measure: copy.count", "measure: kernel.mean_ns, name: light")
    run_here(project, "manifest", "recorded")
    assert "recorded on Synthetic GPU" in project.json("claims.json")["evidence"]["statement"]
    assert "no counters for light: it was not profiled, and a GPU is needed" in str(project.json("claims.json"))
    assert main(["verify", str(project.results)]) == 0

    project.edit("work.sh", "42", "43")
    with pytest.raises(GpuwhyError, match="its recording is of other sources"):
        run_here(project, "claims", "recorded")


def test_an_empty_capture_is_an_error(tmp_path):
    project = make(tmp_path / "empty", kernels=False)
    assert "is empty: it has no kernel" in project.run("capture", status=2).stderr


def test_a_failed_gate_is_neither_captured_nor_profiled(project, in_process):
    project.write("work.sh", '[ "$1" = a ] && echo 42 || echo 41\n')
    run_here(in_process, "manifest")
    jobs = [
        (job["stage"], job["variant"])
        for job in project.json("manifest.json")["jobs"]
        if job["commands"] and "variant" in job
    ]
    assert ("profile", "baseline") in jobs
    assert not {("capture", "other"), ("profile", "other")} & set(jobs)
    assert project.json("claims.json")["claims"][0]["verdict"] == "inconclusive"
