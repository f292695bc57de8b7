"""Compile the model: all of it, or just the blocks that it repeats, which takes far less time."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, ClassVar

from gpuwhy.harness.fixes.fix import NO_MODEL, Fix
from gpuwhy.harness.fixes.wrappers import wrapping

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model

LEAST_REPEATS = 3


class Compile(Fix):
    name, words = "compile", "torch.compile"
    cause: ClassVar[str] = "unfused_pointwise"
    replaces: ClassVar[tuple[str, ...]] = ("compile_blocks",)
    may_fail_with = ("channels_last",)  # the compiler chooses layouts itself, and can be misled by 1x1 images
    order, changes_outputs, compiles = 70, True, True
    no_effect = "the compiler made no graph"
    fallback: ClassVar[str | None] = "compile_blocks"
    options = ""

    def lines(self, model: Model) -> list[str]:
        """PyTorch takes two models with one `forward`, as Sequentials have, for one whose shapes vary. That is slow."""
        alike = [each for each in self.program.models if type(each.module).forward is type(model.module).forward]
        options = self.options + ", dynamic=False" * (alike[0] is not model)
        return [wrapping(model, f"torch.compile({{}}{options})")] * self.suits(model)

    def suits(self, model: Model) -> bool:
        """A lone layer has nothing to fuse."""
        return not model.is_compiled and next(model.module.children(), None) is not None

    def obstacle(self) -> str | None:
        models = self.program.models
        if any(map(self.suits, models)):
            return None
        return "the program compiles its model itself" if any(each.is_compiled for each in models) else NO_MODEL

    def took_effect(self) -> bool:
        return self.is_made and self.program.compilations > 0


class CompileBlocks(Compile):
    name, words, replaces, fallback = "compile_blocks", "torch.compile of each block", (), None
    predicted_as = "compile"

    def lines(self, model: Model) -> list[str]:
        if not (block := self._block(model)):
            return []
        return [
            "for part in {model}.modules():",
            f'    if type(part).__name__ == "{block}":',
            f"        {wrapping(None, 'torch.compile({})', 'part')}",
        ]

    def obstacle(self) -> str | None:
        return super().obstacle() or (None if any(map(self._block, self.program.models)) else "no block is repeated")

    def _block(self, model: Model) -> str | None:
        """The class whose instances hold the most layers, of those that recur with the same shapes."""
        layers: Counter[str] = Counter()
        alike: Counter[tuple[object, ...]] = Counter()
        for part in model.module.modules() if self.suits(model) else ():
            if not type(part).__module__.endswith("nn.modules.container") and (size := len(list(part.modules()))) > 1:
                layers[type(part).__name__] += size
                shapes = [each.shape for each in part.parameters()]
                alike[(type(part).__name__, *shapes)] += 1
        repeated = {key[0] for key, count in alike.items() if count >= LEAST_REPEATS}
        return next((name for name, _ in layers.most_common() if name in repeated), None)


FIXES = (Compile, CompileBlocks)
