"""Have attention use PyTorch's fused kernel: a library's by its switch, and the user's own by rewriting it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from gpuwhy.harness.fixes.fix import Fix
from gpuwhy.harness.fixes.unfused_pointwise import SECOND_DERIVATIVE
from gpuwhy.harness.steps import places, rewriting
from gpuwhy.harness.steps.program import PASTED
from gpuwhy.harness.steps.rewriting import Change

if TYPE_CHECKING:
    from gpuwhy.harness.steps.model import Model
    from gpuwhy.harness.steps.program import Program

_NO_CUDNN = "torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN's attention is slow to prepare for each new shape"
_MAY_WRAP = r"\.prepare\(|DataParallel"  # on several GPUs, its name may then be a wrapper's
_SWITCH = "fuses_attention"
_HOOKS_WEIGHTS = r"""(?i)(att\w*drop\w*|att\w*\.(drop\w*|attend)|softmax)\.register_forward|["']attn_drop["']\s+in\b"""
_UNKNOWN = "gpuwhy found no unfused attention that Hugging Face or timm can switch, or that it can rewrite itself"


class Sdpa(Fix):
    name, words, cause = "sdpa", "fused attention (SDPA)", "unfused_attention"
    order, changes_outputs = 20, True
    breaks: ClassVar[Mapping[str, str]] = {
        r"output_attentions\W+True": "asks for the attention's weights, which a fused kernel does not give",
        _HOOKS_WEIGHTS: "hooks a layer inside the attention, which a fused kernel does not call",
        **SECOND_DERIVATIVE,
    }

    def __init__(self, program: Program, is_applied: bool, seconds: float) -> None:
        super().__init__(program, is_applied, seconds)
        self._changes = Change.all_of(program.known.own_attention)
        self._made: list[Change] = []
        vars(program.pasted)[_SWITCH] = True
        for file in dict.fromkeys(each.file for each in self._changes if is_applied):
            rewriting.on_load(program.edits.real_path(file), partial(self._rewrite, file))

    def _rewrite(self, file: str, tree: ast.Module) -> None:
        """The old code stays beside the new, for the check of the numbers."""
        for change in (each for each in self._changes if each.file == file):
            if node := change.node_in(tree):
                _put_behind_switch(tree, node, change.text)
                self._made.append(change)
        rewriting.add_at_top(tree, f"import {PASTED}")

    @contextmanager
    def undone(self) -> Iterator[None]:
        vars(self.program.pasted)[_SWITCH] = False
        yield

    def took_effect(self) -> bool:
        return self.is_made or bool(self._made)

    def note_edits(self) -> None:
        for change in dict.fromkeys(self._made):
            self.program.edits.make(change)

    def lines(self, model: Model) -> list[str]:
        """In float32, cuDNN has no attention to turn off. `bf16` sees to that where it changes the precision."""
        if ((lines := self._switches(model)) or self._made) and not model.runs_in_float32:
            lines += without_cudnn(self.program, model)
        return lines

    def _switches(self, model: Model) -> list[str]:
        parts = list(model.module.modules())
        each, lines = "for part in {model}.modules():", []
        if eager := [part for part in parts if hasattr(part, "set_attn_implementation") and _is_eager(part)]:
            if eager[0] is model.module:
                name = 'getattr({model}, "module", {model})' if places.anywhere(_MAY_WRAP) else "{model}"
                return [f'{name}.set_attn_implementation("sdpa")']
            lines += [
                '    if hasattr(part, "set_attn_implementation"):',
                '        part.set_attn_implementation("sdpa")',
            ]
        if any(getattr(part, "fused_attn", None) is False for part in parts):  # timm
            lines += ['    if hasattr(part, "fused_attn"):', "        part.fused_attn = True"]
        return [each, *lines] if lines else []

    def obstacle(self) -> str | None:
        program = self.program
        if self.is_made or self._changes or program.attention.changes or any(map(self._switches, program.models)):
            return None
        return program.known.attention_stays or program.attention.reason or _UNKNOWN


def _put_behind_switch(tree: ast.Module, node: ast.AST, text: str) -> None:
    """What is new has the old one's line, so that findings name the file as it is."""
    own = ast.parse(f"{text} if {PASTED}.{_SWITCH} else 0" if text else f"if not {PASTED}.{_SWITCH}: 0").body[0]
    for each in ast.walk(own):
        ast.copy_location(each, node)
    new: Any = own.value if isinstance(own, ast.Expr) else own
    setattr(new, *(("orelse", node) if text else ("body", [node])))

    class Swap(ast.NodeTransformer):
        def visit(self, visited: ast.AST) -> Any:
            return new if visited is node else self.generic_visit(visited)

    Swap().visit(tree)


def without_cudnn(program: Program, model: Model) -> list[str]:
    """In half precision, PyTorch prefers cuDNN's attention, which takes some 100 ms to plan for each new length."""
    names = (f"{name} {type(part).__name__}" for name, part in model.module.named_modules())
    has_attention = bool(program.known.own_attention) or any(re.search("(?i)attention|attn", name) for name in names)
    return [_NO_CUDNN] * (program.known.varies and has_attention)


def _is_eager(part: object) -> bool:
    return getattr(getattr(part, "config", None), "_attn_implementation", None) == "eager" and bool(
        getattr(part, "_supports_sdpa", False)
    )


FIXES = (Sdpa,)
