"""Let the tensor cores do the products."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gpuwhy.harness.fixes.fix import NO_GPU, NO_MODEL, Fix, Setting
from gpuwhy.harness.fixes.unfused_attention import without_cudnn
from gpuwhy.harness.fixes.unfused_pointwise_loss import CompileLoss
from gpuwhy.harness.fixes.wrappers import each_output, wrapping, wrapping_part

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model

AMPERE = 8  # the first generation with TF32 and bfloat16
_AS_FLOAT = """\
def as_float32(tensor):
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor"""
# With its cache, autocast would miss a change that forward() makes to the weights, as in meta-learning.
_OPTIONS = "dtype=torch.bfloat16, cache_enabled=False"
# Compiled code is tied to the object that PyTorch's own decorator holds. So it would be compiled anew for each
# fold's model, and after the eighth not at all.
_IN_BFLOAT = f"""\
def in_bfloat16(device, forward):
    @functools.wraps(forward, updated=())
    def call(*args, **kwargs):
        with torch.autocast(device, {_OPTIONS}):
            return forward(*args, **kwargs)

    return call"""
_TO_FLOAT = "each_output(as_float32, {})"


class Tf32(Setting):
    name, words, cause = "tf32", "TF32 for matrix products", "full_precision"
    changes_outputs = lowers_precision = True
    no_effect = "the program turns TF32 off again"
    line = 'torch.set_float32_matmul_precision("high")'

    def obstacle(self) -> str | None:
        if not self.program.on_gpu:
            return NO_GPU
        if not self.program.models:
            return f"its effect on the numbers can't be checked, since {NO_MODEL}"
        return "this GPU has no TF32" if self.torch.cuda.get_device_capability()[0] < AMPERE else None

    def took_effect(self) -> bool:
        return not self.obstacle() and bool(self.torch.backends.cuda.matmul.allow_tf32)

    @contextmanager
    def undone(self) -> Iterator[None]:
        self.torch.set_float32_matmul_precision("highest")
        yield


class Bf16(Fix):
    name, words, cause = "bf16", "bfloat16 autocast", "full_precision"
    order, replaces = 90, ("tf32",)
    changes_outputs = lowers_precision = wraps_forward = True

    def lines(self, model: Model) -> list[str]:
        """Whatever the program does with the outputs, such as a further loss or `.numpy()`, it does in float32."""
        autocast = f'torch.autocast("{model.device.type}", {_OPTIONS})({{}})'
        if any(isinstance(fix, CompileLoss) for fix in self.program.applied):  # which compiles this wrapper too
            autocast = f'in_bfloat16("{model.device.type}", {{}})'
        lines = [wrapping(model, autocast)]
        lines += _for_generating(model, autocast) if model.method == "generate" else [wrapping(model, _TO_FLOAT)]
        return [*lines, *without_cudnn(self.program, model)] * self._suits(model)

    def helpers(self) -> list[str]:
        return [each_output(self.program.known.holders), _AS_FLOAT, _IN_BFLOAT]

    def obstacle(self) -> str | None:
        if self.program.on_gpu and self.torch.cuda.get_device_capability()[0] < AMPERE:
            return "this GPU has no bfloat16"
        if any(map(self._suits, self.program.models)):
            return None
        return (
            "the model is TorchScript, or is in half precision or under autocast already"
            if self.program.models
            else NO_MODEL
        )

    def _suits(self, model: Model) -> bool:
        return model.runs_in_float32 and not model.is_script


def _for_generating(model: Model, autocast: str) -> list[str]:
    """generate() calls an encoder by itself. Only the logits go back to float32, since the cache must stay as it is."""
    module, lines = model.module, []
    if module.config.is_encoder_decoder:
        lines += [wrapping_part(model, module.get_encoder(), each) for each in (autocast, _TO_FLOAT)]
    if any(module.get_output_embeddings() is each for each in module.modules()):
        lines.append(wrapping_part(model, module.get_output_embeddings(), _TO_FLOAT))
    return lines


FIXES = (Tf32, Bf16)
