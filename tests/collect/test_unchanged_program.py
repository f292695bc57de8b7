"""A program with no harness and no ranges. Its traces are synthetic."""

import re

import pytest
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.claims import predictions, proposals
from gpuwhy.cli.main import main
from gpuwhy.formats.traces import nsys_sqlite
from gpuwhy.study.model import Prediction
from in_process import facts
from support import synthetic
from support.project import InProcess
from support.synthetic import US, Program

# So wide a margin that any two runs of one command are within it.
ALIKE = "command: sleep 0.02\nmargin: 0.95\ntiming: {processes: 5}\nprofile: {most: 0}\nvariants: {a: {}, b: {}}\n"
ALONE = "command: sleep 0.02\ntiming: {processes: 2}\nprofile: {most: 0}\n"


def training(step_us, set_up_us=0, copied=0):
    """A set-up that is all host work, and then a loop that waits at each step."""
    program = Program()
    for name in ("fill", "shuffle"):
        program.kernel(name, 5 * US)
        program.host(set_up_us * US)
    for _ in range(21):
        if copied:
            program.copy(copied, pageable=True)
        program.kernel("forward", step_us * US)
        program.kernel("backward", step_us * US)
        program.sync(7)
        program.host(step_us * US)
    return program


def test_the_repeating_part_is_diagnosed_and_the_set_up_is_not(tmp_path):
    def diagnosed(program):
        trace = nsys_sqlite.read(synthetic.write(tmp_path / f"{program.now}.sqlite", program))
        return examine_steps(trace, much=0).diagnosis

    found, bare = diagnosed(training(100, set_up_us=50_000)), diagnosed(training(100))
    assert (found.kernel_count, found.window_ns) == (40, bare.window_ns)
    # The host's third of each step could overlap the GPU's two thirds.
    assert {each.cause: each.saving for each in found.findings}["blocking_sync"] == pytest.approx(1 / 3, abs=0.03)
    assert "20 cycles of the GPU work that repeats" in found.limits[0]


def test_a_small_loop_is_not_taken_for_the_program(tmp_path):
    program = Program()
    for name in ["fill"] * 4 + [f"stage{n}" for n in range(10)]:
        program.kernel(name, 10 * US)
    trace = nsys_sqlite.read(synthetic.write(tmp_path / "t.sqlite", program))
    assert examine_steps(trace, much=0).diagnosis.kernel_count == 14


@pytest.mark.parametrize(("step_us", "verdict"), [(20, "inconclusive"), (20_000, "same")])
def test_whole_processes_are_the_same_only_where_start_up_is_the_lesser_part(stand_ins, step_us, verdict):
    stand_ins.trace.unlink()
    synthetic.write(stand_ins.trace, training(step_us))
    stand_ins.measure(ALIKE)
    (comparison,) = stand_ins.json("claims.json")["comparisons"]
    assert comparison["verdict"] == verdict
    assert ("start-up is most of it" in stand_ins.limits) == (verdict == "inconclusive")


@pytest.mark.parametrize(("boundary", "verdict"), [("", "inconclusive"), ("boundary: {name: process}\n", "same")])
def test_with_no_trace_they_are_the_same_only_if_the_process_is_the_boundary(tmp_path, boundary, verdict):
    project = InProcess(tmp_path)
    project.measure("device: cpu\n" + boundary + ALIKE.replace("timing: {processes: 5}\n", ""))
    (comparison,) = project.json("claims.json")["comparisons"]
    assert comparison["verdict"] == verdict
    assert comparison["processes"] < 40  # more could not decide it


def test_each_findings_lines_paste_into_the_study(stand_ins):
    stand_ins.trace.unlink()
    synthetic.write(stand_ins.trace, training(20, copied=1 << 20))
    study = "timing: {processes: 2}\nprofile: {most: 0}\ncases: {n: [1]}\nvariants:\n  a: {command: sleep 0.02}\n"
    stand_ins.measure(study, "manifest")
    assert main(["verify", "--strict", str(stand_ins.results)]) == 0
    causes = [finding["cause"] for finding in stand_ins.json("claims.json")["diagnoses"][0]["findings"]]
    report = (stand_ins.results / "report.md").read_text()
    assert "so they include the program's start-up." in report
    pasted = re.findall(r"^```\w*\n(.*?)^```", report, re.DOTALL | re.MULTILINE)
    assert len(pasted) == len(causes) > 1
    assert not any("gpu.idle_ns" in lines for lines in pasted)  # which is mostly start-up here
    for cause, lines in zip(causes, pasted, strict=True):
        stand_ins.measure(study + lines, "build")
        (claim,) = stand_ins.plan.study.claims
        assert (claim.cause, len({each.measure for each in claim.predict})) == (cause, 3)

    # The stand-in gives the treatment the baseline's trace, and its time.
    stand_ins.measure(study + pasted[0])
    outcome = stand_ins.json("claims.json")
    window = outcome["diagnoses"][0]["findings"][0]["saving"]
    assert outcome["claims"][0]["verdict"] != "supported"
    assert outcome["claims"][0]["predicted_saving"] < window / 4  # of the whole process, as the measured one is


def test_the_claim_proposed_for_launch_overhead_holds_for_fused_kernels(stand_ins):
    def traced(kernels):
        program = Program()
        for _ in range(21):
            for number in range(kernels):
                program.kernel(f"part{number}", 20 * US // kernels)
                program.host(10 * US)
        stand_ins.trace.unlink()
        synthetic.write(stand_ins.trace, program)
        stand_ins.measure(f"{ALONE}variants: {{a: {{env: {{KERNELS: '{kernels}'}}}}}}")
        return facts(stand_ins.plan)[0]

    apart, fused = traced(10), traced(1)
    (proposal,) = (each for each in proposals.of(apart) if each.cause == "launch_overhead")
    outcomes = [predictions.evaluate(Prediction(**each), apart, fused, 0.02).outcome for each in proposal.predict]
    assert outcomes == ["holds"] * 3


def test_a_program_that_only_calls_libraries_is_told_of_no_sass_once_a_claim_needs_it(stand_ins):
    stand_ins.measure(ALONE + "variants: {a: }", "manifest")
    report = (stand_ins.results / "report.md").read_text()
    assert "SASS:" not in report and "A ratio is" not in report
    claim = (
        "{id: c, mechanism: Words., treatment: b, least_saving: 0.1, predict: [{measure: sass.count, change: down}]}"
    )
    stand_ins.measure(f"{ALONE}variants: {{a: , b: }}\nclaims: [{claim}]")
    (tested,) = stand_ins.json("claims.json")["claims"][0]["predictions"]
    assert "the kernels are in a library" in tested["limit"]
