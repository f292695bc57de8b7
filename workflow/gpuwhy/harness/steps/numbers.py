"""Compare each model's outputs and gradients with and without the fixes, on the same weights and batch.

It is the last thing that the process does, so it need put nothing back. A model's call may hold collectives, so
every rank makes the same calls, whatever it finds.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from typing import Any, NamedTuple

from gpuwhy.harness import protocol
from gpuwhy.harness.steps.model import Model, inference_mode
from gpuwhy.harness.steps.program import Program
from gpuwhy.harness.steps.readings import seed_alike
from gpuwhy.harness.steps.tensors import tensors_in

MOST_IN_OUTPUTS = 0.05  # of their spread
LEAST_SPREAD = 0.1  # of their size: an untrained model's outputs are often all but equal
MOST_IN_GRADIENTS = 0.1  # of their norm
# A deep network's gradients are chaotic. They may differ by a few times what a nudge to its weights does to them, since
# any step of training is a larger nudge.
NUDGE, NUDGES_ALLOWED = 2.0**-8, 3.0
COMPARED_TOKENS = 4
MOST_COMPARED = 2**22  # of an output's values; a language model's logits take seconds to copy and to compare
_BEYOND_COMPARING = "in their shapes, or in which values are finite, and so can't be compared"


class Probe(NamedTuple):
    outputs: list[Any]
    gradients: list[Any]


def check(program: Program) -> tuple[dict[str, float], str | None]:
    """The largest differences, and what is wrong."""
    torch, models = program.torch, [model for model in program.models if model.unchanged is not None]
    faults = [fault for fix in program.applied if (fault := fix.fault())]
    if program.known.is_checked:
        return {}, next(iter(faults), None)
    for model in models:
        if model.state:
            model.state.note_changes(model.runs_in_float32)
    wholes = [whole for fix in program.applied for whole in fix.beside_models()]
    for model in (*models, *wholes):
        model.needs_training_mode = _needs_training_mode(torch, model)
    if any(model.is_random for model in (*models, *wholes)):
        torch.rand_like, torch.randn_like = map(_in_any_layout, (torch.rand_like, torch.randn_like))
        if program.compilations:
            torch.compiler.reset()
            sys.modules["torch._inductor.config"].fallback_random = True  # type: ignore[attr-defined]
    are_parts = any(whole.has(type(model.module)) for whole in wholes for model in models)  # and compiled only as such
    with torch.compiler.set_stance("force_eager") if are_parts else nullcontext():
        fixed = [_probe(torch, model, model.module) for model in models]
    fixed += [_probe(torch, whole, whole.module) for whole in wholes]
    found: dict[str, float] = {}
    with ExitStack() as undone:
        for fix in program.applied:
            undone.enter_context(fix.undone())
        for model, new in zip([*models, *wholes], fixed):
            if not new.outputs:
                faults.append(f"{model.name} returns no tensor, so the effect on its numbers can't be checked")
            for what, difference, allowed in _differences(torch, model, new, bool(program.place)):
                if not difference <= allowed:
                    change = f"by {difference:.1%}, where {allowed:.0%} is allowed"
                    change = change if math.isfinite(difference) else _BEYOND_COMPARING
                    faults.append(f"{protocol.OTHER_NUMBERS}, the {what} of {model.name} change {change}")
                if math.isfinite(difference):
                    found[what] = max(found.get(what, 0.0), difference)
    return found, next(iter(faults), None)


def _differences(torch: Any, model: Model, new: Probe, is_rank: bool) -> Iterator[tuple[str, float, float]]:
    model.take_out_fixes()
    old = _probe(torch, model, model.unchanged)
    nudged = _nudged(torch, model) if is_rank and old.gradients else None
    if model.method == "generate":
        old, new = _while_tokens_agree(old, new)
    if not old.outputs or [each.shape for each in old.outputs] != [each.shape for each in new.outputs]:
        yield "outputs", math.inf, MOST_IN_OUTPUTS
        return
    pairs = list(zip(new.outputs, old.outputs))
    # A detector samples other boxes after any rounding. That moves its smallest loss far, and their total little.
    if model.needs_training_mode and all(each.numel() == 1 for each in old.outputs):
        pairs = [tuple(torch.cat([each.reshape(1) for each in probe.outputs]) for probe in (new, old))]
    yield "outputs", max(_of_output(torch, *pair) for pair in pairs), MOST_IN_OUTPUTS
    if old.gradients:
        difference, allowed = _of_gradients(new, old), MOST_IN_GRADIENTS
        if difference > allowed:
            allowed = max(allowed, NUDGES_ALLOWED * _of_gradients(nudged or _nudged(torch, model), old))
        yield "gradients", difference, allowed


def _nudged(torch: Any, model: Model) -> Probe:
    """The weights are put back, since another model may share them."""
    weights = [_local(each.detach()) for each in model.unchanged.parameters() if each.is_floating_point()]
    kept = [weight.to("cpu", copy=True) for weight in weights]
    for weight in weights:
        weight.mul_(1 + NUDGE * torch.randn_like(weight))
    found = _probe(torch, model, model.unchanged)
    for weight, old in zip(weights, kept):
        weight.copy_(old)
    return found


def _local(tensor: Any) -> Any:
    """Of a sharded tensor, this rank's part."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def _of_output(torch: Any, new: Any, old: Any) -> float:
    if not (old.is_floating_point() or old.is_complex()):  # a model that gives only classes or tokens
        return float((new != old).float().mean())
    finite = old.isfinite()  # a mask puts infinities among logits
    if not torch.equal(finite, new.isfinite()):
        return math.inf
    new, old = new[finite], old[finite]
    scale = max((old - old.mean()).norm(), LEAST_SPREAD * old.norm()) if old.numel() > 1 else old.norm()
    return _share(float((new - old).norm()), float(scale))


def _of_gradients(new: Probe, old: Probe) -> float:
    pairs = zip(new.gradients, old.gradients)
    apart = math.hypot(*(float((ours - theirs).norm()) for ours, theirs in pairs))
    whole = math.hypot(*(float(each.norm()) for each in old.gradients))
    return _share(apart, whole) if new.gradients else math.inf


def _share(part: float, whole: float) -> float:
    return part / whole if whole else math.inf if part else 0.0


def _probe(torch: Any, model: Model, module: Any) -> Probe:
    with model.as_kept() as (args, kwargs):
        if model.is_random:
            _hold_still(torch, module, model.needs_training_mode)
        seed_alike(0)  # a model may draw from Python's generator, as for teacher forcing
        torch.manual_seed(0)  # the GPU's too
        if "torch._dynamo" in sys.modules:
            torch.compiler.cudagraph_mark_step_begin()
        if model.method == "generate":
            return _generated(module, args, kwargs)
        module.zero_grad()
        tensors = list(map(_local, tensors_in(torch, module(*args, **kwargs))))
        samples = [_sample(torch, each.detach()) for each in tensors]
        outputs = [each.to("cpu", torch.float32, copy=True) for each in samples if each.is_floating_point()]
        outputs = outputs or [each.to("cpu", copy=True) for each in samples]
        trained = [each for each in tensors if each.requires_grad and each.is_floating_point()]
    if not trained:
        return Probe(outputs, [])
    with inference_mode(torch, False), torch.enable_grad():
        # Where the model does not return its loss, any fixed weighting of its outputs will do.
        trained = [each for each in trained if each.numel() == 1] or trained
        draws = torch.Generator(model.device).manual_seed(0)
        weights = [torch.randn(each.shape, generator=draws, device=model.device).to(each) for each in trained]
        torch.autograd.backward(trained, weights)
    gradients = (each.grad if each.grad is not None else each * 0 for each in module.parameters() if each.requires_grad)
    own = (_local(each.detach()).to_dense() for each in gradients)
    found = Probe(outputs, [each.to("cpu", torch.float32, copy=True) for each in own])
    module.zero_grad()  # another model's CUDA graph will write over them, and any use of them is then an error
    return found


def _in_any_layout(draw: Any) -> Any:
    """Noise is drawn in the order of a tensor's memory, which channels-last changes, and so may a compiler."""
    return lambda input, *args, **kwargs: draw(input.new_empty(input.shape), *args, **kwargs)


def _sample(torch: Any, output: Any) -> Any:
    """Evenly spaced values, from every row and column. The extremes show a NaN or an infinity anywhere."""
    if (count := output.numel()) <= MOST_COMPARED or output.is_complex():
        return output
    stride = next(each for each in itertools.count(count // MOST_COMPARED + 1) if math.gcd(each, count) == 1)
    return torch.cat([output.reshape(-1)[::stride], torch.stack([output.min(), output.max()])])


def _hold_still(torch: Any, module: Any, only_layers: bool) -> None:
    """A fused kernel draws other random numbers, so dropout is turned off. Batch norm goes on as it was."""
    for part in module.modules():
        is_layer = next(part.children(), None) is None or isinstance(part, torch.nn.MultiheadAttention)
        if isinstance(part, torch.nn.RNNBase):
            part.dropout = 0.0
        elif (is_layer or not only_layers) and not isinstance(part, torch.nn.modules.batchnorm._NormBase):
            part.training = False


def _needs_training_mode(torch: Any, model: Model) -> bool:
    """Whether some of what it trains on would be missing in eval mode, where a detector gives boxes and no loss."""
    if not (model.is_random and model.trains) or model.unchanged is model.module:
        return False

    def shapes(only_layers: bool) -> set[Any]:
        with model.as_kept() as (args, kwargs):
            _hold_still(torch, model.unchanged, only_layers)
            return {each.shape for each in tensors_in(torch, model.unchanged(*args, **kwargs)) if each.requires_grad}

    try:
        in_eval = shapes(False)
    except Exception:  # the user's code may expect the losses
        return True
    return not shapes(True) <= in_eval


def _generated(module: Any, args: Any, kwargs: Any) -> Probe:
    """The logits of the first few tokens, and last, those tokens. A shorter `max_new_tokens` would compile again."""
    lengths: list[int] = []

    def is_enough(tokens: Any, *_: Any, **__: Any) -> Any:
        lengths.append(tokens.shape[-1])
        return tokens.new_full(tokens.shape[:1], len(lengths) >= COMPARED_TOKENS).bool()

    asked = {"stopping_criteria": [is_enough], "output_logits": True, "return_dict_in_generate": True, "streamer": None}
    found = module.generate(*args, **{**kwargs, **asked})
    return Probe([*(each.float().cpu() for each in found.logits), found.sequences[:, lengths[0] - 1 :].cpu()], [])


def _while_tokens_agree(old: Probe, new: Probe) -> tuple[Probe, Probe]:
    """Rounding may break a tie the other way, and from then on the two continue different texts."""
    length = min(old.outputs[-1].shape[1], new.outputs[-1].shape[1])
    agree = (old.outputs[-1][:, :length] == new.outputs[-1][:, :length]).cumprod(1).bool()
    if len(agree) != len(old.outputs[0]):  # beams
        return Probe(old.outputs[:1], []), Probe(new.outputs[:1], [])

    def kept(probe: Probe) -> Probe:
        later = (probe.outputs[i][agree[:, i - 1]] for i in range(1, length) if agree[:, i - 1].any())
        return Probe([probe.outputs[0], *later], [])

    return kept(old), kept(new)
