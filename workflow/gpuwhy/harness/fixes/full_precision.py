"""Let the tensor cores do the products."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gpuwhy.harness.fixes.fix import NO_GPU, NO_MODEL, Fix, Hook, Setting, wrapping
from gpuwhy.harness.fixes.unfused_attention import without_cudnn

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model

AMPERE = 8  # the first generation with TF32 and bfloat16
_TO_FLOAT = (
    "return torch.utils._pytree.tree_map_only(torch.Tensor, lambda t: t.float() if t.dtype == torch.bfloat16 else t, "
    "output)"
)
_AS_FLOAT = Hook("as_float32", _TO_FLOAT)
_IN_EVAL = Hook("as_float32_in_eval", f"if module.training:\n    return output\n{_TO_FLOAT}")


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
    changes_outputs = lowers_precision = True

    def lines(self, model: Model) -> list[str]:
        autocast = f'torch.autocast("{model.device.type}", dtype=torch.bfloat16)'
        return [wrapping(model, autocast + "({})"), *without_cudnn(self.program, model)] * self._suits(model)

    def output_hook(self, model: Model) -> Hook | None:
        """A loss that is worked out beyond the model needs float32. One that the model returns has it already."""
        if model.method == "generate" or not self._suits(model):
            return None
        return _IN_EVAL if self.program.models.index(model) in self.program.known.with_loss else _AS_FLOAT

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
        return model.runs_in_float32 and not isinstance(model.module, self.torch.jit.ScriptModule)


FIXES = (Tf32, Bf16)
