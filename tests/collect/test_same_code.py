"""Each stage runs the code that was timed, or says that it did not."""

import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from gpuwhy.collect.target import Target
from gpuwhy.stages.settings import Job
from in_process import run_job
from support import project

JITTING = Path(project.__file__).parent / "bin" / "jitting.py"
HEAD = "timing: {processes: 2}\ngate: {}\ncommand: [python3, -S, jitting.py, '{name}']\nparams: {name: a}\n"


@pytest.fixture
def jitting(stand_ins, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(stand_ins.folder / "the-users-cache"))
    shutil.copy(JITTING, stand_ins.folder)
    return stand_ins


def profiled(project, name="heavy"):
    target, capture = Target("a", "default", name, name, (12288, 1, 1), (256, 1, 1), 0), project.plan.at("capture")[0]
    run_job(project.plan, each := Job.of_launch(capture.subjects[0], capture.key, target))
    return project.evidence(f"{each.name}/*/profile.json")[-1]


def test_each_variant_keeps_only_its_own_code_and_uses_it_after_a_move(jitting):
    study = HEAD + "variants: {a: , b: {params: {name: b}}}"
    jitting.measure(study, "gate")
    for name in "ab":
        (kept,) = jitting.results.glob(f"live/gate/{name}-*/*/jit-cache.tar")
        with tarfile.open(kept) as tar:
            assert tar.getnames() == [f"triton/{name}-0/__grp__k.json", f"triton/{name}-0/k.cubin"]
        assert jitting.json(kept.with_name("job.json"))["outputs"][kept.name]["private"]

    moved = type(jitting)(jitting.folder.rename(jitting.folder.with_name("moved")))
    moved.measure(study)
    assert [p["compiled"] for block in moved.evidence("timing/*/*/block-*") for p in block["processes"]] == [[]] * 4
    assert "compiled" not in moved.limits
    assert len(moved.evidence("gate/*/*/gate.json")) == 2


def test_an_unchanged_program_begins_with_what_its_baseline_compiled(jitting):
    loop = "import time\ndef turn():\n    time.sleep(0.01)\nexec(open('jitting.py').read())\nwhile True:\n    turn()\n"
    jitting.write("loop.py", loop)
    head = "steps: turn\ncommand: [python3, loop.py, '{name}']\nparams: {name: a}\n"
    jitting.measure(head + "variants: {a: , b: {params: {name: b}}, c: {params: {name: c}, baseline: b}}", "gate")
    (kept,) = jitting.results.glob("live/gate/c-*/*/jit-cache.tar")
    with tarfile.open(kept) as tar:
        assert [name for name in tar.getnames() if name.endswith(".cubin")] == [f"triton/{n}-0/k.cubin" for n in "abc"]


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ("COMPILE_IN: timing", "2 timed processes of 2 compiled or tuned"),
        ("COMPILE_IN: capture", "The traced process compiled or tuned"),
        ("TRITON_CACHE_DIR: mine", "`env` sets TRITON_CACHE_DIR"),
    ],
)
def test_code_from_outside_the_gates_cache_is_a_stated_limit(jitting, env, words):
    jitting.measure(HEAD + f"env: {{{env}}}\nvariants: {{a: }}")
    assert words in jitting.limits
    assert (jitting.folder / "mine").exists() == ("mine" in env)


def test_a_cpu_study_keeps_the_users_cache(jitting):
    jitting.measure(HEAD + "device: cpu\nvariants: {a: }", "timing")
    assert (jitting.folder / "the-users-cache").exists()
    assert not list(jitting.results.rglob("*jit*.tar"))


def test_a_profile_of_a_process_that_tuned_again_supports_nothing(jitting, monkeypatch, ncu_sample):
    monkeypatch.setenv("SYNTHETIC_PROFILE", str(ncu_sample))
    jitting.measure(HEAD + "env: {COMPILE_IN: profile}\nvariants: {a: }", "capture")
    found = profiled(jitting)
    assert "tuned k.autotune.json anew" in found["limit"]
    assert found["settings"].items() >= {"cache_control": "none", "clock_control": "none"}.items()


@pytest.mark.parametrize(
    ("shared_bytes", "limit"),
    [(0, None), (4096, "ncu met a launch with 0 bytes of dynamic shared memory, and the captured one has 4,096")],
)
def test_a_profile_must_match_the_captured_resources(jitting, monkeypatch, ncu_sample, shared_bytes, limit):
    monkeypatch.setenv("SYNTHETIC_PROFILE", str(ncu_sample))
    with closing(sqlite3.connect(jitting.trace)) as trace:
        trace.execute(f"ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL ADD dynamicSharedMemory DEFAULT {shared_bytes}")
    jitting.measure(HEAD + "variants: {a: }", "capture")
    assert profiled(jitting)["limit"] == limit


def test_a_collective_is_never_given_to_ncu(jitting):
    jitting.measure(HEAD + "variants: {a: }", "capture")
    assert "collective" in profiled(jitting, "ncclDevKernel_AllReduce_Sum_f32_RING_LL")["limit"]
    assert jitting.evidence("profile/*/*/job.json")[0]["commands"] == []
