"""Which fixes a trial tries next, and what it then times. The evidence here is synthetic."""

from pathlib import Path

import pytest
from gpuwhy.claims.validation import check_claims
from gpuwhy.pipeline.trial import proof, study_file
from gpuwhy.pipeline.trial.candidates import Candidates
from gpuwhy.pipeline.trial.costs import COMPILE_S, CYCLE_TRACING, FOR_EACH_KERNEL_S
from gpuwhy.pipeline.trial.seen import Variant
from gpuwhy.study import document
from support.synthetic_trial import PLENTY_S, START_S, UNCHANGED, search, seen, standings

OTHER_NUMBERS = "on the same weights and batch, the outputs of Net change by 9.2%, where 5% is allowed"


def next_names(*evidence, left_s=PLENTY_S):
    return [variant.name for variant in search(*evidence).next_round(left_s)]


def test_each_promising_fix_is_first_tried_alone_and_compiling_comes_later():
    first = seen(UNCHANGED, 100, tf32=0.4, workers=0.2, sdpa=0.01, compile=0.3)
    assert next_names(first) == ["tf32", "workers"]


def test_with_little_time_they_are_tried_together_and_with_none_not_at_all():
    first = seen(UNCHANGED, 100, tf32=0.4, workers=0.2, compile=0.3)
    assert next_names(first, left_s=90) == ["tf32+workers"]
    assert next_names(first, left_s=25) == []


def test_a_first_try_is_made_even_with_no_time_to_measure_it_again():
    first = seen(UNCHANGED, 100, workers=0.5)
    assert next_names(first, left_s=45) == ["workers"]
    evidence = first, seen(UNCHANGED.adding("workers"), 50, tf32=0.4)
    assert next_names(*evidence, left_s=45) == []
    designs = [proof.design(standings(*evidence), left_s) for left_s in (15, 70)]
    assert [(each.timed, each.recommended) for each in designs] == [
        ([], ["workers"]),
        (["baseline", "workers"], ["workers"]),
    ]


@pytest.mark.parametrize(("left_s", "then"), [(160, []), (PLENTY_S, ["compile"])])
def test_where_shapes_change_the_blocks_are_compiled_first_and_all_only_with_much_time(left_s, then):
    varying = {"varies": True, "obstacles": {"cuda_graphs": "planted"}}
    first = seen(UNCHANGED, 100, 0.3, found=varying, compile=0.2)
    assert next_names(first, left_s=left_s) == ["compile_blocks"]
    blocks = seen(UNCHANGED.adding("compile_blocks"), 85, 0.3, found=varying, compile=0.1)
    assert next_names(first, blocks, left_s=left_s) == then


def test_shapes_that_change_do_not_slow_the_compiling_of_blocks():
    varying = {"varies": True, "obstacles": {"cuda_graphs": "planted"}}
    assert next_names(seen(UNCHANGED, 100, 0.3, found=varying, compile=0.2), left_s=110) == ["compile_blocks"]


def test_compiling_that_is_overdue_is_stopped_while_there_is_still_time_for_the_blocks():
    first, whole = seen(UNCHANGED, 100, 0.5, cuda_graphs=0.4, compile=0.3), UNCHANGED.adding("cuda_graphs")
    spare_s = 200
    left_s = spare_s + search(first).costs.least_proof_s(first)
    assert search(first).next_round(left_s) == [whole]
    patience_s = search(first).patience_s(whole, spare_s)
    assert 100 < patience_s < spare_s
    assert search(first, given_up=[whole]).next_round(left_s - patience_s) == [UNCHANGED.adding("compile_blocks")]


@pytest.mark.parametrize(
    ("fix", "spare_s", "obstacles"),
    [
        ("compile", 100, {}),
        ("compile", 200, {"compile_blocks": "planted"}),
        ("compile_blocks", 200, {}),
        ("tf32", 200, {}),
    ],
)
def test_nothing_is_stopped_early_unless_it_is_overdue_and_something_could_take_its_place(fix, spare_s, obstacles):
    first = seen(UNCHANGED, 100, found={"obstacles": obstacles}, compile=0.3, tf32=0.3)
    assert search(first).patience_s(UNCHANGED.adding(fix), spare_s) > spare_s


@pytest.mark.parametrize(("plan", "first"), [([], "compile"), (["cuda_graphs", "bf16"], "cuda_graphs")])
def test_cuda_graphs_come_first_where_the_other_fixes_would_leave_the_gpu_waiting(plan, first):
    evidence = seen(UNCHANGED, 100, plan=plan, compile=0.42, cuda_graphs=0.43)
    assert Candidates(standings(evidence)).compiling[0] == first


def test_a_small_saving_waits_until_after_a_large_one_that_compiles():
    assert next_names(seen(UNCHANGED, 100, 0.3, fused_optimizer=0.04, cuda_graphs=0.5)) == ["cuda_graphs"]


def test_one_thread_is_added_with_compiling_if_there_is_time_for_that():
    first = seen(UNCHANGED, 100, 0.3, one_thread=0.3, cuda_graphs=0.5)
    assert next_names(first) == ["one_thread+cuda_graphs"]
    assert next_names(first, left_s=72) == ["one_thread"]


def test_it_is_still_made_where_compiling_fails():
    evidence = [seen(UNCHANGED, 100, 0.3, one_thread=0.3, cuda_graphs=0.5)]
    evidence.append(seen(UNCHANGED.adding("one_thread", "cuda_graphs"), None))
    assert next_names(*evidence) == ["one_thread"]


@pytest.mark.parametrize(("together_ms", "then"), [(130, ["one_thread"]), (90, ["one_thread"]), (60, [])])
def test_it_is_tried_alone_where_compiling_seems_to_have_cost_time(together_ms, then):
    first = seen(UNCHANGED, 100, 0.3, one_thread=0.25, compile=0.2)
    assert next_names(first, seen(UNCHANGED.adding("one_thread", "compile"), together_ms, 0.3)) == then


def test_it_is_not_tried_again_where_nothing_was_compiled_with_it():
    first = seen(UNCHANGED, 100, 0.3, one_thread=0.25, fused_optimizer=0.1)
    assert next_names(first, seen(UNCHANGED.adding("one_thread", "fused_optimizer"), 90, 0.3)) == []


def test_a_fix_that_had_no_effect_takes_no_other_with_it():
    evidence = [seen(UNCHANGED, 100, 0.3, one_thread=0.3, cuda_graphs=0.5)]
    idle = "one_thread had no effect: planted"
    evidence.append(seen(UNCHANGED.adding("one_thread", "cuda_graphs"), None, fault=idle))
    assert next_names(*evidence) == ["cuda_graphs"]


def test_it_does_not_wait_for_one_that_there_is_no_time_to_compile():
    first = seen(UNCHANGED, 100, 0.3, fused_optimizer=0.04, cuda_graphs=0.5)
    assert next_names(first, left_s=72) == ["fused_optimizer"]


@pytest.mark.parametrize("found", [{"cycle": 10}, {"calls_in_turn": 10}, {"cycle": 5, "calls_in_turn": 2}])
def test_a_model_that_a_step_calls_many_times_is_compiled_only_once(found):
    first = seen(UNCHANGED, 100, found=found)
    assert search(first).costs.compile_s(first, "compile") == pytest.approx(COMPILE_S + 25 * FOR_EACH_KERNEL_S)


def test_kernels_beside_the_model_take_no_time_to_compile():
    assert next_names(seen(UNCHANGED, 100, 0.3, beside=3000, cuda_graphs=0.3), left_s=120) == ["cuda_graphs"]


def test_winners_are_put_together_and_a_loser_is_left_out():
    first = seen(UNCHANGED, 100, tf32=0.4, workers=0.2, sdpa=0.1)
    alone = [seen(UNCHANGED.adding(name), ms) for name, ms in (("tf32", 60), ("workers", 80), ("sdpa", 104))]
    assert next_names(first, *alone) == ["tf32+workers"]


@pytest.mark.parametrize(("predicted", "tried"), [(0.001, []), (0.1, ["bf16+cuda_graphs+channels_last"])])
def test_a_model_is_compiled_again_only_for_a_fix_that_still_promises_a_gain(predicted, tried):
    base = UNCHANGED.adding("bf16")
    evidence = [seen(UNCHANGED, 100), seen(base, 80), seen(base.adding("channels_last"), 76)]
    assert next_names(*evidence, seen(base.adding("cuda_graphs"), 40, channels_last=predicted)) == tried


def test_the_loss_is_compiled_on_top_of_the_model():
    graphs = seen(UNCHANGED.adding("cuda_graphs"), 40, compile_loss=0.2)
    assert next_names(seen(UNCHANGED, 100), graphs) == ["cuda_graphs+compile_loss"]


def before_compiling(both, **found):
    return seen(UNCHANGED, 100, found=found, **{"cuda_graphs": 0.5, "cuda_graphs+compile_loss": both})


def test_the_loss_is_compiled_in_the_same_round_where_that_should_pay():
    assert next_names(before_compiling(0.53)) == ["cuda_graphs+compile_loss"]
    assert next_names(before_compiling(0.51)) == ["cuda_graphs"]
    assert next_names(before_compiling(0.6, obstacles={"compile_loss": "planted"})) == ["cuda_graphs"]


def test_own_functions_are_compiled_with_the_model_where_they_gain_only_beside_it():
    both = {"cuda_graphs": 0.5, "compile_functions": 0.01, "compile_functions+cuda_graphs": 0.6}
    assert next_names(seen(UNCHANGED, 100, **both)) == ["cuda_graphs+compile_functions"]


def test_where_the_two_fail_together_the_model_is_compiled_alone_and_the_loss_is_blamed():
    evidence = before_compiling(0.6), seen(UNCHANGED.adding("cuda_graphs", "compile_loss"), None)
    assert next_names(*evidence) == ["cuda_graphs"]
    assert next_names(*evidence, seen(UNCHANGED.adding("cuda_graphs"), 50, compile_loss=0.2)) == []


def test_where_the_two_gain_nothing_together_the_model_is_compiled_alone():
    assert next_names(before_compiling(0.6), seen(UNCHANGED.adding("cuda_graphs", "compile_loss"), 130)) == [
        "cuda_graphs"
    ]


def test_bf16_must_be_much_better_than_tf32():
    first, tf32 = seen(UNCHANGED, 100, tf32=0.4, bf16=0.4), seen(UNCHANGED.adding("tf32"), 60)
    assert standings(first, tf32, seen(UNCHANGED.adding("bf16"), 59)).best is tf32
    assert standings(first, tf32, seen(UNCHANGED.adding("bf16"), 50)).best.variant.name == "bf16"


def test_a_rejected_fix_is_not_tried_again_but_its_fallback_is():
    first, tf32 = seen(UNCHANGED, 100, tf32=0.4, bf16=0.5, workers=0.3), UNCHANGED.adding("tf32")
    rejected = [seen(UNCHANGED.adding(name), None) for name in ("bf16", "workers")]
    assert next_names(first, *rejected, seen(tf32, 60, bf16=0.2, workers=0.5)) == ["tf32+one_worker"]


def test_a_fix_that_cannot_be_made_is_not_tried_and_a_suspected_one_is():
    found = {"obstacles": {"sdpa": "it is the user's own"}, "suspected": ["no_gc_collect"]}
    assert next_names(seen(UNCHANGED, 100, found=found, sdpa=0.3)) == ["no_gc_collect"]


def test_a_tuned_program_has_nothing_to_try_and_nothing_recommended():
    tuned = search(seen(UNCHANGED, 100, fused_optimizer=0.01))
    assert (tuned.next_round(PLENTY_S), tuned.standings.recommended()) == ([], [])


def test_the_best_stays_the_best_when_a_later_variant_beats_its_first_fix():
    first = UNCHANGED.adding("no_empty_cache")
    best, exact = first.adding("bf16", "compile"), Variant(("no_empty_cache", "compile"), "baseline")
    evidence = [seen(UNCHANGED, 100), seen(first, 85), seen(best, 25)]
    assert search(*evidence).same_precision(PLENTY_S) == exact
    assert [each.variant for each in standings(*evidence, seen(exact, 75)).recommended()] == [best, exact]


@pytest.mark.parametrize(("busy", "is_kept"), [(0.95, False), (0.3, True)])
def test_where_the_host_limits_one_process_does_not_overrule_a_prediction(busy, is_kept):
    found = standings(
        seen(UNCHANGED, 100, busy, fused_optimizer=0.1), seen(UNCHANGED.adding("fused_optimizer"), 101, busy)
    )
    assert bool(found.recommended()) == is_kept


@pytest.mark.parametrize(
    ("fix", "busy", "workers", "control"),
    [
        ("tf32", 0.95, 0, "host_delay=40.00ms"),
        ("tf32", 0.95, 4, "loader_delay=160.00ms"),
        ("cuda_graphs", 0.3, 0, "gpu_delay=40.00ms"),
        ("workers", 0.3, 0, "gpu_delay_in_fetch=40.00ms"),
    ],
)
def test_a_control_delays_the_other_side_by_enough_to_be_felt(fix, busy, workers, control):
    variants = [UNCHANGED, UNCHANGED.adding(fix)]
    found = standings(seen(UNCHANGED, 100, busy, {"workers": workers}, **{fix: 0.4}), seen(variants[1], 60))
    designed = proof.design(found, PLENTY_S)
    program = study_file.Program("train", ("python", "a: b.py", "--lr=1e-3"), "cuda", "auto", "../..")
    check_claims(study := document.parse(study_file.text(program, variants, designed), Path("study.yaml")).study())
    (claim,) = study.claims
    assert (claim.treatment, claim.rivals[0].control) == (fix, control)
    assert claim.least_saving < 1 - 100 / 140  # so that a step which felt all of it would keep the rival
    assert study.subjects[0].command == program.command


def test_short_of_time_the_main_total_is_timed_and_the_second_is_not():
    exact = UNCHANGED.adding("workers")
    found = standings(seen(UNCHANGED, 100), seen(exact, 80), seen(exact.adding("tf32"), 40))
    short, ample = proof.design(found, 86), proof.design(found, 139)
    assert (short.timed, short.blocks) == (["baseline", "workers+tf32"], 3)
    assert (ample.timed, ample.blocks) == (["baseline", "workers+tf32", "workers"], 3)
    assert short.recommended == ample.recommended == ["workers+tf32", "workers"]


def test_a_fix_that_failed_beside_one_that_passes_alone_is_to_blame():
    first = seen(UNCHANGED, 100, bf16=0.5, tf32=0.4, workers=0.3)
    failed = [seen(UNCHANGED.adding(*names), None) for names in (("bf16", "workers"), ("bf16",), ("tf32", "workers"))]
    assert next_names(first, *failed, seen(UNCHANGED.adding("tf32"), 60, workers=0.5)) == ["tf32+one_worker"]


def test_a_fix_beside_the_model_needs_no_time_to_compile_again():
    compiled = seen(
        UNCHANGED.adding("compile"), 50, found={"compilations": 1, "warm_up_ns": 60e9}, fused_optimizer=0.1, bf16=0.3
    )
    evidence = seen(UNCHANGED, 100, compile=0.5), compiled
    reserved_s = search(*evidence).costs.least_proof_s(compiled)
    assert next_names(*evidence, left_s=reserved_s + 45) == ["compile+fused_optimizer"]
    assert next_names(*evidence, left_s=reserved_s + 90) == ["compile+bf16+fused_optimizer"]


@pytest.mark.parametrize(("step_ms", "first"), [(100, "compile"), (10, "cuda_graphs")])
def test_cuda_graphs_come_first_where_the_compiled_kernels_would_be_short(step_ms, first):
    assert next_names(seen(UNCHANGED, step_ms, compile=0.5, cuda_graphs=0.5)) == [first]


def test_a_small_fix_that_changes_the_model_comes_before_compiling():
    assert next_names(seen(UNCHANGED, 100, 0.3, sdpa=0.04, fused_optimizer=0.04, cuda_graphs=0.5)) == ["sdpa"]


def test_the_variant_to_compile_is_the_one_that_should_then_be_quickest():
    first = seen(UNCHANGED, 100, tf32=0.4, bf16=0.3)
    tf32 = seen(UNCHANGED.adding("tf32"), 56, 0.7, cuda_graphs=0.3)
    evidence = first, tf32, seen(UNCHANGED.adding("bf16"), 64, 0.3, cuda_graphs=0.55)
    assert next_names(*evidence) == ["bf16+cuda_graphs"]
    assert standings(*evidence).best is tf32


def test_bf16_is_tried_however_little_time_there_is_for_fixes_alone():
    first = seen(UNCHANGED, 100, tf32=0.4, bf16=0.3, workers=0.1)
    assert all(any("bf16" in name for name in next_names(first, left_s=left_s)) for left_s in range(70, 200, 5))


def test_compiling_that_fails_beside_channels_last_is_tried_once_more_without_it():
    before = UNCHANGED.adding("channels_last", "workers")
    evidence = [seen(UNCHANGED, 100), seen(before, 80, compile=0.3), seen(before.adding("compile"), None)]
    (again,) = search(*evidence).next_round(PLENTY_S)
    assert again == Variant(("workers", "compile"), UNCHANGED.name)
    assert next_names(*evidence, seen(again, 50, channels_last=0.1, fused_optimizer=0.1)) == [
        "workers+compile+fused_optimizer"
    ]
    assert next_names(*evidence, seen(again, None)) == ["workers+compile_blocks"]


@pytest.mark.parametrize(
    ("fault", "then"),
    [
        ("index_copy_(): got (self) Float and (source) BFloat16", Variant(("tf32", "cuda_graphs"), "baseline")),
        (OTHER_NUMBERS, Variant(("tf32", "cuda_graphs"), "baseline")),
        ("out of memory", Variant(("bf16", "compile"), "bf16")),
    ],
)
def test_compiling_that_bf16_may_have_spoilt_is_tried_with_tf32_in_its_place(fault, then):
    bf16 = seen(UNCHANGED.adding("bf16"), 50, 0.3, cuda_graphs=0.5, compile=0.2)
    failed = seen(bf16.variant.adding("cuda_graphs"), None, fault=fault)
    assert search(seen(UNCHANGED, 100), seen(UNCHANGED.adding("tf32"), 70), bf16, failed).next_round(PLENTY_S) == [then]


@pytest.mark.parametrize(
    ("fault", "then"), [(OTHER_NUMBERS, "fused_optimizer"), ("fused_optimizer had no effect", "bf16")]
)
def test_of_two_fixes_the_fault_tells_which_to_blame(fault, then):
    failed = seen(UNCHANGED.adding("bf16", "fused_optimizer"), None, fault=fault)
    assert next_names(seen(UNCHANGED, 100, bf16=0.3, fused_optimizer=0.2), failed) == [then]


def test_with_sorted_batches_a_slow_variant_takes_longer_to_time():
    held = {"same_steps": [101, 200]}
    slow, fast = seen(UNCHANGED, 50, found=held), seen(UNCHANGED.adding("bf16"), 5, found=held)
    costs = search(slow, fast).costs
    assert (costs.process_s(slow), costs.process_s(fast)) == pytest.approx((START_S + 200 * 0.045, START_S))


def test_the_last_round_takes_the_quick_fixes_and_compiling_together():
    evidence = seen(UNCHANGED, 100), seen(UNCHANGED.adding("bf16"), 50, 0.3, sdpa=0.2, workers=0.04, cuda_graphs=0.5)
    costs, best = search(*evidence).costs, evidence[1]
    left_s = costs.least_proof_s(best) + costs.with_proof_s(best, "cuda_graphs") + 1
    assert next_names(*evidence, left_s=left_s) == ["bf16+sdpa+workers+cuda_graphs"]
    assert next_names(*evidence, left_s=left_s + 30) == ["bf16+sdpa"]


def test_small_savings_get_no_round_of_their_own_if_there_would_then_be_no_time_to_compile_again():
    first = seen(UNCHANGED, 100, 0.3, channels_last=0.05, cuda_graphs=0.35)
    costs = search(first).costs
    left_s = costs.least_proof_s(first) + 2 * costs.with_proof_s(first, "cuda_graphs") + 1
    assert next_names(first, left_s=left_s) == ["channels_last+cuda_graphs"]
    assert next_names(first, left_s=left_s + 30) == ["channels_last"]


def test_a_quicker_cycle_takes_less_time_to_trace():
    first = seen(UNCHANGED, 1000, found={"cycle": 32})
    quicker = seen(UNCHANGED.adding("bf16"), 400, found={"cycle": 32})
    costs = search(first, quicker).costs
    assert costs.gate_s(first) - costs.gate_s(quicker) == pytest.approx(0.6 * CYCLE_TRACING)


def test_a_fix_that_gains_nothing_while_the_host_limits_is_still_compiled_with():
    bf16 = seen(UNCHANGED.adding("bf16"), 105, 0.3, cuda_graphs=0.57)
    evidence = [seen(UNCHANGED, 100, 0.57, tf32=0.12, bf16=0.1, cuda_graphs=0.1), bf16]
    assert next_names(*evidence) == ["bf16+cuda_graphs"]
    graphs = seen(bf16.variant.adding("cuda_graphs"), 40)
    assert standings(*evidence, graphs).recommended() == [graphs]
    assert not standings(evidence[0], seen(bf16.variant, 115, 0.3), seen(graphs.variant, 104)).recommended()


def test_beside_a_slow_loader_small_savings_are_not_measured_until_it_is_mended():
    assert next_names(seen(UNCHANGED, 100, 0.2, workers=0.76, bf16=0.05, channels_last=0.03)) == ["workers"]


@pytest.mark.parametrize(
    ("predicted", "ms", "is_kept"), [(0.06, 104, True), (0.06, 120, False), (0.4, 105, False), (0, 88, True)]
)
def test_one_process_overrules_a_large_prediction_sooner_than_a_small_one(predicted, ms, is_kept):
    found = standings(seen(UNCHANGED, 100, 0.3, sdpa=predicted), seen(UNCHANGED.adding("sdpa"), ms, 0.3))
    assert bool(found.recommended()) == is_kept


@pytest.mark.parametrize("step_ms", [20, 100])
def test_cuda_graphs_come_first_where_the_hosts_own_work_fills_the_step(step_ms):
    assert next_names(seen(UNCHANGED, step_ms, 0.5, compile=0.26, cuda_graphs=0.28)) == ["cuda_graphs"]


@pytest.mark.parametrize("start_s", [4, 10, 20, 60])
def test_the_usual_budget_has_time_to_compile_however_slowly_the_program_starts(start_s):
    found = search(seen(UNCHANGED, 100, found={"warm_up_ns": (start_s - 6) * 1e9}, compile=0.5))
    budget_s = found.costs.usual_budget_s()
    assert (budget_s < 300) == (start_s <= 10)
    assert [each.name for each in found.next_round(budget_s - 4 * (start_s + 10))] == ["compile"]


def test_long_steps_are_no_slow_start():
    slow = seen(UNCHANGED, 1500, found={"warm_up_ns": 16e9, "steps": 4})
    assert search(slow).costs.usual_budget_s() < 300


HELD_BACK = {"found": {"loader_share": 1.0, "workers": 4}, "workers": 0.01, "tf32": 0.05, "bf16": 0.05}


def test_workers_that_are_never_ahead_are_mended_first_even_if_that_alone_gains_nothing():
    first = seen(UNCHANGED, 100, plan=("bf16", "workers"), **HELD_BACK)
    assert next_names(first) == ["workers"]
    assert next_names(first, seen(UNCHANGED.adding("workers"), 102, bf16=0.4)) == ["workers+bf16"]


def test_so_are_those_that_a_first_fix_has_caught_up_with():
    first = seen(UNCHANGED, 65, channels_last=0.33, compile=0.34)
    caught_up = seen(UNCHANGED.adding("channels_last"), 44, plan=("compile", "workers"), **HELD_BACK)
    assert next_names(first, caught_up) == ["channels_last+workers"]


@pytest.mark.parametrize("step_ms", [None, 120])
def test_the_other_fixes_are_tried_without_workers_that_fail_or_slow_the_step(step_ms):
    first = seen(UNCHANGED, 100, plan=("bf16", "workers"), **HELD_BACK)
    assert next_names(first, seen(UNCHANGED.adding("workers"), step_ms)) == ["tf32", "bf16"]


def test_workers_do_not_come_first_where_no_other_fix_needs_them():
    assert next_names(seen(UNCHANGED, 100, **HELD_BACK)) == ["tf32", "bf16"]


@pytest.mark.parametrize(("left_s", "tried"), [(PLENTY_S, "bf16"), (130, "bf16+cuda_graphs")])
def test_a_fix_of_the_model_that_only_compiling_would_bring_out_is_made_before_it(left_s, tried):
    hidden = {"bf16": 0.0, "fused_optimizer": 0.0, "cuda_graphs": 0.4}
    assert next_names(seen(UNCHANGED, 100, 0.4, **hidden), left_s=left_s) == ["cuda_graphs"]
    assert next_names(seen(UNCHANGED, 100, 0.4, plan=hidden, **hidden), left_s=left_s) == [tried]


def test_it_is_not_made_where_the_fix_that_would_bring_it_out_cannot_be():
    barred, hidden = {"obstacles": {"cuda_graphs": "planted"}}, {"bf16": 0.0, "cuda_graphs": 0.4}
    assert next_names(seen(UNCHANGED, 100, 0.4, barred, plan=hidden, compile=0.2, **hidden)) == ["compile"]
    assert next_names(seen(UNCHANGED, 100, 0.4, plan=hidden, **hidden), left_s=72) == []


@pytest.mark.parametrize(("in_float32", "exact"), [(0.0, ("workers",)), (0.1, ("workers", "sdpa"))])
def test_the_second_total_leaves_out_a_fix_of_the_model_that_gains_only_in_half_precision(in_float32, exact):
    evidence = seen(UNCHANGED, 100, sdpa=in_float32), seen(UNCHANGED.adding("bf16", "workers", "sdpa"), 30)
    assert search(*evidence).same_precision(PLENTY_S).apply == exact


def test_a_third_timing_gives_way_to_a_second_total_only_where_there_would_be_none():
    evidence = [seen(UNCHANGED, 100), best := seen(UNCHANGED.adding("bf16", "workers", "gc_freeze", "compile"), 30)]
    left_s = search(*evidence).costs.least_proof_s(best, 3)
    assert search(*evidence).same_precision(left_s).apply == ("workers", "gc_freeze")
    assert search(*evidence, seen(UNCHANGED.adding("workers"), 90)).same_precision(left_s) is None
