"""Compile a model's call together with the loss that the program works out from it.

No hook can do that, so the statements become a function as their file is loaded. It is the one that the user is given.
"""

from __future__ import annotations

import ast
import tokenize
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

from gpuwhy.harness.fixes.fix import NO_MODEL, Fix, overwritten
from gpuwhy.harness.fixes.unfused_pointwise import SECOND_DERIVATIVE, settings
from gpuwhy.harness.fixes.wrappers import each_tensor, wrapping
from gpuwhy.harness.steps import rewriting, stretch
from gpuwhy.harness.steps.model import Model
from gpuwhy.harness.steps.places import Site
from gpuwhy.harness.steps.program import PASTED
from gpuwhy.harness.steps.rewriting import Change
from gpuwhy.harness.steps.tensors import tensors_in

if TYPE_CHECKING:
    from gpuwhy.harness.steps.program import Program

_COPIED = "def copied_results(results):  # the CUDA graph's next replay would write over them"
# A compiled method, called from compiled code, cuts the graph in PyTorch 2.11. In 2.13 it loses any autocast around it.
_NESTABLE = """\
def nestable(forward):  # so that other compiled code can call it
    return functools.wraps(forward, updated=())(lambda *args, **kwargs: forward(*args, **kwargs))"""


class CompileLoss(Fix):
    name, words, cause = "compile_loss", "torch.compile of the loss too", "unfused_pointwise"
    order, replaces = 75, ("compile_blocks",)
    changes_outputs = compiles = True
    breaks = SECOND_DERIVATIVE
    no_effect = "the lines that work out the loss did not run in the compiled function"

    def __init__(self, program: Program, is_applied: bool, seconds: float) -> None:
        super().__init__(program, is_applied, seconds)
        self._whole: Model | None = None
        self._has_run = self._is_forked = False
        if is_applied and (site := self._site) and (found := _stretch_at(site, self._uploads_in(site))):
            self._stretch = found
            vars(program.pasted)[self.name] = self._watching
            rewriting.on_load(site.file, self._rewrite)

    @property
    def _site(self) -> Site | None:
        file, _, line = (self.program.known.forward_site or "").rpartition(":")
        return Site(self.program.edits.real_path(file), int(line)) if file else None

    def _uploads_in(self, site: Site) -> list[Change]:
        """Another fix's changes, which go along with the lines that are moved."""
        program = self.program
        return [each for each in program.uploads.wanted if program.edits.real_path(each.file) == site.file]

    def lines(self, model: Model) -> list[str]:
        is_compiled_method = hasattr(getattr(model.module.forward, "__func__", None), "_torchdynamo_inline")
        return [*settings(self.torch), *[wrapping(model, "nestable({})")] * is_compiled_method]

    def helpers(self) -> list[str]:
        return [_NESTABLE]

    def _parts(self) -> tuple[list[str], list[str], str]:
        """Any helpers, the function with its decorator, and the statement that calls them."""
        found, program = self._stretch, self.program
        helpers = [f"def {stretch.DETACHED}(results):", *each_tensor("torch.detach", program.known.holders), "", ""]
        helpers *= stretch.DETACHED in found.function[-1]
        if program.known.has_graphs or any(fix.name == "cuda_graphs" for fix in program.applied):
            function = ['@torch.compile(mode="reduce-overhead")', *found.function]
            helpers += [_COPIED, *each_tensor("torch.clone", program.known.holders), "", ""]
            return helpers, function, f"{found.start} copied_results({found.call})"
        return helpers, ["@torch.compile", *found.function], f"{found.start} {found.call}"

    def _rewrite(self, tree: ast.Module) -> None:
        """Each moved statement keeps its line, so that findings and the other fixes name the file as it is."""
        (helper, function, statement), first = self._parts(), self._stretch.first
        watching = f'@__import__("{PASTED}").{self.name}'
        own = ast.increment_lineno(ast.parse("\n".join([watching, *function])), first - 4)
        for node in ast.walk(own):
            if getattr(node, "lineno", first) < first:
                node.lineno, node.end_lineno = first, max(node.end_lineno, first)  # type: ignore[attr-defined]
                node.col_offset = node.end_col_offset = 0  # type: ignore[attr-defined]
        at = next(at for at, each in enumerate(tree.body) if (each.end_lineno or 0) >= first)
        stretch.replace(tree, self._stretch, ast.increment_lineno(ast.parse(statement), first - 1).body[0])
        tree.body[at:at] = [*ast.parse("\n".join(["import torch", *helper])).body, *own.body]

    def _watching(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        """The first call is not compiled, so that the models are found and the other fixes are made."""
        program = self.program

        def call(*args: Any) -> Any:
            if not (whole := self._whole):
                with self.torch.compiler.set_stance("force_eager"):
                    results = compiled(*args)
                self._whole = _as_model(self.torch, compiled, program.models)
                return results
            if program.is_gate:
                whole.keep(args, {})
            with program.unwatched(), nullcontext() if self._has_run else whole.noting_draws():
                results = compiled(*args)
            self._has_run = True
            self._is_forked |= (
                program.is_gate and sum(each.requires_grad for each in tensors_in(self.torch, results)) > 1
            )
            return results

        return call

    def took_effect(self) -> bool:
        return self._has_run

    def fault(self) -> str | None:
        if self._is_forked:
            return "its lines give several results with gradients, and one that goes unused could make the others NaN"
        site = self._site
        if self._has_run and site and self.program.edits.adds_lines(site.file, self._stretch.first, self._stretch.last):
            return "its lines pick a model, which would leave no place for that model's own fixes"
        return overwritten(self.torch) if self.program.known.has_graphs else None

    def beside_models(self) -> list[Model]:
        return [self._whole] if self._whole else []

    def obstacle(self) -> str | None:
        program, backward = self.program, self.program.backward
        if not program.models:
            return NO_MODEL
        if program.place or any(each.called is not each.module for each in program.models):
            return "the model runs on several ranks or GPUs"
        if any(fix.name == "compile_functions" for fix in program.applied):
            return "the loss's own functions are compiled instead"
        if backward.last_model is not None:
            return "one model's output is used in two backward passes, as in a GAN"
        if backward.models_take_turns:  # one that is first called inside the compiled function would get no fixes
            return "the loss comes from other models in some steps than in others"
        if not (program.optimizers and backward.forward_site):
            return "the program's own code works out no loss to train on"
        if not (where := program.shown.forward_site):
            return "the loss is worked out in a file outside this folder. Run gpuwhy in a folder that holds that file"
        if not hasattr(self.torch.compiler, "set_stance"):
            return "gpuwhy needs PyTorch 2.6 or later for it"
        found = _stretch_at(backward.forward_site)
        if not found or (backward.is_direct and found.calls == 1 and len(found.function) == 3):
            return f"the lines from {where} to the loss can't safely be moved"
        return None

    def note_edits(self) -> None:
        (helper, function, statement), site = self._parts(), self._site
        assert site
        self.program.edits.replace(
            site._replace(line=self._stretch.first), self._stretch.last, statement, helper + function
        )


def _stretch_at(site: Site, changes: Sequence[Change] = ()) -> stretch.Stretch | None:
    with tokenize.open(site.file) as file:
        return stretch.find(rewriting.with_changes(file.read(), changes), site.line)


def _as_model(torch: Any, compiled: Callable[..., Any], models: list[Model]) -> Model:
    class WithLoss(torch.nn.Module):  # type: ignore[misc]
        def __init__(self, is_fixed: bool) -> None:
            super().__init__()
            self.is_fixed = is_fixed
            self.parts = torch.nn.ModuleList(each.module if is_fixed else each.unchanged for each in models)

        def forward(self, *args: Any) -> list[Any]:
            """Only what is trained on: rounding may flip a class, and so move a small accuracy far."""
            with ExitStack() as stack:
                if not self.is_fixed:
                    stack.enter_context(torch.compiler.set_stance("force_eager"))
                    for each in models:
                        stack.enter_context(each.running_unchanged())
                return [each for each in tensors_in(torch, compiled(*args)) if each.requires_grad]

    whole = Model(torch, WithLoss(True), "forward")
    whole.name, whole.unchanged = f"{models[0].name} with its loss", WithLoss(False)
    return whole


FIXES = (CompileLoss,)
