"""Compile the program's own functions beside its model, for any shape. Each gets a decorator as its file is loaded."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from gpuwhy.harness.fixes.fix import Fix
from gpuwhy.harness.steps import places, rewriting
from gpuwhy.harness.steps.model import Model
from gpuwhy.harness.steps.program import PASTED
from gpuwhy.harness.steps.tensors import tensors_in

if TYPE_CHECKING:
    from gpuwhy.harness.steps.program import Program

DECORATOR = "torch.compile(dynamic=True)"
MOST_CALLS, MOST_VALUES = 8, 2**20  # of each function; a call with so many values counts once more


class CompileFunctions(Fix):
    name, words, cause = "compile_functions", "torch.compile of your own functions", "unfused_pointwise"
    goes_with, changes_outputs = ("compile", "cuda_graphs"), True
    no_effect = "none of the functions was called"

    def __init__(self, program: Program, is_applied: bool, seconds: float) -> None:
        super().__init__(program, is_applied, seconds)
        self._checked: dict[object, Model] = {}  # by function, mode and shapes
        self._wanted = [(program.edits.real_path(file), name) for file, name in program.known.own_functions]
        vars(program.pasted)[self.name] = self._watching
        for file, name in self._wanted * is_applied:
            rewriting.on_load(file, partial(self._decorate, name))

    @classmethod
    def changes_models(cls) -> bool:
        return False

    def _decorate(self, name: str, tree: ast.Module) -> None:
        function = _definition(tree, name)
        for text in (*[f'__import__("{PASTED}").{self.name}'] * self.program.is_gate, DECORATOR):
            function.decorator_list.append(ast.increment_lineno(ast.parse(text, mode="eval").body, function.lineno - 1))

    def _watching(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        """A compiler's fault may show with only some shapes, so several calls are kept for the check."""
        left = {True: MOST_CALLS, False: MOST_CALLS}  # by whether gradients are on

        @wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            torch, mode = self.torch, self.torch.is_grad_enabled()
            if not torch.compiler.is_compiling() and left[mode] > 0:
                shapes = tuple(each.shape for each in tensors_in(torch, (args, kwargs)))
                if (key := (compiled, mode, shapes)) not in self._checked:
                    self._checked[key] = _as_model(torch, compiled, args, kwargs)
                    left[mode] -= 1 + sum(shape.numel() for shape in shapes) // MOST_VALUES
            return compiled(*args, **kwargs)

        return call

    def obstacle(self) -> str | None:
        program = self.program
        if (program.known if program.applied else program.shown).own_functions:
            return None
        if program.compilations and not program.applied:
            return "gpuwhy looks for such functions only in a program that compiles nothing"
        return "gpuwhy found no function of yours that only turns tensors into tensors, in many operators"

    def took_effect(self) -> bool:
        return bool(self._checked) and self.program.compilations > 0

    def beside_models(self) -> list[Model]:
        return list(self._checked.values())

    def note_edits(self) -> None:
        for file, name in self._wanted:
            self.program.edits.decorate(places.Site(file, _definition(places.tree_of(file), name).lineno), DECORATOR)


def _definition(tree: ast.Module, name: str) -> ast.FunctionDef:
    return [each for each in tree.body if isinstance(each, ast.FunctionDef) and each.name == name][-1]


def _as_model(torch: Any, compiled: Any, args: Any, kwargs: Any) -> Model:
    """One call, to be checked as a model is. The arguments that have gradients stand for its weights."""
    trees = torch.utils._pytree
    tensors = [each for each in trees.tree_leaves((args, kwargs)) if torch.is_tensor(each)]
    with torch.inference_mode(False):
        weights = [torch.nn.Parameter(each.detach().clone()) for each in tensors if each.requires_grad]
        device = max((each.device for each in tensors), key=lambda each: each.type != "cpu", default="cpu")
        placed = torch.nn.Parameter(torch.zeros((), device=device), requires_grad=False)

    class Call(torch.nn.Module):  # type: ignore[misc]
        def __init__(self, function: Callable[..., Any]) -> None:
            super().__init__()
            self.function, self.weights = function, torch.nn.ParameterList([placed, *weights])

        def forward(self, *args: Any, **kwargs: Any) -> list[Any]:
            """Its indices and labels are compared too."""
            own = (each.clone() for each in weights)
            args, kwargs = trees.tree_map_only(
                torch.Tensor, lambda each: next(own) if each.requires_grad else each, (args, kwargs)
            )
            return [each.float() for each in tensors_in(torch, self.function(*args, **kwargs))]

    model = Model(torch, Call(compiled), "forward")
    model.name, model.unchanged = f"{compiled.__name__}()", Call(inspect.unwrap(compiled))
    model.keep(args, kwargs)
    return model


FIXES = (CompileFunctions,)
