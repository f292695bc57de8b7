"""Set-up in every repetition is a recurring cost. The true saving comes from the twin that does it once."""

import pytest
from gpuwhy.analysis.timeline.diagnosis import examine
from gpuwhy.formats.traces import nsys_sqlite
from support.synthetic import US, Program, write


def solves(fresh, name="cublas{}"):
    """Ten repetitions, of which those in `fresh` set up and tear down; and their summed time."""
    p, total_ns = Program(), 0
    for repetition in range(10):
        start = p.now
        with p.range("solve"):
            if repetition in fresh:
                p.api("cudaMalloc_v3020", 150 * US)
                p.api("cuModuleLoadData", 300 * US)
                with p.range(name.format("Create")):
                    p.host(200 * US)
                    p.api("cuGetProcAddress_v2", 40 * US)
                    p.api("cudaMalloc_v3020", 120 * US)
                    for _ in range(18):
                        p.api("cudaEventCreateWithFlags_v3020")
            for _ in range(10):
                p.kernel("k", 50 * US)
            p.sync()
            if repetition in fresh:
                with p.range(name.format("Destroy")):
                    for _ in range(4):
                        p.sync()
                    p.free_memory(130 * US)
                p.free_memory(110 * US)
        total_ns += p.now - start
        p.host(30 * US)
    return p, total_ns


def diagnosed(tmp_path, program):
    return examine(nsys_sqlite.read(write(tmp_path / "trace.sqlite", program)), "solve").diagnosis


@pytest.mark.parametrize("name", ["cublas{}", "cublas{}_v2", "cudnn{}"])
def test_a_handle_and_memory_made_in_every_repetition_are_the_allocation_finding(tmp_path, name):
    (slow, slow_ns), (_, reused_ns) = solves(range(10), name), solves(())
    diagnosis = diagnosed(tmp_path, slow)
    assert diagnosis.one_offs == []
    assert diagnosis.findings[0].cause == "allocation"
    assert diagnosis.findings[0].saving == pytest.approx(1 - reused_ns / slow_ns, abs=0.01)


def test_set_up_in_the_first_repetition_alone_stays_a_one_off(tmp_path):
    diagnosis = diagnosed(tmp_path, solves([0])[0])
    assert "set-up in cuModuleLoadData" in [cost.name for cost in diagnosis.one_offs]
    assert not any("recur" in finding.summary for finding in diagnosis.findings + diagnosis.negligible)
