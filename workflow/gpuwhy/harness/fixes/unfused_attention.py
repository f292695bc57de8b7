"""Have a library's attention use PyTorch's fused kernel. Attention that the user wrote is theirs to change."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuwhy.harness.fixes.fix import Fix

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model


class Sdpa(Fix):
    name, words, cause = "sdpa", "fused attention (SDPA)", "unfused_attention"
    order, changes_outputs = 20, True

    def lines(self, model: Model) -> list[str]:
        """A model in float32 has no attention from cuDNN, unless `bf16` sees to that."""
        is_half = model.in_autocast or next(model.module.parameters()).dtype != self.torch.float32
        lines = self._switches(model)
        return lines + self.for_varying_attention(model) * bool(lines and is_half)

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


def _is_eager(part: object) -> bool:
    return getattr(getattr(part, "config", None), "_attn_implementation", None) == "eager" and bool(
        getattr(part, "_supports_sdpa", False)
    )


FIXES = (Sdpa,)
