"""Five regressions through every stage. The server, the GPU and its profilers are synthetic stand-ins."""

import json
import re

import jsonschema
import pytest
from gpuwhy import bundled, files
from support import served, synthetic
from support.project import Project

# By names that say nothing: what is planted, and the cause that it is.
PLANTED = {
    "a": ({}, None),
    "b": ({"delay_ms": 5}, "queueing"),
    "c": ({"host_us": 1800}, "host_work"),
    "d": ({"pageable": True}, "pageable_copy"),
    "e": ({"waits": True}, "blocking_sync"),
    "f": ({"activation_us": 600}, "kernel"),
}
STUDY = {
    "command": ["sh", "-c", 'cp "$0-$GPUWHY_MODE.json" "$GPUWHY_REPORT"', "{name}"],
    "gate": {"compare": "harness"},
    "time": {"measure": "request.latency_ns"},
    "timing": {"processes": 2, "warmups": 0, "repetitions": 1},
    "capture": {"repetitions": 1},
    "profile": {"pick": "grown"},
    "claims": [
        {
            "id": "host",
            "mechanism": "The host works before each step.",
            "cause": "host_work",
            "regression": "c",
            "time": {"measure": "request.tpot_ns"},
            "least_saving": 0.1,
            "predict": [{"measure": name, "change": "same"} for name in ("api.calls", "kernel.count", "copy.bytes")],
            "rivals": [{"id": "copies", "control": "d", "moves": {"measure": "copy.total_ns", "change": "up"}}],
        }
    ],
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, ncu_sample):
    project, variants = Project(tmp_path_factory.mktemp("regressions")), {}
    for name, (planted, _) in PLANTED.items():
        trace = synthetic.write(project.folder / f"{name}.sqlite", served.serve(2, **planted)[0])
        variants[name] = {"params": {"name": name}, "env": {"SYNTHETIC_TRACE": str(trace)}}
        for mode in ("gate", "timing", "capture", "profile"):
            repetition = served.repetition(served.serve(12 if mode == "timing" else 2, **planted)[1])
            report = {"protocol": 1, "repetitions": [repetition], "gate": {"passed": True, "detail": ""}}
            project.write(f"{name}-{mode}.json", json.dumps(report))
    project.use_synthetic_gpu(trace)
    project.env["SYNTHETIC_PROFILE"] = str(ncu_sample)
    study = "".join(f"{key}: {json.dumps(value)}\n" for key, value in (STUDY | {"variants": variants}).items())
    project.measure_apart(study)
    return project


def test_the_five_causes_are_told_apart_and_a_claim_on_one_is_judged(finished):
    outcome = finished.json("claims.json")
    jsonschema.validate(outcome, files.read_json(bundled.SCHEMAS / "claims.schema.json"))
    assert [row["cause"] for row in outcome["regressions"]] == [cause for _, cause in PLANTED.values() if cause]
    (claim,) = outcome["claims"]
    assert claim["verdict"] == "supported"
    assert claim["predicted_saving"] == pytest.approx(claim["measured_saving"], abs=0.02)


def test_a_captures_json_keeps_its_own_instrumented_times(finished):
    (path,) = finished.results.glob("live/capture/c-*/*/capture.json")
    (reported,) = files.read_json(finished.folder / "c-capture.json")["repetitions"]
    assert files.read_json(path)["instrumented_wall_ns"] == [reported["wall_ns"]]


def test_only_the_kernel_that_grew_goes_to_ncu(finished):
    jobs = [job for job in finished.json("manifest.json")["jobs"] if job["stage"] == "profile"]
    assert sorted(job["variant"] for job in jobs) == ["a", "f"]
    assert all("--kernel-name activation" in " ".join(job["commands"][0]) for job in jobs)


def test_the_report_opens_with_each_cause_and_finds_the_repeated_gap(finished):
    text = (finished.results / "report.md").read_text()
    causes = re.findall(r"^\| `\w` \| median [^|]*\| \*\*(.*?)\*\*", text.partition("\n## ")[0], re.MULTILINE)
    assert causes == ["Queueing", "Host work", "Pageable copies", "Synchronisation", "The kernel"]
    assert re.search(r"A gap of 1\.8\d? ms repeats 6 times, before `decode`", text)
    assert """`sh -c 'cp "$0-$GPUWHY_MODE.json" "$GPUWHY_REPORT"' c`""" in text
    finished.gpuwhy("verify", finished.results)
