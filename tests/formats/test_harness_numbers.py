"""Synthetic JSON from a harness, with values that another language's writer might give."""

import json

import pytest
from gpuwhy.formats import harness_json


@pytest.mark.parametrize(
    ("repetition", "words"),
    [
        ({"wall_ns": 10**400}, '"wall_ns" above 0'),
        ({"wall_ns": 0}, '"wall_ns" above 0'),
        ({"wall_ns": float("nan")}, '"wall_ns" above 0'),
        ({"wall_ns": 1, "gpu_ns": -1}, r">= 0 .*gpu_ns"),
        ({"wall_ns": 1, "gpu_ns": True}, "got `bool`"),
        ({"wall_ns": 1, "metrics": {"loss": {"value": float("nan"), "unit": ""}}}, r"metrics.*value"),
        ({"wall_ns": 1, "metrics": {"loss": {"value": 1}}}, "missing required field `unit`"),
        ({"wall_ns": 1, "counters": {"bytes": 10**400}}, "counters"),
        ({"wall_ns": 1, "requests": [{"arrival_ns": 0, "end_ns": 1, "": 1}]}, 'the unknown key ""'),
    ],
)
def test_a_breach_of_the_protocol_is_named(tmp_path, repetition, words):
    (tmp_path / "report.json").write_text(json.dumps({"protocol": 1, "repetitions": [repetition]}))
    with pytest.raises(ValueError, match=words):
        harness_json.read(tmp_path / "report.json")
