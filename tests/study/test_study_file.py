import copy
import json

import pytest
from gpuwhy import bundled
from gpuwhy.claims.validation import check_claims
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence.secrets import of_study
from gpuwhy.evidence.secrets.known import Known
from gpuwhy.harness import typed_numbers
from gpuwhy.pipeline.plan import Plan
from gpuwhy.pipeline.survey import survey
from gpuwhy.study import document, sources
from gpuwhy.study.resolve import resolve

HEAD = "name: demo\ncommand: [run]\nvariants:\n  base:\n  fused:\n"
CLAIM = HEAD + "claims:\n  - id: c\n    mechanism: m\n    least_saving: 0.1\n"
PREDICT = CLAIM + "    treatment: fused\n    predict: [{{measure: {}, change: up}}]"
CAPACITY = "capacity: [{id: c, variant: base, objective: {share: 0.9}, at_least: 1}]"


def load(path, text=None):
    if text is not None:
        path = path / "study.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    read = document.read(path)
    with read.giving_lines():
        check_claims(study := read.study())
    return study


@pytest.mark.parametrize("path", sorted(bundled.STUDIES.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_study_loads(path):
    assert load(path).name == path.stem


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_values_mean_what_was_typed(tmp_path, encoding):
    text = "name: demo\r\ngate: {rtol: 1e-8}\r\nvariants:\r\n"
    text += "  no: {command: run 'a b' 007}\r\n  12.10: {command: [run, 1.50, true]}\r\n"
    first, second = load(tmp_path, text.encode(encoding)).subjects
    assert (first.variant, first.command, first.gate.rtol) == ("no", ("run", "a b", "007"), 1e-8)
    assert (second.variant, second.command, second.baseline) == ("12.10", ("run", "1.50", "true"), "no")


def test_cases_fill_commands_and_a_variant_has_the_last_word(tmp_path):
    text = """\
name: demo
command: [run, "--n={n}", "{mode}", "${n} {print}"]
params: {mode: slow}
cases: {n: [1, 2]}
variants: {base: , fast: {params: {mode: fast}, cases: [{n: 2}]}}
"""
    assert [(subject.label, subject.command[1:]) for subject in load(tmp_path, text).subjects] == [
        ("base (n=1)", ("--n=1", "slow", "${n} {print}")),
        ("base (n=2)", ("--n=2", "slow", "${n} {print}")),
        ("fast (n=2)", ("--n=2", "fast", "${n} {print}")),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: a study is a mapping"),
        (HEAD + "timming: {}", ':6: unknown key "timming" in the study; did you mean "timing"?'),
        (HEAD + "name: again", ':6: "name" is already given on line 1'),
        (HEAD + "gate:\n\tfile: x", ":7: YAML allows no tab"),
        (HEAD + "device: gpu", ':6: device can\'t be "gpu"'),
        (HEAD + "margin: 2", ":6: margin is a share below 1"),
        (HEAD + "timing: {processes: many}", ":6: timing.processes must be a whole number"),
        (HEAD + "gate: {rtol: .nan}", ":6: .nan is not a finite number"),
        (HEAD + "gate: {pattern: '('}", ":6: the pattern is not a regular expression"),
        (HEAD + "gate: {checker: c, rtol: 1}", ":6: `rtol` has no effect"),
        (HEAD + "gate: {file: a, expected: ./a}", "could never fail"),
        (HEAD + "params: &a {x: *a}", "refers to itself"),
        (HEAD + "build: {command: make}", "under `outputs`"),
        (HEAD + "  x: {command: a | b}", ':6: commands run with no shell, so "|"'),
        (HEAD + "  x: {baseline: y}\n  y: {baseline: x}", "form a loop"),
        (HEAD + "  x: {cases: {n: [1]}}", 'its baseline "base" does not'),
        (HEAD.replace("demo", "../up"), ":1: name must be letters"),
        (HEAD.replace("command: [run]", ""), "exactly one of `command` and `workload`"),
        (CLAIM + "    treatment: fussed", ':10: variant "fussed" is not defined; did you mean "fused"?'),
        (CLAIM + "    treatment: base", "is a baseline"),
        (CLAIM + "    treatment: fused\n    cause: sync", ':11: there is no cause "sync"'),
        (CLAIM + "    treatment: fused\n    predict: [{measure: api.call, change: up}]", 'did you mean "api.calls"?'),
        (CLAIM + "    treatment: fused\n    predict: [&p {measure: api.calls, change: up}, *p]", "would count twice"),
        (PREDICT.format("kernel.metric"), "needs a `metric`, such as dram__bytes_read.sum"),
        (PREDICT.format("api.calls, metric: LDG"), "api.calls takes no `metric`"),
        (PREDICT.format("sass.count, metric: 'LDG R4'"), ':11: "LDG R4"'),
        (CLAIM + "    treatment: fused\n    cause: host_work\n    kernel: k", ":12: `kernel` has no effect"),
        (CLAIM + "    treatment: fused\n    regression: fused", "needs one of `treatment`"),
        (CLAIM + "    regression: base", ':10: "base" is a baseline; name the variant that became slower'),
        (CLAIM + "    treatment: fused\n    predict: [{measure: request.ttft_ns, name: p98, change: up}]", 'no "p98"'),
        (HEAD + "time: {measure: wall_ns, name: p90}", ":6: `name` has no effect with the wall time"),
        (HEAD + "timing: {sweep: {loads: [1], variants: [fussed]}}", 'did you mean "fused"?'),
        (HEAD + CAPACITY, 'needs the load of "base" to be swept'),
        (HEAD + "timing: {sweep: {loads: [1]}}\n" + CAPACITY, ":7: an objective needs a limit"),
        (HEAD + "timing: {batch: 0}", ":6: timing.batch"),
        (HEAD + "device: cpu\ntiming: {graph: true}", ":7: a cpu study has no CUDA graph"),
        (HEAD + "rules: [absent.py]", ':6: "absent.py" is not a file'),
        (HEAD + "rules: [rule.txt]", "must be FILE.py"),
        ("name: d\xe9mo".encode("latin-1"), ":1: not UTF-8"),
    ],
)
def test_an_error_names_the_line_and_the_cause(tmp_path, text, message):
    with pytest.raises(GpuwhyError) as error:
        load(tmp_path, text)
    assert message in str(error.value)


def test_sources_follow_imports_and_includes_but_not_outputs_or_the_study(tmp_path):
    contents = {
        "pkg/main.py": "import os\nfrom pkg import algo\nimport helper",
        "pkg/algo.py": "",
        "pkg/unused.py": "",
        "helper.py": "",
        "k.cu": '#include "k.cuh"\n#include <vector>',
        "k.cuh": "",
        "in.bin": "",
        "out.txt": "",
        "more.yaml": "",
    }
    (tmp_path / "pkg").mkdir()
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    text = """\
name: demo
build: {cuda: [k.cu]}
sources: ["*.yaml"]
gate: {file: out.txt}
variants: {a: {command: python -m pkg.main --data=in.bin out.txt}}
"""
    study = load(tmp_path, text)
    assert sources.of_run(study, study.subjects[0]) == [
        "helper.py",
        "in.bin",
        "more.yaml",
        "pkg/algo.py",
        "pkg/main.py",
    ]
    assert sources.of_build(study, study.subjects[0]) == ["k.cu", "k.cuh", "more.yaml"]


def test_an_edited_rule_changes_its_checksum_and_no_measurements_key(tmp_path):
    def situation(text):
        return survey(load(tmp_path, text), text, tmp_path / "results")

    def measured(each):
        return [job.key for job in Plan(each).jobs.values() if job.is_raw]

    text = HEAD + "sources: ['*.py']\n"
    (tmp_path / "work.py").write_text("")
    without = situation(text)
    (tmp_path / "rule.py").write_text("import work")
    first = situation(text + "rules: [./rule.py]")
    (tmp_path / "rule.py").write_text("import work  # edited")
    second = situation(text + "rules: [./rule.py]")
    assert first.study.rules == ("rule.py",)
    assert list(first.rule_checksums) == ["rule.py", "work.py"]
    assert first.rule_checksums != second.rule_checksums
    assert measured(without) == measured(first) == measured(second)


def test_predictions_of_two_metrics_are_two_predictions(tmp_path):
    predict = ", ".join(f"{{measure: m, name: k, metric: {metric}, change: up}}" for metric in ("LDG", "STG"))
    (tmp_path / "s.yaml").write_text(CLAIM + f"    treatment: fused\n    kernel: k\n    predict: [{predict}]")
    read = document.read(tmp_path / "s.yaml")
    (claim,) = read.study().claims
    assert (claim.kernel, [prediction.metric for prediction in claim.predict]) == ("k", ["LDG", "STG"])


SPELLINGS = [
    *("3.10", "3.1", "0.10", "010", "1234e56", "0x10", "0o17", "2026_01_02", "+5", ".5", "5."),
    *("no", "True", "~", "2026-01-02", "12:30", "12e4567"),
]


@pytest.mark.parametrize("program", ["command: x", "workload: w.py:W"])
def test_a_parameter_stays_as_typed_in_settings_and_labels(tmp_path, program):
    text = f"name: a\n{program}\nmargin: 0.10\nenv: {{TAG: 'v{{v}}', ALL: '{{all}}'}}\nrevision: '{{v}}'\n"
    text += f"params: {{all: [3.10, 2.50]}}\ncases: {{v: [{', '.join(SPELLINGS)}]}}\nvariants: {{a: }}"
    read = load(tmp_path, text)
    study = resolve(json.loads(json.dumps(read.written)), read.path)  # as a job gets it
    assert [subject.label for subject in study.subjects] == [f"a (v={typed})" for typed in SPELLINGS]
    assert [subject.env for subject in study.subjects] == [{"TAG": f"v{t}", "ALL": "[3.10, 2.50]"} for t in SPELLINGS]
    assert [(s.revision, str(s.params["v"])) for s in study.subjects] == [(typed, typed) for typed in SPELLINGS]
    assert study.margin == 0.1


def test_a_workload_gets_numbers_and_a_version_prints_as_typed(tmp_path):
    text = (
        "name: a\nworkload: w.py:W\nparams: {py: 3.10, id: 007, n: 1e6, p: 0.10, on: True, s: '3.10'}\nvariants: {a: }"
    )
    (subject,) = load(tmp_path, text).subjects
    params = json.loads(json.dumps(subject.written["params"]), object_hook=typed_numbers.restored)
    assert params == {"py": 3.1, "id": 7, "n": 1_000_000, "p": 0.1, "on": True, "s": "3.10"}
    assert "python{py} {id} {py:.3f} {id:d}".format(**params) == "python3.10 007 3.100 7"
    assert [type(params[name]) for name in ("n", "p", "on")] == [int, float, bool]
    assert copy.deepcopy(params)["py"].text == "3.10"


def test_a_secret_that_looks_like_a_number_is_not_spelled_out_again(tmp_path):
    text = "name: a\ncommand: x {api_key}\nparams: {api_key: 0x1234abcd, py: 3.10}\nvariants: {a: }"
    study = load(tmp_path, text)
    (shown,) = of_study.cleaned(study, study.written, Known(of_study.secrets(study))).subjects
    assert (shown.command, shown.params) == (("x", "<secret>"), {"api_key": "<secret>", "py": "3.10"})


def test_a_claim_may_spell_its_case_otherwise(tmp_path):
    text = "name: a\ncommand: x\ncases: {lr: [0.0010, 1e-4]}\nvariants: {a: , b: }\n"
    text += "claims: [{id: c, mechanism: m, treatment: b, least_saving: 0.1, case: {lr: 0.001}}]"
    assert load(tmp_path, text).claims[0].case == "lr=0.0010"


def test_a_no_break_space_from_a_web_page_gets_its_line(tmp_path):
    (path := tmp_path / "s.yaml").write_text("name: a\ndevice:\xa0cpu\nvariants: {a: {command: x}}")
    with pytest.raises(GpuwhyError, match=r"s.yaml:2: .*U\+00A0.*plain space"):
        document.read(path)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("params: {n:2}", "space after the colon"),
        ("params: {n: 1,000}", "no commas"),
        ("build: {command: make >out.txt}", "no shell"),
        ("build: {command: make 2>/dev/null}", "no shell"),
    ],
)
def test_what_would_read_as_something_else_is_refused(tmp_path, line, words):
    (path := tmp_path / "s.yaml").write_text(f"name: a\n{line}\nvariants: {{a: {{command: x}}}}")
    with pytest.raises(GpuwhyError, match=f"s.yaml:2: .*{words}"):
        document.read(path).study()


@pytest.mark.parametrize(
    ("typed", "given"), [("1e6", "1000000"), ("1_000", "1000"), ("1e-3", "0.001"), ("'1e6'", "1e6")]
)
def test_an_amount_is_written_out_for_a_command(tmp_path, typed, given):
    study = load(tmp_path, f"name: a\nparams: {{n: {typed}}}\nvariants: {{a: {{command: 'x {{n}}'}}}}")
    assert study.subjects[0].command == ("x", given)


def test_all_mistakes_are_told_at_once_and_a_misspelt_key_is_not_also_missing(tmp_path):
    text = HEAD + "devise: cpu\nmargin: 5\ntimng: {}\nclaims: [{id: c, mechansim: m, treatment: fused}]\n"
    with pytest.raises(GpuwhyError) as raised:
        load(tmp_path, text)
    first, _, others = str(raised.value).partition(f"\n{document.ALSO}\n")
    assert ':6: unknown key "devise" in the study; did you mean "device"?\nFor example:\n' in first
    assert others.splitlines() == [
        "  line 7: margin is a share below 1, but is 5; write 20% as 0.2",
        '  line 8: unknown key "timng" in the study; did you mean "timing"?',
        '  line 9: unknown key "mechansim" in claims[0]; did you mean "mechanism"?',
    ]


def test_a_file_that_is_all_mistakes_gets_a_short_message(tmp_path):
    with pytest.raises(GpuwhyError, match=r'line 16: unknown key "k10".*\n  and more$'):
        load(tmp_path, HEAD + "".join(f"k{number}: 1\n" for number in range(2000)))
