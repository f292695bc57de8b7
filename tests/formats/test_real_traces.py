"""Real profiler files of many versions. The expected tables are what `nsys stats` printed for them."""

import re

import pytest
from gpuwhy.analysis.summaries import REPORTS
from gpuwhy.analysis.timeline.diagnosis import examine
from gpuwhy.analysis.timeline.trace_file import examine_file
from gpuwhy.formats.traces import any_trace
from gpuwhy.report.render.tables import to_csv
from gpuwhy.report.timeline import diagnosis_text
from support.project import SHARED_TRACES

EXPORTS = [f"nsys/{path.stem}" for path in sorted(SHARED_TRACES.glob("nsys/*.sqlite.xz"))]
TRACES = [*EXPORTS, *(f"kineto/{path.name}" for path in sorted(SHARED_TRACES.glob("kineto/*.gz")))]


@pytest.mark.parametrize("name", EXPORTS)
def test_every_figure_equals_that_of_nsys_stats(real_trace, name):
    trace = any_trace.read(real_trace(name))
    for report, make in list(REPORTS.items())[:5]:
        theirs = SHARED_TRACES / name.replace(".sqlite", f".{report}.csv")
        if theirs.exists():
            assert sorted(to_csv(make(trace)).splitlines()) == sorted(theirs.read_text().splitlines())
        else:
            assert make(trace).num_rows == 0


@pytest.mark.parametrize("name", TRACES)
def test_every_trace_gives_a_diagnosis_on_one_screen_or_a_stated_limit(real_trace, name):
    examined = examine(any_trace.read(real_trace(name)))
    diagnosis = examined.diagnosis
    assert sum(diagnosis.critical_path.values()) == diagnosis.window_ns
    assert len(diagnosis_text.terminal(name, diagnosis).splitlines()) <= 55
    if examined.graph:
        assert examined.graph.replay(examined.graph.model.costs).saved_ns == 0
    else:
        assert (diagnosis.next_scope, "no kernels" in diagnosis.limits[0]) == ("none", True)


def test_a_busy_gpu_with_no_finding_leads_with_its_matrix_products(real_trace):
    diagnosis = examine_file(real_trace("kineto/amd-vllm-decode.json.gz"), None).diagnosis
    rows = [line for line in diagnosis_text.terminal("t", diagnosis).splitlines() if re.match(r" +[\d.]+%", line)]
    assert not diagnosis.findings and ["matmul" in row for row in rows[:3]] == [True, True, False]


def test_an_amd_trace_has_its_known_span_and_busy_time(real_trace):
    diagnosis = examine(any_trace.read(real_trace("kineto/mi300x-sglang-graph.json.gz"))).diagnosis
    assert diagnosis.window_ns == 473_749_943
    assert diagnosis.gpu_busy_ns == pytest.approx(9_772_929, abs=10)


@pytest.mark.parametrize("name", ["nsys/h200-7b-generate.sqlite", "kineto/h200-7b-generate.json.gz"])
def test_both_profilers_give_one_program_the_same_causes(real_trace, name):
    first, second, third = examine(any_trace.read(real_trace(name))).diagnosis.findings
    assert ({first.cause, second.cause}, third.cause) == ({"launch_overhead", "unfused_pointwise"}, "blocking_sync")


def test_a_small_bert_is_told_to_use_a_graph_or_to_compile(real_trace):
    first = examine_file(real_trace("kineto/h100-bert-small.json.gz"), None).diagnosis.findings[0]
    assert first.cause == "launch_overhead"
    assert "CUDAGraph" in first.code and "model.compile(" in first.options[0].code


def test_a_busy_decode_leads_with_its_two_matrix_products(real_trace):
    diagnosis = examine_file(real_trace("kineto/amd-vllm-decode.json.gz"), None).diagnosis
    assert diagnosis.findings == []
    assert ["matmul" in each.name for each in diagnosis.operators[:3]] == [True, True, False]


def test_work_launched_before_the_trace_is_kernel_time(real_trace):
    diagnosis = examine_file(real_trace("kineto/h100-qwen-earlier-work.json.gz"), None).diagnosis
    assert diagnosis.critical_path["one_off"] == 0
    assert diagnosis.critical_path["kernel"] > 0.95 * diagnosis.gpu_busy_ns


def test_a_range_saves_no_more_than_the_same_span_does(real_trace):
    trace = real_trace("ranks/two-of-128/rank-0.json.gz")
    ranged, whole = (examine_file(trace, name).diagnosis.findings[0] for name in ("ProfilerStep", None))
    assert ranged.saving == pytest.approx(whole.saving, abs=0.01)
    assert ranged.saving < 1 - 203 / 1230  # one stream computes for that long


def test_a_stall_is_named_by_the_hosts_call_and_frame(real_trace):
    (stall,) = examine_file(real_trace("kineto/mi300x-sglang-graph.json.gz"), None).diagnosis.stalls
    assert (round(stall.duration_ns / 1e6), stall.call, stall.operator) == (463, "hipMemcpyWithStream", "aten::copy_")
    assert stall.frame.endswith("cuda_graph_runner.py(276): populate_from_forward_batch")


def test_the_layers_of_a_prefill_are_not_taken_for_steps(real_trace):
    assert examine_file(real_trace("kineto/h200-7b-generate.json.gz"), None).diagnosis.kernel_count == 4422
