"""A trace's diagnosis, to JSON and back. The trace is synthetic."""

import json

import pytest
from gpuwhy.analysis.timeline.result import Diagnosis
from gpuwhy.analysis.timeline.trace_file import examine_file
from support.synthetic import US, Program, write


@pytest.fixture
def trace(tmp_path):
    p = Program()
    for step in range(12):
        p.host((9000 if step == 6 else 200) * US)
        p.kernel("k", 50 * US)
    return write(tmp_path / "trace.sqlite", p)


def test_it_comes_back_whole_and_has_a_comparison_only_where_one_was_made(trace):
    alone, compared = (examine_file(trace, None, older=older).diagnosis for older in (None, trace))
    assert alone.findings and alone.groups and alone.stalls and compared.against.by_kernel
    assert "against" not in alone.to_json()
    for diagnosis in (alone, compared):
        assert Diagnosis.from_json(json.loads(json.dumps(diagnosis.to_json()))) == diagnosis


def test_one_that_was_stored_before_some_fields_existed_loads(trace):
    stored = examine_file(trace, None).diagnosis.to_json()
    for name in ("start_up", "stalls", "damage"):
        del stored[name]
    stored["tracing_correction"] = {"untraced_ns": 10, "host_scale": 0.5, "window_ns": 11, "copy_scale": 1.0}
    loaded = Diagnosis.from_json(stored)
    assert (loaded.start_up, loaded.stalls, loaded.damage, loaded.tracing_correction.fault_scale) == (None, [], [], 1)
    assert loaded.finding("host_work").saving > 0.9
