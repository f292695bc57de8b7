"""`metric:`, with programs that print planted figures."""

import json
import shutil

import pytest
from gpuwhy.claims.predictions import evaluate
from gpuwhy.cli.main import main
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats import request_events
from gpuwhy.formats.harness_json import Repetition
from gpuwhy.study.metric import Metric, direction
from gpuwhy.study.model import Prediction
from support.project import InProcess
from support.served import of_processes, process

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


def read(unit, *outputs, pattern=None):
    """The figures of each process, as a study compares them."""
    metric = Metric("t", unit, "lower", pattern)
    processes = metric.alike([metric.recorded(metric.printed(text)) for text in outputs])
    if fault := next((timed["fault"] for timed in processes if "fault" in timed), None):
        raise ValueError(fault)
    return [value for timed in processes for value in timed["metric"]]


def test_figures_are_read_as_programs_print_them():
    assert read("s", 't=1e-3s\r\n{"t": .5}\nat 7\nT: 1,234.5') == [0.001, 0.5, 1234.5]
    assert read("", "t 1_000\nt 1'000.5\nt 1\u202f000\nt 1.E+03\nt=5,loss=3\nt is done.\nt 7.") == [
        *(1000, 1000.5, 1000, 1000, 5, 7)
    ]
    assert read("GB/s", "t 900\x1b[0m MB/s") == [0.9]
    assert read("", "a 12.5 ms\r\n", pattern=r"\S+ ms$") == [12.5]
    assert read("ms", "t: 1.9 s\nt 950ms\nt 2 steps\nt 5 min: 3\nt 6 min 3 max 9") == pytest.approx(
        [1900, 950, 2, 5, 6]
    )


@pytest.mark.parametrize("pattern", [None, r"t: (\S+)", r"t: ([\d.]+)"])
@pytest.mark.parametrize(
    ("unit", "printed", "wanted"),
    [
        ("GB/s", "900 MB/s", 0.9),
        ("GB/s", "900MB/sec", 0.9),
        ("GB/s", "900 mb/s", 0.9),
        ("GB/s", "1,800 megabytes per second", 1.8),
        ("GB/s", "8 Gbit/s", 1),
        ("GB/s", "8 Gb/s", 1),
        ("GB/s", "800 Mbps", 0.1),
        ("GB/s", "800 MBps", 0.8),
        ("Mb/s", "800 kb/s", 0.8),
        ("GB/s", "1 GiB/s", 1.073741824),
        ("GB/s", "1.8e3 MB/s", 1.8),
        ("GB/s", "900 ± 12 MB/s", 0.9),
        ("GB/s", "900 [MB/s]", 0.9),
        ("MiB", "1.5 GiB", 1536),
        ("TFLOPS", "900 GFLOP/s", 0.9),
        ("TFLOP/s", "900 GFLOPs", 0.9),
        ("TFLOPs/s", "1.2 PFLOPS", 1200),
        ("TOPS", "900 GOPS", 0.9),
        ("MLUPS", "1.8 GLUPS", 1800),
        ("GHz", "900 MHz", 0.9),
        ("tokens/s", "1.2k tokens/s", 1200),
        ("tokens/s", "1.2k", 1200),
        ("tokens/s", "1.2 Mtok/s", 1.2e6),
        ("tokens/s", "1.2 million tokens/s", 1.2e6),
        ("tokens/s", "12 Tokens/s", 12),
        ("output tokens/s", "600 tokens/min", 10),
        ("Mpix/s", "1.8 Gpix/s", 1800),
        ("images/s", "30 fps", 30),
        ("it/s", "2.50s/it", 0.4),
        ("steps/s", "1.2kit/s", 1200),
        ("s/it", "4.00it/s", 0.25),
        ("ms", "4.00it/s", 250),
        ("ms/step", "2s/step", 2000),
        ("ms", "900 µs", 0.9),
        ("ms", "900 usec", 0.9),
        ("s", "1.5 Minutes", 90),
        ("s", "2h", 7200),
        ("J", "900 mJ", 0.9),
    ],
)
def test_a_figure_is_converted_to_the_metrics_unit(unit, printed, wanted, pattern):
    assert read(unit, f"t: {printed}, loss 3\n", pattern=pattern) == [pytest.approx(wanted)]


@pytest.mark.parametrize("unit", ["GB/s", ""])
def test_units_may_change_between_lines_and_between_processes(unit):
    first, *others = read(unit, "t 900 MB/s\nt 1.8 GB/s", "t 2.7 GB/s")
    assert [each / first for each in others] == pytest.approx([2, 3])


def test_a_pattern_for_tqdms_rate_finds_it_turned_over():
    bar = "0/9 [00:00<?, ?it/s]\r1/9 [00:02<00:16,  2.00s/it]\r5/9 [00:03<00:01,  4.00it/s]"
    for pattern in (r"(\S+)it/s", r"([\d.]+)\s*s/it", r"([\d.]+)(?:it/s|s/it)"):
        assert read("it/s", bar, pattern=pattern) == [0.5, 4]


@pytest.mark.parametrize(
    ("pattern", "printed", "wanted"),
    [
        (r"([\d.]+) ms", "took 1,234.5 ms", 1234.5),
        (r"(\d+) ms", "took 12.5 ms", 12.5),
        (r".*([\d.]+) ms", "took 12.5 ms", 12.5),
        (r"([\d.]+) ms", "took 1.5e-03 ms", 0.0015),
        (r"took ([\d.]+)", "took 12,345.5", 12345.5),
        (r"([\d.]+) ms", "step 10,3.5 ms", 3.5),
        (r"(\d+) ms", "rank0,350 ms", 350),
        (r"^\d+,(\d+)", "1,234,567", 234),
        (r"took \(\w+\): (\S+)", "took (s): 1.5", 1500),
    ],
)
def test_a_pattern_that_cuts_a_number_short_gets_all_of_it(pattern, printed, wanted):
    assert read("ms", printed, pattern=pattern) == [pytest.approx(wanted)]


@pytest.mark.parametrize("pattern", [None, r"t: (\S+)"])
@pytest.mark.parametrize("word", ["1,5", "0,125", "1.2k", "1m30s", "5m", "1 min 30 s", "01:30", "1.234,5", "1 234 ms"])
def test_a_figure_that_could_be_misread_is_refused(pattern, word):
    with pytest.raises(ValueError, match=f'"{word.removesuffix(" ms")}", which is not one plain'):
        read("s", f"t: {word}", pattern=pattern)


@pytest.mark.parametrize(
    ("unit", "outputs", "words"),
    [
        ("GB/s", ["t 9 ms"], "ms can't be converted to GB/s"),
        ("GB/s", ["t 9 GFLOP/s"], "GFLOP/s can't be converted"),
        ("tokens/s", ["t 9 ms"], "ms can't be converted"),
        ("tokens/s", ["t 9 req/s\nt 900 tokens/s"], "both req/s and tokens/s"),
        ("images/s", ["t 900 images/s", "t 9 batches/s"], "both images/s and batches/s"),
        ("", ["t 900 MB/s", "t 9 ms"], "both MB/s and ms"),
        ("", ["t 2 it/s", "t 2 s/it"], "give `metric` one of them as its `unit`"),
        ("it/s", ["t 0.00s/it"], "above 0"),
    ],
)
def test_figures_of_different_kinds_are_refused(unit, outputs, words):
    with pytest.raises(ValueError, match=words):
        read(unit, *outputs)


def test_variants_that_print_other_units_pass_a_gate_and_follow_a_change_of_unit(tmp_path):
    project = InProcess(tmp_path)
    study = (
        'device: cpu\ntiming: {processes: 2}\ncommand: [echo, "loss 1, bandwidth: {rate}"]\ngate: {compare: stdout}\n'
        "variants: {old: {params: {rate: 900 MB/s}}, new: {params: {rate: 1.8 GB/s}}}\nmetric: {name: bandwidth, "
    )
    for unit, wanted in (("GB/s", 1.8), ("Gbit/s", 14.4)):
        project.measure(f"{study}unit: {unit}}}\n")
        (new,) = project.json("claims.json")["comparisons"]
        assert (new["verdict"], new["ratio"], new["metric"]["value"]) == pytest.approx(("faster", 0.5, wanted))


def test_a_prediction_converts_a_workloads_own_metric():
    def reporting(value, unit):
        repetition = Repetition(1, None, {}, {"cache": request_events.Metric(value, unit)})
        return of_processes("v", [process(repetition, metric_unit="")] * 3)

    up, baseline = Prediction("metric", "up", "cache"), reporting(512, "MiB")
    tested = evaluate(up, baseline, reporting(1, "GiB"), 0.02)
    assert (tested.outcome, tested.after) == ("holds", 1024)
    assert "ms can't be converted to MiB" in evaluate(up, baseline, reporting(900, "ms"), 0.02).limit


def test_a_names_spaces_may_be_of_any_kind():
    assert Metric("step\xa0time", "ms", "lower").printed("step  time: 5 ms") == [(5, "ms")]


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
