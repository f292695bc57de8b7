"""`gpuwhy compare`, on live cpu studies with made-up times, and on synthetic traces."""

import json
import shutil

import pytest
from gpuwhy import bundled
from gpuwhy.audit.archive import archive
from gpuwhy.cli.main import main
from gpuwhy.toolchain import gpu, tools
from support import synthetic
from support.project import InProcess
from support.synthetic import US, Program

WORK = """\
echo >>count; echo {answer}
time=$(({time} + $(wc -l <count) % 3))
echo "{{\\"protocol\\": 1, \\"repetitions\\": [{{\\"wall_ns\\": $time}}]}}" >"$GPUWHY_REPORT"
"""
STUDY = "timing: {processes: 4}\ngate: {compare: stdout, expected: right}\nvariants: {'a|b': {command: sh w.sh}}\n"


def measured(folder, time, more="device: cpu\n", answer=42):
    project = InProcess(folder)
    project.write("w.sh", WORK.format(time=time, answer=answer))
    project.write("right", "42\n")
    project.measure(more + STUDY, "manifest")
    return project.results


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return measured(tmp_path_factory.mktemp("old"), 1000)


@pytest.fixture(scope="module")
def slower(tmp_path_factory):
    return measured(tmp_path_factory.mktemp("new"), 1100, "device: cpu\nboundary: {name: other}\n")


@pytest.fixture
def compare(capsys):
    def run(*arguments, status):
        capsys.readouterr()
        assert main(["compare", *map(str, arguments)]) == status
        return "".join(capsys.readouterr())

    return run


def test_a_regression_exits_1_with_its_interval_and_what_differs(old, slower, compare, tmp_path):
    archive(old, tmp_path / "old.tar.xz")
    found = json.loads(compare(tmp_path / "old.tar.xz", slower, "--json", status=1))
    (row,) = found["comparisons"]
    assert 1.09 < row["ci_low"] < 1.1 < row["ci_high"] < 1.11
    assert [(each["kind"], each["name"]) for each in found["differences"]] == [
        ("source", "w.sh"),
        ("setting", "line 3 of the study file"),
    ]
    assert found["warnings"] == ["What one timed repetition covers (`boundary`) differs: a|b."]


def test_a_slowdown_within_the_threshold_and_a_speed_up_exit_0(old, slower, compare):
    assert "No regression past the threshold of 15.0%" in compare(old, slower, "--threshold", "15%", status=0)
    assert "a|b: faster" in compare(slower, old, status=0)


def test_markdown_keeps_a_name_in_its_cell(old, slower, compare):
    (row,) = [line for line in compare(old, slower, "--markdown", status=1).splitlines() if "**regression**" in line]
    assert row.startswith(r"| a\|b | wall time | 1 µs | 1.1 µs | 1.100")


def test_a_failed_gate_or_a_changed_file_exits_1(old, compare, tmp_path):
    assert "1 gate failed" in compare(old, measured(tmp_path / "wrong", 10, answer=41), status=1)
    edited = shutil.copytree(old, tmp_path / "edited")
    (edited / "claims.json").write_text("{}")
    assert "claims.json has changed" in compare(old, edited, status=1)


def test_results_that_cannot_be_compared_say_so(old, compare):
    assert "no variant was timed in both" in compare(old, bundled.RECORDINGS / "spills.tar.xz", status=2)
    assert "a measurement with itself" in compare(old, old, status=0)


@pytest.mark.parametrize(("host_us", "kernel_us", "words"), [(400, 100, "host_work: +"), (0, 300, "kernel heavy: +")])
def test_the_captures_name_the_cause_and_another_driver_is_a_warning(
    tmp_path, monkeypatch, compare, host_us, kernel_us, words
):
    def on_gpu(driver, time, host_us, kernel_us):
        program = Program()
        for _ in range(10):
            program.host(host_us * US)
            program.kernel("heavy", kernel_us * US)
            program.kernel("light", 50 * US)
        project = InProcess(tmp_path / driver)
        project.use_synthetic_gpu(synthetic.write(tmp_path / f"{driver}.sqlite", program))
        for name in ("PATH", "SYNTHETIC_TRACE"):
            monkeypatch.setenv(name, project.env[name])
        monkeypatch.setattr(gpu, "find", lambda: gpu.Gpu("Synthetic GPU", driver, "13.0", "sm_90"))
        tools.find.cache_clear()
        try:
            return measured(project.folder, time, "profile: {most: 0}\n")
        finally:
            tools.find.cache_clear()

    said = compare(on_gpu("1.0", 1000, 0, 100), on_gpu("2.0", 2000, host_us, kernel_us), status=1)
    assert f"cause: {words}" in said
    assert "different machines (driver)" in said and "machine driver: 1.0 → 2.0" in said
