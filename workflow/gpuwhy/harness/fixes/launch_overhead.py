"""Have torch.compile make CUDA graphs. It captures only what is safe to replay, and leaves the rest as it is."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from gpuwhy.harness.fixes.fix import NO_GPU, overwritten
from gpuwhy.harness.fixes.unfused_pointwise import Compile
from gpuwhy.harness.fixes.unfused_pointwise_loss import CompileLoss
from gpuwhy.harness.fixes.wrappers import each_output, is_method, wrapping
from gpuwhy.harness.steps import places

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model

# The next replay would write over gradients that are still to be added to. They are copied all at once before it,
# or, where it may be another model's, each as it is made, which costs the host more.
_KEEPING_GRADIENTS = """\
def keeping_gradients(forward):  # the CUDA graph's next replay would write over them
    @functools.wraps(forward, updated=())
    def call(module, /, *args, **kwargs):
        with torch.inference_mode(False):
            if weights := [weight for weight in module.parameters() if weight.grad is not None]:
                for weight, copy in zip(weights, torch._foreach_mul([weight.grad for weight in weights], 1)):
                    weight.grad = copy
        return forward(module, *args, **kwargs)

    return call"""
_CLONE_GRADIENTS = [
    "for weight in {model}.parameters():",
    "    if weight.requires_grad:",
    "        weight.register_hook(torch.clone)",
]
# Unless it is told, PyTorch takes any backward pass for the end of a step, and frees what a later one needs.
_NEXT_STEP = "torch.compiler.cudagraph_mark_step_begin()"
_CONVERTS = r"\b{}\.((cpu|half|float|double|bfloat16)\(\)|to\((torch\.device\()?['\"]cpu['\"]\))"
_AFTER_BACKWARD = f"next(w for w in {{model}}.parameters() if w.requires_grad).register_hook(lambda _: {_NEXT_STEP})"


class CudaGraphs(Compile):
    name, words, cause = "cuda_graphs", "torch.compile with CUDA graphs", "launch_overhead"
    replaces, fallback = ("compile", "compile_blocks"), None
    no_effect = "PyTorch found no part of the model that is safe to capture"
    new_call = "cudaGraphLaunch"
    options = ', mode="reduce-overhead"'

    def lines(self, model: Model) -> list[str]:
        if model.method == "generate":  # A cache that grows has new shapes for each token. generate() does the rest.
            return ['{model}.generation_config.cache_implementation = "static"'] * self.suits(model)
        known, number = self.program.known, self.program.models.index(model)
        if lines := super().lines(model):
            # A replay writes over the last one's outputs, which the program may have kept for the end of its epoch.
            lines.append(wrapping(model, "each_output(torch.clone, {})"))
            lines += self._for_gradients(model) * (known.accumulates or _is_converted(model))
        if known.last_model is not None:
            lines += [_NEXT_STEP] * (number == 0) + [_AFTER_BACKWARD] * (number == known.last_model)
        return lines

    def _for_gradients(self, model: Model) -> list[str]:
        """A wrapper of the model's would be inside the graph that holds its loss."""
        with_loss = any(isinstance(fix, CompileLoss) for fix in self.program.applied)
        at_once = self.program.known.models == 1 and is_method(model) and not with_loss
        return [wrapping(model, "keeping_gradients({})")] if at_once else _CLONE_GRADIENTS

    def helpers(self) -> list[str]:
        return [each_output(self.program.known.holders), _KEEPING_GRADIENTS]

    def obstacle(self) -> str | None:
        called = [each for each in self.program.models if each.method != "generate"]
        if any(each.has_varying_shapes or self.program.known.varies for each in called):
            return "the model's inputs keep changing shape, and a CUDA graph needs a fixed shape. Pad them to one size"
        return super().obstacle() if self.program.on_gpu else NO_GPU

    def fault(self) -> str | None:
        return None if any(each.method == "generate" for each in self.program.models) else overwritten(self.torch)

    def took_effect(self) -> bool:
        return self.is_made and self.program.replays > 0


def _is_converted(model: Model) -> bool:
    """As by `model.cpu()`, which reads its last gradients. After an evaluation, that would raise an error."""
    frames = places.frames()
    names = (places.name_of(model.module, frames[depth:]) for depth in range(len(frames)))
    last_parts = {name.removesuffix(".module").rpartition(".")[2] for name in names if name}
    return any(places.anywhere(_CONVERTS.format(re.escape(name))) for name in last_parts)


FIXES = (CudaGraphs,)
