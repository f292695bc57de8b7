"""`gpuwhy run --check`, live on the CPU or on a synthetic stand-in for a GPU."""

import pytest
from gpuwhy.pipeline import checking
from gpuwhy.toolchain import locks
from support import synthetic
from support.project import InProcess
from support.synthetic import US, Program

# It reports the next of the made-up times that its arguments list, so each verdict is known beforehand.
WORK = """\
variant=$1; shift
echo 42
echo >>"count-$variant"
shift $(( $(wc -l <"count-$variant") % $# ))
[ "$GPUWHY_MODE" = timing ] && [ -e visit ] && touch tenant
echo "{\\"protocol\\": 1, \\"repetitions\\": [{\\"wall_ns\\": $1}]}" >"$GPUWHY_REPORT"
"""


def study(times, more="device: cpu"):
    variants = f"variants: {{old: {{command: sh work.sh old 1000 1001}}, new: {{command: sh work.sh new {times}}}}}"
    return f"{more}\ngate: {{compare: stdout}}\ntiming: {{processes: 4}}\n{variants}\n"


@pytest.fixture
def project(tmp_path):
    project = InProcess(tmp_path / "study")
    project.write("work.sh", WORK)
    return project


def on_gpu(project, times):
    program = Program()
    program.kernel("heavy", 900 * US)
    project.use_synthetic_gpu(synthetic.write(project.folder / "trace.sqlite", program))
    project.env["SYNTHETIC_TENANT"] = str(project.folder / "tenant")
    project.write("study.yaml", "name: demo\n" + study(times, "profile: {most: 0}"))


def stages(project):
    return sorted(path.parts[-3] for path in project.results.glob("live/*/*/attempt-*"))


@pytest.mark.parametrize(
    ("times", "threshold", "status", "words"),
    [
        ("1100 1101", 0.02, 1, "a regression past the threshold of 2.0%"),
        ("1100 1101", 0.15, 0, "no regression past"),
        ("900 901", 0.02, 0, "new: passed"),
        ("900 1200", 0.02, 3, "more processes of each variant should decide it"),
        ("nothing", 0.02, 1, 'the gate of "new" failed'),
    ],
)
def test_only_an_interval_inside_the_threshold_passes(project, times, threshold, status, words):
    project.measure(study(times), "timing")
    checked = checking.check(project.plan, threshold)
    assert checked.status == status
    assert words in "\n".join(checked.lines)


def test_each_check_times_afresh_and_only_a_regression_is_profiled(project):
    on_gpu(project, "1100 1101")
    assert "no regression" in project.run("--check", "--threshold", "15%").stdout
    assert "capture" not in stages(project)
    assert "new: regressed, at 1.100" in project.run("--check", status=1).stdout
    assert [stages(project).count(stage) for stage in ("gate", "timing", "capture")] == [2, 2, 2]
    assert (project.results / "report.html").exists()
    # The study never takes a check's timing for its own.
    project.run("timing")
    assert stages(project).count("timing") == 3


def test_a_check_leaves_the_results_of_a_study_as_they_are(project):
    def contents():
        return {path: path.read_bytes() for path in project.results.rglob("[!.]*") if path.is_file()}

    project.measure(study("1100 1101"), "manifest")
    before = contents()
    assert "Written: results/checks/demo/report.html" in project.run("--check", status=1).stdout
    assert contents() == before


def test_a_shared_gpu_gives_no_verdict_whether_the_other_came_before_or_during(project):
    on_gpu(project, "1000 1001")
    project.write("visit", "")
    assert "no verdict, since the GPU was shared" in project.run("--check", status=3).stdout
    said = project.run("--check", "--wait", "0.2", status=3).stderr
    assert "waiting up to 0.2 s" in said and "still in use after 0.2 s" in said
    assert stages(project).count("timing") == 1


def test_the_wait_for_another_study_is_bounded_too(project):
    project.measure(study("1000"), "gate")
    with locks.turn(locks.of_device("cpu"), on_wait=pytest.fail):
        assert "CPU was still in use" in project.run("--check", "--wait", "0", status=3).stderr


def test_a_check_tries_a_failed_gate_again_and_never_overlaps_another_check(project):
    project.write("work.sh", "[ -e crash ] && exit 7\n" + WORK)
    project.write("crash", "")
    project.measure(study("900 901"), "gate")
    (project.folder / "crash").unlink()
    with locks.turn(project.results / ".check.lock", on_wait=pytest.fail):
        assert "another check was still running" in project.run("--check", "--wait", "0", status=3).stderr
    assert "no regression" in project.run("--check").stdout


def test_a_misspelt_stage_is_named_in_gpuwhys_words(project):
    said = project.gpuwhy("run", "pagerank", "timng", "-n", status=2)
    assert said.stderr.endswith('error: there is no stage "timng"; did you mean "timing"?\n') and not said.stdout


def test_with_no_gpu_there_is_no_verdict_even_where_a_recording_exists(project):
    assert "no GPU was found" in project.gpuwhy("run", "pagerank", "--check", status=3).stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--check", "--threshold", "5"], "give a percentage such as 5%"),
        (["--check", "--dry-run"], "takes no --rerun"),
        (["--threshold", "5%"], "give --check with them"),
    ],
)
def test_options_that_would_weaken_a_check_are_refused(project, options, words):
    assert words in project.gpuwhy("run", "pagerank", *options, status=2).stderr
