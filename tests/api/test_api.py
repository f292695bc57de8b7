"""The Python API, as a notebook uses it."""

import asyncio
import doctest
import io
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, redirect_stderr
from pathlib import Path

import gpuwhy
import psutil
import pytest
from gpuwhy import bundled
from gpuwhy.cli.main import main
from support import warm
from support.project import Project
from support.synthetic import US, Program, write

PAGE = bundled.ROOT / "docs/python.md"
ARCHIVES = Path(__file__).parents[1] / "audit/archives"
NAME = "<img src=x onerror=alert(1)>"
# It reports made-up times, so the verdict is known beforehand.
WORK = """\
[ "$2" = wrong ] && echo '<b>41' || echo 42
echo "{\\"protocol\\": 1, \\"repetitions\\": [{\\"wall_ns\\": $(($1 + $$ % 7))}]}" >"$GPUWHY_REPORT"
"""
STUDY = """\
name: demo
device: cpu
timing: {processes: 4}
gate: {compare: stdout}
variants:
  baseline: {command: sh work.sh 2000000}
  cached:   {command: sh work.sh 1000000}
"""


def trace(path, host_us):
    program = Program()
    for _ in range(50):
        with program.range("step"):
            program.host(host_us * US)
            program.kernel(NAME, host_us * US // 20)
            program.api("cudaDeviceSynchronize", 60 * US)
    write(path, program)


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    """The page's examples, run in a thread that is not the main one, while its event loop is running."""
    project = Project(tmp_path_factory.mktemp("api") / "a folder [é]")
    project.write("work.sh", WORK)
    project.write("study.yaml", STUDY)
    trace(project.folder / "trace.sqlite", 700)
    trace(project.folder / "before.sqlite", 300)
    (project.folder / "results/recorded").mkdir(parents=True)
    shutil.copy(bundled.RECORDINGS / "pagerank.tar.xz", project.folder / "results/recorded")
    examples = doctest.DocTestParser().get_doctest(PAGE.read_text(), {}, PAGE.name, str(PAGE), 0)
    faults = []

    async def cell():
        return doctest.DocTestRunner().run(examples, out=faults.append, clear_globs=False)

    with warm.runs(), chdir(project.folder), redirect_stderr(io.StringIO()) as shown, ThreadPoolExecutor(1) as pool:
        project.tried = pool.submit(asyncio.run, cell()).result().attempted
    project.faults, project.names, project.shown = "".join(faults), examples.globs, shown.getvalue()
    return project


def test_the_pages_examples_print_what_it_shows(notebook):
    assert notebook.tried and not notebook.faults, notebook.faults


def test_the_page_names_every_attribute():
    text = PAGE.read_text()
    for kind in (gpuwhy.Results, gpuwhy.TraceDiagnosis, gpuwhy.ProfileDiagnosis):
        assert [name for name in dir(kind) if not name.startswith("_") and f"`{name}`" not in text] == []


def test_a_run_shows_its_progress_and_gives_the_planted_times(notebook):
    counts = [line.split()[1] for line in notebook.shown.splitlines()[1:]]
    assert (counts[0], counts[-1]) == ("[0/8]", "[8/8]")
    assert "[8/8] done in" in notebook.shown and "\r" not in notebook.shown
    results = notebook.names["results"]
    assert list(results.timings.wall_ns) == pytest.approx([2e6, 1e6], abs=7)
    assert list(results.processes.block) == [1, 2, 3, 4] * 2
    assert results.claims.empty and "measured_saving" in results.claims
    assert "cached: faster, at 0.500" in repr(results) and "<td>2 ms</td>" in results._repr_html_()
    assert gpuwhy.load(results.path / "manifest.json") == results


def test_a_dry_run_lists_what_an_edit_would_measure_and_writes_nothing(notebook, tmp_path):
    project = Project(shutil.copytree(notebook.folder, tmp_path / "copy", ignore=shutil.ignore_patterns(".snakemake")))
    project.edit("study.yaml", "1000000", "1500000")
    before = {path: path.stat().st_mtime_ns for path in project.folder.rglob("*")}
    listed = [" ".join(line.split()) for line in project.run("-n").stdout.splitlines()]
    assert listed[1:4] == ["To measure, 2 jobs:", "gate cached", "timing 2 variants (4 processes of each)"]
    assert "Already done, 3 jobs: 2 build, 1 gate." in listed and len(listed) <= 7
    assert before == {path: path.stat().st_mtime_ns for path in project.folder.rglob("*")}


def test_a_failed_gate_is_in_the_results_and_its_variant_has_no_figure(notebook, tmp_path, capfd):
    project, said = Project(shutil.copytree(notebook.folder, tmp_path / "copy")), []
    project.edit("study.yaml", "1000000", "1000000 wrong")
    with warm.runs():
        results = gpuwhy.run(project.folder / "study.yaml", folder=project.folder, progress=said.append)
    assert not results.passed and results.comparisons.empty and list(results.timings.variant) == ["baseline"]
    assert "<b>41" in repr(results) and "&lt;b&gt;41" in results._repr_html_()
    assert said[1].startswith("[0/5] checking cached") and capfd.readouterr() == ("", "")


def test_an_interrupt_stops_the_studys_program_and_an_error_is_in_the_runs_own_words(tmp_path):
    project = Project(tmp_path)
    project.write("study.yaml", STUDY + "build: {command: [sh, make.sh], outputs: [made]}\n")
    project.write("work.sh", WORK)
    project.write(
        "make.sh",
        f"[ -e pid ] && echo 'error: no' >&2 && exit 3; echo $$ >pid; kill -{signal.SIGUSR1} {os.getpid()}; sleep 100",
    )
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            gpuwhy.run(tmp_path, folder=tmp_path, progress=False)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))

    with pytest.raises(gpuwhy.GpuwhyError, match="exited with status 3: error: no") as raised:
        gpuwhy.run(tmp_path, folder=tmp_path, progress=False)
    log = Path(str(raised.value).partition("The whole log is in ")[2]).read_text()
    assert "Error in rule build_binaries" in log and "error: no" in log and "gpuwhy: " not in str(raised.value)


def test_a_diagnosis_is_the_commands_and_shows_names_as_text(notebook, capsys):
    new, old = (notebook.folder / name for name in ("trace.sqlite", "before.sqlite"))
    new = shutil.copy(new, notebook.folder / f"{NAME}.sqlite")
    found = gpuwhy.diagnose(new, against=old)
    main(["diagnose", str(new), "--against", str(old), "--json"])
    assert json.loads(json.dumps(found.data)) == json.loads(capsys.readouterr().out)
    assert found.critical_path.share.sum() == pytest.approx(1)
    assert found.changes.query("by == 'cause'").change_ns.sum() == pytest.approx(420 * US, rel=0.05)
    assert found._repr_html_().count("&lt;img src=x") >= 2 and "<img" not in found._repr_html_()


def test_a_profile_gives_nvidias_own_example_its_cause(ncu_sample):
    found = gpuwhy.diagnose(ncu_sample.parents[1] / "sharedBankConflicts/transposeCoalesced.ncu-rep")
    assert found.kind == "kernels" and len(found.kernels) == 1
    assert list(found.findings.loc[0, ["cause", "line"]]) == ["bank_conflicts", 95]
    assert "bank_conflicts" in repr(found) and "<td>bank_conflicts</td>" in found._repr_html_()
    with pytest.raises(gpuwhy.GpuwhyError, match="are for a trace"):
        gpuwhy.diagnose(ncu_sample, range="step")


def test_a_findings_end_to_end_saving_is_the_one_that_its_claim_predicts(notebook):
    for results in (notebook.names["recorded"], gpuwhy.load(bundled.RECORDINGS / "bank-conflicts.tar.xz")):
        claim = results.claims.iloc[0]
        own = results.findings.query("variant == @claim.baseline and cause == @claim.cause")
        assert list(own.end_to_end_saving) == pytest.approx([claim.predicted_saving])


def test_the_earliest_archive_loads_and_an_edited_one_does_not(tmp_path):
    results = gpuwhy.load(ARCHIVES / "format-1-earliest.tar.xz")
    assert results.report is None and "cached: faster" in repr(results) and "faster" in results._repr_html_()
    shutil.unpack_archive(ARCHIVES / "format-2.tar.xz", tmp_path, "xztar")
    (claims := tmp_path / "demo/claims.json").write_text(claims.read_text().replace("faster", "slower"))
    with pytest.raises(gpuwhy.GpuwhyError, match=r"claims\.json has changed"):
        gpuwhy.load(tmp_path / "demo")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: gpuwhy.diagnose("absent"), "absent: no such file"),
        (lambda: gpuwhy.diagnose(None), "`path` can't be None"),
        (lambda: gpuwhy.diagnose("trace.sqlite", range="stop"), 'there is no range "stop"'),
        (lambda: gpuwhy.diagnose("trace.sqlite", rules="mine.py"), "are for a kernel profile"),
        (lambda: gpuwhy.load("trace.sqlite"), "give a study's results folder"),
        (lambda: gpuwhy.load("x" * 300), "File name too long"),
        (lambda: gpuwhy.run("pagrank"), 'did you mean "pagerank"'),
        (lambda: gpuwhy.run("study.yaml", folder="absent"), "absent: no such folder"),
        (lambda: gpuwhy.run("study.yaml", variant="cached"), "give the stage to rerun"),
        (lambda: gpuwhy.run("study.yaml", cores=0), "1 or more"),
    ],
)
def test_bad_input_raises_one_kind_of_error(notebook, monkeypatch, call, words):
    monkeypatch.chdir(notebook.folder)
    with pytest.raises(gpuwhy.GpuwhyError, match=words):
        call()


def test_the_import_and_the_help_load_only_the_standard_library():
    code = (
        "import contextlib, sys; before = set(sys.modules); import gpuwhy; print(*set(sys.modules) - before)\n"
        "from gpuwhy.cli.main import main\n"
        "with contextlib.suppress(SystemExit): main(['--help'])\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    imported, usage, *_, packages = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert (imported, packages) == ("gpuwhy", "gpuwhy") and usage.startswith("usage: gpuwhy")


def test_type_checkers_are_given_the_names_that_exist():
    stub = {}
    exec((bundled.PACKAGE / "__init__.pyi").read_text(), stub)
    assert {name: stub[name] for name in stub["__all__"]} == {name: getattr(gpuwhy, name) for name in gpuwhy.__all__}
    assert not hasattr(gpuwhy, "lode")
