"""Find the user's functions, beside the models, that only turn tensors into tensors, and do so in many operators."""

from __future__ import annotations

import ast
import sys
import traceback
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from gpuwhy.harness.steps import places, stretch
from gpuwhy.harness.steps.tensors import tensors_in
from gpuwhy.harness.steps.variables import FUNCTIONS

if TYPE_CHECKING:
    from gpuwhy.harness.steps.program import Program

LEAST_IN_CALL, LEAST_IN_STEP = 12, 50  # operators. A call of compiled code costs the host as much as several.
MOST_IN_CALL = 300  # more come from a loop, which the compiler would unroll
_OF_LOADERS = ("__getitem__", "__getitems__", "__iter__", "__call__")
_PLAIN = (bool, int, float, str, type(None))


@dataclass
class _Calls:
    """Of one function, in one step."""

    function: FunctionType
    arguments: dict[str, Any] = field(default_factory=dict)  # of the first
    mode: tuple[bool, bool] = (False, False)  # of the first: whether it has gradients, and autocast
    callers: list[set[CodeType]] = field(default_factory=list)  # all that were running, for each
    is_in_model: bool = False


class _Unfit(Exception):
    pass


def find(program: Program) -> Generator[None, None, list[tuple[str, str]]]:
    """Their files and names. It takes one step."""
    seen = {each.__code__: _Calls(each) for each in _candidates(program)}
    if not seen or sys.getprofile():
        return []
    torch, kind = program.torch, program.models[0].device.type
    models = {id(each.called) for each in program.models}

    def look(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and (calls := seen.get(frame.f_code)):
            if not calls.callers:
                calls.arguments = dict(frame.f_locals)
                calls.mode = torch.is_grad_enabled(), torch.is_autocast_enabled(kind)
            callers = [each for each, _ in traceback.walk_stack(frame)][1:]
            calls.callers.append({each.f_code for each in callers})
            of_modules = (each for each in callers if each.f_code is torch.nn.Module._call_impl.__code__)
            calls.is_in_model |= any(id(each.f_locals["self"]) in models for each in of_modules)

    sys.setprofile(look)
    yield
    sys.setprofile(None)
    fit = {code: each for code, each in seen.items() if each.callers and _is_worth_it(torch, kind, each)}
    outermost = (code for code, each in fit.items() if any(callers.isdisjoint(fit) for callers in each.callers))
    return [(_file(program, code), code.co_name) for code in outermost]


def _file(program: Program, code: CodeType) -> str:
    return program.edits.name_inside(places.Site(places.definition(code)[0], 0)) or ""


def _candidates(program: Program) -> Iterator[FunctionType]:
    """Those that a decorator can be put on. A gradient can't be taken of a compiled function's gradient."""
    trees = {file: places.tree_of(file) for file in places.own_files()}
    if any(stretch.ASKS_AUTOGRAD.search(ast.unparse(tree)) for tree in trees.values()):
        return
    of_loaders = _names_of_loaders(list(trees.values()))
    spaces = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    spaces = [each for each in spaces if places.is_users(str(each.get("__file__")))]
    values = (each for space in (*spaces, *(frame.f_globals for frame in places.frames())) for each in space.values())
    for function in {each: None for each in values if type(each) is FunctionType}:
        if places.is_users((code := function.__code__).co_filename) and _file(program, code):
            file, node = places.definition(code)
            is_plain = node in places.tree_of(file).body and not (node.decorator_list or node.name in of_loaders)
            if is_plain and _has_torch(places.tree_of(file), node) and not (node.args.vararg or node.args.kwarg):
                yield function


def _has_torch(tree: ast.Module, function: ast.stmt) -> bool:
    imports = (each for each in tree.body[: tree.body.index(function)] if isinstance(each, ast.Import))
    return any((alias.asname or alias.name.partition(".")[0]) == "torch" for each in imports for alias in each.names)


def _names_of_loaders(trees: list[ast.Module]) -> set[str]:
    """All that a dataset, a transform or a `collate_fn` might call. A loader's worker can't compile."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    defined = [each for each in nodes if isinstance(each, (*FUNCTIONS, ast.ClassDef))]
    classes = (each for each in defined if isinstance(each, ast.ClassDef))
    found: list[ast.AST] = [c for c in classes if any(getattr(each, "name", "") in _OF_LOADERS for each in c.body)]
    found += [each for each in nodes if isinstance(each, ast.keyword) and each.arg in ("collate_fn", "transform")]
    found += [each for each in defined if "collate" in each.name.lower()]
    names = set[str]()
    for start in found:
        new = {getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(start)} - names
        names |= new
        found += [each for each in defined if each.name in new and not isinstance(each, ast.ClassDef)]
    return names


def _is_worth_it(torch: Any, kind: str, calls: _Calls) -> bool:
    leaves = torch.utils._pytree.tree_leaves(calls.arguments)
    if calls.is_in_model or not all(type(each) in (*_PLAIN, torch.Tensor) for each in leaves):
        return False
    try:
        count = _operators(torch, kind, calls)
    except Exception:  # it is unfit, or can't be called again
        return False
    return LEAST_IN_CALL <= count <= MOST_IN_CALL and count * len(calls.callers) >= LEAST_IN_STEP


def _operators(torch: Any, kind: str, calls: _Calls) -> int:
    """It calls the function again, on copies of its arguments. That ends before any operator which is unfit."""
    trees, count = torch.utils._pytree, 0
    copies = trees.tree_map_only(
        torch.Tensor, lambda each: each.detach().clone().requires_grad_(each.requires_grad), calls.arguments
    )
    own = set[int]()  # the memory that it has made itself

    class Counting(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            nonlocal count
            inputs = list(tensors_in(torch, (args, kwargs)))
            written = [kwargs["out"]] if "out" in (kwargs or ()) else args[:1] * op._schema.is_mutable
            is_own = all(each.untyped_storage().data_ptr() in own for each in tensors_in(torch, written))
            if not is_own or _cannot_be_fused(torch, op, inputs):
                raise _Unfit
            results = op(*args, **(kwargs or {}))
            if any(each.device.type != kind and each.ndim for each in (*inputs, *tensors_in(torch, results))):
                raise _Unfit
            if not op.is_view:
                count += 1
                own.update(each.untyped_storage().data_ptr() for each in tensors_in(torch, results))
            return results

    with torch.set_grad_enabled(calls.mode[0]), torch.autocast(kind, enabled=calls.mode[1]), Counting():
        results = list(tensors_in(torch, calls.function(**copies)))
    # A compiled backward pass goes through every result. An unused one may add 0 / 0 there.
    return count * (bool(results) and sum(each.requires_grad for each in results) <= 1)


def _cannot_be_fused(torch: Any, op: Any, inputs: list[Any]) -> bool:
    """It waits for the GPU, draws random numbers, or is a model's."""
    tags, is_index = torch.Tag, op is torch.ops.aten.index.Tensor
    has_new_shape = tags.dynamic_output_shape in op.tags and not is_index
    is_masked = is_index and any(each.dtype == torch.bool for each in inputs[1:])
    is_tagged = tags.data_dependent_output in op.tags or tags.nondeterministic_seeded in op.tags
    return has_new_shape or is_masked or is_tagged or any(isinstance(each, torch.nn.Parameter) for each in inputs)
