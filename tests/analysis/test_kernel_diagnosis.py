"""Real launches, against what their sources imply and what ncu stored beside them."""

import json
from dataclasses import replace

import jsonschema
import msgspec
import pytest
from gpuwhy import bundled
from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.calibration import calibrated
from gpuwhy.analysis.kernel.demand import Demand
from gpuwhy.analysis.kernel.diagnosis import Diagnoses, diagnose, diagnose_all
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.formats.ncu import any_profile
from gpuwhy.formats.ncu.profile import Launch
from gpuwhy.report.kernel import kernel_text
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_accuracy import SETS, STUDIES, diagnosed, pairs
from support.profiles import changed, launch, recorded

ELEMENTS = 24 << 20  # of scale.cu and of transpose.cu


@pytest.fixture(scope="module")
def launches(ncu_sample):
    samples = [any_profile.read(path)[0] for path in sorted(ncu_sample.parents[1].glob("*/*.ncu-rep"))]
    paired = [each for name in SETS for _, each in pairs(name)]
    return [*samples, *(each for study in STUDIES for each in recorded(study).values()), *paired]


def source_line(study, spot):
    (path,) = (bundled.ROOT / "kernels" / study).glob("*.cu")
    assert spot["file"].endswith(path.name)
    return path.read_text().splitlines()[spot["line"] - 1]


def test_shape_work_and_traffic_are_those_of_the_source():
    kernel = diagnosed(launch("coalescing", "runs-run-8"))
    assert (kernel["shape"]["grid"], kernel["shape"]["block"]) == ([ELEMENTS // (256 * 8), 1, 1], [256, 1, 1])
    assert kernel["work"]["threads"] == ELEMENTS // 8
    assert kernel["work"]["flops"] == {"fp16": 0, "fp32": pytest.approx(ELEMENTS), "fp64": 0}
    traffic = {each["level"]: each for each in kernel["traffic"]}
    assert traffic["dram"]["read_bytes"] == pytest.approx(4 * ELEMENTS, rel=0.05)  # L2 drops a few too soon
    assert traffic["l1"]["read_bytes"] == 32 * ELEMENTS  # a sector for each element
    assert traffic["l1"]["write_bytes"] == pytest.approx(32 * ELEMENTS, rel=0.01)
    assert kernel["findings"][0]["local"]["value"] == 7 / 8


def test_the_roofs_are_those_of_the_data_sheet():
    roofline = diagnosed(launch("coalescing", "interleaved-run-8"))["roofline"]
    dram = next(slope for slope in roofline["slopes"] if slope["level"] == "dram")
    assert dram["peak_bytes_per_s"] == pytest.approx(3.35e12, rel=0.01)
    assert roofline["peak_flops_per_s"] == {"fp32": pytest.approx(67e12, rel=0.03)}
    assert dram["flops_per_byte"] == pytest.approx(1 / 8, rel=0.1)


def test_occupancy_names_its_limit():
    occupancy = diagnosed(launch("occupancy", "reserved"))["occupancy"]
    assert occupancy["limited_by"] == ["shared memory"]
    assert occupancy["theoretical"]["value"] == 228 // (56 + 1) * 8 / 64


@pytest.mark.parametrize(
    ("study", "variant", "opcode", "text"),
    [
        ("coalescing", "runs-run-8", "LDG", "in[i]"),
        ("bank-conflicts", "unpadded", "LDS", "tile[threadIdx.x][y]"),
    ],
)
def test_a_finding_points_at_the_planted_line(study, variant, opcode, text):
    spot = diagnosed(launch(study, variant))["findings"][0]["where"][0]
    assert spot["sass"].startswith(opcode) and text in source_line(study, spot)


def test_a_line_s_share_is_of_all_samples_even_those_behind_an_exit():
    profiled = launch("bank-conflicts", "unpadded")
    spot = diagnosed(profiled)["stalled_at"][0]
    counts = [(each.line, each.counters.get("smsp__pcsamp_sample_count", 0)) for each in profiled.instructions]
    here = sum(count for line, count in counts if line == spot["line"])
    assert spot["share"]["value"] == pytest.approx(here / sum(count for _, count in counts))


def test_a_stall_at_a_barrier_is_blamed_on_that_barrier():
    spots = diagnosed(launch("matrix-units", "multiply-adds"))["stalled_at"]
    spot = next(each for each in spots if each["reason"] == "barrier")
    assert "__syncthreads()" in source_line("matrix-units", spot["waits_for"])


def test_a_stall_is_blamed_on_the_load_that_is_waited_for():
    spot = diagnosed(launch("vector-loads", "scalar"))["stalled_at"][0]
    assert spot["reason"] == "long_scoreboard" and "LDG" not in spot["sass"]
    assert "(in)[i]" in source_line("vector-loads", spot["waits_for"])


@pytest.mark.parametrize(
    ("study", "slow", "fixed"),
    [
        ("coalescing", "runs-run-8", "interleaved-run-8"),
        ("bank-conflicts", "unpadded", "padded"),
        ("vector-loads", "scalar", "vectors"),
        ("spills", "capped", "uncapped"),
    ],
)
def test_the_predicted_ceiling_is_the_one_that_the_fixed_kernel_meets(study, slow, fixed):
    before, after = diagnosed(launch(study, slow)), diagnosed(launch(study, fixed))
    assert before["findings"][0]["next_ceiling"] == after["limited_by"] != before["limited_by"]
    assert (before["near_roof"], after["near_roof"], after["findings"]) == (False, True, [])


def test_waste_under_a_roof_is_listed_and_offered_nothing():
    kernel = diagnosed(launch("coalescing", "runs-run-3"))
    assert "near the GPU's limit: DRAM" in kernel["verdict"] and kernel["findings"] == []
    local = {each["cause"]: each["local"]["value"] for each in kernel["negligible"]}
    assert local["uncoalesced_access"] == pytest.approx(2 / 3)


def test_a_saving_stops_at_the_next_ceiling():
    demand = Demand({"l1": 1000.0, "dram": 0.93 * 600}, overlap=1e3)
    assert (demand.time_ns, demand.ceiling) == (pytest.approx(1000), "l1")
    assert (demand.scaled(l1=0.01).time_ns, demand.scaled(l1=0.01).ceiling) == (pytest.approx(600), "dram")


def test_a_softmax_is_still_to_pay_after_its_product_moves_to_the_matrix_units():
    (attention,) = (each for _, each in pairs("development") if each.name == "causal_slow")
    (finding,) = (each for each in diagnosed(attention)["findings"] if each["cause"] == "unused_matrix_units")
    assert finding["next_ceiling"] == "xu"


def test_the_model_takes_as_long_as_each_launch_did(launches):
    for each in launches:
        assert calibrated(Kernel(each)).time_ns == pytest.approx(each.metrics[m.DURATION], rel=0.05), each.name


def test_every_diagnosis_fits_the_schema_and_is_read_back_whole(launches):
    schema = json.loads((bundled.ROOT / "schemas/kernels.schema.json").read_text())
    found = diagnose_all(launches)
    content = json.loads(json.dumps(msgspec.to_builtins(found)))
    jsonschema.validate(content, schema)
    assert msgspec.convert(content, Diagnoses) == found


def test_a_warp_s_life_too_short_to_add_to_the_gaps_between_blocks_divides_nothing_by_zero():
    metrics = dict.fromkeys([m.DURATION, m.CYCLES, m.SM_CYCLES, m.SM_THROUGHPUT, m.MEMORY_THROUGHPUT], 1e4)
    metrics |= {m.GRID: 100, m.BLOCK: 32, m.THEORETICAL_WARPS: 1, "sm__warps_active.avg.per_cycle_active": 1e-30}
    assert diagnose(Launch("synthetic", "synthetic()", metrics=metrics)).duration_ns == 1e4


def test_a_kernels_name_changes_nothing():
    named = launch("matrix-units", "multiply-adds")
    renamed = replace(named, name="x", demangled="x()", mangled="_Z1xv")
    assert diagnosed(renamed)["findings"] == diagnosed(named)["findings"]


def test_the_occupancy_estimate_is_the_one_that_ncu_stored(launches):
    fired = 0
    for each in launches:
        stored = [advice for advice in each.advice if advice.rule == "AchievedOccupancy" and advice.scope]
        own = diagnosed(replace(each, advice=(), instructions=()))["occupancy"]["ncu_estimate"]
        assert bool(own) == bool(stored), each.name
        if own:
            assert (own["scope"], own["saving"]) == (stored[0].scope, pytest.approx(stored[0].saving, abs=0.001))
            fired += 1
    assert 10 < fired < len(launches)


@pytest.mark.parametrize(
    ("achieved", "issue_rate", "expected"),
    [(70, 0.2, None), (69, 0.9, ("local", 11 / 80)), (20, 0.5, ("global", 0.5)), (60, 0.5, ("global", 0.25))],
)
def test_the_occupancy_threshold_and_parent_bound_on_synthetic_counters(achieved, issue_rate, expected):
    counters = {m.THEORETICAL: 80, m.ACHIEVED: achieved, m.ISSUE_RATE: issue_rate}
    own = diagnosed(Launch("k", "k", metrics=counters))["occupancy"]["ncu_estimate"]
    assert (own and (own["scope"], own["saving"])) == (expected and pytest.approx(expected))


@pytest.mark.parametrize("stated", [True, False])
def test_a_synthetic_graph_gets_its_largest_gaps_and_no_estimate(stated):
    """ncu may leave the theoretical occupancy out. Registers then give it: 65,536 / 32 / 64 for each warp slot."""
    registers = {"0": 128, "1": 32, "2": 64, "3": 255}
    instances = {m.BLOCK: dict.fromkeys(registers, 256), m.REGISTERS: registers}
    holds = {"warps": 64, "blocks": 32, "registers": 65536, "shared_memory": 233472}
    counters = {f"device__attribute_max_{name}_per_multiprocessor": value for name, value in holds.items()}
    instances = {m.THEORETICAL: {"0": 25, "1": 100, "2": 50, "3": 12.5}} if stated else instances
    members = dict(zip(registers, "abcd", strict=True))
    graph = Launch("graph", "graph", None, None, "graph", {**counters, m.ACHIEVED: 20}, instances, members)
    kernel = diagnosed(graph)
    own = kernel["occupancy"]["ncu_estimate"]
    assert [(gap["name"], gap["gap"]) for gap in own["launches"]] == [("b", 0.8), ("c", 0.3)]
    assert (own["saving"], kernel["findings"]) == (None, [])
    assert "4 launches as one" in kernel["limits"][0]


def test_a_partial_profile_gives_a_local_estimate_and_the_option_for_the_rest():
    whole = launch("coalescing", "runs-run-8")
    kept = {name: whole.metrics[name] for name in (m.DURATION, m.SECTORS, m.IDEAL_SECTORS)}
    kernel = diagnosed(replace(whole, metrics=kept, instructions=()))
    assert (kernel["findings"], kernel["near_roof"], kernel["roofline"]) == ([], False, None)
    assert [(each["cause"], each["local"]["value"]) for each in kernel["unranked"]] == [("uncoalesced_access", 7 / 8)]
    assert [each["bytes"] for each in kernel["traffic"]] == [None] * 4
    assert kernel["missing"]["ncu_options"] in kernel["limits"][0]


def test_a_saturated_unit_is_no_roof_while_a_rule_could_not_run():
    blind = changed(launch("coalescing", "runs-run-3"), {m.SECTORS: None})
    assert not diagnosed(blind)["near_roof"] and "uncoalesced_access" in diagnosed(blind)["missing"]["parts"]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from(STUDIES), st.randoms(use_true_random=True), st.sampled_from([0.03, 0.3, 0.8]))
def test_failed_or_absent_counters_never_give_a_crash_or_an_impossible_saving(study, random, share):
    real = random.choice(list(recorded(study).values()))
    odd = random.sample([None, 0, 1, 1e-9, 1e18, -1, float("nan")], 2)
    damaged = changed(real, {name: random.choice(odd) for name in real.metrics if random.random() < share})
    found = diagnose(replace(damaged, instructions=()))
    assert all(0 <= finding.saving <= 1 for finding in found.findings)
    json.dumps(msgspec.to_builtins(found), allow_nan=False)
    assert "nan" not in kernel_text.terminal("x", [found]).split()
