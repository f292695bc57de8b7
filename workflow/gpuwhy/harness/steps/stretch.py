"""Make a function of the statements that call a model and work out its loss, so that they can be compiled as one."""

from __future__ import annotations

import ast
import itertools
import symtable
from collections.abc import Iterator
from typing import NamedTuple

NAME = "forward_and_loss"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_COMPREHENSIONS = ("genexpr", "listcomp", "setcomp", "dictcomp")
_BOUND_TO_PLACE = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
# These wait for the GPU, which would cut the compiled graph in two, or mean something else in another function.
_METHODS, _BUILTINS = ("item", "tolist", "cpu", "numpy", "backward"), ("super", "locals", "vars", "eval")
_READS = ("float", "int", "bool")


class Stretch(NamedTuple):
    first: int  # lines of the file
    last: int
    function: list[str]  # after its first line, it has those lines
    start: str  # of the statement that takes their place, up to the call
    call: str
    calls: int  # that it makes


def find(text: str, line: int) -> Stretch | None:
    """From the statement that holds a line, through the assignments after it that use its results."""
    tree, lines = ast.parse(text), text.replace("\r\n", "\n").split("\n")
    around = [each for each in ast.walk(tree) if isinstance(each, ast.stmt) and _holds(each, line)]
    if not around or not (statements := _statements(_from(around[-1], tree), lines, _shared(text))):
        return None
    first, last, indent = statements[0].lineno, statements[-1].end_lineno or 0, statements[0].col_offset
    inputs, assigned = list[str](), list[str]()
    for statement in statements:
        inputs += [name for name in _read(statement) if name not in (*assigned, *inputs)]
        assigned += [name for name in _assigned(statement) if name not in assigned]
    scope = next((each for each in reversed(around) if isinstance(each, _FUNCTIONS)), tree)
    needed = {*inputs, *_read_elsewhere(scope, statements)}
    outputs = ", ".join(name for name in assigned if name in needed)
    returns = isinstance(statements[-1], ast.Return)
    if not (outputs or returns) or any(isinstance(each, ast.ClassDef) for each in around[-2:]):
        return None
    bound = set(_bound(around[0]))  # any other name is the file's own, which the new function sees too
    own_name = next(name for count in itertools.count() if (name := NAME + "_" * count) not in text)
    call = f"{own_name}({', '.join(name for name in inputs if name in bound)})"
    body = [f"    {each[indent:] if not each[:indent].strip() else each}".rstrip() for each in lines[first - 1 : last]]
    return Stretch(
        first,
        last,
        [f"def {call}:", *body, *[f"    return {outputs}"] * (not returns)],
        "return" if returns else f"{outputs} =",
        call,
        sum(isinstance(node, ast.Call) for each in statements for node in ast.walk(each)),
    )


def replace(tree: ast.Module, found: Stretch, statement: ast.stmt) -> None:
    for block in (each for node in ast.walk(tree) for each in _blocks(node)):
        inside = [at for at, each in enumerate(block) if found.first <= each.lineno <= found.last]
        if inside:
            block[inside[0] : inside[-1] + 1] = [statement]
            return


def _from(statement: ast.stmt, tree: ast.Module) -> list[ast.stmt]:
    """It, and the rest of its block."""
    block = next(each for node in ast.walk(tree) for each in _blocks(node) if statement in each)
    return block[block.index(statement) :]


def _statements(block: list[ast.stmt], lines: list[str], shared: set[str]) -> list[ast.stmt]:
    """A later statement might call a function that reads one of the `shared` variables, and would get its old value."""
    chosen, results = list[ast.stmt](), set[str]()
    for count, statement in enumerate(block, 1):
        if not (_can_move(statement) and _has_own_lines(statement, lines)):
            break
        if not chosen or results & set(_read(statement)):
            chosen = block[:count]
            results.update(_assigned(statement))
        if isinstance(statement, ast.Return) or shared & set(_assigned(statement)):
            break
    return chosen


def _shared(text: str) -> set[str]:
    """The variables that some function takes from around it."""
    functions = (each for each in _tables(text, "exec")[1:] if each.get_name() not in _COMPREHENSIONS)
    return {name.get_name() for each in functions for name in each.get_symbols() if name.is_global() or name.is_free()}


def _tables(text: str, mode: str) -> list[symtable.SymbolTable]:
    tables = [symtable.symtable(text, "", mode)]
    for table in tables:
        tables += table.get_children()
    return tables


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
        return isinstance(node.func, ast.Name) and node.func.id in _READS
    if isinstance(node, ast.Name):
        return node.id in _BUILTINS or _is_private(node.id)
    is_text = isinstance(node, (ast.Constant, ast.JoinedStr)) and node.lineno != node.end_lineno  # its indent counts
    return is_text or isinstance(node, _BOUND_TO_PLACE)


def _is_private(name: str) -> bool:
    """Python renames it inside a class."""
    return name.startswith("__") and not name.endswith("__")


def _has_own_lines(statement: ast.stmt, lines: list[str]) -> bool:
    before = lines[statement.lineno - 1].encode()[: statement.col_offset]
    after = lines[(statement.end_lineno or 0) - 1].encode()[statement.end_col_offset :]
    return not before.strip() and after.strip()[:1] in (b"", b"#")


def _read(statement: ast.stmt) -> list[str]:
    """In their order. The variables of a comprehension are its own."""
    assert isinstance(statement, (ast.Assign, ast.AugAssign, ast.Return)) and statement.value
    tables = _tables(f"lambda: ({ast.unparse(statement.value)})", "eval")
    free = {each.get_name() for table in tables for each in table.get_symbols() if each.is_global()}
    names = [each for each in ast.walk(statement.value) if isinstance(each, ast.Name) and each.id in free]
    names.sort(key=lambda name: (name.lineno, name.col_offset))
    return list(dict.fromkeys(_assigned(statement) * isinstance(statement, ast.AugAssign) + [n.id for n in names]))


def _assigned(statement: ast.stmt) -> list[str]:
    targets = [statement.target] if isinstance(statement, ast.AugAssign) else getattr(statement, "targets", [])
    return [node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]


def _bound(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, (*_FUNCTIONS, ast.ClassDef)) and node is not statement:
            yield node.name


def _read_elsewhere(node: ast.AST, stretch: list[ast.stmt]) -> set[str]:
    """Less what another block assigns before it reads that, as where a validation has logits of its own."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    if isinstance(node, (ast.Global, ast.Nonlocal)):
        return set(node.names)
    found = set(_assigned(node) if isinstance(node, ast.AugAssign) else ())
    for child in (each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.stmt)):
        found |= _read_elsewhere(child, stretch)
    for block in _blocks(node):
        own, is_apart = set[str](), not any(_holds(each, stretch[0].lineno) for each in block)
        for statement in (each for each in block if each not in stretch):
            found |= _read_elsewhere(statement, stretch) - own
            own.update(_assigned(statement) if is_apart and isinstance(statement, ast.Assign) else ())
    return found


def _blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    lists = (value for _, value in ast.iter_fields(node) if isinstance(value, list))
    return (each for each in lists if each and isinstance(each[0], ast.stmt))


def _holds(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or 0)
