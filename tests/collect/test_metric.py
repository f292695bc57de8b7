"""`metric:`, with programs that print planted figures."""

import json
import shutil

import pytest
from gpuwhy.cli.main import main
from gpuwhy.errors import GpuwhyError
from gpuwhy.study.metric import Metric, direction
from support.project import InProcess

STUDY = """\
device: cpu
timing: {processes: 3}
command: [sh, work.sh, "{rate}"]
metric: {name: throughput, unit: images/s}
gate: {compare: stdout}
variants:
  old: {params: {rate: "1,000"}}
  new: {params: {rate: 4000}}
  alike: {params: {rate: 1001}}
"""
CLAIM = "claims: [{id: c, mechanism: Words., treatment: new, least_saving: 0.8}]\n"
# The first figure is a warm-up's, and far off.
WORK = 'echo "Throughput: 1 images/s"; echo "throughput = $1"; echo "throughput $1"; echo answer 42\n'


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    project = InProcess(tmp_path_factory.mktemp("metric"))
    project.write("work.sh", WORK)
    project.measure(STUDY + CLAIM, "manifest")
    return project


def test_variants_are_compared_by_the_printed_figure_in_its_better_direction(measured):
    new, alike = measured.json("claims.json")["comparisons"]
    assert (new["verdict"], new["ratio"]) == ("faster", pytest.approx(0.25))
    assert (new["metric"]["baseline_value"], new["metric"]["value"]) == (1000, 4000)
    assert alike["verdict"] == "same"
    report = (measured.results / "report.md").read_text()
    assert "From 1,000 images/s to 4,000 images/s in throughput" in report
    assert "| Baseline's throughput / this one's |" in report  # 1,000 / 4,000
    assert new["time"] == "time (1 / throughput)"
    assert main(["verify", str(measured.results)]) == 0


@pytest.mark.parametrize(
    ("figure", "words"),
    [
        ("n == 3 ? 50 : 100", "Outliers of the throughput were kept: 50 images/s in block 3, against a median of 100"),
        ("110 - 2 * n", "The throughput drifts by -16."),
        ("n % 2 ? 100 : 150", "The throughput has two humps: 50.0% of processes give about 150 images/s"),
    ],
)
def test_what_disturbs_the_metric_is_named_in_its_own_unit(tmp_path, figure, words):
    project = InProcess(tmp_path)
    project.write("work.sh", f"echo $GPUWHY_MODE >>runs; n=$(grep -c timing runs); echo throughput $(({figure}))\n")
    project.measure(
        "device: cpu\ntiming: {processes: 10}\ncommand: [sh, work.sh]\n"
        "metric: {name: throughput, unit: images/s}\nvariants: {a: }\n"
    )
    assert words in project.limits and "Times " not in project.limits and "Outliers were" not in project.limits


def test_a_claim_is_judged_by_it(measured):
    (claim,) = measured.json("claims.json")["claims"]
    assert (claim["verdict"], claim["measured_saving"]) == ("refuted", pytest.approx(0.75))


def test_two_results_are_compared_by_it(measured, tmp_path, capsys):
    shutil.copy(measured.folder / "work.sh", tmp_path)
    InProcess(tmp_path).measure(STUDY.replace("4000", "2000"), "manifest")
    assert main(["compare", "--json", str(measured.results), str(tmp_path / "results/demo")]) == 1
    ratios = {row["variant"]: row["ratio"] for row in json.loads(capsys.readouterr().out)["comparisons"]}
    assert ratios == pytest.approx({"old": 1, "new": 2, "alike": 1})


def test_the_gate_still_checks_the_rest_of_the_output(tmp_path):
    project = InProcess(tmp_path)
    project.write("work.sh", 'echo "loss $1, throughput 5"\n')
    project.measure(STUDY, "gate")
    assert [gate["status"] for gate in project.evidence("gate/*/*/gate.json")] == ["failed", "failed", "passed"]


@pytest.mark.parametrize(
    ("work", "words"),
    [("echo rate 5", 'no number after "throughput".\nIts last line was "rate 5"'), ("echo throughput 0.00", "above 0")],
)
def test_a_figure_that_cannot_be_compared_stops_the_study_at_its_gate(tmp_path, work, words):
    project = InProcess(tmp_path)
    project.write("work.sh", work)
    with pytest.raises(GpuwhyError, match=words):
        project.measure(STUDY, "gate")


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ("{name: loss}", "say which is better"),
        ("{unit: ms}", "needs the `name`"),
        ("{pattern: '(', unit: ms}", "not a regular expression"),
        ("{pattern: '(a)(b)', unit: ms}", "one group"),
    ],
)
def test_a_metric_that_is_not_clear_gets_its_line(tmp_path, metric, words):
    with pytest.raises(GpuwhyError, match=f"study.yaml:5: .*{words}"):
        InProcess(tmp_path).measure(STUDY.replace("{name: throughput, unit: images/s}", metric))


def test_figures_are_read_as_programs_print_them():
    assert Metric("t", "", "lower").printed('t=1e-3s\r\n{"t": .5}\nat 7\nT: 1,234.5') == [0.001, 0.5, 1234.5]
    assert Metric("t", "", "lower", r"\S+ ms$").printed("a 12.5 ms\r\n") == [12.5]
    assert Metric("t", "ms", "lower").printed("t: 1.9 s\nt 950ms\nt 2 steps") == pytest.approx([1900, 950, 2])


@pytest.mark.parametrize("pattern", [None, r"t: (\S+)"])
@pytest.mark.parametrize("word", ["1,5", "1.2k", "1m30s", "01:30"])
def test_a_figure_that_could_be_misread_is_refused(pattern, word):
    with pytest.raises(ValueError, match=f'"{word}", which is not one plain'):
        Metric("t", "s", "lower", pattern).printed(f"t: {word}")


def test_figures_with_other_labels_are_not_pooled():
    with pytest.raises(ValueError, match='"load time" and "step time"'):
        Metric("time", "s", "lower").printed("load time: 9\nstep time: 1")


def test_a_gate_sees_the_words_beside_the_figure_but_has_nothing_in_a_bare_label():
    left = Metric("time", "ms", "lower").removed_from
    assert left("PASSED, time: 9 ms") == left("PASSED, time: 3.5 ms") != left("FAILED, time: 9 ms")
    assert left("Time: 9 ms\n") == ""


def test_a_unit_of_time_or_of_rate_says_which_is_better():
    units = {"ms": "lower", "s/step": "lower", "tokens/s": "higher", "GB / sec": "higher", "TFLOPS": "higher"}
    assert {unit: direction(unit) for unit in units} == units
    assert direction("MiB") is direction("") is None
