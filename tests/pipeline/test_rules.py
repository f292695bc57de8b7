"""The Snakefile as Snakemake's own tools see it: its graph, its commands, its report and its linter."""

import re
import subprocess

import pytest
from gpuwhy import bundled
from gpuwhy.stages import RULES, STAGES
from in_process import READS
from kernel_accuracy import replay
from rule_graph import PICTURE, STUDY, dot, edges
from support.project import InProcess

CPU = "device: cpu\ntiming: {processes: 2}\nvariants: {a: {command: [echo, '42']}}\n"


def test_each_stage_has_a_module_and_a_rule_that_runs_it():
    rules = "".join(path.read_text() for path in (bundled.ROOT / "workflow/rules").glob("*.smk"))
    ran = dict(re.findall(r"^(?:rule|checkpoint) (\w+):.*?\{params.gpuwhy\} stage (\w+)", rules, re.M | re.S))
    assert {stage: rule for rule, stage in ran.items()} == RULES | {"conclude": "conclude_target"}
    assert all((bundled.PACKAGE / "stages" / f"{stage}.py").is_file() for stage in ran.values())


def test_the_rule_graph_is_the_studys_chain_and_the_docs_show_it(tmp_path):
    replay(STUDY, tmp_path / "results", "explain")
    found = edges(dot(tmp_path))
    stages = {rule: stage for stage, rule in RULES.items()}
    between = {(stages[first], stages[second]) for first, second in found if first in stages and second in stages}
    shown = {stage for edge in between for stage in edge}
    assert shown == set(STAGES) - {"operators", "attribute", "sample", "stalls"}
    expected = {(read, stage) for stage in shown for read in READS.get(stage, ()) if read in shown}
    assert between == expected - {("capture", "sass")}  # this recording lists its build alone
    drawn = set(re.findall(r"<title>(\w+)&#45;&gt;(\w+)</title>", PICTURE.read_text()))
    assert drawn == found


def test_snakemakes_linter_advises_only_conda_and_containers(tmp_path):
    said = InProcess(tmp_path).python("-m", "snakemake", "--snakefile", bundled.SNAKEFILE, "--lint", status=1).stderr
    assert set(re.findall(r"^ +\* (.*):$", said, re.M)) == {"Specify a conda environment or container for each rule."}


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    project = InProcess(tmp_path_factory.mktemp("rules"))
    project.write("study.yaml", "name: demo\n" + CPU)
    project.commands = re.findall(r"^Shell command: (.* stage (\w+) .*)", project.snakemake("-p").stderr, re.M)
    return project


def test_snakemake_writes_its_own_report_with_the_verdicts_in_it(printed):
    printed.snakemake("--report", "snakemake.html")
    page = (printed.folder / "snakemake.html").read_text()
    assert all(name in page for name in ("report.html", "claims.json", "manifest.json", "time_case"))


def test_each_printed_command_can_be_pasted_into_a_shell(printed):
    def paste():
        for command, _ in printed.commands:
            subprocess.run(command, shell=True, cwd=printed.folder, env=printed.env, check=True)

    assert [stage for _, stage in printed.commands] == [
        "build",
        "gate",
        "timing",
        "claims",
        "report",
        "manifest",
        "conclude",
    ]
    assert {stage for stage, _ in printed.jobs_run_by(paste)} == {"claims", "report", "manifest"}
    printed.gpuwhy("verify", printed.results, "--strict")
    (gate,) = printed.results.glob("jobs/gate/*/gate.json")
    assert gate.resolve() == next(printed.results.glob("live/gate/*/attempt-1/gate.json")).resolve()


def test_a_command_with_the_wrong_files_says_what_is_wrong(printed):
    (settings,) = printed.results.glob("jobs/gate/*/settings.json")
    assert (
        "not the settings of a timing job" in printed.gpuwhy("stage", "timing", settings, "--log", "x", status=2).stderr
    )
    said = printed.gpuwhy("stage", "gate", settings, "--reads", "study.yaml", "--log", "x", status=2).stderr
    assert "is not the folder of a finished job" in said


def test_planning_a_run_loads_no_library_of_the_analysis(tmp_path):
    """Each run would wait for it, even one with nothing to do."""
    code = "import sys, gpuwhy.pipeline.rules; print(*sys.modules)"
    loaded = InProcess(tmp_path).python("-c", code).stdout.split()
    assert {"numpy", "pyarrow", "pandas", "matplotlib"}.isdisjoint(loaded) and "gpuwhy.pipeline.plan" in loaded
