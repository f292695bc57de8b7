"""Each kind of gate, and each way that a program can be wrong, in real processes."""

import json

import pytest
from in_process import plan_study, run_through
from support.project import Project


def run(project, study, stage="gate"):
    project.write("study.yaml", "name: demo\ndevice: cpu\ntiming: {processes: 2, repetitions: 2}\n" + study)
    config = {"study": project.folder / "study.yaml", "results": project.folder / "results", "evidence": "auto"}
    plan = plan_study(config)
    run_through(plan, stage)
    if stage == "claims":
        return project.json("claims.json")
    gates = [json.loads((plan.slot(each) / "gate.json").read_text()) for each in plan.at("gate")]
    return [gate["detail"] or gate["status"] for gate in gates]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def commands(**scripts):
    return "variants:\n" + "".join(f"  {name}: {{command: [sh, -c, '{text}']}}\n" for name, text in scripts.items())


def test_a_reference_command_outranks_the_baseline(project):
    found = run(project, "gate: {reference: [echo, 2]}\n" + commands(a="echo 1", b="echo 2"))
    assert 'is "1", but the reference has "2"' in found[0]
    assert found[1] == "passed"


def test_an_unwritten_file_fails_and_the_users_own_copy_is_kept(project):
    project.write("out.txt", "precious")
    found = run(project, "gate: {file: out.txt}\n" + commands(a="echo 1 >out.txt", b="true"))
    assert found == ["passed", "the program did not write out.txt"]
    assert [path.read_text() for path in project.results.glob("replaced-*/out.txt")] == ["precious"]


def test_a_checker_gets_the_output_and_never_sees_another_variants_file(project):
    study = "outputs: [out.txt]\ngate: {checker: [sh, -c, 'grep -q 7 && grep -q 8 out.txt']}\n"
    found = run(project, study + commands(a="echo 7; echo 8 >out.txt", b="echo 7", c="echo 6; echo 8 >out.txt"))
    assert found[0] == "passed"
    assert all(detail.startswith("the checker exited") for detail in found[1:])


def test_a_crash_or_a_hang_fails_and_a_longer_limit_tries_again(project):
    variants = commands(a="echo 1", b="echo broke >&2; exit 4", c="sleep 1; echo 1")
    found = run(project, "timeout_s: 0.4\ngate: {}\n" + variants)
    assert found[1] == "the program exited with status 4: broke"
    assert "time limit of 0.4 s" in found[2]
    assert run(project, "timeout_s: 60\ngate: {}\n" + variants)[2] == "passed"


def test_a_program_that_goes_wrong_only_when_timed_has_no_figure(project):
    outcome = run(project, "gate: {}\n" + commands(a="echo gate", b="echo ${GPUWHY_MODE}"), "claims")
    assert outcome["gates"][1]["detail"].startswith("in the timing stage")
    assert [row["variant"] for row in outcome["timings"]] == ["a"]


def test_any_language_can_speak_the_protocol(project):
    for name, wall_ns, passed in (("a", 900, "true"), ("b", 300, "true"), ("c", 1, "false"), ("d", -1, "true")):
        repetitions = f'[{{"wall_ns": {wall_ns}, "counters": {{"rows": {wall_ns}}}}}]'
        project.write(name, f'{{"protocol": 1, "repetitions": {repetitions}, "gate": {{"passed": {passed}}}}}')
    study = "gate: {compare: harness}\n" + commands(**{name: f"cp {name} $GPUWHY_REPORT" for name in "abcd"})
    outcome = run(project, study, "claims")
    (comparison,) = outcome["comparisons"]
    assert comparison["ratio"] == pytest.approx(1 / 3)
    assert comparison["notes"] == ["The work differs: rows is 300 against 900."]
    assert "own check failed" in outcome["gates"][2]["detail"]
    assert '"wall_ns" above 0' in outcome["gates"][3]["detail"]


WORKLOAD = """\
import time
import numpy as np
from gpuwhy.harness import Workload

class Squares(Workload):
    def setup(self):
        self.out, self.runs = np.zeros(4), 0
    def reset(self):
        time.sleep(0.05)
    def run(self):
        self.runs += 1
        fault = self.params.get("fault")
        with self.range("fill"):
            if fault != "once" or self.runs == 1:
                self.out[:] = np.arange(4) ** 2 * (1.01 if fault == "off" else 1 + 1e-9)
        self.count("elements", 4)
    def outputs(self):
        return [self.out]
    def result(self):
        return self.out[:3] if self.params.get("fault") == "shape" else self.out
    def reference(self):
        return [0, 1, 4, 9]
"""


def test_a_python_workload_is_gated_before_and_after_and_its_reset_is_untimed(project):
    project.write("w.py", WORKLOAD)
    variants = "".join(f"  {fault}: {{params: {{fault: {fault}}}}}\n" for fault in ("none", "off", "shape", "once"))
    outcome = run(project, f"workload: w.py:Squares\ncpus: 1\ngate: {{rtol: 1e-6}}\nvariants:\n{variants}", "claims")
    none, off, shape, once = (gate["detail"] for gate in outcome["gates"])
    assert none == ""
    assert off.startswith("before the repetitions, result[3] is 9.09, but the reference has 9: off by 0.09")
    assert "has shape (3,), but the reference has (4,)" in shape
    assert once.startswith("after the repetitions, result[0] is NaN or was never written")
    (timed,) = outcome["timings"]
    assert timed["counters"] == {"elements": 4}
    assert timed["wall_ns"] < 50e6
    (block,) = project.results.glob("live/timing/*/*/block-00001.json")
    (process,) = json.loads(block.read_text())["processes"]
    assert (len(process["cpus"]), len(process["warmups"]), len(process["repetitions"])) == (1, 3, 2)


def test_each_variant_runs_its_own_build_even_through_make_and_a_shell(project):
    project.write("p.c", '#include <stdio.h>\nint main(void) { printf("%d\\n", ANSWER); }\n')
    project.write("Makefile", "p: p.o\n")
    study = """\
build: {command: [make, "CFLAGS=-DANSWER={answer}"], outputs: [p]}
sources: ["*.c"]
command: [sh, -c, "./p | cat"]
gate: {reference: [echo, 42]}
variants: {right: {params: {answer: 42}}, wrong: {params: {answer: 41}}}
"""
    right, wrong = run(project, study)
    assert right == "passed"
    assert 'is "41"' in wrong


def test_a_file_that_the_program_writes_is_no_source(project):
    study = "gate: {}\nvariants: {a: {command: [sh, -c, 'echo 1; date +%N >>$0', log.txt]}}\n"
    run(project, study, "claims")
    assert project.jobs_run_by(lambda: run(project, study, "claims")) == set()


def test_the_program_gets_the_users_thread_settings_and_not_snakemakes(project):
    project.env["OMP_NUM_THREADS"] = "5"
    project.env.pop("MKL_NUM_THREADS", None)
    study = "name: demo\ndevice: cpu\ngate: {reference: [echo, '5,']}\n"
    project.write("study.yaml", study + commands(a="echo $OMP_NUM_THREADS,$MKL_NUM_THREADS"))
    assert "Written" in project.run("gate").stdout
