"""Have a library's attention use PyTorch's fused kernel. Attention that the user wrote is theirs to change."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from gpuwhy.harness.fixes.fix import Fix

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model
    from gpuwhy.harness.steps.program import Program

_NO_CUDNN = "torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN's attention is slow to prepare for each new shape"


class Sdpa(Fix):
    name, words, cause = "sdpa", "fused attention (SDPA)", "unfused_attention"
    order, changes_outputs = 20, True

    def lines(self, model: Model) -> list[str]:
        """In float32, cuDNN has no attention to turn off. `bf16` sees to that where it changes the precision."""
        if (lines := self._switches(model)) and not model.runs_in_float32:
            lines += without_cudnn(self.program, model)
        return lines

    def _switches(self, model: Model) -> list[str]:
        parts = list(model.module.modules())
        each, lines = "for part in {model}.modules():", []
        if eager := [part for part in parts if hasattr(part, "set_attn_implementation") and _is_eager(part)]:
            if eager[0] is model.module:
                return ['{model}.set_attn_implementation("sdpa")']
            lines += [
                '    if hasattr(part, "set_attn_implementation"):',
                '        part.set_attn_implementation("sdpa")',
            ]
        if any(getattr(part, "fused_attn", None) is False for part in parts):  # timm
            lines += ['    if hasattr(part, "fused_attn"):', "        part.fused_attn = True"]
        return [each, *lines] if lines else []

    def obstacle(self) -> str | None:
        found = self.is_made or any(map(self._switches, self.program.models))
        return None if found else "the attention is not one that Hugging Face or timm can switch"


def without_cudnn(program: Program, model: Model) -> list[str]:
    """In half precision, PyTorch prefers cuDNN's attention, which takes some 100 ms to plan for each new length."""
    names = (f"{name} {type(part).__name__}" for name, part in model.module.named_modules())
    return [_NO_CUDNN] * (program.known.varies and any(re.search("(?i)attention|attn", name) for name in names))


def _is_eager(part: object) -> bool:
    return getattr(getattr(part, "config", None), "_attn_implementation", None) == "eager" and bool(
        getattr(part, "_supports_sdpa", False)
    )


FIXES = (Sdpa,)
