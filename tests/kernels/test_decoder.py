"""The decoder at a tiny size, live on the CPU."""

import json
import subprocess

import jsonschema
import pytest
from gpuwhy import bundled
from gpuwhy.study import document
from in_process import plan_study, run_through
from support.project import Project

SOURCES = bundled.ROOT / "kernels/decoder-latency"
SHIPPED = document.read(bundled.STUDIES / "decoder-latency.yaml").data
TINY = {"layers": 2, "width": 64, "heads": 4, "hidden": 96, "vocabulary": 128, "prompt_tokens": 16, "load": 25}

# The largest error of each variant's logits, and of a decoder that loses part of its cache.
ERRORS = """
import json, sys
from server import Server

def error(params, fault=lambda decoder: None):
    server = Server(params, None)
    server.setup()
    prefill = server.decoder.prefill
    server.decoder.prefill = lambda: (prefill(), fault(server.decoder))
    server.run()
    return float((server.result() - server.reference()).abs().max())

variants = json.loads(sys.argv[1])
print(json.dumps([[error(params) for params in variants], error(variants[0], lambda d: d._caches[1].zero_())]))
"""


def test_every_variant_gives_the_reference_logits_and_a_broken_cache_does_not(torch_python):
    variants = [SHIPPED["params"] | TINY | (own or {}).get("params", {}) for own in SHIPPED["variants"].values()]
    env = {"GPUWHY_DEVICE": "cpu", "PYTHONPATH": f"{SOURCES}:{bundled.PACKAGE.parent}", "OMP_NUM_THREADS": "1"}
    errors, broken = json.loads(subprocess.check_output([torch_python, "-c", ERRORS, json.dumps(variants)], env=env))
    assert len(errors) == 6
    assert max(errors) < 0.1 < SHIPPED["gate"]["atol"] < broken


def test_a_tiny_decoder_is_served_swept_and_diagnosed(tmp_path, torch_python):
    study = {key: SHIPPED[key] for key in ("name", "boundary", "gate", "threads", "time")} | {
        "device": "cpu",
        "workload": f"{SOURCES}/server.py:Server",
        "interpreter": torch_python,
        "params": SHIPPED["params"] | TINY | {"requests": 25},
        "timing": SHIPPED["timing"] | {"processes": 2, "sweep": {"loads": [25, 100_000], "variants": ["a"]}},
        "variants": {"a": None, "b": {"params": {"poll_ms": 600}}},
        "claims": [{"id": "q", "mechanism": "m", "cause": "queueing", "regression": "b", "least_saving": 0.1}],
        "capacity": [{"id": "c", "variant": "a", "objective": {"queue_ms": 1e4, "share": 0.9}, "at_least": 10}],
    }
    project = Project(tmp_path, study["name"])
    project.write("study.yaml", json.dumps(study))
    config = {"study": tmp_path / "study.yaml", "results": tmp_path / "results", "evidence": "live"}
    run_through(plan_study(config), "report")

    outcome = project.json("claims.json")
    jsonschema.validate(outcome, json.loads((bundled.ROOT / "schemas/claims.schema.json").read_text()))
    assert [(gate["status"], gate["reference"]) for gate in outcome["gates"]] == [("passed", "workload")] * 2
    healthy, polling = outcome["requests"]
    assert healthy["completed"] == healthy["times"]["tpot"]["count"] == 50
    assert healthy["output_tokens_per_s"] == pytest.approx(4 * healthy["requests_per_s"])
    assert polling["times"]["queue"]["values_ns"]["mean"] > 100e6
    assert outcome["metrics"][0]["value"] == 2 * 2 * 19 * 64 * 2 / 2**20  # keys and values, layers, positions, bf16
    (claim,), (capacity,) = outcome["claims"], outcome["capacities"]
    assert min(claim["predicted_saving"], claim["measured_saving"]) > 0.5
    # A busy machine may widen the interval until no regression is seen, but can't make another cause.
    assert {regression["cause"] for regression in outcome["regressions"]} <= {"queueing"}
    assert [point["arrivals_per_s"] for point in capacity["sweep"]] == pytest.approx([24, 96_000], rel=0.001)
    report = (project.results / "report.md").read_text()
    assert "Time to first token" in report and "queue time within 10 s, for 90% of requests" in report
