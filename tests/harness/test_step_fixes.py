"""Make fixes in small unchanged programs, and check their numbers. All run on the CPU, in forks of one process."""

import getpass
from types import SimpleNamespace

import pytest
from gpuwhy.collect import steps_gate
from gpuwhy.collect.steps_gate import cleaned_changes, loss_rise
from gpuwhy.evidence.scrub import Scrubber
from gpuwhy.formats.steps_json import Found
from gpuwhy.harness import protocol
from gpuwhy.harness.fixes.full_precision import Tf32
from support import step_programs
from support.project import InProcess

PROGRAMS = step_programs.named({"accumulation", "gan", "saves", "validation first", *step_programs.OF_FIXES})


def test_tf32_is_not_tried_where_no_model_can_be_checked():
    torch = SimpleNamespace(cuda=SimpleNamespace(get_device_capability=lambda: (9, 0)))
    without, usual = (Tf32(SimpleNamespace(on_gpu=True, models=each, torch=torch), False, 0) for each in ([], [0]))
    assert ("can't be checked" in without.obstacle(), usual.obstacle()) == (True, None)


def test_the_backward_passes_show_what_a_cuda_graph_must_keep(ran):
    shown = [(each.models, each.accumulates, each.last_model) for each in map(ran, ("accumulation", "saves", "gan"))]
    assert shown == [(1, True, None), (1, False, None), (2, True, 0)]


@pytest.mark.parametrize("name", ["graphs, accumulation", "graphs, gan"])
def test_the_lines_around_a_cuda_graph_copy_the_gradients_and_mark_each_step(ran, name):
    assert ran(name).steps >= 20  # each of which asserts that
    assert ran(name).fault == "cuda_graphs had no effect: the program does not use a GPU"


def test_a_distribution_is_not_checked_once_its_checks_are_off(ran):
    assert ran("unchecked").fault is None
    assert ran("unchecked").changed[-1] == "+torch.distributions.Distribution.set_default_validate_args(False)"


def test_autograds_threads_are_turned_off_unless_the_program_turns_them_on(ran):
    assert ran("one thread").fault is None
    assert ran("one thread").changed[-1].startswith("+torch.autograd.set_multithreading_enabled(False)")
    for name in ("threads again", "in a thread"):
        assert ran(name).fault.startswith("one_thread had no effect")


def test_they_stay_off_while_the_numbers_are_checked(ran):
    assert ran("one thread, checked").fault is None
    assert ran("one thread, checked").differences["gradients"] > 0


def test_the_loss_is_compiled_in_one_graph_with_the_model_and_its_autocast(ran):
    assert (ran("loss").fault, ran("loss").compilations) == (None, 1)
    assert 0 < ran("loss").differences["gradients"] < 0.05
    assert ran("loss").changed[-3:] == [
        "-    y = model(x)",
        "-    loss = y.square().mean()",
        "+    loss = forward_and_loss()",
    ]


def test_a_loss_that_compiling_changes_is_rejected(ran):
    assert "the outputs of Sequential with its loss change by 10" in ran("loss, spoilt").fault


def test_only_a_function_that_just_turns_tensors_into_tensors_is_to_be_compiled(ran):
    assert ran("own functions").own_functions == [["train.py", "plain"]]
    assert "compile_functions" not in ran("own functions").obstacles
    assert "found no function" in ran("saves").obstacles["compile_functions"]


def test_it_is_compiled_once_for_any_shape(ran):
    found = ran("own functions, compiled")
    assert (found.fault, found.compilations, found.changed) == (None, 1, ["+@torch.compile(dynamic=True)"])
    assert found.differences.keys() == {"outputs", "gradients"}


def test_it_is_rejected_if_compiling_changes_its_labels_for_one_shape(ran):
    assert "the outputs of plain() change" in ran("own functions, spoilt").fault


def test_a_result_beside_the_loss_need_not_be_a_tensor(ran):
    assert (ran("loss, in parts").fault, ran("loss, in parts").compilations) == (None, 1)


def test_a_loss_that_comes_with_another_result_that_has_a_gradient_is_rejected(ran):
    assert "several results with gradients" in ran("loss, forked").fault


def test_a_model_is_not_wrapped_again_in_each_call_of_a_trainers_method(ran):
    assert any(line.startswith("+        self.b.forward = ") for line in ran("in a trainer").changed)


def test_the_loss_is_sought_in_the_function_that_starts_the_backward_pass(ran):
    assert ran("loss, in a function").forward_site == "train.py:15"
    assert "compile_loss" not in ran("loss, in a function").obstacles
    assert ran("saves").obstacles["compile_loss"] == "the lines from train.py:7 to the loss can't safely be moved"


def test_the_path_to_a_loss_outside_the_folder_is_not_kept(ran):
    assert ran("loss, elsewhere").forward_site is None
    assert "outside this folder" in ran("loss, elsewhere").obstacles["compile_loss"]
    assert "../" not in (ran("loss, elsewhere").folder / protocol.FOUND).read_text()


def test_the_users_name_leaves_the_reason_why_a_fix_is_not_made(tmp_path, monkeypatch, torch_python):
    monkeypatch.setattr(getpass, "getuser", lambda: "someuser")
    (outside := tmp_path / "someuser").mkdir()
    (outside / "penalty.py").write_text("options = dict(create_graph=True)\n")
    importing = "import sys; sys.path.append('../someuser'); import penalty\n"
    project = InProcess(tmp_path / "project")
    project.write("train.py", importing + step_programs.HEAD + step_programs.training(steps=10**9))
    project.measure(f"device: cpu\nsteps: auto\ncommand: {torch_python} train.py\nvariants: {{a: }}\n", "gate")
    (gate,) = project.evidence("gate/*/*/gate.json")
    assert gate["steps"]["obstacles"]["compile"].startswith("../<user>/penalty.py:1 asks for a second derivative")


def test_the_users_name_leaves_the_path_of_a_changed_file_and_stays_in_its_code(monkeypatch):
    changes = "--- ../../home/{0}/a.py\n+++ ../../home/{0}/a.py\n@@ -1 +1 @@\n+x = '{1}'\n"
    monkeypatch.setattr(getpass, "getuser", lambda: "someuser")
    assert cleaned_changes(changes.format("someuser", "someuser"), Scrubber({})) == changes.format("<user>", "someuser")


def test_trainer_is_given_the_keyword_that_turns_its_filter_off(ran):
    assert ran("unfiltered").fault is None
    assert "TrainingArguments(logging_nan_inf_filter=False)" in ran("unfiltered").changed[-1]


def test_cuda_graphs_are_not_tried_where_the_inputs_keep_changing_shape(ran):
    assert "inputs keep changing shape" in ran("varying shapes").obstacles["cuda_graphs"]
    assert "shape" not in ran("validation first").obstacles["cuda_graphs"]


def test_the_numbers_are_checked_on_a_batch_with_the_same_strides(ran):
    assert ran("sliced").fault is None
    assert ran("sliced").differences["outputs"] > 0


def test_bf16_turns_off_cudnns_attention_only_where_the_shapes_vary(ran):
    assert ran("varying shapes").varies and not ran("attention, fixed").varies
    varying, fixed = ("".join(ran(f"attention, {name}").changed) for name in ("varying", "fixed"))
    assert "enable_cudnn_sdp(False)" in varying and "enable_cudnn_sdp" not in fixed


def test_attention_in_the_programs_own_code_is_found_rewritten_and_checked(ran):
    file, span, call = step_programs.FUSING
    assert ran("own attention").own_attention == [[file, span, call.format("1 / 2")]]
    assert "sdpa" not in ran("own attention").obstacles and "sdpa" in ran("gan").obstacles
    fused = ran("own attention, scaled by 1 / 2")
    assert fused.changed[1] == f"+        return {call.format('1 / 2')}"
    assert not fused.fault and 0 < fused.differences["gradients"] < 1e-5
    assert "the outputs of Net change" in ran("own attention, scaled by 9.0").fault


def test_a_large_output_is_sampled_and_a_nan_is_still_seen(ran):
    assert (ran("large").fault, ran("large").differences) == (None, {"outputs": 0})
    assert "which values are finite" in ran("large, with a NaN").fault


def test_models_are_not_checked_again_unless_a_further_fix_changes_them(ran):
    def checked(*apply, failed=False, only_applies=True):
        found = Found(differences={"outputs": 0.01, "loss": 0.02})
        before = SimpleNamespace(apply=("bf16", "compile"), only_applies=True)
        baseline = SimpleNamespace(subject=before, failed=failed, found=found)
        return steps_gate._checked(SimpleNamespace(apply=apply, only_applies=only_applies), baseline)

    assert checked(*(same := ("bf16", "compile", "fused_optimizer", "gpu_delay=1ms"))) == {"outputs": 0.01}
    assert not any((checked(*same, failed=True), checked(*same, only_applies=False)))
    assert not any((checked(*same, "sdpa"), checked("compile", "workers")))
    assert ran("cancellation").fault and not ran("checked before").fault


def test_the_gpus_delay_comes_after_what_a_model_does_before_its_first_layer(ran):
    assert ran("gpu delay").steps >= 20  # each of which asserts that


def test_the_check_leaves_no_gradient_that_a_cuda_graph_could_write_over(ran):
    assert ran("stale gradients").differences["gradients"] < 1e-3  # the model asserts that, as it is put back


HELPERS = """\
import functools


def each_output(change, forward):
    @functools.wraps(forward, updated=())
    def call(*args, **kwargs):
        return torch.utils._pytree.tree_map_only(torch.Tensor, change, forward(*args, **kwargs))

    return call


def as_float32(tensor):
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor
""".splitlines()


IN_BF16 = [
    'model.forward = torch.autocast("cpu", dtype=torch.bfloat16, cache_enabled=False)'
    "(model.forward.__func__).__get__(model)",
    "model.forward = each_output(as_float32, model.forward.__func__).__get__(model)",
]


def test_the_patch_makes_each_fix(ran):
    assert ran("fixes").fault is None
    assert ran("fixes").changed == [
        *(f"+{line}" for line in ("", *HELPERS, "")),
        "-optimizer = torch.optim.AdamW(model.parameters())",
        "+optimizer = torch.optim.AdamW(model.parameters(), fused=True)",
        "-torch.autograd.set_detect_anomaly(True)",
        *(f"+{line}" for line in IN_BF16),
        "-    gc.collect()",
    ]


def test_lines_that_have_no_place_in_the_source_keep_their_indentation(ran):
    sentence, *lines = ran("nameless").by_hand[-1].splitlines()
    assert sentence == "Once the Sequential that train.py:11 calls is made, with `model` as its name, add:"
    assert [line for line in lines if line] == [line for line in (*HELPERS, *IN_BF16) if line]


def test_a_fix_that_changes_nothing_is_refused_with_the_reason(ran):
    assert "convolutions" in ran("no effect").fault
    assert "under autocast already" in ran("has bf16").obstacles["bf16"]


def test_a_fixed_model_can_be_copied_and_saved_whole_and_the_copy_runs_its_own_weights(ran):
    assert not (ran("copies").folder / protocol.CRASH).exists()
    assert ran("copies").fault is None and ran("copies").step_ns


@pytest.mark.parametrize("name", ["inference", "checkpointed", "dropout"])
def test_bf16_passes_with_about_the_error_of_its_eight_bits(ran, name):
    assert ran(name).fault is None
    assert 2**-12 < ran(name).differences["outputs"] < 2**-4
    assert ("gradients" in ran(name).differences) == (name != "inference")


def test_bf16_is_rejected_where_it_loses_the_signal(ran):
    assert "the outputs of Net change" in ran("cancellation").fault


def test_a_model_that_gives_only_whole_numbers_is_compared_by_them(ran):
    assert (ran("classes").fault, ran("classes").differences) == (None, {"outputs": 0})


@pytest.mark.parametrize(
    ("new", "rise", "is_rejected"),
    [([1.05] * 8, 0.05, False), ([1.5] * 8, 0.5, True), ([1.0] * 7 + [float("nan")], None, True), ([9.0], None, False)],
)
def test_the_loss_may_rise_only_a_little(new, rise, is_rejected):
    found, fault = loss_rise(new, [1.0] * 8)
    assert (found, bool(fault)) == (pytest.approx(rise), is_rejected)
