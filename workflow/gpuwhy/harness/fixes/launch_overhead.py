"""Have torch.compile make CUDA graphs. It captures only what is safe to replay, and leaves the rest as it is."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gpuwhy.harness.fixes.fix import NO_GPU, Hook
from gpuwhy.harness.fixes.unfused_pointwise import Compile

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model

_CLONED = "torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, output)"
_CLONE_GRADIENT = "        weight.register_hook(torch.clone)"


class CudaGraphs(Compile):
    name, words, cause = "cuda_graphs", "torch.compile with CUDA graphs", "launch_overhead"
    replaces, fallback = ("compile", "compile_blocks"), None
    no_effect = "PyTorch found no part of the model that is safe to capture"
    new_call = "cudaGraphLaunch"
    options = ', mode="reduce-overhead"'

    def lines(self, model: Model) -> list[str]:
        if model.method == "generate":  # A cache that grows has new shapes for each token. generate() does the rest.
            return ['{model}.generation_config.cache_implementation = "static"'] * self.suits(model)
        # The next replay would write over gradients that are still to be added to.
        own_gradients = ["for weight in {model}.parameters():", "    if weight.requires_grad:", _CLONE_GRADIENT]
        return super().lines(model) + own_gradients * (self.program.accumulates and self.suits(model))

    def output_hook(self, model: Model, output: Any) -> Hook | None:
        """A replay writes over the last one's outputs, which the program may have kept for the end of its epoch."""
        if model.method == "generate" or not self.suits(model):
            return None
        return Hook("cloned", "output.clone()") if self.torch.is_tensor(output) else Hook("all_cloned", _CLONED)

    def obstacle(self) -> str | None:
        return super().obstacle() if self.program.on_gpu else NO_GPU

    def took_effect(self) -> bool:
        return self.is_made and self.program.replays > 0


FIXES = (CudaGraphs,)
