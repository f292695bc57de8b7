"""Diagnose a program that uses no GPU. What the harness found is synthetic."""

import pytest
from gpuwhy.analysis.timeline import on_cpu
from gpuwhy.formats.steps_json import Found


@pytest.mark.parametrize(("workers", "waiting", "saving"), [(0, 0.3, 0.5), (2, 0.02, 0.5), (2, 0.3, 0)])
def test_own_work_saves_nothing_while_the_step_waits_for_workers(workers, waiting, saving):
    synthetic = Found(step_ns=1e7, workers=workers, paused={"host_work": 0.5, "data_loading": waiting})
    assert on_cpu.diagnose("trace", synthetic).finding("host_work").saving == saving


@pytest.mark.parametrize(("suspected", "fix"), [(["no_gc_collect"], "no_gc_collect"), ([], "gc_freeze")])
def test_a_program_that_never_calls_the_collector_is_not_told_to_take_the_call_out(suspected, fix):
    synthetic = Found(step_ns=1e7, suspected=suspected, paused={"garbage_collection": 0.5})
    (finding,) = on_cpu.diagnose("trace", synthetic).findings
    assert (finding.apply, "gc.collect()" in finding.fix) == (fix, bool(suspected))


@pytest.mark.parametrize(
    ("core_share", "workers", "saving"), [(0.1, 8, 0.6), (0.1, 1, 0.28), (0.6, 8, 0.28), (1, 8, 0.05)]
)
def test_workers_need_cores_that_the_model_leaves_idle(core_share, workers, saving):
    synthetic = Found(step_ns=1e7, paused={"data_loading": 0.6}, core_share=core_share, most_workers=workers)
    assert on_cpu.diagnose("trace", synthetic).saving_of("workers") == pytest.approx(saving)


def test_a_machine_with_many_cores_hides_a_loader_that_eight_workers_would_not():
    synthetic = Found(step_ns=1e7, paused={"data_loading": 0.92}, most_workers=16)
    assert on_cpu.diagnose("trace", synthetic).saving_of("workers") == pytest.approx(0.92)


def test_a_loader_with_a_worker_for_each_core_is_told_of_more():
    synthetic = Found(step_ns=1e7, paused={"data_loading": 0.98}, workers=2, most_workers=2, loader_share=1)
    (finding,) = on_cpu.diagnose("trace", synthetic).findings
    assert (finding.saving, "more workers" in finding.fix) == (0.75, True)
