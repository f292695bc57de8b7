"""The backward pass on a thread of its own, and on the loop's. The traces are from an H200; the scales are made up."""

import gzip
import json
from pathlib import Path

import pytest
from gpuwhy.formats.steps_json import Found
from gpuwhy.formats.traces import any_trace
from gpuwhy.stages import diagnose

TRACES = Path(__file__).with_name("traces")
STEPS_NS = {"words-eager": 21.15e6, "lightning": 27.37e6, "tagger": 15.2e6}


def diagnosed(name, path=None, **found):
    trace = any_trace.read(path or TRACES / f"{name}-h200.json.gz")
    return diagnose.of_steps(trace, Found(**{"step_ns": STEPS_NS[name], **found})).diagnosis


def on_one_thread(name, folder):
    """Synthetic: the same events, as if the loop's thread had run them all."""
    trace = json.loads(gzip.decompress((TRACES / f"{name}-h200.json.gz").read_bytes()))
    events = [each for each in trace["traceEvents"] if each["ph"] != "M"]
    (engine,) = {each["tid"] for each in events if each["name"].startswith("autograd::engine")}
    loop = next(each["tid"] for each in events if each.get("cat") == "user_annotation" and "Step#" in each["name"])
    for each in events:
        each["tid"] = loop if each["tid"] == engine else each["tid"]
    (path := folder / "trace.json").write_text(json.dumps(trace))
    return path


def test_a_step_that_waits_for_the_host_gains_much_of_what_the_core_does():
    found = diagnosed("tagger", busy_scale=0.7).finding("idle_core")
    assert (found.apply, "1.4 times as long" in found.summary) == ("one_thread", True)
    assert 0.15 < found.saving <= 0.3


def test_a_step_that_waits_for_the_gpu_gains_little():
    assert diagnosed("lightning", busy_scale=0.7, host_scale=0.33).saving_of("one_thread") < 0.05


@pytest.mark.parametrize("scale", [0.95, 1.2])
def test_a_core_that_keeps_its_pace_still_loses_what_taking_turns_usually_costs(scale):
    found = diagnosed("tagger", busy_scale=scale).finding("idle_core")
    assert 0.03 < found.saving <= 0.07 and "usually cost about 7%" in found.summary


def test_a_trace_alone_does_not_show_it():
    assert diagnosed("tagger").saving_of("one_thread") is None


def test_nor_is_a_slow_core_where_there_is_only_one_thread(tmp_path):
    path = on_one_thread("words-eager", tmp_path)
    assert diagnosed("words-eager", path, busy_scale=0.7).saving_of("one_thread") is None


@pytest.mark.parametrize("name", STEPS_NS)
def test_the_other_findings_do_not_depend_on_the_thread(name, tmp_path):
    """Under Lightning, both passes lie inside the optimizer's step."""
    two, one = diagnosed(name), diagnosed(name, on_one_thread(name, tmp_path))
    assert one.kernels_beside_model == two.kernels_beside_model
    assert [(each.cause, each.site) for each in one.findings] == [(each.cause, each.site) for each in two.findings]
    assert [each.saving for each in one.findings] == pytest.approx([each.saving for each in two.findings], abs=0.015)
