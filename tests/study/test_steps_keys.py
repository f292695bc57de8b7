from pathlib import Path

import pytest
from gpuwhy.analysis.timeline.causes import NAMES
from gpuwhy.errors import GpuwhyError
from gpuwhy.harness import fixes
from gpuwhy.study import document

HEAD = "name: a\ncommand: [python, train.py]\n"


def study(text, path="study.yaml"):
    return document.parse(HEAD + text, Path(path)).study()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("variants: {a: {}, b: {apply: [tf32]}}", "add `steps: auto`"),
        ("steps: auto\nvariants: {a: {}, b: {apply: [tf23]}}", 'did you mean "tf32"'),
        ("steps: auto\nvariants: {a: {}, b: {apply: [host_delay]}}", "host_delay with its length"),
        ("steps: auto\nvariants: {a: {apply: [tf32]}}", "a variant with no `apply` first"),
        ("steps: auto\ngate: {compare: stdout}\nvariants: {a: {}}", "`gate` can't be used with `steps`"),
        ("variants: {a: {}, b: {steps: auto}}", "both this variant and its baseline"),
        ("steps: auto\nrecommended: [a]\nvariants: {a: {}}", "is no variant that has `apply`"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, said):
    with pytest.raises(GpuwhyError, match=r"study.yaml:\d+: ") as error:
        study(text)
    assert said in str(error.value)


def test_a_variant_is_compared_with_its_nearest_baseline_that_is_timed():
    found = study("steps: auto\nvariants: {a: {}, b: {apply: [tf32], timed: false}, c: {apply: [bf16], baseline: b}}")
    assert found.compared_with(found.subjects[2]).variant == "a"


def test_folder_is_relative_to_the_study_file():
    assert study("folder: ../..\nvariants: {a: {}}", "/home/me/results/a/study.yaml").folder == Path("/home/me")


def test_each_fix_is_in_a_module_that_is_named_after_its_cause():
    for fix in fixes.load().values():
        assert fix.__module__.rpartition(".")[2].startswith(fix.cause or "controls")
        assert fix.cause in (*NAMES, None)
