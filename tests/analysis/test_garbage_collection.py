"""The traces are synthetic."""

import pytest
from support.training_loop import MS, Loop, only


def loop(frame="<built-in function collect>", pause_ms=30, every=1, work_ms=0):
    def step(p, number):
        p.layers()
        p.read()
        with p.frame("train.py(20): tidy"):
            if number % every == every - 1 and pause_ms:
                with p.frame(frame):
                    p.host(pause_ms * MS)
        with p.frame("train.py(30): log"):
            p.host(work_ms * MS)

    return Loop(step)


def test_a_call_of_collect_is_named_with_its_site(tmp_path):
    found = only(loop().diagnosed(tmp_path), "garbage_collection")
    assert found.saving == pytest.approx(loop().saving(loop(pause_ms=0)), abs=0.01)
    assert (found.site, "gc.collect()" in found.summary) == ("train.py:20 (tidy)", True)


def test_the_collector_s_own_rare_pauses_are_no_one_offs(tmp_path):
    slow = loop("Python GC", every=3)
    found = only(slow.diagnosed(tmp_path), "garbage_collection")
    assert found.saving == pytest.approx(slow.saving(loop(pause_ms=0)), abs=0.01)
    assert "gc.freeze()" in found.code


def test_host_work_keeps_only_what_is_left_and_names_its_frame(tmp_path):
    slow = loop(work_ms=10)
    diagnosis = slow.diagnosed(tmp_path)
    collecting, working = map(diagnosis.finding, ("garbage_collection", "host_work"))
    assert collecting.saving == pytest.approx(slow.saving(loop(pause_ms=0, work_ms=10)), abs=0.01)
    assert working.saving == pytest.approx(slow.saving(loop()), abs=0.01)
    assert (working.cause, working.site) == ("host_work", "train.py:30 (log)")
    assert "100% in `train.py:30 (log)`" in working.summary
    assert diagnosis.critical_path["host_work"] == pytest.approx(60 * MS, rel=0.02)


def test_with_no_stacks_the_pause_is_host_work_and_says_how_to_record_them(tmp_path):
    assert "with_stack=True" in loop().diagnosed(tmp_path, stacks=False).finding("host_work").summary
