"""Compile the model: all of it, or just the blocks that it repeats, which takes far less time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from gpuwhy.harness import protocol
from gpuwhy.harness.fixes.fix import NO_MODEL, Fix
from gpuwhy.harness.fixes.wrappers import wrapping
from gpuwhy.harness.steps import places
from gpuwhy.harness.steps.edits import OWN_SHAPES

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model

LEAST_REPEATS = 3
SECOND_DERIVATIVE = {r"create_graph\s*=\s*True": "asks for a second derivative, which would then raise an error"}
# To save about 0.4 ms a call, compiled code takes the weights and the hooks to stay as they are. In PyTorch 2.11, a
# layer that is unfrozen later then never trains, with no error.
_TRUSTING = {
    "skip_tensor_guards_with_matching_dict_tags": "notice unfrozen layers",
    "skip_nnmodule_hook_guards": "notice new hooks",
}


def settings(torch: Any) -> list[str]:
    """The lines by which compiled code follows what the program does later. Any model may be the only one."""
    known = (name for name in _TRUSTING if hasattr(torch._dynamo.config, name))
    lines = [f"torch._dynamo.config.{name} = False  # {_TRUSTING[name]}" for name in known]
    if hasattr(torch._functorch.config, "donated_buffer") and places.anywhere(r"retain_graph\s*=\s*True"):
        lines.append("torch._functorch.config.donated_buffer = False  # allow retain_graph=True")
    return lines


class Compile(Fix):
    name, words = "compile", "torch.compile"
    cause: ClassVar[str] = "unfused_pointwise"
    replaces: ClassVar[tuple[str, ...]] = ("compile_blocks",)
    may_fail_with: ClassVar[Mapping[str, str]] = {
        "channels_last": "",  # the compiler chooses layouts itself, and can be misled by 1x1 images
        # Rotary positions leave the keys in float32 and the values not, and a static cache has only one type.
        "bf16": f"(?i)bfloat16|{protocol.OTHER_NUMBERS}",
    }
    order = 70
    changes_outputs = compiles = wraps_forward = True
    breaks = SECOND_DERIVATIVE
    no_effect = "the compiler made no graph"
    fallback: ClassVar[str | None] = "compile_blocks"
    options = ""

    def lines(self, model: Model) -> list[str]:
        """PyTorch takes two models with one `forward`, as Sequentials have, for one whose shapes vary. That is slow."""
        if not self.suits(model):
            return []
        suiting = filter(self.suits, self.program.models)
        alike = [each for each in suiting if type(each.module).forward is type(model.module).forward]
        options = self.options + OWN_SHAPES * (alike[0] is not model)
        return [*settings(self.torch), wrapping(model, f"torch.compile({{}}{options})")]

    def suits(self, model: Model) -> bool:
        """A lone layer has nothing to fuse."""
        return not (model.is_compiled or model.is_script) and next(model.module.children(), None) is not None

    def obstacle(self) -> str | None:
        models = self.program.models
        if any(map(self.suits, models)):
            return None
        is_compiled = any(each.is_compiled or each.is_script for each in models)
        return "the program compiles its model itself" if is_compiled else NO_MODEL

    def took_effect(self) -> bool:
        return self.is_made and self.program.compilations > 0


class CompileBlocks(Compile):
    name, words, replaces, fallback = "compile_blocks", "torch.compile of each block", (), None
    predicted_as = "compile"

    def lines(self, model: Model) -> list[str]:
        if not (block := self._block(model)):
            return []
        return [
            *settings(self.torch),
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
