"""Make a function of the statements that call a model and work out its loss, so that they can be compiled as one."""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

from gpuwhy.harness.steps import variables
from gpuwhy.harness.steps.variables import assigned, ends_line, read

NAME, DETACHED = "forward_and_loss", "without_gradients"
# One of these may leave an argument unread, which need then have no value. The others mean their own function.
_STAYING = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
# These wait for the GPU, which would cut the compiled graph in two.
_METHODS, _BUILTINS = ("item", "tolist", "cpu", "numpy", "backward"), ("float", "int", "bool")
# A compiled graph has no tensor inside it to hook, and can't be gone through twice.
ASKS_AUTOGRAD = re.compile(r"\b(retain_grad|register_hook|retain_graph|create_graph|autograd\.grad|import grad)\b")
_READS_ANY_VARIABLE = re.compile(r"(?<![\w.])((locals|globals|eval|exec)\(|vars\(\))")


class Stretch(NamedTuple):
    first: int  # lines of the file
    last: int
    function: list[str]  # after its first line, it has those lines
    start: str  # of the statement that takes their place, up to the call
    call: str
    calls: int  # that it makes


def find(text: str, line: int) -> Stretch | None:
    """From the statement that holds a line, through the assignments after it that use its results."""
    tree, lines = ast.parse(text), text.split("\n")
    around = variables.around(tree, line)
    scope = next((each for each in reversed(around) if isinstance(each, (*variables.FUNCTIONS, ast.ClassDef))), tree)
    if not around or isinstance(scope, ast.ClassDef):
        return None
    if ASKS_AUTOGRAD.search(ast.unparse(tree)) or _READS_ANY_VARIABLE.search(ast.unparse(scope)):
        return None
    block = next(each for each in variables.all_blocks(tree) if around[-1] in each)
    statements = _statements(block[block.index(around[-1]) :], lines, variables.shared(text), variables.declared(tree))
    while statements and (results := _results(scope, statements)) is None:
        statements.pop()
    if not statements or results is None:
        return None
    first, last, indent = statements[0].lineno, statements[-1].end_lineno or 0, statements[0].col_offset
    bound = set(variables.bound(around[0]))  # any other name is the file's own, which the new function sees too
    own_name = variables.unused(NAME, text)
    call = f"{own_name}({', '.join(name for name in _inputs(statements) if name in bound)})"
    body = [f"    {each[indent:] if not each[:indent].strip() else each}".rstrip() for each in lines[first - 1 : last]]
    return Stretch(
        first,
        last,
        [f"def {call}:", *body, *[f"    return {', '.join(results.values())}"] * bool(results)],
        f"{', '.join(results)} =" if results else "return",
        call,
        sum(isinstance(node, ast.Call) for each in statements for node in ast.walk(each)),
    )


def replace(tree: ast.Module, found: Stretch, statement: ast.stmt) -> None:
    for block in variables.all_blocks(tree):
        if inside := [at for at, each in enumerate(block) if found.first <= each.lineno <= found.last]:
            block[inside[0] : inside[-1] + 1] = [statement]
            return


def _statements(block: list[ast.stmt], lines: list[str], shared: set[str], declared: set[str]) -> list[ast.stmt]:
    """A function that they call would not see a `shared` variable change, nor they a `declared` one that it sets."""
    chosen, results = list[ast.stmt](), set[str]()
    for count, statement in enumerate(block, 1):
        if not (_can_move(statement) and _has_own_lines(statement, lines)) or declared & set(read(statement)):
            break
        if not chosen or results & set(read(statement)):
            chosen = block[:count]
            results.update(assigned(statement))
        if isinstance(statement, ast.Return) or shared & set(assigned(statement)):
            break
    return chosen


def _inputs(statements: list[ast.stmt]) -> list[str]:
    inputs, own = list[str](), set[str]()
    for statement in statements:
        inputs += [name for name in read(statement) if name not in own and name not in inputs]
        own.update(assigned(statement))
    return inputs


def _results(scope: ast.AST, statements: list[ast.stmt]) -> dict[str, str] | None:
    """What to return for each variable that is used later. None unless just one of them is trained on.

    A compiled graph's backward pass goes through every result that has a gradient. An unused one may add 0 / 0 there.
    """
    if isinstance(statements[-1], ast.Return):
        return {}
    inputs = _inputs(statements)
    needed = {*inputs, *variables.read_elsewhere(scope, statements)}
    trained = variables.trained_on(scope, statements, inputs)
    names = [name for each in statements for name in assigned(each) if name in needed]
    results = {name: name if name in trained else f"{DETACHED}({name})" for name in names}
    return results if len(trained & results.keys()) == 1 else None


def _can_move(statement: ast.stmt) -> bool:
    if not isinstance(statement, (ast.Assign, ast.AugAssign, ast.Return)) or statement.value is None:
        return False
    return not any(map(_must_stay, ast.walk(statement)))


def _must_stay(node: ast.AST) -> bool:
    if isinstance(node, (ast.Attribute, ast.Subscript)) and isinstance(node.ctx, ast.Store):
        return True
    if isinstance(node, ast.Attribute):
        return node.attr in _METHODS or _is_private(node.attr)
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in _BUILTINS
    if isinstance(node, ast.Name):
        return node.id == "super" or _is_private(node.id)
    is_text = isinstance(node, (ast.Constant, ast.JoinedStr)) and node.lineno != node.end_lineno  # its indent counts
    return is_text or isinstance(node, _STAYING)


def _is_private(name: str) -> bool:
    """Python renames it inside a class."""
    return name.startswith("__") and not name.endswith("__")


def _has_own_lines(statement: ast.stmt, lines: list[str]) -> bool:
    before = lines[statement.lineno - 1].encode()[: statement.col_offset]
    return not before.strip() and ends_line(statement, lines[(statement.end_lineno or 0) - 1].encode())
