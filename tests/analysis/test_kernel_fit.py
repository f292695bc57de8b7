"""A diagnosis fits the card, and says no more than the counters show."""

import random
import re
from dataclasses import replace

import pytest
from gpuwhy.analysis.kernel import metrics as m
from gpuwhy.analysis.kernel.diagnosis import diagnose
from gpuwhy.analysis.kernel.kernel import Kernel
from gpuwhy.claims import proposals
from gpuwhy.formats.ncu.metric_names import usual_name
from gpuwhy.formats.ncu.profile import Launch
from kernel_accuracy import SETS, pairs, unpaired
from support.partial_profiles import SECTIONS, with_sections
from support.profiles import changed, launch

CAPABILITY = [f"device__attribute_compute_capability_{part}" for part in ("major", "minor")]
ROUGH = 0.2  # the largest error that a prediction is allowed
# Kernels with contended atomics. From a partial profile, these are off by more. docs/kernels.md admits it.
KNOWN_ROUGHER = {"norm_slow", "votes_slow", "swap_slow", "coo_slow"}
UNREAD = re.compile(r"ops_path|\.min|_lookup_|_evict_|aperture|_tma|dshared|surface|Triage|pcsamp|attribute_max_?[ist]")


def causes(kernel):
    return {each.cause: each for each in (*kernel.findings, *kernel.negligible, *kernel.unranked)}


@pytest.mark.parametrize(
    ("gpu", "capability", "sms", "inputs"),
    [
        ("NVIDIA GeForce GTX 1660 Ti with Max-Q Design", (7, 5), 24, None),
        ("NVIDIA GeForce MX450", (7, 5), 14, None),
        ("NVIDIA T600 Laptop GPU", (7, 5), 14, None),
        ("Quadro T2000", (7, 5), 16, None),
        ("Tesla P100-PCIE-16GB", (6, 0), 56, None),
        (None, (7, 5), 22, None),
        (None, (7, 5), 40, "with half inputs"),
        ("Tesla T4", (7, 5), 40, "with half inputs"),
        ("Tesla V100-SXM2-32GB", (7, 0), 80, "with half inputs"),
        ("NVIDIA GeForce MX570", (8, 6), 16, "with TF32"),
    ],
)
def test_a_product_on_a_synthetic_card_gets_only_a_fix_that_the_card_can_make(gpu, capability, sms, inputs):
    moved = changed(
        launch("matrix-units", "multiply-adds"), dict(zip(CAPABILITY, capability, strict=True), **{m.SMS: sms})
    )
    found = causes(diagnose(replace(moved, gpu=gpu))).get("unused_matrix_units")
    assert inputs in found.fix if inputs else found is None


@pytest.mark.parametrize(
    "renames",
    [
        {"dram__bytes_read": "dram__bytes_op_read", "dram__bytes_write": "dram__bytes_op_write"},
        {"sm__pipe_tensor_cycles_active.": "sm__pipe_tensor_cycles_active_v2."},
        {"tensor_op_hmma_cycles": "tensor_subpipe_hmma_cycles", "dram__sectors_read": "dram__sectors_op_read"},
    ],
)
def test_counters_that_a_chip_renames_give_the_same_diagnosis_and_are_found_by_either_name(renames):
    for real in (launch("coalescing", "runs-run-8"), launch("matrix-units", "wmma")):
        names = {name: name for name in real.metrics}
        for old, new in renames.items():
            names = {name: now.replace(old, new) for name, now in names.items()}
        renamed = replace(real, metrics={names[name]: value for name, value in real.metrics.items()})
        assert diagnose(renamed) == diagnose(real)
        moved = {name: now for name, now in names.items() if name != now}
        assert moved
        for name, now in moved.items():
            assert renamed.metrics[name] == real.metrics[usual_name(now)] == Kernel(real)[now]


def test_a_gpu_that_shares_the_cpu_s_memory_is_not_asked_for_dram_counters():
    real = launch("spills", "capped")
    kernel = diagnose(
        changed(real, {name: None for name in real.metrics if "dram" in name} | {CAPABILITY[0]: 12, CAPABILITY[1]: 1})
    )
    assert (kernel.missing, kernel.findings[0].cause) == (None, "local_memory")


def test_a_convolution_is_no_matrix_product_with_or_without_its_instructions():
    for real in unpaired("products"):
        found = ["unused_matrix_units" in causes(diagnose(each)) for each in (real, with_sections(real, SECTIONS))]
        if real.name.startswith("conv"):
            assert found == [False, False], real.name
        elif real.name in ("product_plain", "product_tiled", "product_registers"):
            assert found == [True, True], real.name


def test_fewer_counters_give_no_new_cause_no_larger_saving_and_no_other_limit():
    chance, said = random.Random(16), 0
    for real in (each for name in SETS for _, each in pairs(name)):
        real = changed(real, {name: None for name in real.metrics if UNREAD.search(name)})  # most of them, for speed
        whole = diagnose(real)
        assert all(each.utilisation.value >= 0.5 for each in whole.ceilings if each.unit == whole.limited_by)
        some = ["SpeedOfLight", *(name for name in SECTIONS if chance.random() < 0.7)]
        parts = [with_sections(real, sections, form) for sections in (SECTIONS, some) for form in ("raw", "details")]
        parts.append(changed(parts[0], {name: None for name in real.metrics if chance.random() < 0.05}))
        for part in map(diagnose, parts):
            assert part.limited_by in (None, whole.limited_by), real.name
            assert whole.near_roof or not part.near_roof, real.name
            for each in part.findings:
                assert each.cause in causes(whole), real.name
                assert each.saving <= causes(whole)[each.cause].saving + ROUGH or real.name in KNOWN_ROUGHER, real.name
            said += len(part.findings)
    assert said > 150


def test_a_details_page_offers_nothing_for_waste_that_the_caches_absorb():
    part = diagnose(with_sections(launch("coalescing", "runs-run-3"), SECTIONS, "details"))
    assert (part.findings, part.limited_by) == ([], "dram")


def test_the_summary_of_all_memories_is_not_taken_for_dram():
    counters = dict.fromkeys([m.DURATION, m.CYCLES, m.SM_CYCLES], 1e6) | {m.SM_THROUGHPUT: 20, m.MEMORY_THROUGHPUT: 90}
    kernel = diagnose(Launch("synthetic", "synthetic()", metrics=counters))
    assert kernel.limited_by is None and "90.0% of peak" in kernel.verdict


def test_atomics_that_are_spread_or_hidden_are_no_contention():
    assert [each.name for each in unpaired("atomics") if "atomic_contention" in causes(diagnose(each))] == []


@pytest.mark.parametrize(
    "count",
    [{"smsp__inst_executed_op_global_red.sum": 2**15}, {"lts__t_sectors_op_red.sum": 2**20}, {}],
)
def test_a_synthetic_sum_into_one_address_is_found_from_any_count_of_its_atomics(count):
    counters = {m.DURATION: 2e6, m.CYCLES: 3e6, m.SM_CYCLES: 3e6, m.SM_THROUGHPUT: 1.5, m.MEMORY_THROUGHPUT: 5}
    counters |= {m.GRID: 4096, m.BLOCK: 256, f"lts__throughput{m.ELAPSED}": 5, m.stall("drain"): 1500}
    kernel = diagnose(Launch("synthetic", "synthetic()", metrics=counters | count))
    assert kernel.limited_by == "latency"
    assert [(each.cause, each.saving > 0.85) for each in kernel.findings] == [("atomic_contention", True)] * len(count)


@pytest.mark.parametrize(
    ("name", "opcode", "counter"),
    [("total", "RED", "global_op_red"), ("filter", "ATOMG", "global_op_atom"), ("blocksum", "ATOMS", "shared_op_atom")],
)
def test_contention_points_at_the_atomic_and_proposes_a_claim_on_its_counter(name, opcode, counter):
    (real,) = (each for _, each in pairs("atomics") if each.name == f"{name}_slow")
    finding = diagnose(real).findings[0]
    assert opcode in finding.where[0].sass
    moved = proposals._of_kernel(real.name, finding).predict[0]
    assert counter in moved["metric"] and moved["change"] == "down"
