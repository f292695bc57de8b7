"""The examples and defaults that the schema shows to users."""

from pathlib import Path

import pytest
from gpuwhy.errors import GpuwhyError
from gpuwhy.study import document, model, schema
from gpuwhy.study.server import Server
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

HEAD = "name: demo\ncommand: [run]\nvariants:\n  base:\n"


def nodes(node):
    yield node
    for key in (*node.get("properties", ()), 0, "any name"):
        if inner := schema.child(node, key):
            yield from nodes(inner)


def test_each_example_fits_the_schema_and_reads_back_from_its_yaml():
    examples = [(node, example) for node in nodes(schema.load()) for example in node.get("examples", ())]
    assert len(examples) > 60
    for node, example in examples:
        Draft202012Validator({"$defs": schema.load()["$defs"], **node}).validate(example)
        assert YAML(typ="safe", pure=True).load("\n".join(schema.as_yaml({"key": example}))) == {"key": example}


def test_each_stated_default_is_the_one_that_a_study_gets():
    study = document.parse(HEAD, Path("study.yaml")).study()
    holders = {"timing": study.timing, "capture": study.capture, "profile": study.profile, "sample": study.sample}
    holders |= {"operators": study.operators, "build": model.Build(), "gate": model.Gate(""), "server": Server((), ())}
    top = schema.load()
    for node, holder in ((top, study), *((schema.child(top, key), holder) for key, holder in holders.items())):
        stated = {key: each["default"] for key, each in node["properties"].items() if "default" in each}
        stated = {key: value for key, value in stated.items() if key not in holders}
        assert stated and stated == {key: getattr(holder, key) for key in stated}


@pytest.mark.parametrize(
    ("mistake", "shown"),
    [
        ("timing: {graph: 3}", "timing: {batch: 100, graph: true}"),
        ("gates: {}", "gate: {compare: stdout,"),
        ("gate: {checker: c, rtol: 1}", "gate: {compare: checker, checker: python check.py}"),
        ("build: {command: make}", "build: {command: make, outputs: [app]}"),
        ("  fast: python fast.py", "fast: {command: python train.py --fused}"),
        ("claims: {id: a}", "claims:\n    - id: fusion\n      mechanism:"),
        ("device: gpu", "device: cuda"),
        ("\tgate: x", "name: train\n  command: python train.py\n  variants:\n    baseline: {}"),
    ],
)
def test_a_mistake_comes_with_an_example_of_that_setting(mistake, shown):
    with pytest.raises(GpuwhyError) as error:
        document.parse(HEAD + mistake, Path("study.yaml")).study()
    assert str(error.value).startswith("study.yaml:5: ") and f"\nFor example:\n  {shown}" in str(error.value)
