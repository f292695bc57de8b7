"""The Snakefile as a module of a user's own workflow."""

import json

import pytest
from support.project import InProcess, Project

STUDY = """\
name: {name}
device: cpu
timing: {{processes: 2}}
variants:
  only: {{command: [echo, "42"]}}
"""
SNAKEFILE = """\
from gpuwhy.bundled import SNAKEFILE

rule both:
    default_target: True
    input: "results/one/claims.json", "elsewhere/two/claims.json", "mine"

rule mine:
    output: "mine"
    shell: "echo {resources.machine} > {output}"

module one:
    snakefile: SNAKEFILE
    config: {**config, "study": "one.yaml"}

module two:
    snakefile: SNAKEFILE
    config: {"study": "two.yaml", "results": "elsewhere"}

use rule * from one as one_*
use rule * from two as two_*
use rule time_case from two as two_time_case with:
    priority: 1
"""


def make(folder):
    project = Project(folder, "one")
    for name in ("one", "two"):
        project.write(f"{name}.yaml", STUDY.format(name=name))
    project.write("Snakefile", SNAKEFILE)
    return project


def snakemake(project, *options, status=0):
    foreign = "--config", "variant=rs123", "check=yes", "samples=a.tsv"
    return project.python("-m", "snakemake", *options, "--cores", "4", *foreign, status=status)


def test_two_studies_run_in_another_workflow_and_share_the_machine_with_its_jobs(tmp_path):
    project = make(tmp_path)
    snakemake(project)
    assert (tmp_path / "mine").read_text() == "1\n"
    for results in ("results/one", "elsewhere/two"):
        outcome = json.loads((tmp_path / results / "claims.json").read_text())
        assert outcome["study"] == results[-3:]
        assert [gate["status"] for gate in outcome["gates"]] == ["none"]

    project.edit("one.yaml", "device: cpu", "device: cpu\nquestion: Why?")
    asked = snakemake(project, "both", "--dry-run", "-R", "two_timing").stdout
    rules = {line.split()[1] for line in asked.splitlines() if line.startswith("rule ")}
    assert rules - {"both:", "two_timing:"} == {"one_judge_claims:", "two_time_case:", "two_judge_claims:"}


def test_a_module_keeps_its_last_good_result_with_no_hooks(tmp_path):
    project = InProcess(tmp_path)
    project.measure("device: cpu\ntiming: {processes: 2}\nvariants: {a: {command: [echo]}}", "manifest")
    good = (project.results / "manifest.json").read_bytes()
    project.edit("study.yaml", "device: cpu", "device: cpu\nquestion: Why?")
    module = 'module m:\n    snakefile: SNAKEFILE\n    config: {"study": "study.yaml"}\nuse rule * from m as m_*\n'
    project.write("Snakefile", f"from gpuwhy.bundled import SNAKEFILE\n{module}")
    snakemake(project, "results/demo/claims.json")
    assert (project.results / "last-good/manifest.json").read_bytes() == good


def test_two_modules_cannot_share_a_results_folder(tmp_path):
    project = make(tmp_path)
    project.edit("Snakefile", '"two.yaml", "results": "elsewhere"', '"one.yaml"')
    assert "modules one and two both write to results/one" in snakemake(project, status=2).stderr


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"results": "elsewhere"}', '"results": "elsewhere"}\n    prefix: "sub"', "module two can't take a prefix"),
        ('    config: {**config, "study": "one.yaml"}\n', "", "module one names no study"),
    ],
)
def test_a_module_that_is_set_up_wrongly_says_how(tmp_path, old, new, said):
    project = make(tmp_path)
    project.edit("Snakefile", old, new)
    assert said in snakemake(project, status=2).stderr
